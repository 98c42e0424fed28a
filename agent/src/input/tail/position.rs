//! What the tailer stores in the spool's positions. Protobuf, so that fields can be added.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::hash::{Hash, Hasher};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use prost::Message;
use xxhash_rust::xxh3::xxh3_64;

/// How much of a file's start, and of the text before a place in it, is hashed to recognise it.
pub const FINGERPRINT_BYTES: usize = 1024;

/// The key of the time at which the spool first ran a tailer, in decimal nanoseconds.
pub const BIRTH_KEY: &[u8] = b"tailer:birth";

/// An ordered run of files: one container's, or those that have stood at one path.
#[derive(Clone, Debug, Eq)]
pub enum SourceKey {
    Container(PathBuf),
    Path(PathBuf),
}

/// By their bytes, as they are stored. Comparing paths part by part costs far more.
impl Ord for SourceKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.identity().cmp(&other.identity())
    }
}

impl PartialOrd for SourceKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SourceKey {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Hash for SourceKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

/// The things that are stored for a source, each under a key of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    File(u64),
    OpenEvents,
    OpenChunk(ChunkKey),
    Pod,
}

/// Names a chunk of an open event's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChunkKey {
    /// The event's [`ChunkedText::id`].
    pub id: u64,
    /// Where the chunk begins in the text.
    pub offset: usize,
}

impl SourceKey {
    pub fn path(&self) -> &Path {
        let (Self::Container(path) | Self::Path(path)) = self;
        path
    }

    fn identity(&self) -> (bool, &OsStr) {
        (matches!(self, Self::Path(_)), self.path().as_os_str())
    }

    pub fn encode(&self, part: Part) -> Vec<u8> {
        let kind = match self {
            Self::Container(_) => "container:",
            Self::Path(_) => "path:",
        };
        let part = match part {
            Part::File(number) => format!("#{number}"),
            Part::OpenEvents => "#open".to_owned(),
            Part::OpenChunk(ChunkKey { id, offset }) => format!("#open-{id:x}-{offset}"),
            Part::Pod => "#pod".to_owned(),
        };
        [
            kind.as_bytes(),
            self.path().as_os_str().as_bytes(),
            part.as_bytes(),
        ]
        .concat()
    }

    /// `None` for a key that is not the tailer's.
    pub fn decode(key: &[u8]) -> Option<(Self, Part)> {
        let (source, part) = key.split_at(memchr::memrchr(b'#', key)?);
        let part = match str::from_utf8(&part[1..]).ok()? {
            "open" => Part::OpenEvents,
            "pod" => Part::Pod,
            chunk if chunk.starts_with("open-") => {
                let (id, offset) = chunk.strip_prefix("open-")?.split_once('-')?;
                Part::OpenChunk(ChunkKey {
                    id: u64::from_str_radix(id, 16).ok()?,
                    offset: offset.parse().ok()?,
                })
            }
            number => Part::File(number.parse().ok()?),
        };
        let path = |prefix: &[u8]| {
            Some(PathBuf::from(OsStr::from_bytes(
                source.strip_prefix(prefix)?,
            )))
        };
        let container = path(b"container:").map(Self::Container);
        Some((container.or_else(|| path(b"path:").map(Self::Path))?, part))
    }
}

/// Which file this is, and how far it has been read.
#[derive(Clone, PartialEq, Message)]
pub struct FilePosition {
    /// Where it was last seen: for a container its name, and otherwise its real path.
    #[prost(bytes = "vec", tag = "1")]
    pub path: Vec<u8>,
    /// The device is left out, since its number can change at boot.
    #[prost(uint64, tag = "2")]
    pub inode: u64,
    /// Zero where the file system does not record it.
    #[prost(sfixed64, tag = "3")]
    pub birth_ns: i64,
    #[prost(uint32, tag = "4")]
    pub head_len: u32,
    #[prost(fixed64, tag = "5")]
    pub head_hash: u64,
    /// In the text, which for a gzipped file is not the file.
    #[prost(uint64, tag = "6")]
    pub offset: u64,
    /// Of the text just before `offset`.
    #[prost(fixed32, tag = "7")]
    pub tail_hash: u32,
    /// Earlier line ends, oldest first, to fall back on if a power cut shortens the file.
    #[prost(message, repeated, tag = "8")]
    pub anchors: Vec<Anchor>,
    #[prost(uint64, tag = "9")]
    pub size: u64,
    #[prost(sfixed64, tag = "10")]
    pub modified_ns: i64,
    /// Its writer has moved on, so `size` is final.
    #[prost(bool, tag = "11")]
    pub sealed: bool,
    /// Set when `offset` is inside a line that is longer than one read.
    #[prost(message, optional, tag = "12")]
    pub mid_line: Option<MidLine>,
    /// The time on the last container line that was read.
    #[prost(sfixed64, tag = "13")]
    pub last_time_ns: i64,
    /// A damaged gzip, whose loss has been counted.
    #[prost(bool, tag = "14")]
    pub abandoned: bool,
    /// Its container had ended when it was last read to its end.
    #[prost(bool, tag = "15")]
    pub complete: bool,
    /// Text before it was lost, so its first line continues nothing.
    #[prost(bool, tag = "16")]
    pub follows_hole: bool,
    #[prost(bytes = "vec", tag = "17")]
    pub byte_order_mark: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub struct Anchor {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(fixed32, tag = "2")]
    pub tail_hash: u32,
}

/// What the start of a partly read line said of the rest.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct MidLine {
    #[prost(uint64, tag = "1")]
    pub flags: u64,
    #[prost(sfixed64, tag = "2")]
    pub time_ns: i64,
    #[prost(bool, tag = "3")]
    pub ends_line: bool,
}

/// The events of a source that have begun and not ended.
#[derive(Clone, PartialEq, Message)]
pub struct OpenEvents {
    /// The container's restart count when they were read.
    #[prost(uint32, tag = "1")]
    pub restart: u32,
    #[prost(message, repeated, tag = "2")]
    pub fragments: Vec<OpenEvent>,
    /// Multiline events.
    #[prost(message, repeated, tag = "3")]
    pub groups: Vec<OpenEvent>,
}

#[derive(Clone, PartialEq, Message)]
pub struct OpenEvent {
    /// An event's flags, which include its stream.
    #[prost(uint64, tag = "1")]
    pub flags: u64,
    #[prost(sfixed64, tag = "2")]
    pub time_ns: i64,
    #[prost(bytes = "vec", tag = "3")]
    pub text: Vec<u8>,
    /// A multiline grammar's state.
    #[prost(uint32, tag = "4")]
    pub state: u32,
    /// The rest of a split line whose first part was filtered out.
    #[prost(bool, tag = "5")]
    pub filtered: bool,
    /// Set once the text is stored in chunks. What is stored here then has no `text`, and has the
    /// flag `split`, since without its chunks it is the rest of an event.
    #[prost(message, optional, tag = "6")]
    pub chunked: Option<ChunkedText>,
}

/// The text of an open event that is stored in chunks, each under a key of its own.
#[derive(Clone, Copy, PartialEq, Message)]
pub struct ChunkedText {
    /// Random, so that a chunk of another event is never taken for one of these.
    #[prost(fixed64, tag = "1")]
    pub id: u64,
    /// How much of the text the chunks hold.
    #[prost(uint64, tag = "2")]
    pub len: u64,
    /// The flags of the whole event.
    #[prost(uint64, tag = "3")]
    pub flags: u64,
}

/// Part of an open event's text, with what it takes to ship that part alone.
#[derive(Clone, PartialEq, Message)]
pub struct OpenChunk {
    #[prost(uint64, tag = "1")]
    pub flags: u64,
    #[prost(sfixed64, tag = "2")]
    pub time_ns: i64,
    #[prost(bytes = "vec", tag = "3")]
    pub text: Vec<u8>,
    /// If it is not zero, `text` is a zstd frame of this many bytes.
    #[prost(uint32, tag = "4")]
    pub raw_len: u32,
    #[prost(bool, tag = "5")]
    pub filtered: bool,
}

/// The hash of the end of `text`, which must reach back far enough or to the file's start.
pub fn tail_hash(text: &[u8]) -> u32 {
    xxh3_64(&text[text.len().saturating_sub(FINGERPRINT_BYTES)..]) as u32
}

impl FilePosition {
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    pub fn set_head(&mut self, head: &[u8]) {
        (self.head_len, self.head_hash) = (head.len() as u32, xxh3_64(head));
    }

    /// Whether a file that begins with `head` could be this one.
    pub fn head_matches(&self, head: &[u8]) -> bool {
        let known = head.get(..self.head_len as usize);
        self.head_len == 0 || known.is_some_and(|known| xxh3_64(known) == self.head_hash)
    }

    /// Moves to the end of `text`, which begins at `start` and holds what came before `offset`.
    pub fn advance(&mut self, start: u64, text: &[u8], bytewise_newlines: bool) {
        let read_from = (self.offset - start) as usize;
        if self.offset > 0 && self.mid_line.is_none() {
            self.anchors.push(Anchor {
                offset: self.offset,
                tail_hash: self.tail_hash,
            });
        }
        for distance in [64 << 10, 16 << 10, 4 << 10, 1 << 10] {
            let reach = text.len().saturating_sub(distance).max(read_from);
            if let Some(at) = memchr::memrchr(b'\n', &text[read_from..reach])
                && bytewise_newlines
            {
                let end = read_from + at + 1;
                self.anchors.push(Anchor {
                    offset: start + end as u64,
                    tail_hash: tail_hash(&text[..end]),
                });
            }
        }
        self.offset = start + text.len() as u64;
        self.tail_hash = tail_hash(text);
        // One anchor for each fourfold distance keeps both the list and a fallback's resend short.
        let offset = self.offset;
        (self.anchors).dedup_by_key(|anchor| (offset - anchor.offset).max(256).ilog(4));
    }

    pub fn rewind(&mut self, to: Anchor) {
        (self.offset, self.tail_hash, self.mid_line) = (to.offset, to.tail_hash, None);
        self.anchors.retain(|anchor| anchor.offset < to.offset);
    }
}

/// How far a file has been read, for people.
#[derive(serde::Serialize)]
pub struct FileProgress {
    pub path: String,
    pub offset: u64,
    /// As last seen.
    pub size: u64,
}

/// `None` for a position that is not a file's.
pub fn describe_position(key: &[u8], value: &[u8]) -> Option<FileProgress> {
    let (source, Part::File(_)) = SourceKey::decode(key)? else {
        return None;
    };
    let position = FilePosition::decode(value).ok()?;
    Some(FileProgress {
        path: source
            .path()
            .join(position.path())
            .to_string_lossy()
            .into_owned(),
        offset: position.offset,
        size: position.size,
    })
}
