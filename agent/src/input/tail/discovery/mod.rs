//! Finds the files that the inputs name, and keeps each source's list of them true.

mod copies;
mod globs;
mod log_folder;
mod missed_rotations;
mod pod_folders;
mod selection;
mod stamp;

use std::collections::BTreeMap;
use std::io;

use super::position::SourceKey;
use super::source::Source;

pub use globs::GlobScanner;
pub use log_folder::list_log_folder;
pub use missed_rotations::Seen;
pub use pod_folders::PodFolders;
pub use selection::{Choice, Selection};
pub use stamp::FolderStamp;

pub type Sources = BTreeMap<SourceKey, Source>;

/// Whether an error only says that something has been moved or deleted.
fn is_gone(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}
