//! Reads one buffer of one file, and moves its position past the lines that were taken.

use std::io;
use std::time::Instant;

use spoolship_spool::Result;

use super::turn::Step;
use super::{Source, restart_of};
use crate::clock::now_ns;
use crate::input::tail::context::Context;
use crate::input::tail::log_file::Window;
use crate::input::tail::position::FINGERPRINT_BYTES;
use crate::input::tail::text::{Charset, LineReader, Rest, RuntimeParser};

/// The text of one read.
struct Chunk<'a> {
    /// Where `text` begins in the file.
    start: u64,
    text: &'a [u8],
    /// The part before this was read before.
    unread: usize,
    /// How much of the text may be taken.
    end: usize,
    rest: Rest,
}

impl Source {
    /// With `to_the_end`, text that no newline follows is a line too.
    pub(super) fn read(
        &mut self,
        index: usize,
        to_the_end: bool,
        buffer: &mut [u8],
        context: &mut Context,
    ) -> Result<Step> {
        let allowance = match self
            .metadata_due(index, context)
            .map_or_else(|| self.allowance(context), Err)
        {
            Ok(allowance) => allowance,
            Err(until) => return Ok(Step::WaitUntil(until)),
        };
        let step = match self.files[index].read(buffer, context) {
            Ok(Window::Text { start, unread, len }) => {
                let text = &buffer[..len];
                // The line that crosses the allowance is taken whole.
                let excess = text
                    .get(unread.saturating_add(allowance - 1)..)
                    .unwrap_or_default();
                let end =
                    memchr::memchr(b'\n', excess).map_or(len, |at| len - excess.len() + at + 1);
                let is_last = to_the_end || self.files[index].is_gzipped();
                let rest = match (end < len || len == buffer.len(), is_last) {
                    (true, _) => Rest::TakeIfAlone,
                    (false, true) => Rest::End,
                    (false, false) => Rest::Wait,
                };
                self.take_lines(
                    index,
                    &Chunk {
                        start,
                        text,
                        unread,
                        end,
                        rest,
                    },
                    context,
                )?;
                // A stream that has fallen silent must not wait for another that never does. Only
                // the lines' own times can tell, since reading may be far behind.
                let latest_ns = self.files[index].position.last_time_ns;
                if self
                    .assignment
                    .as_ref()
                    .is_some_and(|a| self.assembler.has_group_before(latest_ns, &a.rules))
                {
                    self.end_groups(Some(context.now), context)?;
                }
                Step::Progress
            }
            Ok(Window::Rewritten) => match self.recover(index, context)? {
                Ok(()) => Step::Progress,
                Err(error) => self.failed(index, &error, context),
            },
            Err(error) => self.failed(index, &error, context),
        };
        self.files
            .iter_mut()
            .for_each(|file| file.close_if_spare(context));
        Ok(step)
    }

    /// How many bytes the rate limit allows now, or else when to ask again.
    fn allowance(&mut self, context: &Context) -> std::result::Result<usize, Instant> {
        let unread_bytes = self.lag_bytes();
        let Some(assignment) = &mut self.assignment else {
            return Ok(usize::MAX);
        };
        let Some(bucket) = assignment.bucket.as_mut().filter(|_| !context.is_leaving) else {
            return Ok(usize::MAX);
        };
        let allowance = bucket.allowance(context.now);
        if allowance.is_err() {
            assignment
                .counters
                .throttled
                .inc_by(bucket.hold(unread_bytes));
        }
        allowance
    }

    fn failed(&mut self, index: usize, error: &io::Error, context: &mut Context) -> Step {
        if error.kind() == io::ErrorKind::NotFound {
            self.needs_listing = true;
        } else {
            context.read_failed(
                self.input(),
                &self.key.path().join(self.files[index].position.path()),
                error,
            );
        }
        Step::Failed
    }

    fn take_lines(&mut self, index: usize, chunk: &Chunk<'_>, context: &mut Context) -> Result<()> {
        let new = &chunk.text[chunk.unread..chunk.end];
        if !new.is_empty() {
            self.enter_run(restart_of(&self.files[index]), context)?;
        }
        let file = &self.files[index];
        let charset = match (&self.container, &self.assignment) {
            (None, Some(assignment)) => {
                Charset::of(&file.position.byte_order_mark, assignment.encoding)
            }
            _ => Charset::UTF_8,
        };
        let at_file_start = file.position.offset == 0;
        let mut lines = LineReader {
            parser: self.container.as_ref().map(|_| RuntimeParser::default()),
            charset,
            now_ns: now_ns(),
            mid_line: file.position.mid_line,
            last_time_ns: file.position.last_time_ns,
            skip_through_ns: file.skip_through_ns,
        };
        let taken = self.emit(context, |assembler, sink| {
            lines.read(new, at_file_start, chunk.rest, assembler, sink)
        })?;
        let (Some(taken), Some(assignment)) = (taken, &mut self.assignment) else {
            return Ok(());
        };
        assignment.counters.read.inc_by(taken as u64);
        assignment
            .bucket
            .iter_mut()
            .for_each(|bucket| bucket.spend(taken as u64));

        let (file, end) = (&mut self.files[index], chunk.unread + taken);
        if taken > 0 {
            file.position.advance(
                chunk.start,
                &chunk.text[..end],
                charset.has_bytewise_newlines(),
            );
        }
        file.unsaved |= taken > 0 || chunk.rest == Rest::End;
        file.position.mid_line = lines.mid_line;
        file.position.last_time_ns = lines.last_time_ns;
        file.skip_through_ns = lines.skip_through_ns;
        file.has_news = chunk.rest == Rest::TakeIfAlone;

        let Some(handle) = file.handle.as_mut().filter(|handle| handle.gzipped) else {
            return Ok(());
        };
        if file.has_news {
            handle.keep(&chunk.text[end.saturating_sub(FINGERPRINT_BYTES)..]);
            return Ok(());
        }
        file.position.size = file.position.offset;
        match handle.finish() {
            Some(error) => self.give_up_gzip(index, &error.to_string(), context),
            None => Ok(()),
        }
    }
}
