//! A source: files that are read in order, and the events that are open across them.

mod assignment;
mod leaving;
mod open_events;
mod reading;
mod truncation;
mod turn;

use std::sync::Arc;
use std::time::{Duration, Instant};

use prost::Message;
use serde_json::json;
use spoolship_spool::Result;

use super::container::{Container, LogName};
use super::context::Context;
use super::discovery::{FolderStamp, Seen};
use super::log_file::LogFile;
use super::position::{FilePosition, OpenEvents, Part, SourceKey};
use super::text::{Assembler, Sink};
use crate::event::Origin;

use assignment::Assignment;
pub use leaving::leaves_at;

pub struct Source {
    pub key: SourceKey,
    pub container: Option<Container>,
    /// Oldest first.
    pub files: Vec<LogFile>,
    /// A file has been written to since the sizes were taken.
    pub touched: bool,
    /// Its writes are not notified, so its sizes are taken at every step.
    pub is_polled: bool,
    /// Its files may have been renamed, added or deleted.
    pub needs_listing: bool,
    /// A container's folder as it was last listed.
    pub folder_stamp: Option<FolderStamp>,
    /// A log file has been made that no listing has seen.
    pub has_new_file: bool,
    /// What its file was before a truncation that no scan has followed up.
    pub truncated: Option<Seen>,
    /// When it should next be read.
    pub due: Option<Instant>,
    /// `None` while no input selects it. Its positions are kept, in case one does again.
    assignment: Option<Assignment>,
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
            files: Vec::new(),
            touched: false,
            is_polled: false,
            needs_listing: true,
            folder_stamp: None,
            has_new_file: false,
            truncated: None,
            due: None,
            assignment: None,
            assembler: Assembler::default(),
            restart: 0,
            origin: Vec::new(),
            next_number: 0,
            dropped: Vec::new(),
        }
    }

    /// A value that cannot be decoded is left out, so its file is read again.
    pub fn restore(&mut self, part: Part, value: &Arc<[u8]>, now: Instant) {
        match part {
            Part::File(number) => {
                self.next_number = self.next_number.max(number.saturating_add(1));
                match FilePosition::decode(&value[..]) {
                    Ok(position) => self.files.push(LogFile::restore(number, position, now)),
                    Err(_) => self.dropped.push(number),
                }
                self.files.sort_by_key(|file| file.number);
            }
            Part::OpenEvents | Part::OpenChunk(_) => {
                if part == Part::OpenEvents {
                    self.restart = OpenEvents::decode(&value[..]).map_or(0, |open| open.restart);
                }
                self.assembler.restore(part, value);
                self.due = Some(now);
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
        // Most sources only ever have one.
        self.files.reserve_exact(1);
        let mut file = LogFile::new(self.next_number - 1, now);
        // Events that outlived the source's last file do not go on in this one.
        file.position.follows_hole = self.files.is_empty() && !self.assembler.is_empty();
        self.files.push_mut(file)
    }

    /// Numbers give the order after a restart, so the file takes a new one.
    pub fn move_to_end(&mut self, index: usize) {
        let mut file = self.files.remove(index);
        self.dropped.extend(file.saved_in.map(|_| file.number));
        (file.number, file.unsaved) = (self.next_number, true);
        self.next_number += 1;
        self.files.push(file);
    }

    /// Takes the sizes of the files that may have grown.
    pub fn refresh(&mut self, now: Instant) {
        let is_container = self.container.is_some();
        self.refresh_where(now, |file| !(is_container && file.position.sealed));
    }

    /// Takes the sizes of all files, as a listing does.
    pub fn refresh_all(&mut self, now: Instant) {
        self.refresh_where(now, |_| true);
        // A listing opens such a file again, so that it survives its deletion.
        self.needs_listing |= self.files.iter().any(|f| f.has_news && f.handle.is_none());
    }

    fn refresh_where(&mut self, now: Instant, may_grow: impl Fn(&LogFile) -> bool) {
        for file in self.files.iter_mut().filter(|file| may_grow(file)) {
            self.needs_listing |= !file.refresh(now);
        }
        self.touched = false;
        self.due = Some(now);
    }

    pub fn is_quiet_for(&self, time: Duration, now: Instant) -> bool {
        self.files.iter().all(|file| file.changed_at + time <= now)
    }

    pub fn lag_bytes(&self) -> u64 {
        self.files.iter().map(LogFile::unread_bytes).sum()
    }

    /// Lets `work` turn text into events of this source. `None` if no input reads the source.
    fn emit<T>(
        &mut self,
        context: &mut Context,
        work: impl FnOnce(&mut Assembler, &mut Sink<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        let Some(Assignment { input, rules, .. }) = &self.assignment else {
            return Ok(None);
        };
        if self.origin.is_empty() {
            self.origin = serde_json::to_vec(&self.describe(*input, context)).unwrap_or_default();
        }
        context.builder.set_source(&self.origin)?;
        let mut sink = Sink {
            builder: &mut context.builder,
            rules,
            now: context.now,
            spooled: 0,
            filtered: 0,
        };
        let missing_bytes = self.assembler.load(&mut sink)?;
        let result = work(&mut self.assembler, &mut sink)?;
        context.events_by_input[*input] += sink.spooled;
        context.board.inputs[*input].filtered.inc_by(sink.filtered);
        self.count_missing_text(missing_bytes, context);
        Ok(Some(result))
    }

    fn describe(&self, input: usize, context: &Context) -> Origin {
        let (path, host, spec) = (self.key.path(), &context.host, &context.inputs[input].spec);
        let mut origin = match (&self.container, &spec.containers) {
            (Some(container), Some(spec)) => container.origin(path, self.restart, host, spec),
            _ => {
                let key = format!("{host}:{}", path.display());
                Origin::of_file(key, path, &json!({"host": {"name": host}}))
            }
        };
        origin.input = spec.name.clone();
        origin
    }

    /// Whether nothing of it is left, on disk or in memory.
    pub fn is_over(&self) -> bool {
        self.files.is_empty()
            && self.assembler.is_empty()
            && self.container.as_ref().is_none_or(|c| c.gone)
    }

    /// Adds what has changed to the batch, which already has the events that go with it.
    pub fn save(&mut self, context: &mut Context) -> Result<()> {
        if self.files.is_empty() && !self.is_selected() {
            // It gets no turn in which to end its events.
            self.flush(context)?;
        }
        let (key, builder, over) = (&self.key, &mut context.builder, self.is_over());
        let mut store = |part, value: Option<Vec<u8>>| match value {
            Some(value) => builder.set_position(&key.encode(part), value),
            None => builder.remove_position(&key.encode(part)),
        };
        for number in self.dropped.drain(..) {
            store(Part::File(number), None)?;
        }
        for file in self.files.iter_mut().filter(|file| file.unsaved) {
            store(Part::File(file.number), Some(file.position.encode_to_vec()))?;
            file.unsaved = false;
            file.saved_in.get_or_insert(context.books.open_batch());
        }
        self.assembler.save(self.restart, &mut store)?;
        if let Some(container) = &mut self.container {
            if over && container.info.take().is_some() {
                store(Part::Pod, None)?;
            } else if !over && std::mem::take(&mut container.info_unsaved) {
                store(Part::Pod, serde_json::to_vec(&container.info).ok())?;
            }
        }
        Ok(())
    }
}

/// Zero for a file that is not a container's.
pub fn restart_of(file: &LogFile) -> u32 {
    LogName::parse(file.position.path()).map_or(0, |name| name.restart)
}
