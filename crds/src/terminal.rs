//! Escaping for the terminal, which the agent's commands and the kubectl plugin share.

/// At most `width` characters of the text, with those that could steer a terminal escaped.
pub fn printable(text: &str, width: usize) -> String {
    let mut characters = text.chars();
    let mut out = String::new();
    for character in characters.by_ref().take(width) {
        match character {
            '"' | '\'' | '\\' => out.push(character),
            _ => out.extend(character.escape_debug()),
        }
    }
    out.extend(characters.next().map(|_| '…'));
    out
}
