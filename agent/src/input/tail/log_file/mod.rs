//! One log file, followed through renames, compression and deletion.

mod reading;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use encoding_rs::Encoding;

use super::context::{Context, Probe};
use super::handle::{Handle, Stat};
use super::handover::Observed;
use super::position::{FINGERPRINT_BYTES, FilePosition};
use super::text::first_time_ns;

pub use reading::{Window, hash_before, last_intact_anchor};

/// Deflate compresses no better than this, so a trailer that claims more is damaged.
const MOST_GZIP_GAIN: u64 = 1032;

/// Where a file was last listed.
pub struct Location {
    pub path: PathBuf,
    pub stat: Stat,
    pub gzipped: bool,
}

pub struct LogFile {
    /// Unique within its source.
    pub number: u64,
    pub position: FilePosition,
    /// `None` before the first listing after a start, and once the file has left its folder.
    pub location: Option<Location>,
    /// Held open so that deleting the file loses nothing.
    pub handle: Option<Handle>,
    /// The time on its first line, if it is a container's.
    pub first_time_ns: Option<i64>,
    /// Whether a listing has looked for it since the start.
    pub searched: bool,
    /// Whether its name still matches an input. If not, it is dropped once it falls quiet.
    pub wanted: bool,
    /// It has left its folder, and has not been deleted.
    pub is_elsewhere: bool,
    /// It has changed since it was last read to its end.
    pub has_news: bool,
    /// It has changed since its text was last compared with the position.
    pub unchecked: bool,
    /// Its modification time when that was last done.
    pub checked_at_ns: i64,
    /// It may have grown since its size was last taken.
    pub size_is_stale: bool,
    /// Its text has not been compared with the position since the start.
    pub restored: bool,
    /// After a fallback, container lines up to this time have been spooled before.
    pub skip_through_ns: Option<i64>,
    pub found_at: Instant,
    pub changed_at: Instant,
    pub unsaved: bool,
    /// The number of the first batch that has its position; zero for one from an earlier run.
    pub saved_in: Option<u64>,
    /// Its size when it left its folder.
    pub size_at_leaving: u64,
    /// The inode and birth time that it had before it became its gzip or its copy.
    pub former_inode: Option<(u64, i64)>,
    /// In a standby, what the other agent has stored of it.
    pub observed: Option<Box<Observed>>,
}

impl LogFile {
    pub fn restore(number: u64, position: FilePosition, now: Instant) -> Self {
        Self {
            number,
            checked_at_ns: position.modified_ns,
            size_is_stale: !position.sealed && !position.complete,
            position,
            location: None,
            handle: None,
            first_time_ns: None,
            searched: false,
            wanted: true,
            is_elsewhere: false,
            has_news: false,
            unchecked: false,
            restored: true,
            skip_through_ns: None,
            found_at: now,
            changed_at: now,
            unsaved: false,
            saved_in: Some(0),
            size_at_leaving: 0,
            former_inode: None,
            observed: None,
        }
    }

    pub fn new(number: u64, now: Instant) -> Self {
        Self {
            restored: false,
            unsaved: true,
            saved_in: None,
            ..Self::restore(number, FilePosition::default(), now)
        }
    }

    /// Whether a listed file is this one, as far as can be told without opening it.
    pub fn is_surely(&self, stat: Stat) -> bool {
        // An open file's inode cannot have been reused.
        match &self.handle {
            Some(handle) => handle.id == stat.id,
            None => self.location.as_ref().is_some_and(|at| at.stat == stat),
        }
    }

    pub fn has_inode_of(&self, stat: Stat) -> bool {
        (self.position.inode, self.position.birth_ns) == (stat.id.inode, stat.id.birth_ns)
    }

    pub fn has_inode_at(&self, other: &FilePosition) -> bool {
        (self.position.inode, self.position.birth_ns) == (other.inode, other.birth_ns)
    }

    /// Notes where a listing has found the file. `name` is what the position stores for that.
    pub fn locate(&mut self, location: Location, name: &Path, now: Instant) {
        if self.position.path() != name {
            self.position.path = name.as_os_str().as_bytes().to_vec();
            self.unsaved = true;
        }
        if !location.gzipped {
            self.observe(location.stat, now);
        }
        self.location = Some(location);
        self.searched = true;
    }

    /// Notes that a listing did not find the file. If it is open, it can still be read.
    pub fn leave_folder(&mut self, now: Instant) {
        if self.handle.is_some() {
            self.refresh(now);
            self.is_elsewhere = self.current_stat().is_some_and(|stat| !stat.deleted);
        }
        if self.location.take().is_some() {
            self.changed_at = now;
            self.size_at_leaving = self.position.size;
        }
        self.searched = true;
    }

    /// Whether a listing has found that it is no longer in its folder.
    pub fn is_gone(&self) -> bool {
        self.searched && self.location.is_none()
    }

    /// Takes a standby's deleted file as this one, which keeps its own offset.
    pub fn inherit(&mut self, held: Self, now: Instant) {
        let position = &mut self.position;
        position.path = held.position.path;
        position.inode = held.position.inode;
        position.birth_ns = held.position.birth_ns;
        position.sealed |= held.position.sealed;
        if !position.abandoned {
            position.size = position.size.max(held.position.size);
        }
        self.handle = held.handle;
        self.size_is_stale = held.size_is_stale;
        self.first_time_ns = held.first_time_ns;
        self.found_at = held.found_at;
        self.unsaved = true;
        if let Some(Ok(head)) = self.handle.as_mut().map(Handle::head) {
            self.learn_head(head);
        }
        self.has_news = self.handle.is_some() && self.unread_bytes() > 0;
        self.leave_folder(now);
    }

    /// Takes a probed file as this one: itself, its gzip, or its copy.
    pub fn adopt(&mut self, probe: Probe, name: &Path, context: &Context) {
        let (stat, gzipped) = (probe.stat, probe.handle.gzipped);
        if !self.has_inode_of(stat) {
            self.former_inode = Some((self.position.inode, self.position.birth_ns));
            (self.position.inode, self.position.birth_ns) = (stat.id.inode, stat.id.birth_ns);
            self.unsaved = true;
        }
        if self.position.head_len == 0 {
            self.checked_at_ns = stat.modified_ns;
        }
        self.learn_head(probe.head);
        if gzipped && !self.position.abandoned {
            // Only reading finds where its text really ends, unless that is known already.
            let claimed = probe.handle.claimed_text_len(stat.size);
            self.has_news = claimed != self.position.offset || claimed == 0;
            self.position.size = claimed
                .min(stat.size * MOST_GZIP_GAIN)
                .max(self.position.offset);
            (self.position.sealed, self.size_is_stale) = (true, false);
        }
        self.handle = Some(probe.handle);
        let path = probe.path;
        self.locate(
            Location {
                path,
                stat,
                gzipped,
            },
            name,
            context.now,
        );
        self.has_news |= self.position.offset < self.position.size;
        self.close_if_spare(context);
    }

    fn learn_head(&mut self, head: Vec<u8>) {
        if self.position.head_matches(&head) {
            self.unsaved |= head.len() > self.position.head_len as usize;
            self.position.set_head(&head);
            // The head may have been read after the size was taken.
            self.position.size = self.position.size.max(head.len() as u64);
            self.first_time_ns = first_time_ns(&head);
            // A writer does not repeat its mark after a truncation, but UTF-16 has NULs to show.
            match Encoding::for_bom(&head) {
                Some((_, len)) => self.position.byte_order_mark = head[..len].to_vec(),
                None if head.len() > 1 && !head.contains(&0) => {
                    self.position.byte_order_mark.clear()
                }
                None => {}
            }
        }
    }

    /// Lengthens a short fingerprint, so that the file's gzip or copy will be recognised.
    pub fn extend_head(&mut self) {
        let known = u64::from(self.position.head_len);
        if known < self.position.size.min(FINGERPRINT_BYTES as u64)
            && let Some(Ok(head)) = self
                .handle
                .as_mut()
                .filter(|h| !h.gzipped)
                .map(Handle::head)
        {
            self.learn_head(head);
        }
    }

    fn observe(&mut self, stat: Stat, now: Instant) {
        let position = &mut self.position;
        if (position.size, position.modified_ns) != (stat.size, stat.modified_ns) {
            (self.has_news, self.unchecked, self.changed_at) = (true, true, now);
            // A shrunken file keeps its old figures until reading has worked out what was lost.
            if stat.size >= position.size {
                (position.size, position.modified_ns) = (stat.size, stat.modified_ns);
            }
        }
        self.size_is_stale = false;
        self.extend_head();
    }

    pub fn current_stat(&self) -> Option<Stat> {
        match (&self.handle, &self.location) {
            (Some(handle), _) => handle.stat().ok(),
            (None, Some(at)) => Stat::at(&at.path)
                .ok()?
                .filter(|stat| stat.id == at.stat.id),
            (None, None) => None,
        }
    }

    /// Takes the file's size. Returns false if it takes a listing to find or to fingerprint it.
    pub fn refresh(&mut self, now: Instant) -> bool {
        if self.is_gzipped() {
            return true;
        }
        let stat = self.current_stat();
        match stat {
            Some(stat) => self.observe(stat, now),
            None => self.size_is_stale = true,
        }
        stat.is_some_and(|stat| stat.size == 0 || self.position.head_len > 0)
    }

    /// Takes the size of an open file that has left its folder, which no listing does.
    pub fn refresh_if_gone(&mut self, now: Instant) {
        if self.is_gone() && self.handle.is_some() {
            self.refresh(now);
        }
    }

    /// For a run that takes no new sizes: notices that lines it has yet to read were cut off.
    pub fn note_shrinking(&mut self) {
        self.unchecked |= self.unread_bytes() > 0
            && !self.is_gzipped()
            && (self.current_stat()).is_some_and(|stat| stat.size < self.position.size);
    }

    pub fn is_gzipped(&self) -> bool {
        let open = self.handle.as_ref().map(|handle| handle.gzipped);
        open.or(self.location.as_ref().map(|at| at.gzipped)) == Some(true)
    }

    pub fn unread_bytes(&self) -> u64 {
        self.position.size.saturating_sub(self.position.offset)
    }

    /// Whether only its descriptor keeps lines that have not been read.
    pub fn is_deleted_unread(&self) -> bool {
        self.location.is_none() && self.handle.is_some() && self.unread_bytes() > 0
    }

    pub fn close_if_spare(&mut self, context: &Context) {
        if self.location.is_some() && context.open_count.get() > context.max_open {
            self.handle = None;
        }
    }
}
