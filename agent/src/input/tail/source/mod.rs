//! A source: files that are read in order, and the events that are open across them.

mod reading;
mod truncation;

use std::time::{Duration, Instant};

use prost::Message;
use serde_json::json;
use spoolship_spool::Result;

use super::assembler::{Assembler, Sink};
use super::container::{Container, LogName};
use super::context::Context;
use super::log_file::LogFile;
use super::position::{FilePosition, OpenEvents, Part, SourceKey};
use crate::event::Origin;

/// A deleted file's writer may still have it open.
const DELETED_LINGER: Duration = Duration::from_secs(2);
/// A writer may go on with a rotated file for a while before it reopens its path.
const RENAMED_LINGER: Duration = Duration::from_secs(60);

pub struct Source {
    pub key: SourceKey,
    /// `None` while no input matches it. Its positions are kept, in case one does again.
    pub input: Option<usize>,
    pub container: Option<Container>,
    /// Oldest first.
    pub files: Vec<LogFile>,
    /// A file has been written to since the sizes were taken.
    pub touched: bool,
    /// Its files may have been renamed, added or deleted.
    pub needs_listing: bool,
    /// When it should next be read.
    pub due: Option<Instant>,
    assembler: Assembler,
    /// The run of the container that the assembler's events are from.
    restart: u32,
    /// What is stored with its events. Empty when it has to be made again.
    origin: Vec<u8>,
    next_number: u64,
    /// The numbers of dropped files whose positions are still stored.
    dropped: Vec<u64>,
}

impl Source {
    pub fn new(key: SourceKey) -> Self {
        Self {
            container: match &key {
                SourceKey::Container(folder) => Container::at(folder),
                SourceKey::Path(_) => None,
            },
            key,
            input: None,
            files: Vec::new(),
            touched: false,
            needs_listing: true,
            due: None,
            assembler: Assembler::default(),
            restart: 0,
            origin: Vec::new(),
            next_number: 0,
            dropped: Vec::new(),
        }
    }

    /// A value that cannot be decoded is left out, so its file is read again.
    pub fn restore(&mut self, part: Part, value: &[u8], now: Instant) {
        match part {
            Part::File(number) => {
                self.next_number = self.next_number.max(number.saturating_add(1));
                match FilePosition::decode(value) {
                    Ok(position) => self.files.push(LogFile::restore(number, position, now)),
                    Err(_) => self.dropped.push(number),
                }
                self.files.sort_by_key(|file| file.number);
            }
            Part::OpenEvents => {
                let open = OpenEvents::decode(value).unwrap_or_default();
                self.restart = open.restart;
                self.assembler = Assembler::restore(open.fragments);
            }
            Part::Pod => {
                if let Some(container) = &mut self.container {
                    container.info = serde_json::from_slice(value).ok();
                }
            }
        }
    }

    /// Adds a file after the others.
    pub fn add_file(&mut self, now: Instant) -> &mut LogFile {
        self.next_number += 1;
        self.files.push_mut(LogFile::new(self.next_number - 1, now))
    }

    /// Takes the sizes of the files that may have grown.
    pub fn refresh(&mut self, now: Instant) {
        let is_container = self.container.is_some();
        for file in &mut self.files {
            let may_grow = !(is_container && file.position.sealed);
            if may_grow && !file.refresh(now) {
                self.needs_listing = true;
            }
        }
        self.touched = false;
        self.due = Some(now);
    }

    pub fn update_pod(&mut self, context: &Context) {
        if let (Some(container), Some(pods)) = (&mut self.container, &context.pods)
            && self.input.is_some()
        {
            if container.update(pods) {
                self.origin.clear();
            }
            self.due = Some(context.now);
        }
    }

    pub fn lag_bytes(&self) -> u64 {
        self.files.iter().map(LogFile::unread_bytes).sum()
    }

    /// Lets go of the files that are gone, counting what they took with them.
    pub fn drop_finished_files(&mut self, context: &mut Context) -> Result<()> {
        let mut index = 0;
        while let Some(file) = self.files.get_mut(index) {
            let vanished = file.searched && file.location.is_none() && file.handle.is_none();
            let leaves_at = leaves_at(file).filter(|_| !file.has_news && file.unread_bytes() == 0);
            if vanished {
                self.drop_file(index, "was deleted", context)?;
            } else if leaves_at.is_some_and(|at| at <= context.now) && self.input.is_some() {
                file.refresh(context.now);
                match file.has_news {
                    true => self.due = Some(context.now),
                    false => self.drop_file(index, "was deleted", context)?,
                }
            } else {
                index += 1;
            }
        }
        Ok(())
    }

    pub fn drop_file(
        &mut self,
        index: usize,
        what_happened: &str,
        context: &mut Context,
    ) -> Result<()> {
        let file = self.files.remove(index);
        self.dropped.extend(file.ever_saved.then_some(file.number));
        let ended = (self.container.as_ref()).is_some_and(|c| c.run_has_ended(restart_of(&file)));
        let (bytes, maybe_more) = (
            file.unread_bytes(),
            file.size_is_stale && !file.position.sealed,
        );
        if self.input.is_some() {
            let path = self.key.path().join(file.position.path());
            context.lose(
                &path,
                what_happened,
                bytes,
                maybe_more && !(ended && bytes == 0),
            );
        }
        // What is open must not be joined to whatever follows a hole.
        if bytes > 0 || maybe_more || self.files.is_empty() {
            self.flush(context)?;
        }
        self.due = Some(context.now);
        Ok(())
    }

    /// Ships the events that are still open.
    fn flush(&mut self, context: &mut Context) -> Result<()> {
        if self.assembler.is_empty() {
            return Ok(());
        }
        let mut uncounted = 0;
        self.announce(context)?;
        let counted = self
            .input
            .and_then(|input| context.events_by_input.get_mut(input));
        self.assembler.flush(&mut Sink {
            builder: &mut context.builder,
            count: counted.unwrap_or(&mut uncounted),
        })
    }

    /// Makes this the source of the events that are pushed next.
    fn announce(&mut self, context: &mut Context) -> Result<()> {
        if self.origin.is_empty() {
            let (path, host) = (self.key.path(), &context.host);
            let mut origin = match &self.container {
                Some(container) => container.origin(path, self.restart, host),
                None => {
                    let key = format!("{host}:{}", path.display());
                    Origin::of_file(key, path, &json!({"host": {"name": host}}))
                }
            };
            let input = self.input.and_then(|input| context.board.inputs.get(input));
            origin.input = input.map(|input| input.name.clone()).unwrap_or_default();
            self.origin = serde_json::to_vec(&origin).unwrap_or_default();
        }
        context.builder.set_source(&self.origin)
    }

    /// Whether nothing of it is left, on disk or in memory.
    pub fn is_over(&self) -> bool {
        self.files.is_empty() && self.container.as_ref().is_none_or(|c| c.gone)
    }

    /// Adds what has changed to the batch, which already has the events that go with it.
    pub fn save(&mut self, context: &mut Context) -> Result<()> {
        let (key, builder, over) = (&self.key, &mut context.builder, self.is_over());
        for number in self.dropped.drain(..) {
            builder.remove_position(&key.encode(Part::File(number)))?;
        }
        for file in self.files.iter_mut().filter(|file| file.unsaved) {
            builder.set_position(
                &key.encode(Part::File(file.number)),
                file.position.encode_to_vec(),
            )?;
            (file.unsaved, file.ever_saved) = (false, true);
        }
        if std::mem::take(&mut self.assembler.unsaved) {
            let open = OpenEvents {
                restart: self.restart,
                fragments: self.assembler.fragments(),
            };
            match self.assembler.is_empty() {
                true => builder.remove_position(&key.encode(Part::OpenEvents))?,
                false => {
                    builder.set_position(&key.encode(Part::OpenEvents), open.encode_to_vec())?
                }
            }
        }
        if let Some(container) = &mut self.container {
            if over && container.info.take().is_some() {
                builder.remove_position(&key.encode(Part::Pod))?;
            } else if !over && std::mem::take(&mut container.info_unsaved) {
                let info = serde_json::to_vec(&container.info).unwrap_or_default();
                builder.set_position(&key.encode(Part::Pod), info)?;
            }
        }
        Ok(())
    }
}

/// When a file that is no longer wanted will have been quiet for long enough.
fn leaves_at(file: &LogFile) -> Option<Instant> {
    match (&file.location, file.searched) {
        (None, true) => Some(file.changed_at + DELETED_LINGER),
        (Some(_), _) if !file.wanted => Some(file.changed_at + RENAMED_LINGER),
        _ => None,
    }
}

/// Zero for a file that is not a container's.
pub fn restart_of(file: &LogFile) -> u32 {
    LogName::parse(file.position.path()).map_or(0, |name| name.restart)
}
