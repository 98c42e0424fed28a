//! The consumer of one queue. Each has a channel of its own, so that its faults stop no other.

use std::time::{Duration, Instant};

use spoolship_crds::{AmqpCodec, AmqpInput};

use super::Backoff;
use super::ledger::{Answer, Ledger};
use super::message::{Destination, Message};
use super::parcels::Parcels;
use crate::acknowledge::ParcelError;
use crate::amqp::{Frame, Method, Outbox, Reply, code};

const COUNT_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Not before this time.
    Unsubscribed(Instant),
    Subscribed,
    /// It takes nothing more on this connection.
    Left,
}

/// How far `--once` has come.
#[derive(Default)]
struct Drain {
    /// Of the messages that the queue held at the start.
    remaining: Option<u64>,
    counted_at: Option<Instant>,
    /// It was empty at the last count, and nothing has happened since.
    is_quiet: bool,
}

pub struct Queue {
    name: String,
    channel: u16,
    prefetch: u16,
    codec: AmqpCodec,
    state: State,
    has_channel: bool,
    ledger: Ledger,
    message: Message,
    backoff: Backoff,
    drain: Option<Drain>,
    pub problem: Option<String>,
}

impl Queue {
    pub fn new(name: &str, channel: u16, spec: &AmqpInput, once: bool) -> Self {
        Self {
            name: name.to_owned(),
            channel,
            prefetch: spec.prefetch(),
            codec: spec.codec.unwrap_or_default(),
            state: State::Unsubscribed(Instant::now()),
            has_channel: false,
            ledger: Ledger::default(),
            message: Message::default(),
            backoff: Backoff::default(),
            drain: once.then(Drain::default),
            problem: None,
        }
    }

    pub fn is_drained(&self) -> bool {
        self.drain.as_ref().is_some_and(|d| d.remaining == Some(0))
    }

    /// Whether it has left, and has nothing more to say on this connection.
    pub fn has_finished(&self) -> bool {
        self.state == State::Left && !(self.has_channel && self.ledger.has_claims())
    }

    pub fn note_disconnection(&mut self) {
        self.lose_channel();
        self.state = State::Unsubscribed(Instant::now());
    }

    fn lose_channel(&mut self) {
        self.has_channel = false;
        self.message.clear();
        self.ledger.void();
        self.note_activity();
    }

    fn note_activity(&mut self) {
        if let Some(drain) = &mut self.drain {
            drain.is_quiet = false;
        }
    }

    /// What the broker still sends is ignored, and goes back when the connection closes.
    pub fn leave(&mut self, outbox: &mut Outbox) {
        if std::mem::replace(&mut self.state, State::Left) == State::Subscribed {
            outbox.cancel(self.channel);
        }
        self.message.clear();
    }

    /// Sends what is due.
    pub fn tend(&mut self, outbox: &mut Outbox) {
        self.answer(outbox);
        match self.state {
            _ if self.is_drained() && !self.message.is_arriving() => self.leave(outbox),
            // What the spool has from a lost channel would come again, once for each loss.
            State::Unsubscribed(at) if at <= Instant::now() && !self.ledger.has_claims() => {
                if !std::mem::replace(&mut self.has_channel, true) {
                    self.ledger = Ledger::default();
                    outbox.open_channel(self.channel);
                }
                self.count_ready(outbox, Duration::ZERO);
                outbox.consume(self.channel, &self.name, self.prefetch);
                self.state = State::Subscribed;
            }
            State::Subscribed => self.count_ready(outbox, COUNT_INTERVAL),
            State::Unsubscribed(_) | State::Left => {}
        }
    }

    fn answer(&mut self, outbox: &mut Outbox) {
        let (channel, before) = (self.channel, outbox.size_bytes());
        let settled = self.ledger.take_answers(|answer| match answer {
            Answer::Ack(tag) => outbox.ack(channel, tag, false),
            Answer::AckThrough(tag) => outbox.ack(channel, tag, true),
            Answer::Requeue(tag) => outbox.nack(channel, tag, true),
            Answer::Reject(tag) => outbox.nack(channel, tag, false),
        });
        if let Some(drain) = &mut self.drain {
            drain.is_quiet &= outbox.size_bytes() == before;
            drain.remaining = drain.remaining.map(|count| count.saturating_sub(settled));
        }
    }

    fn count_ready(&mut self, outbox: &mut Outbox, interval: Duration) {
        if let Some(drain) = &mut self.drain
            && drain.counted_at.is_none_or(|at| at.elapsed() >= interval)
        {
            drain.counted_at = Some(Instant::now());
            outbox.count_ready(self.channel, &self.name);
        }
    }

    /// Other consumers, or an expiry, may take some of what the queue held at the start.
    fn note_ready(&mut self, count: u32) {
        let is_empty = count == 0 && !self.ledger.has_claims() && !self.message.is_arriving();
        let Some(drain) = &mut self.drain else { return };
        let remaining = drain.remaining.get_or_insert(count.into());
        if std::mem::replace(&mut drain.is_quiet, is_empty) && is_empty {
            *remaining = 0;
        }
    }

    pub fn take(
        &mut self,
        frame: Frame<'_>,
        outbox: &mut Outbox,
        parcels: &mut Parcels,
    ) -> Result<(), ParcelError> {
        let bytes = match frame {
            Frame::Method(method) => {
                self.take_method(method, outbox);
                return Ok(());
            }
            Frame::Header(size, properties) => {
                self.message.describe(size, &properties);
                &[]
            }
            Frame::Body(bytes) => bytes,
            Frame::Heartbeat => return Ok(()),
        };
        let mut destination = Destination {
            queue: &self.name,
            codec: self.codec,
            ledger: &self.ledger,
            parcels,
        };
        self.message.add(bytes, &mut destination)
    }

    fn take_method(&mut self, method: Method<'_>, outbox: &mut Outbox) {
        match method {
            Method::Deliver {
                tag,
                is_redelivered,
                exchange,
                routing_key,
            } if self.has_channel && self.state != State::Left => {
                self.note_activity();
                self.message.begin(tag);
                (self.message.metadata).begin(&self.name, exchange, routing_key, is_redelivered);
            }
            Method::Consuming => (self.problem, self.backoff) = (None, Backoff::default()),
            Method::Ready(count) => self.note_ready(count),
            Method::Cancelled => self.retry("the broker cancelled the consumer; was it deleted?"),
            Method::ChannelClose(reply) if self.has_channel => {
                outbox.agree_to_close_channel(self.channel);
                self.lose_channel();
                self.retry(&format!("{reply}{}", advice(reply)));
            }
            _ => {}
        }
    }

    fn retry(&mut self, cause: &str) {
        if self.state != State::Left {
            self.state = State::Unsubscribed(Instant::now() + self.backoff.next());
            self.problem = Some(format!("cannot consume queue {:?}: {cause}", self.name));
        }
    }
}

fn advice(reply: Reply<'_>) -> &'static str {
    match reply.code {
        code::NOT_FOUND => "; declare the queue, or correct its name or the URL's vhost",
        code::ACCESS_REFUSED if reply.says("exclusive") => "; stop its exclusive consumer",
        code::ACCESS_REFUSED => "; give the user the read permission for it",
        code::PRECONDITION_FAILED if reply.says("timed out") => {
            "; it resumes once the spool's events are through. To avoid duplicates, raise the \
             broker's consumer_timeout"
        }
        _ => "",
    }
}
