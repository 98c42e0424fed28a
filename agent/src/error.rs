use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use spoolship_crds::ManifestError;

/// Why a command failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {source}", path.display())]
    ReadManifest { path: PathBuf, source: io::Error },
    #[error("{}: {source}", path.display())]
    Manifest {
        path: PathBuf,
        source: ManifestError,
    },
    #[error(transparent)]
    Glob(#[from] spoolship_crds::GlobError),
    #[error(transparent)]
    Regex(#[from] spoolship_crds::RegexError),
    #[error("{}{}", .0, advice(.0))]
    Spool(#[from] spoolship_spool::Error),
    #[error("the spool has no output named {name:?}; it has: {known}")]
    UnknownOutput { name: String, known: String },
    #[error("cannot listen on {address}: {source}")]
    Listen {
        address: SocketAddr,
        source: io::Error,
    },
    #[error("cannot {action}: {source}")]
    System {
        action: &'static str,
        source: io::Error,
    },
    #[error("cannot set up metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    /// The command line asks for what cannot be.
    #[error("{0}")]
    Usage(String),
    /// The command ran, and left part of its job undone.
    #[error("{0}")]
    Incomplete(String),
}

impl Error {
    pub fn system(action: &'static str) -> impl Fn(io::Error) -> Self {
        move |source| Self::System { action, source }
    }

    pub fn exit_code(&self) -> i32 {
        match self {
            Self::ReadManifest { .. }
            | Self::Manifest { .. }
            | Self::Glob(_)
            | Self::Regex(_)
            | Self::Usage(_)
            | Self::UnknownOutput { .. } => 2,
            _ => 1,
        }
    }
}

/// What to do about a disk that keeps failing.
pub fn advice(error: &spoolship_spool::Error) -> &'static str {
    match error {
        spoolship_spool::Error::Io { action: "read", .. } if error.is_device_error() => {
            "; if this persists, `spoolship spool repair --discard-unreadable` gives those blocks up"
        }
        _ => "",
    }
}
