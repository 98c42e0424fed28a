//! Reads a log file on from its position, and checks that the text before that is still there.

use std::io;

use super::LogFile;
use crate::input::tail::context::Context;
use crate::input::tail::handle::Handle;
use crate::input::tail::position::{Anchor, FINGERPRINT_BYTES, FilePosition, tail_hash};
use crate::input::tail::text::Charset;

const SEARCH_FOR_LAST_LINE_BYTES: u64 = 64 << 10;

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
        self.observed = None;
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
