//! One log file, followed through renames, compression and deletion.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use encoding_rs::Encoding;

use super::context::{Context, Probe};
use super::handle::{Handle, Stat};
use super::position::{Anchor, FINGERPRINT_BYTES, FilePosition, tail_hash};
use super::text::{Charset, first_time_ns};

/// Deflate compresses no better than this, so a trailer that claims more is damaged.
const MOST_GZIP_GAIN: u64 = 1032;

const SEARCH_FOR_LAST_LINE_BYTES: u64 = 64 << 10;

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
}

/// The result of one read into the buffer.
pub enum Window {
    /// The buffer's first `len` bytes are the text from `start`. Those from `unread` on are new.
    Text {
        start: u64,
        unread: usize,
        len: usize,
    },
    /// The text before the position is not what was read there.
    Rewritten,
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
        }
        self.searched = true;
    }

    /// Takes a probed file as this one: itself, its gzip, or its copy.
    pub fn adopt(&mut self, probe: Probe, name: &Path, context: &Context) {
        let (stat, gzipped) = (probe.stat, probe.handle.gzipped);
        if !self.has_inode_of(stat) {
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

    /// Passes over all that the file holds, but for a last line that is still being written.
    pub fn skip_to_end(&mut self, charset: Charset, context: &Context) -> io::Result<()> {
        let size = self.position.size;
        let start = size.saturating_sub(SEARCH_FOR_LAST_LINE_BYTES) & !1;
        let mut text = vec![0; (size - start) as usize];
        let handle = self.open(context)?;
        let len = handle.read(start, &mut text)?;
        let offset = match charset.whole_lines_len(&text[..len]) {
            0 if start > 0 => size,
            whole => start + whole as u64,
        };
        if let Some(tail_hash) = hash_before(handle, offset)? {
            self.position.rewind(Anchor { offset, tail_hash });
        }
        self.close_if_spare(context);
        Ok(())
    }

    pub fn close_if_spare(&mut self, context: &Context) {
        if self.location.is_some() && context.open_count.get() > context.max_open {
            self.handle = None;
        }
    }

    fn open(&mut self, context: &Context) -> io::Result<&mut Handle> {
        let handle = match (self.handle.take(), &self.location) {
            (Some(handle), _) => handle,
            (None, Some(at)) => {
                Handle::open(&at.path, at.stat.id, at.gzipped, &context.open_count)?
            }
            (None, None) => return Err(io::ErrorKind::NotFound.into()),
        };
        Ok(self.handle.insert(handle))
    }

    /// Reads on from the position, along with enough of the text before it to check it.
    pub fn read(&mut self, buffer: &mut [u8], context: &Context) -> io::Result<Window> {
        let FilePosition { offset, size, .. } = self.position;
        let start = offset.saturating_sub(FINGERPRINT_BYTES as u64);
        let unread = (offset - start) as usize;
        let reopened = self.handle.is_none();
        let gzipped = self.open(context)?.gzipped;
        // Repetitive text can be the same before the position, and yet be another file's.
        if !gzipped && !self.head_is_unchanged(context)? {
            let stat = self.open(context)?.stat()?;
            if reopened && self.location.as_ref().is_some_and(|at| at.stat != stat) {
                // Its inode may have been reused while it was closed. A listing will tell.
                self.handle = None;
                return Err(io::ErrorKind::NotFound.into());
            }
            return Ok(Window::Rewritten);
        }
        let wanted = match gzipped {
            true => buffer.len(),
            false => (size.max(offset) - start).min(buffer.len() as u64) as usize,
        };
        let len = self.open(context)?.read(start, &mut buffer[..wanted])?;
        let intact = len >= unread
            && (gzipped || len == wanted)
            && (offset == 0 || tail_hash(&buffer[..unread]) == self.position.tail_hash)
            && (start > 0 || self.position.head_matches(&buffer[..len]));
        if !intact {
            return Ok(Window::Rewritten);
        }
        if start == 0 {
            self.learn_head(buffer[..len.min(FINGERPRINT_BYTES)].to_vec());
        }
        (self.restored, self.unchecked) = (false, false);
        self.checked_at_ns = self.position.modified_ns;
        Ok(Window::Text { start, unread, len })
    }

    /// Whether the file no longer holds the text before the position.
    pub fn is_rewritten(&mut self, context: &Context) -> io::Result<bool> {
        let mut buffer = [0; 2 * FINGERPRINT_BYTES];
        let window = self.read(&mut buffer, context);
        self.close_if_spare(context);
        Ok(matches!(window?, Window::Rewritten))
    }

    fn head_is_unchanged(&mut self, context: &Context) -> io::Result<bool> {
        let head = self.open(context)?.head()?;
        Ok(self.position.head_matches(&head))
    }

    /// The latest place that a file which was cut short still has as it was.
    pub fn last_intact_place(
        &mut self,
        is_container: bool,
        context: &Context,
    ) -> io::Result<Option<Anchor>> {
        let (position, restored) = (self.position.clone(), self.restored);
        let same_head = self.head_is_unchanged(context)?;
        let handle = self.open(context)?;
        let stat = handle.stat()?;
        let too_short_to_tell = stat.size < position.head_len.into();
        if restored
            && (same_head || too_short_to_tell)
            && stat.size < position.offset
            && stat.modified_ns <= position.modified_ns
        {
            // Nothing has been written since: a power cut took the end of what was read.
            let offset = stat.size;
            return Ok(hash_before(handle, offset)?.map(|tail_hash| Anchor { offset, tail_hash }));
        }
        let intact = last_intact_anchor(handle, &position)?.filter(|_| same_head);
        Ok(match (restored, is_container) {
            // While it was watched there was no power cut, so a match further back is chance.
            (false, _) => {
                intact.filter(|anchor| anchor.offset == position.offset && anchor.offset > 0)
            }
            (true, false) => intact,
            // Its lines' times tell which of them were read.
            (true, true) => Some(intact.unwrap_or_default()),
        })
    }

    /// Reads on from `place`, or from the start, in what the file holds now.
    pub fn start_over(&mut self, place: Option<Anchor>, context: &Context) -> io::Result<()> {
        let handle = self.open(context)?;
        let (stat, head) = (handle.stat()?, handle.head()?);
        self.position.rewind(place.unwrap_or_default());
        (self.position.size, self.position.modified_ns) = (stat.size, stat.modified_ns);
        (self.position.head_len, self.checked_at_ns) = (0, stat.modified_ns);
        self.learn_head(head);
        (self.has_news, self.restored, self.unsaved) = (true, false, true);
        Ok(())
    }
}

/// The last of the anchors, and of the position itself, up to which the text is as it was.
pub fn last_intact_anchor(
    handle: &mut Handle,
    position: &FilePosition,
) -> io::Result<Option<Anchor>> {
    let (offset, tail_hash) = (position.offset, position.tail_hash);
    let mut intact = None;
    for anchor in position
        .anchors
        .iter()
        .copied()
        .chain([Anchor { offset, tail_hash }])
    {
        if hash_before(handle, anchor.offset)? != Some(anchor.tail_hash) {
            break;
        }
        intact = Some(anchor);
    }
    Ok(intact)
}

/// `None` if the file ends before `offset`.
pub fn hash_before(handle: &mut Handle, offset: u64) -> io::Result<Option<u32>> {
    let start = offset.saturating_sub(FINGERPRINT_BYTES as u64);
    let mut text = vec![0; (offset - start) as usize];
    let len = handle.read(start, &mut text)?;
    Ok((len == text.len()).then(|| tail_hash(&text)))
}
