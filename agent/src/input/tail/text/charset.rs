//! Files that are not in UTF-8.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Charset(&'static Encoding);

impl Charset {
    pub const UTF_8: Self = Self(UTF_8);

    /// A byte order mark at the start of the file overrules what the manifest says.
    pub fn of(head: &[u8], named: Option<&'static Encoding>) -> Self {
        let marked = Encoding::for_bom(head).map(|(encoding, _)| encoding);
        Self(marked.or(named).unwrap_or(UTF_8))
    }

    /// Whether every byte 0x0A is a newline.
    pub fn has_bytewise_newlines(self) -> bool {
        self.0 != UTF_16LE && self.0 != UTF_16BE
    }

    /// The length of the whole lines at the start of `bytes`.
    pub fn whole_lines_len(self, bytes: &[u8]) -> usize {
        if self.has_bytewise_newlines() {
            return memchr::memrchr(b'\n', bytes).map_or(0, |at| at + 1);
        }
        let newline = if self.0 == UTF_16LE { b"\n\0" } else { b"\0\n" };
        let last = bytes.chunks_exact(2).rposition(|unit| unit == newline);
        last.map_or(0, |unit| 2 * unit + 2)
    }

    /// The length of `bytes` less a character that its end cuts in two.
    pub fn whole_characters_len(self, bytes: &[u8]) -> usize {
        let is_whole = |len: &usize| !self.decode(&bytes[..*len]).ends_with('\u{fffd}');
        let unit = if self.has_bytewise_newlines() { 1 } else { 2 };
        let longest = bytes.len() / unit * unit;
        (longest.saturating_sub(3)..=longest)
            .rev()
            .find(is_whole)
            .unwrap_or(longest)
    }

    pub fn decode(self, bytes: &[u8]) -> std::borrow::Cow<'_, str> {
        self.0.decode_without_bom_handling(bytes).0
    }
}
