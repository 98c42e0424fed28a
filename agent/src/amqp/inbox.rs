//! Cuts what the broker sends into frames, without copying or allocating.

use super::{FRAME_END, FRAME_OVERHEAD_BYTES, id, kind};

const BUFFER_BYTES: usize = 256 << 10;
/// Well above what is negotiated: a message's properties are one frame, and the broker adds to them.
const MAX_FRAME_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Malformed;

pub enum Frame<'a> {
    Method(Method<'a>),
    /// Follows `Deliver` and `Return`, and is followed by `Body` frames of this size in all.
    Header(u64, Properties<'a>),
    Body(&'a [u8]),
    Heartbeat,
}

pub enum Method<'a> {
    Start {
        mechanisms: &'a [u8],
    },
    Tune {
        channels: u16,
        frame_bytes: u32,
        heartbeat_seconds: u16,
    },
    Opened,
    Close(Reply<'a>),
    Closed,
    Blocked(&'a [u8]),
    Unblocked,
    ChannelClose(Reply<'a>),
    /// How many messages a queue has that no consumer holds.
    Ready(u32),
    Consuming,
    Cancelled,
    Deliver {
        tag: u64,
        is_redelivered: bool,
        exchange: &'a [u8],
        routing_key: &'a [u8],
    },
    Return,
    /// An ack or a nack of a published message, and perhaps of all before it.
    Confirm {
        tag: u64,
        is_multiple: bool,
        is_taken: bool,
    },
    /// An answer that nobody waits for.
    Other,
}

#[derive(Clone, Copy)]
pub struct Reply<'a> {
    pub code: u16,
    pub text: &'a [u8],
}

#[derive(Default)]
pub struct Properties<'a> {
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    /// A field table, with its length.
    pub headers: Option<&'a [u8]>,
    pub priority: Option<u8>,
    pub correlation_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    pub timestamp_seconds: Option<u64>,
    pub kind: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub app_id: Option<&'a [u8]>,
}

pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The broker has asked to close the connection.
    pub(super) is_closing: bool,
}

impl Inbox {
    pub(super) fn new() -> Self {
        Self {
            buffer: vec![0; BUFFER_BYTES],
            start: 0,
            end: 0,
            is_closing: false,
        }
    }

    /// Where to read to, once every whole frame has been taken.
    pub(super) fn room(&mut self) -> &mut [u8] {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        if self.end == self.buffer.len() {
            self.buffer.resize(MAX_FRAME_BYTES, 0);
        }
        &mut self.buffer[self.end..]
    }

    pub(super) fn note_read(&mut self, bytes: usize) {
        self.end += bytes;
    }

    /// The next frame and its channel, if all of it has arrived.
    pub fn take(&mut self) -> Result<Option<(u16, Frame<'_>)>, Malformed> {
        let mut fields = Fields(&self.buffer[self.start..self.end]);
        let (Ok(kind), Ok(channel), Ok(size)) = (fields.u8(), fields.u16(), fields.u32()) else {
            return Ok(None);
        };
        let is_known = matches!(kind, kind::METHOD..=kind::BODY | kind::HEARTBEAT);
        if !is_known || size as usize > MAX_FRAME_BYTES - FRAME_OVERHEAD_BYTES {
            return Err(Malformed);
        }
        let (Ok(payload), Ok(end)) = (fields.bytes(size as usize), fields.u8()) else {
            return Ok(None);
        };
        let frame = match kind {
            _ if end != FRAME_END => return Err(Malformed),
            kind::METHOD => Frame::Method(method(Fields(payload))?),
            kind::HEADER => header(Fields(payload))?,
            kind::BODY => Frame::Body(payload),
            _ => Frame::Heartbeat,
        };
        self.start += payload.len() + FRAME_OVERHEAD_BYTES;
        self.is_closing |= matches!(frame, Frame::Method(Method::Close(_)));
        Ok(Some((channel, frame)))
    }
}

fn method(mut fields: Fields<'_>) -> Result<Method<'_>, Malformed> {
    Ok(match (fields.u16()?, fields.u16()?) {
        id::START => {
            let (_version, _properties) = (fields.u16()?, fields.long()?);
            let mechanisms = fields.long()?;
            Method::Start { mechanisms }
        }
        id::TUNE => Method::Tune {
            channels: fields.u16()?,
            frame_bytes: fields.u32()?,
            heartbeat_seconds: fields.u16()?,
        },
        id::OPEN_OK => Method::Opened,
        id::CLOSE => Method::Close(fields.reply()?),
        id::CLOSE_OK => Method::Closed,
        id::BLOCKED => Method::Blocked(fields.short()?),
        id::UNBLOCKED => Method::Unblocked,
        id::CHANNEL_CLOSE => Method::ChannelClose(fields.reply()?),
        id::DECLARE_OK => {
            let _queue = fields.short()?;
            Method::Ready(fields.u32()?)
        }
        id::CONSUME_OK => Method::Consuming,
        id::CANCEL => Method::Cancelled,
        id::DELIVER => {
            let _consumer = fields.short()?;
            Method::Deliver {
                tag: fields.u64()?,
                is_redelivered: fields.u8()? & 1 != 0,
                exchange: fields.short()?,
                routing_key: fields.short()?,
            }
        }
        id::RETURN => Method::Return,
        answer @ (id::ACK | id::NACK) => Method::Confirm {
            tag: fields.u64()?,
            is_multiple: fields.u8()? & 1 != 0,
            is_taken: answer == id::ACK,
        },
        _ => Method::Other,
    })
}

fn header(mut fields: Fields<'_>) -> Result<Frame<'_>, Malformed> {
    let _class_and_weight = fields.u32()?;
    let size = fields.u64()?;
    // They are the publisher's, so a fault in them must not end the connection.
    Ok(Frame::Header(size, properties(fields).unwrap_or_default()))
}

fn properties(mut fields: Fields<'_>) -> Result<Properties<'_>, Malformed> {
    let flags = fields.u16()?;
    let has = |bit: u16| flags >> bit & 1 != 0;
    let content_type = fields.read_if(has(15), Fields::short)?;
    let content_encoding = fields.read_if(has(14), Fields::short)?;
    let headers = fields.read_if(has(13), Fields::table)?;
    let _delivery_mode = fields.read_if(has(12), Fields::u8)?;
    Ok(Properties {
        content_type,
        content_encoding,
        headers,
        priority: fields.read_if(has(11), Fields::u8)?,
        correlation_id: fields.read_if(has(10), Fields::short)?,
        reply_to: fields.read_if(has(9), Fields::short)?,
        expiration: fields.read_if(has(8), Fields::short)?,
        message_id: fields.read_if(has(7), Fields::short)?,
        timestamp_seconds: fields.read_if(has(6), Fields::u64)?,
        kind: fields.read_if(has(5), Fields::short)?,
        user_id: fields.read_if(has(4), Fields::short)?,
        app_id: fields.read_if(has(3), Fields::short)?,
    })
}

/// What is left of a frame.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..count).ok_or(Malformed)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        self.bytes(N)?.try_into().map_err(|_| Malformed)
    }

    fn u8(&mut self) -> Result<u8, Malformed> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    fn short(&mut self) -> Result<&'a [u8], Malformed> {
        let size = self.u8()?;
        self.bytes(size.into())
    }

    fn long(&mut self) -> Result<&'a [u8], Malformed> {
        let size = self.u32()?;
        self.bytes(size as usize)
    }

    fn table(&mut self) -> Result<&'a [u8], Malformed> {
        let whole = self.0;
        self.long()?;
        Ok(&whole[..whole.len() - self.0.len()])
    }

    fn reply(&mut self) -> Result<Reply<'a>, Malformed> {
        let (code, text) = (self.u16()?, self.short()?);
        Ok(Reply { code, text })
    }

    fn read_if<T>(
        &mut self,
        is_present: bool,
        read: fn(&mut Self) -> Result<T, Malformed>,
    ) -> Result<Option<T>, Malformed> {
        is_present.then(|| read(self)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
        let size = (payload.len() as u32).to_be_bytes();
        [&[kind, 0, 1], &size[..], payload, &[FRAME_END]].concat()
    }

    /// Feeds the bytes in pieces, and returns the bodies.
    fn bodies(mut bytes: &[u8], piece_bytes: usize) -> Result<Vec<u8>, Malformed> {
        let (mut inbox, mut bodies) = (Inbox::new(), Vec::new());
        while !bytes.is_empty() {
            let room = inbox.room();
            let count = piece_bytes.min(room.len()).min(bytes.len());
            assert!(count > 0, "the inbox is stuck");
            room[..count].copy_from_slice(bytes.split_off(..count).unwrap());
            inbox.note_read(count);
            while let Some((_, frame)) = inbox.take()? {
                if let Frame::Body(body) = frame {
                    bodies.extend_from_slice(body);
                }
            }
        }
        Ok(bodies)
    }

    #[test]
    fn frames_up_to_the_limit_are_read_however_they_are_cut() {
        let largest = vec![7; MAX_FRAME_BYTES - FRAME_OVERHEAD_BYTES];
        let parts = [&b"a"[..], &largest, b"", b"z"];
        let stream = parts.map(|part| frame(kind::BODY, part)).concat();
        for piece_bytes in [3, 4097, usize::MAX] {
            assert!(bodies(&stream, piece_bytes).unwrap() == parts.concat());
        }
    }

    #[test]
    fn a_larger_frame_or_another_protocol_is_refused_at_its_start() {
        let larger = frame(kind::BODY, &vec![7; MAX_FRAME_BYTES - 7]);
        assert!(bodies(&larger[..7], 7).is_err());
        assert!(bodies(b"HTTP/1.", 7).is_err());
    }

    #[test]
    fn arbitrary_properties_never_end_the_connection() {
        let mut random = fastrand::Rng::with_seed(1);
        let headers = (0..5000).flat_map(|_| {
            let payload: Vec<_> = (0..random.usize(12..80)).map(|_| random.u8(..)).collect();
            frame(kind::HEADER, &payload)
        });
        let stream: Vec<_> = headers.chain(frame(kind::BODY, b"last")).collect();
        assert_eq!(bodies(&stream, 1000).unwrap(), b"last");
    }
}
