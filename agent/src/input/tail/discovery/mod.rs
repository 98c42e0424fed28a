//! Finds the files that the inputs name, and keeps each source's list of them true.

mod copies;
mod globs;
mod links;
mod log_folder;
mod missed_rotations;
mod pod_folders;
mod read_errors;
mod selection;
mod sources;
mod stamp;
mod walk;

use std::io;

pub use globs::GlobScanner;
pub use log_folder::list_log_folder;
pub use missed_rotations::Seen;
pub use pod_folders::PodFolders;
pub use read_errors::{ReadErrors, with_fix};
pub use selection::{Choice, Selection};
pub use sources::Sources;
pub use stamp::FolderStamp;

/// Whether an error only says that something has been moved or deleted.
fn is_gone(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}
