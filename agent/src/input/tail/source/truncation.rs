//! What to do when a file no longer holds what was read from it.

use std::fs;
use std::io;

use spoolship_spool::Result;

use super::Source;
use crate::input::tail::context::{Context, Probe};
use crate::input::tail::handle::Stat;
use crate::input::tail::log_file::{LogFile, hash_before, last_intact_anchor};
use crate::input::tail::losses::Vanished;
use crate::input::tail::position::{Anchor, FilePosition};
use crate::input::tail::siblings::{is_named_after, rotated_from};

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
        let before = FilePosition {
            modified_ns: file.checked_at_ns,
            ..file.position.clone()
        };
        let copy = self
            .container
            .is_none()
            .then(|| find_copy(&before, context))
            .flatten();
        let is_old_copy = || rotated_from(before.path()).is_some_and(|original| original.exists());
        if self.container.is_none() && copy.is_none() && is_old_copy() {
            // The next copy is being made over it. A scan finds out what it is now.
            self.needs_listing = true;
            return self.drop_file(index, "was overwritten", context).map(Ok);
        }
        let was_watched = !file.restored;
        let place = match copy {
            Some(_) => Ok(None),
            None => file.last_intact_place(self.container.is_some(), context),
        };
        let place = match place.and_then(|place| file.start_over(place, context).map(|()| place)) {
            Ok(place) => place,
            Err(error) => return Ok(Err(error)),
        };
        let is_intact = place.is_some_and(|place| place.offset == before.offset);
        if self.container.is_none() && place.is_none() {
            self.truncated.get_or_insert((&before).into());
            self.needs_listing = true;
        } else if self.container.is_some() && place.is_some() && !is_intact {
            file.skip_through_ns = Some(before.last_time_ns);
            file.position.last_time_ns = i64::MIN;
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
                if !is_intact {
                    self.flush(context)?;
                }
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

    /// Notices a truncation now, rather than in the source's turn. Returns false if it cannot tell.
    pub fn check_for_truncation(
        &mut self,
        even_if_unchanged: bool,
        context: &mut Context,
    ) -> Result<bool> {
        let is_due =
            |file: &&LogFile| file.unchecked || (even_if_unchanged && context.is_followed(file));
        let numbers: Vec<_> = self
            .files
            .iter()
            .filter(is_due)
            .map(|file| file.number)
            .collect();
        let mut is_sure = true;
        for number in numbers {
            let Some(index) = self.files.iter().position(|file| file.number == number) else {
                continue;
            };
            // After an I/O error, the source's turn tries again and reports it.
            match self.files[index].is_rewritten(context) {
                Ok(true) => is_sure &= self.recover(index, context)?.is_ok(),
                Ok(false) => {}
                Err(error) => {
                    self.needs_listing |= error.kind() == io::ErrorKind::NotFound;
                    is_sure = false;
                }
            }
        }
        Ok(is_sure)
    }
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
        .filter(|(stat, _)| {
            // A followed file can be the copy only if it has been overwritten since.
            let is_free = !context.followed.contains(&stat.id)
                || (position.offset > 0 && stat.modified_ns >= position.modified_ns);
            stat.id.inode != position.inode && is_free
        })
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
