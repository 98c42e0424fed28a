//! Works out which of the other agent's positions belongs to each file that a standby holds.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use prost::Message;

use super::finished;
use crate::input::tail::container::LogName;
use crate::input::tail::discovery::Sources;
use crate::input::tail::log_file::LogFile;
use crate::input::tail::position::{FilePosition, Part, SourceKey};
use crate::input::tail::source::restart_of;

/// What the other agent last stored of a file.
#[derive(Clone)]
pub struct Observed {
    pub(super) source: SourceKey,
    /// The file's number in that source, or `None` once the agent has recorded it as finished.
    pub(super) number: Option<u64>,
    pub(super) position: FilePosition,
    /// How many looks at the spool in a row have not found it again.
    pub(super) absences: u32,
}

impl Observed {
    fn decode(key: &[u8], value: &[u8]) -> Option<Self> {
        let (source, number, position) = match SourceKey::decode(key) {
            Some((source, Part::File(number))) => {
                (source, Some(number), FilePosition::decode(value).ok()?)
            }
            _ => {
                let (source, position) = finished::decode(key, value)?;
                (source, None, position)
            }
        };
        Some(Self {
            source,
            number,
            position,
            absences: 0,
        })
    }

    /// Whether the other agent has spooled, or counted as lost, all that a deleted file holds.
    ///
    /// A position that has gone without a record is believed after `absences` looks. An agent
    /// removes a position only when it has dealt with all that the file held at its deletion.
    pub(super) fn settles(&self, file: &LogFile, absences: u32) -> bool {
        let settled_bytes = match self.number {
            None => self.position.size,
            Some(_) if self.absences >= absences => self.position.offset.max(file.size_at_leaving),
            Some(_) => return false,
        };
        self.position.abandoned || settled_bytes >= file.position.size
    }
}

pub(super) fn inode_of(position: &FilePosition) -> (u64, i64) {
    (position.inode, position.birth_ns)
}

/// Sets what has been observed of each file, from the positions that the spool has now.
pub(super) fn observe<'a>(
    sources: &mut Sources,
    positions: impl Iterator<Item = (&'a [u8], &'a [u8])>,
) {
    let mut stored: Vec<_> = positions
        .filter_map(|(key, value)| Observed::decode(key, value))
        .collect();
    // Of several that fit one file, the first is taken, so the latest must come first.
    stored.sort_by_key(|entry| (entry.number.is_none(), Reverse(entry.position.offset)));
    let mut by_inode = HashMap::<_, Vec<usize>>::new();
    let mut by_source = HashMap::<_, Vec<usize>>::new();
    for (index, entry) in stored.iter().enumerate() {
        let inode = inode_of(&entry.position);
        by_inode.entry(inode).or_default().push(index);
        by_source.entry(&entry.source).or_default().push(index);
    }
    let with_inode = |inode| by_inode.get(&inode).into_iter().flatten().copied();

    let mut claimed = HashSet::new();
    let mut truncated = HashSet::new();
    let mut unpaired = Vec::new();
    for source in sources.values_mut() {
        let key = &source.key;
        for file in &mut source.files {
            let inode = inode_of(&file.position);
            let fits = |index: &usize| begins_like(file, &stored[*index].position) != Some(false);
            match with_inode(inode).find(fits) {
                Some(index) => {
                    claimed.insert(index);
                    file.observed = Some(Box::new(stored[index].clone()));
                }
                None => {
                    for index in with_inode(inode) {
                        // Its position is still there, but is that of the text before a truncation.
                        truncated.insert(index);
                        file.observed = None;
                    }
                    unpaired.push((key, file));
                }
            }
        }
    }

    // One of the two agents may have followed the text into its gzip, or into its copy.
    for (key, file) in unpaired {
        let mut candidates = by_source.get(key).into_iter().flatten().copied();
        let found = candidates.find(|index| {
            let position = &stored[*index].position;
            let may_be_same = match key {
                SourceKey::Container(_) => LogName::parse(position.path())
                    .is_some_and(|name| name.restart == restart_of(file)),
                SourceKey::Path(_) => truncated.contains(index),
            };
            let was_it = file.former_inode == Some(inode_of(position));
            if !may_be_same || claimed.contains(index) {
                false
            } else if position.head_len == 0 {
                was_it
            } else {
                begins_like(file, position).unwrap_or(was_it)
            }
        });
        if let Some(index) = found {
            claimed.insert(index);
            file.observed = Some(Box::new(stored[index].clone()));
        } else if let Some(mut observed) = file.observed.take() {
            // What was seen before a truncation says nothing of the text that is there now.
            if begins_like(file, &observed.position) != Some(false) {
                observed.absences = observed.absences.saturating_add(1);
                file.observed = Some(observed);
            }
        }
    }
}

/// Whether the file begins with the text that the position knows. `None` if it cannot be told.
pub(super) fn begins_like(file: &mut LogFile, position: &FilePosition) -> Option<bool> {
    if file.position.head_len == position.head_len {
        return Some(position.head_len == 0 || file.position.head_hash == position.head_hash);
    }
    let head = file.handle.as_mut()?.head().ok()?;
    Some(position.head_matches(&head))
}
