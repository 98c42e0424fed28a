use std::fmt;

use crate::Loss;

/// Something that the spool's owner should be told of.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// An unfinished commit was cut from the end of the log.
    TornTail {
        file: String,
        bytes: u64,
    },
    /// These bytes of a segment hold no valid frame.
    DamagedFrame {
        file: String,
        offset: u64,
        len: u64,
    },
    /// A segment's header is damaged; its frames are found through its name.
    DamagedHeader {
        file: String,
    },
    /// A copy of the state or of the checkpoint is damaged or missing.
    ///
    /// With a good twin it may only be a save that was under way, which looks the same.
    DamagedCopy {
        file: String,
        twin_is_good: bool,
    },
    /// Reading a copy of the state or of the checkpoint gave an I/O error; its twin is used.
    UnreadableCopy {
        file: String,
        cause: String,
    },
    /// Reading a segment gave an I/O error while the spool was being opened.
    UnreadableSegment {
        file: String,
        cause: String,
        /// Whether its end could not be found, so that outputs pass it over in this run.
        is_set_aside: bool,
    },
    /// A segment of a format that this build cannot read.
    UnknownVersion {
        file: String,
        version: u16,
    },
    /// The segment before this one is gone, with events that were not delivered.
    MissingSegment {
        before: String,
    },
    /// A segment that belongs to another spool.
    Foreign {
        file: String,
    },
    Lost {
        reason: &'static str,
        loss: Loss,
    },
    /// A removed output's backlog is being kept for the grace period.
    OutputRemoved {
        output: String,
        events: u64,
    },
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TornTail { file, bytes } => {
                write!(f, "{file} ended in {bytes} bytes of an unfinished commit")
            }
            Self::DamagedFrame { file, offset, len } => {
                write!(f, "{file} has {len} damaged bytes at offset {offset}")
            }
            Self::DamagedHeader { file } => {
                write!(f, "{file} has a damaged header; its frames are still read")
            }
            Self::DamagedCopy { file, twin_is_good } => match twin_is_good {
                true => write!(
                    f,
                    "{file} is half saved, damaged or missing; its twin is used"
                ),
                false => write!(
                    f,
                    "{file} and its twin are damaged or missing; events may be sent again"
                ),
            },
            Self::UnreadableCopy { cause, .. } => write!(f, "{cause}; its twin is used"),
            Self::UnreadableSegment {
                cause,
                is_set_aside: false,
                ..
            } => write!(
                f,
                "{cause}; collection goes on, and outputs wait there until it can be read"
            ),
            Self::UnreadableSegment { cause, .. } => write!(
                f,
                "{cause}; collection goes on, and the file is left for a start that can read it, \
                 or for `spoolship spool repair --discard-unreadable`"
            ),
            Self::UnknownVersion { file, version } => write!(
                f,
                "{file} has format version {version}, which this build cannot read; \
                 it is left untouched for a newer one"
            ),
            Self::MissingSegment { before } => write!(f, "the segment before {before} is missing"),
            Self::Foreign { file } => {
                write!(f, "{file} belongs to another spool and is left untouched")
            }
            Self::Lost { reason, loss } => write!(
                f,
                "lost {} events ({} bytes), reason {reason}",
                loss.events, loss.bytes
            ),
            Self::OutputRemoved { output, events } => write!(
                f,
                "output {output} was removed with {events} events undelivered; \
                 put it back within the grace period to deliver them"
            ),
        }
    }
}
