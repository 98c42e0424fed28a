//! What to do when a file no longer holds what was read from it.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use spoolship_spool::Result;

use super::Source;
use crate::input::tail::context::{Context, Probe};
use crate::input::tail::handle::Stat;
use crate::input::tail::log_file::{hash_before, last_intact_anchor};
use crate::input::tail::losses::Vanished;
use crate::input::tail::position::{Anchor, FilePosition};

impl Source {
    /// Goes on after a copytruncate, a rewrite or a power cut. An I/O error leaves all as it was.
    pub(super) fn recover(
        &mut self,
        index: usize,
        context: &mut Context,
    ) -> Result<io::Result<()>> {
        if self.files[index].is_gzipped() {
            self.give_up_gzip(
                index,
                "its text is not the one that was being read",
                context,
            )?;
            return Ok(Ok(()));
        }
        let file = &mut self.files[index];
        let before = file.position.clone();
        let copy = self
            .container
            .is_none()
            .then(|| find_copy(&before, context))
            .flatten();
        let was_watched = !file.restored;
        let place = match copy {
            Some(_) => Ok(None),
            None => file.last_intact_place(context),
        };
        let place = match place.and_then(|place| file.start_over(place, context).map(|()| place)) {
            Ok(place) => place,
            Err(error) => return Ok(Err(error)),
        };
        if place.is_some() && self.container.is_some() {
            file.skip_through_ns = Some(before.last_time_ns);
        }
        match copy {
            Some((probe, place)) => self.continue_in_copy(index, before, probe, place, context),
            None => {
                // What a file cut short still has beyond the position is not lost.
                let kept = place.map_or(0, |_| file.position.size);
                let unread = before.size.saturating_sub(before.offset.max(kept));
                let maybe_more = !was_watched && place.is_none();
                let vanished = Vanished {
                    name: before.path(),
                    what_happened: "was truncated",
                    bytes: unread,
                    maybe_more,
                    saved_in: file.saved_in,
                };
                self.lose(&vanished, context);
                self.flush(context)?;
            }
        }
        Ok(Ok(()))
    }

    /// The copy takes over the position, and is read before the truncated original.
    fn continue_in_copy(
        &mut self,
        index: usize,
        mut position: FilePosition,
        probe: Probe,
        place: Anchor,
        context: &Context,
    ) {
        if place.offset < position.offset {
            position.rewind(place);
        }
        position.size = 0;
        let path = probe.real_path.clone();
        let copy = self.add_file(context.now);
        (copy.position, copy.wanted) = (position, false);
        copy.adopt(probe, &path, context);
        self.move_to_end(index);
        self.needs_listing = true;
    }

    pub(super) fn give_up_gzip(
        &mut self,
        index: usize,
        why: &str,
        context: &mut Context,
    ) -> Result<()> {
        let name = self.files[index].position.path();
        self.lose(
            &Vanished::gap(name, &format!("is damaged ({why})")),
            context,
        );
        let file = &mut self.files[index];
        file.position.size = file.position.offset;
        (file.position.mid_line, file.position.abandoned) = (None, true);
        (file.has_news, file.unsaved, file.handle) = (false, true, None);
        self.flush(context)
    }

    /// Whether `probe` may be a copy that is made of one of the files just before it is truncated.
    pub fn may_have_been_copied_to(&self, probe: &Probe) -> bool {
        self.files.iter().any(|file| {
            let position = &file.position;
            position.head_len > 0
                && is_named_after(&probe.real_path, position.path())
                && (probe.head.len() < position.head_len as usize
                    || position.head_matches(&probe.head))
        })
    }

    /// Notices a truncation now, rather than in the source's turn.
    pub fn check_for_truncation(&mut self, context: &mut Context) -> Result<()> {
        for index in 0..self.files.len() {
            if !self.files[index].unchecked {
                continue;
            }
            // After an I/O error, the source's turn tries again and reports it.
            match self.files[index].is_rewritten(context) {
                Ok(true) => drop(self.recover(index, context)?),
                Ok(false) => {}
                Err(error) => self.needs_listing |= error.kind() == io::ErrorKind::NotFound,
            }
        }
        Ok(())
    }
}

/// `app.log.1`, `app.log-20260102` and `app-20260102.log` are named after `app.log`.
fn is_named_after(copy: &Path, original: &Path) -> bool {
    let bytes = |name: Option<&OsStr>| name.map_or(Vec::new(), |name| name.as_bytes().to_vec());
    let (name, stem) = (bytes(copy.file_name()), bytes(original.file_stem()));
    let rest = name.strip_prefix(&stem[..]);
    copy != original
        && copy.parent() == original.parent()
        && matches!(rest, Some([b'.' | b'-', ..]))
}

/// The newest file beside the original that has its former text, and where to go on in that.
fn find_copy(position: &FilePosition, context: &mut Context) -> Option<(Probe, Anchor)> {
    let original = position.path();
    let siblings = fs::read_dir(original.parent()?)
        .ok()?
        .flatten()
        .map(|entry| entry.path());
    let mut candidates: Vec<_> = siblings
        .filter(|path| position.head_len > 0 && is_named_after(path, original))
        .filter_map(|path| Some((Stat::at(&path).ok()??, path)))
        .filter(|(stat, _)| stat.id.inode != position.inode && !context.followed.contains(&stat.id))
        .collect();
    candidates.sort_by_key(|(stat, _)| std::cmp::Reverse(stat.modified_ns));
    candidates.into_iter().find_map(|(stat, path)| {
        let mut probe = context.probe(&path, stat, false).ok()??;
        let place = place_in_copy(&mut probe, position).ok()??;
        context.followed.insert(stat.id);
        Some((probe, place))
    })
}

fn place_in_copy(probe: &mut Probe, position: &FilePosition) -> io::Result<Option<Anchor>> {
    if !position.head_matches(&probe.head) {
        return Ok(None);
    }
    let size = probe.stat.size;
    let intact = last_intact_anchor(&mut probe.handle, position)?.unwrap_or_default();
    if size >= position.offset {
        return Ok((intact.offset == position.offset).then_some(intact));
    }
    // Lines written after the copy was made have been read too, so nothing in it is new.
    let all_intact = position
        .anchors
        .iter()
        .all(|a| a.offset <= intact.offset || a.offset > size);
    let end = hash_before(&mut probe.handle, size)?.filter(|_| all_intact);
    Ok(end.map(|tail_hash| Anchor {
        offset: size,
        tail_hash,
    }))
}
