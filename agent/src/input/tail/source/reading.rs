//! One turn of reading a source: which of its files is next, and how much of that may be taken.

use std::io;
use std::time::{Duration, Instant};

use spoolship_spool::Result;

use super::{Source, leaves_at, restart_of};
use crate::clock::now_ns;
use crate::input::tail::assembler::Sink;
use crate::input::tail::context::Context;
use crate::input::tail::lines::{LineReader, Rest};
use crate::input::tail::log_file::Window;
use crate::input::tail::position::FINGERPRINT_BYTES;
use crate::input::tail::runtime_format::RuntimeParser;

/// A runtime may still write to a rotated file just after it has made the new one.
const ROTATION_SETTLE: Duration = Duration::from_millis(500);
/// How long a plain file's last line may lack its newline before it is shipped without.
const UNTERMINATED_PATIENCE: Duration = Duration::from_secs(5);
/// How long a new container's lines wait for the API server to tell of it.
const METADATA_PATIENCE: Duration = Duration::from_secs(5);
const ERROR_RETRY: Duration = Duration::from_secs(1);

enum Step {
    /// Something was read, or changed, so the turn is over and another is due.
    Progress,
    /// Later files must wait as well.
    WaitUntil(Instant),
    Failed,
    /// The file has nothing more for now.
    Next,
}

impl Source {
    /// Reads at most one buffer of text, and sets when the next turn is due.
    pub fn take_turn(&mut self, buffer: &mut [u8], context: &mut Context) -> Result<()> {
        self.due = None;
        if self.input.is_none() {
            return Ok(());
        }
        for index in 0..self.files.len() {
            self.due = match self.step(index, buffer, context)? {
                Step::Next => continue,
                Step::Progress => Some(context.now),
                Step::WaitUntil(at) => Some(at),
                Step::Failed => (!context.once).then_some(context.now + ERROR_RETRY),
            };
            return Ok(());
        }
        let ended =
            (self.container.as_ref()).is_some_and(|c| c.gone || c.run_has_ended(self.restart));
        let quiet_at = self
            .files
            .last()
            .map(|file| file.changed_at + ROTATION_SETTLE);
        if ended && !self.assembler.is_empty() {
            match quiet_at.filter(|at| *at > context.now && !context.once) {
                Some(at) => self.due = Some(at),
                None => self.flush(context)?,
            }
        }
        if !context.once {
            self.due = self
                .files
                .iter()
                .filter_map(leaves_at)
                .chain(self.due)
                .min();
        }
        Ok(())
    }

    fn step(&mut self, index: usize, buffer: &mut [u8], context: &mut Context) -> Result<Step> {
        let file = &self.files[index];
        if !file.searched {
            return Ok(Step::Failed);
        }
        if file.has_news {
            return self.read(index, false, buffer, context);
        }
        let is_container = self.container.is_some();
        let successor = self.files.get(index + 1).map(|next| next.found_at);
        let has_passed = |at: Instant| context.once || at <= context.now;

        if let Some(found_at) = successor.filter(|_| !file.position.sealed) {
            if !has_passed(found_at + ROTATION_SETTLE) {
                return Ok(Step::WaitUntil(found_at + ROTATION_SETTLE));
            }
            let file = &mut self.files[index];
            if !context.once && !file.refresh(context.now) {
                self.needs_listing = true;
                return Ok(Step::Failed);
            }
            if !file.has_news {
                (file.position.sealed, file.unsaved) = (true, true);
            }
            return Ok(Step::Progress);
        }

        if file.unread_bytes() > 0 || file.position.mid_line.is_some() {
            // The runtime ends every line it writes, so only a finished file can lack a newline.
            let finished = file.position.sealed || file.location.is_none();
            let ends_at = match (is_container, finished) {
                (true, false) => return Ok(Step::Next),
                (true, true) => file.changed_at + ROTATION_SETTLE,
                (false, _) => file.changed_at + UNTERMINATED_PATIENCE,
            };
            if !has_passed(ends_at) {
                return Ok(Step::WaitUntil(ends_at));
            }
            if file
                .current_stat()
                .is_some_and(|stat| stat.size > file.position.size)
                && !file.is_gzipped()
            {
                self.touched = !context.once;
                return Ok(Step::Failed);
            }
            return self.read(index, true, buffer, context);
        }

        let restart = restart_of(file);
        if is_container && file.position.sealed && file.location.is_some() {
            self.files[index].handle = None;
        }
        if restart > self.restart {
            self.enter_run(restart, context)?;
        }
        Ok(Step::Next)
    }

    /// A container's run shares no line with another, and has its own path and id.
    fn enter_run(&mut self, restart: u32, context: &mut Context) -> Result<()> {
        if restart != self.restart {
            self.flush(context)?;
            self.restart = restart;
            self.origin.clear();
        }
        Ok(())
    }

    fn metadata_due(&self, index: usize, context: &Context) -> Option<Instant> {
        let (container, pods, file) = (
            self.container.as_ref()?,
            context.pods.as_ref()?,
            &self.files[index],
        );
        let deadline = file.found_at + METADATA_PATIENCE;
        let waits = !container.knows_run(restart_of(file)) && !pods.is_unreachable();
        (waits && context.now < deadline).then_some(deadline)
    }

    /// With `to_the_end`, text that no newline follows is a line too.
    fn read(
        &mut self,
        index: usize,
        to_the_end: bool,
        buffer: &mut [u8],
        context: &mut Context,
    ) -> Result<Step> {
        if let Some(deadline) = self.metadata_due(index, context) {
            return Ok(Step::WaitUntil(deadline));
        }
        let step = match self.files[index].read(buffer, context) {
            Ok(Window::Text { start, unread, len }) => {
                let full = len == buffer.len();
                let rest = match (full, to_the_end || self.files[index].is_gzipped()) {
                    (true, _) => Rest::TakeIfAlone,
                    (false, true) => Rest::End,
                    (false, false) => Rest::Wait,
                };
                self.take_lines(index, start, &buffer[..len], unread, rest, context)?;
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

    fn failed(&mut self, index: usize, error: &io::Error, context: &mut Context) -> Step {
        if error.kind() == io::ErrorKind::NotFound {
            self.needs_listing = true;
        } else {
            context.cannot_read(
                &self.key.path().join(self.files[index].position.path()),
                error,
            );
        }
        Step::Failed
    }

    /// `text` begins at `start` in the file, and is new from `unread` on.
    fn take_lines(
        &mut self,
        index: usize,
        start: u64,
        text: &[u8],
        unread: usize,
        rest: Rest,
        context: &mut Context,
    ) -> Result<()> {
        if unread < text.len() {
            self.enter_run(restart_of(&self.files[index]), context)?;
        }
        self.announce(context)?;
        let file = &mut self.files[index];
        let mut lines = LineReader {
            parser: self.container.as_ref().map(|_| RuntimeParser::default()),
            now_ns: now_ns(),
            mid_line: file.position.mid_line,
            last_time_ns: file.position.last_time_ns,
            skip_through_ns: file.skip_through_ns,
            assembler: &mut self.assembler,
            sink: Sink {
                builder: &mut context.builder,
                count: &mut context.events_by_input[self.input.unwrap_or_default()],
            },
        };
        let end = unread + lines.read(&text[unread..], file.position.offset == 0, rest)?;
        if end > unread {
            file.position.advance(start, &text[..end], true);
        }
        file.unsaved |= end > unread || rest == Rest::End;
        file.position.mid_line = lines.mid_line;
        file.position.last_time_ns = lines.last_time_ns;
        file.skip_through_ns = lines.skip_through_ns;
        file.has_news = rest == Rest::TakeIfAlone;

        let Some(handle) = file.handle.as_mut().filter(|handle| handle.gzipped) else {
            return Ok(());
        };
        if file.has_news {
            handle.keep(&text[end.saturating_sub(FINGERPRINT_BYTES)..]);
            return Ok(());
        }
        file.position.size = file.position.offset;
        match handle.finish() {
            Some(error) => self.give_up_gzip(index, &error.to_string(), context),
            None => Ok(()),
        }
    }
}
