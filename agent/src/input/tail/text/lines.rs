//! Cuts the text of one read into lines, and hands them to the assembler.

use spoolship_spool::Result;

use super::{Assembler, Charset, RuntimeParser, Sink};
use crate::event::flag;
use crate::input::tail::position::MidLine;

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

pub struct LineReader {
    /// `None` for a file of plain lines.
    pub parser: Option<RuntimeParser>,
    pub charset: Charset,
    /// For lines that carry no time of their own.
    pub now_ns: i64,
    pub mid_line: Option<MidLine>,
    pub last_time_ns: i64,
    /// Lines are dropped until one is later than this.
    pub skip_through_ns: Option<i64>,
}

impl LineReader {
    /// Returns how many of the bytes it has taken.
    pub fn read(
        &mut self,
        bytes: &[u8],
        at_file_start: bool,
        rest: Rest,
        assembler: &mut Assembler,
        sink: &mut Sink<'_>,
    ) -> Result<usize> {
        let is_utf_8 = self.charset == Charset::UTF_8;
        let taken = match (rest, self.charset.whole_lines_len(bytes)) {
            (Rest::End, _) => bytes.len(),
            (Rest::TakeIfAlone, 0) if is_utf_8 => bytes.len(),
            (Rest::TakeIfAlone, 0) => self.charset.whole_characters_len(bytes),
            (_, whole_lines) => whole_lines,
        };
        let decoded = (!is_utf_8).then(|| self.charset.decode(&bytes[..taken]));
        let mut text = decoded
            .as_ref()
            .map_or(&bytes[..taken], |text| text.as_bytes());
        if at_file_start {
            text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        }
        let mut start = 0;
        for newline in memchr::memchr_iter(b'\n', text) {
            self.line(&text[start..newline], true, assembler, sink)?;
            start = newline + 1;
        }
        if start < text.len() || (rest == Rest::End && self.mid_line.is_some()) {
            self.line(&text[start..], rest == Rest::End, assembler, sink)?;
        }
        Ok(taken)
    }

    #[inline]
    fn line(
        &mut self,
        mut raw: &[u8],
        whole: bool,
        assembler: &mut Assembler,
        sink: &mut Sink<'_>,
    ) -> Result<()> {
        if raw.first() == Some(&0) && self.mid_line.is_none() {
            // A writer that kept its offset through a truncation has left a hole.
            raw = &raw[raw.iter().position(|byte| *byte != 0).unwrap_or(raw.len())..];
            if raw.is_empty() {
                return Ok(());
            }
        }
        let parser = self.parser.as_mut().filter(|_| self.mid_line.is_none());
        let parsed = parser.map(|parser| parser.parse(raw));
        let (text, start) = match &parsed {
            Some(Some(piece)) => {
                // Once the clock has gone back, a time no longer tells an old line from a new one.
                let went_back =
                    piece.time_ns < std::mem::replace(&mut self.last_time_ns, piece.time_ns);
                self.skip_through_ns
                    .take_if(|through| went_back || piece.time_ns > *through);
                let start = MidLine {
                    flags: piece.stream as u64,
                    time_ns: piece.time_ns,
                    ends_line: piece.ends_line,
                };
                (&piece.text[..], start)
            }
            unparsed => {
                let start = MidLine {
                    flags: unparsed.as_ref().map_or(0, |_| flag::UNPARSED),
                    time_ns: self.now_ns,
                    ends_line: true,
                };
                (raw, self.mid_line.unwrap_or(start))
            }
        };
        self.mid_line = (!whole).then_some(start);
        if self
            .skip_through_ns
            .is_some_and(|through| start.time_ns <= through)
        {
            return Ok(());
        }
        assembler.push(
            text,
            start.time_ns,
            start.flags,
            whole && start.ends_line,
            sink,
        )
    }
}
