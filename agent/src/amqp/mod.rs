//! The part of AMQP 0-9-1 that the amqp input and output need, with RabbitMQ's extensions.
//!
//! Frames are handled here because the client libraries cannot keep our promises. They queue
//! deliveries without a bound in bytes, and end the connection at a routing key that is not UTF-8,
//! which the broker then sends again for ever. Here nothing is read before there is room for it,
//! and what a publisher chose is only bytes.

mod connection;
mod dial;
mod inbox;
mod outbox;
mod peer;

pub use connection::Connection;
pub use dial::Dialer;
pub use inbox::{Frame, Method, Properties, Reply};
pub use outbox::{Outbox, Publication};
pub use peer::Peer;

/// The limit on names and routing keys.
pub const MAX_NAME_BYTES: usize = 255;
/// What a frame has beside its payload: kind, channel, size and end.
const FRAME_OVERHEAD_BYTES: usize = 8;
const FRAME_END: u8 = 0xce;

mod kind {
    pub const METHOD: u8 = 1;
    pub const HEADER: u8 = 2;
    pub const BODY: u8 = 3;
    pub const HEARTBEAT: u8 = 8;
}

/// The numbers of a method's class and of the method.
mod id {
    pub type Id = (u16, u16);
    pub const BASIC_CLASS: u16 = 60;

    pub const START: Id = (10, 10);
    pub const START_OK: Id = (10, 11);
    pub const TUNE: Id = (10, 30);
    pub const TUNE_OK: Id = (10, 31);
    pub const OPEN: Id = (10, 40);
    pub const OPEN_OK: Id = (10, 41);
    pub const CLOSE: Id = (10, 50);
    pub const CLOSE_OK: Id = (10, 51);
    pub const BLOCKED: Id = (10, 60);
    pub const UNBLOCKED: Id = (10, 61);
    pub const CHANNEL_OPEN: Id = (20, 10);
    pub const CHANNEL_CLOSE: Id = (20, 40);
    pub const CHANNEL_CLOSE_OK: Id = (20, 41);
    pub const DECLARE: Id = (50, 10);
    pub const DECLARE_OK: Id = (50, 11);
    pub const QOS: Id = (60, 10);
    pub const CONSUME: Id = (60, 20);
    pub const CONSUME_OK: Id = (60, 21);
    pub const CANCEL: Id = (60, 30);
    pub const PUBLISH: Id = (60, 40);
    pub const RETURN: Id = (60, 50);
    pub const DELIVER: Id = (60, 60);
    pub const ACK: Id = (60, 80);
    pub const NACK: Id = (60, 120);
    pub const CONFIRM_SELECT: Id = (85, 10);
}

/// Why a broker closed a channel or a connection.
pub mod code {
    pub const ACCESS_REFUSED: u16 = 403;
    pub const NOT_FOUND: u16 = 404;
    pub const PRECONDITION_FAILED: u16 = 406;
    pub const NOT_ALLOWED: u16 = 530;
}
