//! Logs that are links: where they lead, and the files that Docker rotates there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::is_gone;
use crate::input::tail::handle::Stat;
use crate::input::tail::log_file::LogFile;

/// Where the link leads, whether or not anything is there. `None` if it is no link.
pub fn link_target(link: &Path) -> Option<PathBuf> {
    Some(link.parent()?.join(fs::read_link(link).ok()?))
}

/// The folder that has to be mounted for a dangling link to work, if that is why it dangles.
///
/// A rotation leaves the target's folder in place, and a container's removal leaves the folders of
/// other containers beside it.
pub fn unmounted_folder(link: &Path) -> Option<PathBuf> {
    let mut target = link_target(link)?;
    // A link in /var/log/containers leads to another, which leads to Docker's folder.
    if let Some(next) = link_target(&target) {
        target = next;
    }
    let above = target.ancestors().nth(2)?;
    let is_missing_or_empty = match fs::read_dir(above) {
        Ok(mut entries) => entries.next().is_none(),
        Err(error) => is_gone(&error),
    };
    is_missing_or_empty.then(|| above.to_owned())
}

/// The files that a link stands for, oldest first: those that Docker has rotated from its target,
/// then the target. Files that are older than all the `known` ones were finished long ago.
pub fn linked_files(link: &Path, known: &[LogFile]) -> io::Result<Vec<(PathBuf, Stat)>> {
    let stat_at = |path: &Path| match Stat::at(path) {
        Err(error) if is_gone(&error) => Ok(None),
        result => result,
    };
    let mut files = Vec::from_iter(stat_at(link)?.map(|stat| (link.to_owned(), stat)));
    let is_dockers = |target: &PathBuf| target.to_string_lossy().ends_with("-json.log");
    if let Some(target) = link_target(link).filter(is_dockers) {
        // During a rotation one number is free, and a file can be met under two.
        let (mut number, mut last_found) = (1, 0);
        while number <= last_found + 2 {
            let path = target.with_added_extension(number.to_string());
            if let Some(stat) = stat_at(&path)? {
                files.retain(|(_, earlier)| earlier.id != stat.id);
                files.push((path, stat));
                last_found = number;
            }
            number += 1;
        }
    }
    let is_known = |(_, stat): &(_, Stat)| known.iter().any(|file| file.has_inode_of(*stat));
    if let Some(oldest_known) = files.iter().rposition(is_known) {
        files.truncate(oldest_known + 1);
    }
    files.reverse();
    Ok(files)
}
