//! From a file's bytes to events: decode, cut into lines, join fragments, group, filter.

mod assembler;
mod charset;
mod lines;
mod multiline;
mod presets;
mod rules;
mod runtime_format;
mod sink;
mod store;

pub use assembler::Assembler;
pub use charset::Charset;
pub use lines::{LineReader, Rest};
pub use rules::TextRules;
pub use runtime_format::{RuntimeParser, first_time_ns};
pub use sink::Sink;
