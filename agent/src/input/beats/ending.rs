//! Why a connection ends.

use crate::acknowledge::ParcelError;
use crate::lumberjack::Fault;

#[derive(Debug, thiserror::Error)]
pub enum Ending {
    #[error("it has gone")]
    Gone,
    /// The agent is stopping, or has said all that there is to say.
    #[error("nothing is left to answer")]
    Done,
    #[error("it was idle")]
    Idle,
    #[error("it {0}")]
    Refused(#[from] Fault),
    #[error("it was too slow in sending a window")]
    Slow,
    #[error("it does not read its acknowledgements")]
    Deaf,
    #[error("the spool discarded some of its events before delivery, so it must send them again")]
    Discarded,
    #[error("its events could not be packed: {0}")]
    Failed(#[from] ParcelError),
}

impl Ending {
    pub const REASONS: [&str; 9] = [
        "idle",
        "slow",
        "acks_unread",
        "discarded",
        "internal",
        "other_protocol",
        "window_too_large",
        "frame_too_large",
        "malformed",
    ];

    /// The metric's label, if it is counted.
    pub fn reason(&self) -> Option<&'static str> {
        Some(match self {
            Self::Gone | Self::Done => return None,
            Self::Idle => "idle",
            Self::Slow => "slow",
            Self::Deaf => "acks_unread",
            Self::Discarded => "discarded",
            Self::Failed(_) => "internal",
            Self::Refused(fault) => match fault {
                Fault::Version1 | Fault::Tls | Fault::Text | Fault::Foreign => "other_protocol",
                Fault::WindowTooLarge { .. } => "window_too_large",
                Fault::FrameTooLarge { .. } | Fault::InflatesTooFar { .. } => "frame_too_large",
                Fault::Nested | Fault::Corrupt | Fault::Protocol(_) => "malformed",
            },
        })
    }
}
