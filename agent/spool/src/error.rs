use std::io;
use std::path::PathBuf;

pub type Result<T> = std::result::Result<T, Error>;

/// Why an operation failed. Damaged bytes are never an error: they are skipped and counted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    Io {
        action: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    #[error(
        "the spool in {} is in use by another process; stop that one, or use another data folder",
        path.display()
    )]
    Locked { path: PathBuf },
    #[error("there is no spool in {}", path.display())]
    NoSpool { path: PathBuf },
    #[error("the spool has no cursor for an output named {0:?}")]
    UnknownOutput(String),
    #[error("an item of {size} bytes is over the spool's limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("cannot compress a frame: {0}")]
    Compress(#[source] io::Error),
    #[error("the system gave no random numbers: {0}")]
    Random(getrandom::Error),
}

impl Error {
    /// Whether the file system, or the user's quota on it, has no room left.
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self.io_kind(), Some(StorageFull | QuotaExceeded))
    }

    /// Whether the device itself failed.
    pub fn is_device_error(&self) -> bool {
        let code = Some(rustix::io::Errno::IO.raw_os_error());
        matches!(self, Self::Io { source, .. } if source.raw_os_error() == code)
    }

    pub(crate) fn is_not_found(&self) -> bool {
        self.io_kind() == Some(io::ErrorKind::NotFound)
    }

    fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } => Some(source.kind()),
            _ => None,
        }
    }
}
