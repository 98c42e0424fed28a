//! Cuts the text of one read into lines, and hands them to the assembler.

use spoolship_spool::Result;

use super::assembler::{Assembler, Sink};
use super::position::MidLine;
use super::runtime_format::RuntimeParser;
use crate::event::flag;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// What to do with text that no newline follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rest {
    /// Leave it for a later read.
    Wait,
    /// If it is all there is, it is the start of a line longer than a read: take it as such.
    TakeIfAlone,
    /// No more will come, so it is a line.
    End,
}

pub struct LineReader<'a, 'b> {
    /// `None` for a file of plain lines.
    pub parser: Option<RuntimeParser>,
    /// For lines that carry no time of their own.
    pub now_ns: i64,
    pub mid_line: Option<MidLine>,
    pub last_time_ns: i64,
    /// Lines are dropped until one is later than this.
    pub skip_through_ns: Option<i64>,
    pub assembler: &'a mut Assembler,
    pub sink: Sink<'b>,
}

impl LineReader<'_, '_> {
    /// Returns how many bytes of `text` it has taken.
    pub fn read(&mut self, text: &[u8], at_file_start: bool, rest: Rest) -> Result<usize> {
        let marked = at_file_start && text.starts_with(BYTE_ORDER_MARK);
        let first = if marked { BYTE_ORDER_MARK.len() } else { 0 };
        let mut taken = first;
        for newline in memchr::memchr_iter(b'\n', text) {
            self.line(&text[taken..newline], true)?;
            taken = newline + 1;
        }
        let ends = rest == Rest::End && (taken < text.len() || self.mid_line.is_some());
        if ends || (rest == Rest::TakeIfAlone && taken == first) {
            self.line(&text[taken..], ends)?;
            taken = text.len();
        }
        Ok(taken)
    }

    #[inline]
    fn line(&mut self, mut raw: &[u8], whole: bool) -> Result<()> {
        if let Some(start) = self.mid_line {
            return self.piece(raw, start, whole);
        }
        if raw.first() == Some(&0) {
            // A writer that kept its offset through a truncation has left a hole.
            raw = &raw[raw.iter().position(|byte| *byte != 0).unwrap_or(raw.len())..];
            if raw.is_empty() {
                return Ok(());
            }
        }
        let parsed = self.parser.as_mut().map(|parser| parser.parse(raw));
        let Some(Some(piece)) = parsed else {
            let start = MidLine {
                flags: parsed.map_or(0, |_| flag::UNPARSED),
                time_ns: self.now_ns,
                ends_line: true,
            };
            return self.piece(raw, start, whole);
        };
        self.last_time_ns = piece.time_ns;
        self.skip_through_ns
            .take_if(|through| piece.time_ns > *through);
        let start = MidLine {
            flags: piece.stream as u64,
            time_ns: piece.time_ns,
            ends_line: piece.ends_line,
        };
        self.piece(&piece.text, start, whole)
    }

    #[inline]
    fn piece(&mut self, text: &[u8], start: MidLine, whole: bool) -> Result<()> {
        self.mid_line = (!whole).then_some(start);
        if self
            .skip_through_ns
            .is_some_and(|through| start.time_ns <= through)
        {
            return Ok(());
        }
        let ends_line = whole && start.ends_line;
        (self.assembler).push(text, start.time_ns, start.flags, ends_line, &mut self.sink)
    }
}
