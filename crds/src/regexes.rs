//! The regular expressions that users write.

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};

const MAX_COMPILED_BYTES: usize = 4 << 20;

#[derive(Debug, thiserror::Error)]
pub enum RegexError {
    #[error("not a valid regular expression: {0}")]
    Syntax(String),
    #[error(
        "compiles to more than {} MiB: use smaller counts, or ASCII classes such as [0-9a-z] for \\w",
        MAX_COMPILED_BYTES >> 20
    )]
    TooLarge,
}

impl From<regex::Error> for RegexError {
    fn from(error: regex::Error) -> Self {
        if let regex::Error::CompiledTooBig(_) = error {
            return Self::TooLarge;
        }
        // The lines before the last draw the pattern, and a problem has only one line.
        let text = error.to_string();
        let cause = text.lines().last().unwrap_or_default();
        Self::Syntax(cause.trim_start_matches("error: ").to_owned())
    }
}

pub fn compile_regex(pattern: &str) -> Result<Regex, RegexError> {
    let mut builder = RegexBuilder::new(pattern);
    Ok(builder.size_limit(MAX_COMPILED_BYTES).build()?)
}

/// The size limit applies to the set as a whole. An empty set matches nothing.
pub fn compile_regex_set<S: AsRef<str>>(
    patterns: impl IntoIterator<Item = S>,
) -> Result<RegexSet, RegexError> {
    let mut builder = RegexSetBuilder::new(patterns);
    Ok(builder.size_limit(MAX_COMPILED_BYTES).build()?)
}
