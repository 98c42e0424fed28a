use crate::text::{note, printable};

/// Why a command failed, as a whole or on one node. The words may be anyone's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Error {
    /// The command line asks for what cannot be.
    #[error("{0}")]
    Usage(String),
    #[error("{words}; this needs the right to {right}")]
    Forbidden { right: String, words: String },
    #[error("{0}")]
    Failed(String),
    /// Some nodes are missing from the result. Each cause names its nodes, or its pipeline.
    #[error("{summary}")]
    Partial {
        summary: String,
        causes: Vec<String>,
    },
    #[error("standard output was closed")]
    ClosedPipe,
}

impl Error {
    /// An error with its causes, which libraries tend to leave out of their own words.
    pub fn failed(action: &str, error: &dyn std::error::Error) -> Self {
        let mut words = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !words.contains(&cause) {
                words = format!("{words}: {cause}");
            }
        }
        Self::Failed(format!("cannot {action}: {words}"))
    }

    pub fn exit_code(&self) -> i32 {
        match self {
            Self::Usage(_) => 2,
            _ => 1,
        }
    }

    pub fn print(&self) {
        note(format_args!(
            "error: {}",
            printable(&self.to_string(), 2000)
        ));
        if let Self::Partial { causes, .. } = self {
            for cause in causes {
                note(format_args!("  {cause}"));
            }
        }
    }
}
