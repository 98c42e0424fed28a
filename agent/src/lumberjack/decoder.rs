//! Reads what a sender writes, as it comes. It keeps no event, so no length makes it allocate.

use super::inflater::{Inflater, Supply};
use super::{FrameType, VERSION};

const SHORT_HEADER_BYTES: usize = 6;
const EVENT_HEADER_BYTES: usize = 10;
/// The first byte of a TLS handshake.
const TLS_RECORD: u8 = 0x16;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub window_events: u32,
    /// On any frame's content, and on a compressed one's after inflation as well.
    pub frame_bytes: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// Opens a window of so many events.
    Window(u32),
    /// `length` bytes of [`Item::Text`] follow.
    Event {
        sequence: u32,
        length: usize,
    },
    Text(&'a [u8]),
    /// The window is whole, and its checksums were right.
    WindowEnd,
}

/// The words follow "it", the sender, and repeat nothing of its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("speaks Lumberjack v1, and only v2 is served")]
    Version1,
    #[error("speaks TLS to a plain port; set tls on the input, or turn it off in the sender")]
    Tls,
    #[error("speaks HTTP or other text, not Lumberjack v2; in Filebeat, use output.logstash")]
    Text,
    #[error("does not speak Lumberjack v2")]
    Foreign,
    #[error(
        "announced a window of {count} events, and maxWindowEvents is {limit}; raise that, or \
         lower the sender's bulk_max_size"
    )]
    WindowTooLarge { count: u32, limit: u32 },
    #[error(
        "announced a frame of {bytes} bytes, and maxFrameSize is {limit}; raise that, or lower \
         the sender's bulk_max_size"
    )]
    FrameTooLarge { bytes: u64, limit: u64 },
    #[error(
        "sent a frame that inflates to over {limit} bytes, which is maxFrameSize; raise that, or \
         lower the sender's bulk_max_size"
    )]
    InflatesTooFar { limit: u64 },
    #[error("sent a compressed frame inside another")]
    Nested,
    #[error("sent a compressed frame that is not one intact zlib stream")]
    Corrupt,
    #[error("broke the protocol with {0}")]
    Protocol(&'static str),
}

struct OpenWindow {
    events_left: u32,
    last_sequence: Option<u32>,
}

/// Of no use after a fault.
pub struct Decoder {
    limits: Limits,
    has_seen_frame: bool,
    header: [u8; EVENT_HEADER_BYTES],
    header_len: usize,
    text_left: usize,
    window: Option<OpenWindow>,
    /// Inside a compressed frame, which is always inside a window.
    inflater: Option<Box<Inflater>>,
    /// What the headers in that frame have announced.
    inflated_bytes: u64,
}

impl Decoder {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            has_seen_frame: false,
            header: [0; EVENT_HEADER_BYTES],
            header_len: 0,
            text_left: 0,
            window: None,
            inflater: None,
            inflated_bytes: 0,
        }
    }

    /// Takes from the front of `input`. `None` means that all of it is taken, and more is needed.
    pub fn next<'a, 'i: 'a>(&'a mut self, input: &mut &'i [u8]) -> Result<Option<Item<'a>>, Fault> {
        loop {
            let is_in_frame = self.header_len > 0 || self.text_left > 0;
            if let Some(inflater) = &mut self.inflater {
                match inflater.refill(input)? {
                    Supply::Ready => {}
                    Supply::Starved => return Ok(None),
                    Supply::Ended if is_in_frame => {
                        return Err(Fault::Protocol("a compressed frame that ends mid-event"));
                    }
                    Supply::Ended => {
                        self.inflater = None;
                        continue;
                    }
                }
            } else if !is_in_frame && self.window.take_if(|w| w.events_left == 0).is_some() {
                return Ok(Some(Item::WindowEnd));
            } else if input.is_empty() {
                return Ok(None);
            }
            if self.text_left > 0 {
                let text = take(&mut self.inflater, input, self.text_left);
                self.text_left -= text.len();
                return Ok(Some(Item::Text(text)));
            }
            if let Some(item) = self.read_header(input)? {
                return Ok(Some(item));
            }
        }
    }

    /// Version and type are judged as each comes, since a foreign client may send no more.
    fn read_header(&mut self, input: &mut &[u8]) -> Result<Option<Item<'static>>, Fault> {
        let goal = match self.header_len {
            len @ 0..2 => len + 1,
            _ if self.header[1] == FrameType::Json as u8 => EVENT_HEADER_BYTES,
            _ => SHORT_HEADER_BYTES,
        };
        let bytes = take(&mut self.inflater, input, goal - self.header_len);
        self.header[self.header_len..][..bytes.len()].copy_from_slice(bytes);
        self.header_len += bytes.len();
        let [version, letter, a, b, c, d, length @ ..] = self.header;
        if version != VERSION {
            return Err(self.other_protocol(version));
        } else if self.header_len == 1 {
            return Ok(None);
        }
        let kind = match FrameType::sent_as(letter) {
            Some(kind) => kind,
            None if self.has_seen_frame => return Err(Fault::Protocol("an unknown type of frame")),
            None => return Err(Fault::Foreign),
        };
        if self.header_len < goal.max(SHORT_HEADER_BYTES) {
            return Ok(None);
        }
        (self.header_len, self.has_seen_frame) = (0, true);
        let (number, length) = (u32::from_be_bytes([a, b, c, d]), u32::from_be_bytes(length));
        match kind {
            FrameType::Window => self.open_window(number).map(Some),
            FrameType::Json => self.open_event(number, length).map(Some),
            _ => self.open_compressed(number).map(|()| None),
        }
    }

    fn other_protocol(&self, first_byte: u8) -> Fault {
        match first_byte {
            _ if self.has_seen_frame => Fault::Protocol("bytes that begin no frame"),
            b'1' => Fault::Version1,
            TLS_RECORD => Fault::Tls,
            byte if byte.is_ascii_graphic() => Fault::Text,
            _ => Fault::Foreign,
        }
    }

    fn open_window(&mut self, count: u32) -> Result<Item<'static>, Fault> {
        let limit = self.limits.window_events;
        if self.window.is_some() {
            return Err(Fault::Protocol("a window inside another"));
        } else if count > limit {
            return Err(Fault::WindowTooLarge { count, limit });
        }
        self.window = Some(OpenWindow {
            events_left: count,
            last_sequence: None,
        });
        Ok(Item::Window(count))
    }

    fn open_compressed(&mut self, length: u32) -> Result<(), Fault> {
        if self.inflater.is_some() {
            return Err(Fault::Nested);
        } else if self.window.is_none() {
            return Err(Fault::Protocol("events that no window announced"));
        }
        self.check_length(length)?;
        self.inflater = Some(Box::new(Inflater::new(length as usize)));
        self.inflated_bytes = 0;
        Ok(())
    }

    /// Some senders count on from window to window, so only a rise within one is asked for.
    /// Without it, an acknowledgement of some events could pass for one of all.
    fn open_event(&mut self, sequence: u32, length: u32) -> Result<Item<'static>, Fault> {
        let Some(window) = self.window.as_mut().filter(|w| w.events_left > 0) else {
            return Err(Fault::Protocol("events that no window announced"));
        };
        if window.last_sequence.replace(sequence) >= Some(sequence) {
            return Err(Fault::Protocol("sequence numbers that do not rise"));
        }
        window.events_left -= 1;
        if self.inflater.is_some() {
            self.inflated_bytes += EVENT_HEADER_BYTES as u64 + u64::from(length);
            let limit = self.limits.frame_bytes;
            if self.inflated_bytes > limit {
                return Err(Fault::InflatesTooFar { limit });
            }
        }
        self.check_length(length)?;
        let length = length as usize;
        self.text_left = length;
        Ok(Item::Event { sequence, length })
    }

    fn check_length(&self, length: u32) -> Result<(), Fault> {
        let (bytes, limit) = (u64::from(length), self.limits.frame_bytes);
        match bytes > limit {
            true => Err(Fault::FrameTooLarge { bytes, limit }),
            false => Ok(()),
        }
    }
}

/// Up to `most` bytes of frames: from the compressed frame, if one is open.
fn take<'a, 'i: 'a>(
    inflater: &'a mut Option<Box<Inflater>>,
    input: &mut &'i [u8],
    most: usize,
) -> &'a [u8] {
    if let Some(inflater) = inflater {
        return inflater.take(most);
    }
    let (taken, rest) = input.split_at(most.min(input.len()));
    *input = rest;
    taken
}
