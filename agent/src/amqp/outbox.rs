//! Frames that wait to be sent.

use super::id::{self, Id};
use super::{FRAME_END, FRAME_OVERHEAD_BYTES, MAX_NAME_BYTES, kind};

const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
/// RabbitMQ's default, and the least that the protocol allows.
const MOST_FRAME_BYTES: u32 = 128 << 10;
const LEAST_FRAME_BYTES: u32 = 4096;
const KEPT_CAPACITY_BYTES: usize = 1 << 20;
const CONSUMER_TAG: &str = "spoolship";
const EMPTY_TABLE: [u8; 4] = [0; 4];

/// A broker uses only the extensions that a client names.
const CAPABILITIES: [&str; 5] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
];

/// A persistent message, which the broker must return if no queue takes it.
pub struct Publication<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub content_type: &'a str,
    pub message_id: &'a [u8],
    pub body: &'a [u8],
}

pub struct Outbox {
    bytes: Vec<u8>,
    sent: usize,
    frame_bytes: u32,
}

fn short(out: &mut Vec<u8>, text: impl AsRef<[u8]>) {
    let text = text.as_ref();
    assert!(text.len() <= MAX_NAME_BYTES, "callers bound their names");
    out.push(text.len() as u8);
    out.extend_from_slice(text);
}

/// Puts the length of what `write` appends before it.
fn long(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    out.extend([0; 4]);
    write(out);
    let size = (out.len() - at - 4) as u32;
    out[at..at + 4].copy_from_slice(&size.to_be_bytes());
}

fn client_properties(out: &mut Vec<u8>, connection_name: &str) {
    for (name, text) in [
        ("product", "spoolship"),
        ("version", env!("CARGO_PKG_VERSION")),
        ("connection_name", connection_name),
    ] {
        short(out, name);
        out.push(b'S');
        long(out, |out| out.extend(text.bytes()));
    }
    short(out, "capabilities");
    out.push(b'F');
    long(out, |out| {
        for name in CAPABILITIES {
            short(out, name);
            out.extend([b't', 1]);
        }
    });
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self {
            bytes: PROTOCOL_HEADER.to_vec(),
            sent: 0,
            frame_bytes: LEAST_FRAME_BYTES,
        }
    }

    /// It falls only when everything has been sent.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub(super) fn note_sent(&mut self, count: usize) {
        self.sent += count;
        if self.sent == self.bytes.len() {
            self.sent = 0;
            self.bytes.clear();
            self.bytes.shrink_to(KEPT_CAPACITY_BYTES);
        }
    }

    fn frame(&mut self, kind: u8, channel: u16, write: impl FnOnce(&mut Vec<u8>)) {
        self.bytes.push(kind);
        self.bytes.extend(channel.to_be_bytes());
        long(&mut self.bytes, write);
        self.bytes.push(FRAME_END);
    }

    fn method(&mut self, channel: u16, (class, method): Id, write: impl FnOnce(&mut Vec<u8>)) {
        self.frame(kind::METHOD, channel, |out| {
            out.extend(class.to_be_bytes());
            out.extend(method.to_be_bytes());
            write(out);
        });
    }

    /// For the methods that begin with a reserved number and a queue's or an exchange's name.
    fn method_on(&mut self, channel: u16, id: Id, name: &str, write: impl FnOnce(&mut Vec<u8>)) {
        self.method(channel, id, |out| {
            out.extend([0; 2]);
            short(out, name);
            write(out);
        });
    }

    pub(super) fn heartbeat(&mut self) {
        self.frame(kind::HEARTBEAT, 0, |_| {});
    }

    pub(super) fn log_in(&mut self, connection_name: &str, mechanism: &str, response: &str) {
        self.method(0, id::START_OK, |out| {
            long(out, |out| client_properties(out, connection_name));
            short(out, mechanism);
            long(out, |out| out.extend(response.bytes()));
            short(out, "en_US");
        });
    }

    /// `offered_frame_bytes` is 0 if the broker has no limit.
    pub(super) fn tune(&mut self, channels: u16, offered_frame_bytes: u32, heartbeat_seconds: u16) {
        let frame_bytes = match offered_frame_bytes {
            0 => MOST_FRAME_BYTES,
            offered => offered.clamp(LEAST_FRAME_BYTES, MOST_FRAME_BYTES),
        };
        self.frame_bytes = frame_bytes;
        self.method(0, id::TUNE_OK, |out| {
            out.extend(channels.to_be_bytes());
            out.extend(frame_bytes.to_be_bytes());
            out.extend(heartbeat_seconds.to_be_bytes());
        });
    }

    pub(super) fn open(&mut self, vhost: &[u8]) {
        self.method(0, id::OPEN, |out| {
            short(out, vhost);
            out.extend([0; 2]);
        });
    }

    pub(super) fn close(&mut self) {
        const SUCCESS: u16 = 200;
        self.method(0, id::CLOSE, |out| {
            out.extend(SUCCESS.to_be_bytes());
            // No text, and no method to blame.
            out.extend([0; 5]);
        });
    }

    pub(super) fn agree_to_close(&mut self) {
        self.method(0, id::CLOSE_OK, |_| {});
    }

    pub fn open_channel(&mut self, channel: u16) {
        self.method(channel, id::CHANNEL_OPEN, |out| short(out, ""));
    }

    pub fn agree_to_close_channel(&mut self, channel: u16) {
        self.method(channel, id::CHANNEL_CLOSE_OK, |_| {});
    }

    /// Asks how many messages the queue has. It declares nothing.
    pub fn count_ready(&mut self, channel: u16, queue: &str) {
        const PASSIVE: u8 = 1;
        self.method_on(channel, id::DECLARE, queue, |out| {
            out.push(PASSIVE);
            out.extend(EMPTY_TABLE);
        });
    }

    pub fn consume(&mut self, channel: u16, queue: &str, prefetch: u16) {
        self.method(channel, id::QOS, |out| {
            // RabbitMQ has no limit in bytes.
            out.extend(0_u32.to_be_bytes());
            out.extend(prefetch.to_be_bytes());
            out.push(0);
        });
        self.method_on(channel, id::CONSUME, queue, |out| {
            short(out, CONSUMER_TAG);
            out.push(0);
            out.extend(EMPTY_TABLE);
        });
    }

    pub fn cancel(&mut self, channel: u16) {
        const NO_ANSWER: u8 = 1;
        self.method(channel, id::CANCEL, |out| {
            short(out, CONSUMER_TAG);
            out.push(NO_ANSWER);
        });
    }

    /// With `is_multiple`, also every earlier delivery that has no answer yet.
    pub fn ack(&mut self, channel: u16, tag: u64, is_multiple: bool) {
        self.method(channel, id::ACK, |out| {
            out.extend(tag.to_be_bytes());
            out.push(is_multiple.into());
        });
    }

    pub fn nack(&mut self, channel: u16, tag: u64, requeues: bool) {
        self.method(channel, id::NACK, |out| {
            out.extend(tag.to_be_bytes());
            out.push(u8::from(requeues) << 1);
        });
    }

    pub fn ask_for_confirms(&mut self, channel: u16) {
        self.method(channel, id::CONFIRM_SELECT, |out| out.push(0));
    }

    pub fn publish(&mut self, channel: u16, message: &Publication<'_>) {
        const MANDATORY: u8 = 1;
        const TYPE_MODE_AND_ID: u16 = 1 << 15 | 1 << 12 | 1 << 7;
        const PERSISTENT: u8 = 2;
        self.method_on(channel, id::PUBLISH, message.exchange, |out| {
            short(out, message.routing_key);
            out.push(MANDATORY);
        });
        self.frame(kind::HEADER, channel, |out| {
            out.extend(id::BASIC_CLASS.to_be_bytes());
            out.extend([0; 2]);
            out.extend((message.body.len() as u64).to_be_bytes());
            out.extend(TYPE_MODE_AND_ID.to_be_bytes());
            short(out, message.content_type);
            out.push(PERSISTENT);
            short(out, message.message_id);
        });
        let most = self.frame_bytes as usize - FRAME_OVERHEAD_BYTES;
        for part in message.body.chunks(most) {
            self.frame(kind::BODY, channel, |out| out.extend_from_slice(part));
        }
    }
}
