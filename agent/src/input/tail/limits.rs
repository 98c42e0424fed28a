//! Bounds what the tailer holds open: descriptors, and the disk space of deleted files.

use std::cmp::Reverse;

use spoolship_spool::Result;

use super::context::Context;
use super::discovery::Sources;
use super::handle::Handle;
use super::log_file::LogFile;
use super::source::restart_of;

/// Closes files that have been read when descriptors run short, so that new ones can be held.
///
/// Finished files go first. A live file that is closed loses its last lines if it is deleted.
pub fn close_quiet_files(sources: &mut Sources, context: &Context) {
    let is_short = || context.open_count.get() >= context.max_open - context.max_open / 8;
    if !is_short() {
        return;
    }
    let (mut finished, mut live) = (Vec::new(), Vec::new());
    let mut waiting = 0;
    for source in sources.values_mut() {
        if source.input().is_some() {
            waiting += source.files.iter().filter(|f| needs_descriptor(f)).count();
        }
        let latest_run = source.files.last().map_or(0, restart_of);
        for file in source.files.iter_mut().filter(|file| may_close(file)) {
            let is_finished = file.location.is_none()
                || file.position.sealed
                || file.position.complete
                || restart_of(file) < latest_run;
            if is_finished {
                finished.push(file);
            } else {
                live.push(file);
            }
        }
    }
    let open_before = context.open_count.get();
    let target = context.max_open - context.max_open / 4;
    close_quietest(finished, target.saturating_sub(waiting), context);
    if is_short() {
        close_quietest(live, target, context);
    }
    if context.open_count.get() < open_before {
        reopen_unread_files(sources, context);
    }
}

/// Whether closing the file loses nothing that it holds now. One that was moved out of its folder
/// stays open, since its writer may go on and it could not be found again.
fn may_close(file: &LogFile) -> bool {
    let is_deleted_and_read = !file.is_elsewhere && file.unread_bytes() == 0;
    file.handle.is_some() && !file.has_news && (file.location.is_some() || is_deleted_and_read)
}

fn needs_descriptor(file: &LogFile) -> bool {
    file.has_news && file.handle.is_none()
}

/// Closes files until only `target` are open, the longest unchanged first.
fn close_quietest(mut files: Vec<&mut LogFile>, target: usize, context: &Context) {
    files.sort_by_key(|file| file.changed_at);
    for file in files {
        if context.open_count.get() <= target {
            return;
        }
        // Writes to a deleted file are not notified, and it cannot be opened again.
        if file.location.is_none() {
            file.refresh(context.now);
        }
        if may_close(file) {
            file.handle = None;
        }
    }
}

/// Opens the files that were found while no descriptor was free, so that they survive deletion.
fn reopen_unread_files(sources: &mut Sources, context: &Context) {
    let selected = sources.active_mut().filter(|it| it.input().is_some());
    for file in selected.flat_map(|source| &mut source.files) {
        if needs_descriptor(file)
            && context.open_count.get() < context.max_open
            && let Some(at) = &file.location
        {
            // One that has changed may be another under the same inode, which a read finds out.
            let opened = Handle::open(&at.path, at.stat.id, at.gzipped, &context.open_count);
            let is_unchanged = |handle: &Handle| handle.stat().is_ok_and(|stat| stat == at.stat);
            file.handle = opened.ok().filter(is_unchanged);
        }
    }
}

/// Gives up deleted files, largest first, while an input holds too much of them unread.
pub fn release_deleted_files(
    sources: &mut Sources,
    spool_is_blocked: bool,
    context: &mut Context,
) -> Result<()> {
    let mut pinned = Vec::new();
    let mut totals = vec![0; context.inputs.len()];
    for source in sources.active() {
        let Some(input) = source.input() else {
            continue;
        };
        for (index, bytes) in source.pinned_files(spool_is_blocked, context.now) {
            totals[input] += bytes;
            pinned.push((bytes, input, &source.key, index));
        }
    }
    pinned.sort_by_key(|(bytes, ..)| Reverse(*bytes));
    let mut excess = Vec::new();
    for (bytes, input, key, index) in pinned {
        if totals[input] > context.inputs[input].max_deleted_bytes {
            totals[input] -= bytes;
            excess.push((key.clone(), index));
        }
    }
    // A source's last file goes first, so that the indexes of its others stay true.
    excess.sort_by_key(|(_, index)| Reverse(*index));
    for (key, index) in excess {
        if let Some(source) = sources.get_mut(&key) {
            source.drop_file(
                index,
                "was deleted, and holding it would pass maxDeletedSize",
                context,
            )?;
        }
    }
    Ok(())
}
