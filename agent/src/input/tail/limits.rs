//! Bounds what the tailer holds open: descriptors, and the disk space of deleted files.

use std::cmp::Reverse;

use spoolship_spool::Result;

use super::context::Context;
use super::discovery::Sources;

/// Closes the files that have been quiet the longest, so that new ones can be held.
pub fn close_quiet_files(sources: &mut Sources, context: &Context) {
    let open = context.open_count.get();
    if open < context.max_open - context.max_open / 8 {
        return;
    }
    let files = sources.values_mut().flat_map(|source| &mut source.files);
    let mut quiet: Vec<_> = files
        .filter(|f| f.handle.is_some() && f.location.is_some() && !f.has_news)
        .collect();
    quiet.sort_by_key(|file| file.changed_at);
    for file in quiet
        .into_iter()
        .take(open - (context.max_open - context.max_open / 4))
    {
        file.handle = None;
    }
}

/// Gives up deleted files, largest first, while an input holds too much of them unread.
pub fn release_deleted_files(
    sources: &mut Sources,
    spool_is_blocked: bool,
    context: &mut Context,
) -> Result<()> {
    loop {
        let mut pinned = Vec::new();
        let mut totals = vec![0; context.inputs.len()];
        for source in sources.values() {
            for ((index, bytes), input) in source
                .pinned_files(spool_is_blocked, context.now)
                .zip(source.input().into_iter().cycle())
            {
                totals[input] += bytes;
                pinned.push((Reverse(bytes), input, source.key.clone(), index));
            }
        }
        pinned.retain(|(_, input, ..)| totals[*input] > context.inputs[*input].max_deleted_bytes);
        let Some((.., key, index)) = pinned.into_iter().min() else {
            return Ok(());
        };
        if let Some(source) = sources.get_mut(&key) {
            source.drop_file(
                index,
                "was deleted, and holding it would pass maxDeletedSize",
                context,
            )?;
        }
    }
}
