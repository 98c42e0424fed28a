//! The sends that are open, and which of their records each of the broker's answers is about.

use std::collections::{HashSet, VecDeque};

use spoolship_crds::{AmqpCodec, AmqpOutput, is_template};

use crate::amqp::{MAX_NAME_BYTES, Outbox, Publication};
use crate::event::EventId;
use crate::event::json::write_id;
use crate::output::{Failure, Fault, Reason, Receipt, Record, Records, Rejection};

pub const CHANNEL: u16 = 1;
const OUTBOX_BYTES: usize = 256 << 10;
/// A message that is too large closes the channel, and the confirms that were due are lost. So one
/// above this size, and above all that were confirmed, goes alone.
const HARMLESS_BYTES: usize = 64 << 10;
/// Each costs a round trip, and a send must end within its timeout.
const MAX_TRIED_KEYS: usize = 256;

struct Job {
    records: Records,
    receipt: Receipt,
    /// For each record, whether it has its outcome.
    is_settled: Vec<bool>,
    open: usize,
}

impl Job {
    /// Returns the receipt if the record had no outcome yet. With none, it counts as delivered.
    fn settle(&mut self, index: u32) -> Option<&mut Receipt> {
        let was_open = !std::mem::replace(&mut self.is_settled[index as usize], true);
        self.open -= usize::from(was_open);
        was_open.then_some(&mut self.receipt)
    }
}

/// A message that was published.
struct Flight {
    job: u64,
    index: u32,
    id: EventId,
    size_bytes: usize,
    is_returned: bool,
    is_confirmed: bool,
}

/// What is known of the current connection.
#[derive(Default)]
struct Channel {
    /// In the order of their tags, from the oldest that has no confirm.
    flights: VecDeque<Flight>,
    /// How many went before those. Tags count from 1.
    passed: u64,
    /// The tag of the latest returned message. Returns come in order, so the next search starts there.
    returned_tag: u64,
    largest_confirmed_bytes: usize,
    /// After a denial, the routing keys that have been published with.
    tried_keys: Option<HashSet<String>>,
    /// The job and the record to publish next.
    next: (u64, u32),
}

pub struct Flights {
    spec: AmqpOutput,
    is_templated: bool,
    jobs: VecDeque<Job>,
    /// The number of the first job. The others count up from it.
    first_job: u64,
    channel: Channel,
    /// The last ticket of the sends that a connection's end has just cut short.
    cut_ticket: Option<u64>,
    id_text: Vec<u8>,
    unroutable: Failure,
    nacked: Failure,
}

impl Flights {
    pub fn new(spec: &AmqpOutput) -> Self {
        // The key itself may be an event's text.
        let key = spec.routing_key.as_deref().unwrap_or_default();
        let unroutable = match &spec.exchange {
            Some(name) => {
                format!("exchange {name:?} has no queue for routingKey {key:?}; bind one")
            }
            None => format!("no queue has the name that routingKey {key:?} gives; declare it"),
        };
        let nacked = "the broker refused a message (nack); check whether a queue is full or down";
        Self {
            spec: spec.clone(),
            is_templated: is_template(key),
            jobs: VecDeque::new(),
            first_job: 0,
            channel: Channel::default(),
            cut_ticket: None,
            id_text: Vec::new(),
            unroutable: Failure::new(Fault::Missing, unroutable),
            nacked: Failure::new(Fault::Unavailable, nacked),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn awaits_confirms(&self) -> bool {
        !self.channel.flights.is_empty()
    }

    pub fn add(&mut self, records: Records, receipt: Receipt) {
        // A send that crossed the news of the failure must not overtake the retries.
        if self
            .cut_ticket
            .take()
            .is_some_and(|cut| receipt.ticket() > cut)
        {
            return drop(receipt);
        }
        let open = records.count() as usize;
        self.jobs.push_back(Job {
            records,
            receipt,
            is_settled: vec![false; open],
            open,
        });
    }

    /// Starts the oldest send's timeout anew.
    pub fn keep_alive(&self) {
        if let Some(job) = self.jobs.front() {
            job.receipt.keep_alive();
        }
    }

    /// Publishes records in order, until the outbox is full or one has to wait.
    pub fn publish(&mut self, outbox: &mut Outbox) {
        let content_type = match self.spec.codec.unwrap_or_default() {
            AmqpCodec::Json => "application/json",
            AmqpCodec::Text => "text/plain",
        };
        let channel = &mut self.channel;
        channel.next = channel.next.max((self.first_job, 0));
        while outbox.size_bytes() < OUTBOX_BYTES {
            let (number, index) = channel.next;
            let Some(job) = self.jobs.get_mut((number - self.first_job) as usize) else {
                break;
            };
            let Some(record) = job.records.get(index) else {
                channel.next = (number + 1, 0);
                continue;
            };
            match routing_key(&self.spec, self.is_templated, &record) {
                Ok(_) if channel.holds_back(record.value.len()) => break,
                Ok(key) if !channel.admits(key) => break,
                Ok(routing_key) => {
                    self.id_text.clear();
                    write_id(&mut self.id_text, record.id);
                    let message = Publication {
                        exchange: self.spec.exchange.as_deref().unwrap_or_default(),
                        routing_key,
                        content_type,
                        message_id: &self.id_text,
                        body: record.value,
                    };
                    outbox.publish(CHANNEL, &message);
                    channel.flights.push_back(Flight {
                        job: number,
                        index,
                        id: record.id,
                        size_bytes: record.value.len(),
                        is_returned: false,
                        is_confirmed: false,
                    });
                }
                Err(why) => {
                    if let Some(receipt) = job.settle(index) {
                        receipt.reject(index, Rejection::new(Reason::Invalid, why));
                    }
                }
            }
            channel.next.1 += 1;
        }
        self.complete_settled();
    }

    /// A return has no tag, so it is found by its id. Returns whether it was.
    pub fn note_return(&mut self, message_id: &[u8]) -> bool {
        let channel = &mut self.channel;
        let (count, text) = (channel.flights.len(), &mut self.id_text);
        let start = channel.returned_tag.saturating_sub(channel.passed) as usize;
        let found = (start..count).chain(0..start).find(|place| {
            let flight = &channel.flights[*place];
            text.clear();
            write_id(text, flight.id);
            !flight.is_returned && !flight.is_confirmed && text == message_id
        });
        let Some(place) = found else { return false };
        channel.flights[place].is_returned = true;
        channel.returned_tag = channel.passed + place as u64 + 1;
        true
    }

    /// Returns whether such a message was published.
    pub fn note_confirm(&mut self, tag: u64, is_multiple: bool, is_taken: bool) -> bool {
        let channel = &mut self.channel;
        let end = match tag.saturating_sub(channel.passed) {
            _ if tag == 0 && is_multiple => channel.flights.len(),
            end if end <= channel.flights.len() as u64 => end as usize,
            _ => return false,
        };
        let start = if is_multiple {
            0
        } else {
            end.saturating_sub(1)
        };
        let flights = channel.flights.range_mut(start..end);
        for flight in flights.filter(|flight| !flight.is_confirmed) {
            flight.is_confirmed = true;
            channel.largest_confirmed_bytes =
                channel.largest_confirmed_bytes.max(flight.size_bytes);
            let job = &mut self.jobs[(flight.job - self.first_job) as usize];
            match job.settle(flight.index) {
                Some(receipt) if flight.is_returned => {
                    receipt.retry([flight.index], &self.unroutable)
                }
                Some(receipt) if !is_taken => receipt.retry([flight.index], &self.nacked),
                _ => {}
            }
        }
        while channel.flights.pop_front_if(|f| f.is_confirmed).is_some() {
            channel.passed += 1;
        }
        true
    }

    pub fn complete_settled(&mut self) {
        while let Some(job) = self.jobs.pop_front_if(|job| job.open == 0) {
            job.receipt.complete();
            self.first_job += 1;
        }
    }

    /// Whether a message of this size awaits its confirm.
    pub fn has_published(&self, size_bytes: usize) -> bool {
        let mut flights = self.channel.flights.iter();
        flights.any(|flight| !flight.is_confirmed && flight.size_bytes == size_bytes)
    }

    /// The connection has ended. Completes every send, with `judge` giving each open record its
    /// outcome.
    pub fn end(&mut self, judge: impl Fn(&mut Receipt, u32, &Record<'_>)) {
        self.channel = Channel::default();
        self.cut_ticket = self.jobs.back().map(|job| job.receipt.ticket());
        for mut job in self.jobs.drain(..) {
            for (record, index) in job.records.iter().zip(0..) {
                if !job.is_settled[index as usize] {
                    judge(&mut job.receipt, index, &record);
                }
            }
            job.receipt.complete();
        }
    }

    pub fn retry_all(&mut self, failure: &Failure) {
        self.end(|receipt, index, _| receipt.retry([index], failure));
    }

    /// A key that topic permissions deny closes the channel, so each retry would copy the messages
    /// before it. On the next connection, a new key waits for their confirms.
    pub fn distrust_keys(&mut self) {
        self.channel.tried_keys = self.is_templated.then(HashSet::new);
    }

    pub fn resend_all(&mut self) {
        self.end(|receipt, index, _| receipt.resend([index]));
    }
}

impl Channel {
    fn holds_back(&self, size_bytes: usize) -> bool {
        let proven_bytes = self.largest_confirmed_bytes.max(HARMLESS_BYTES);
        let last = self.flights.back();
        last.is_some_and(|last| size_bytes.max(last.size_bytes) > proven_bytes)
    }

    /// Whether a message with this key may go now. If so, the key counts as tried.
    fn admits(&mut self, key: &str) -> bool {
        if let Some(tried) = &mut self.tried_keys
            && tried.len() < MAX_TRIED_KEYS
            && !tried.contains(key)
        {
            return self.flights.is_empty() && tried.insert(key.to_owned());
        }
        true
    }
}

fn routing_key<'a>(
    spec: &'a AmqpOutput,
    is_templated: bool,
    record: &Record<'a>,
) -> Result<&'a str, &'static str> {
    let key = match is_templated {
        true => record.field(0),
        false => Some(spec.routing_key.as_deref().unwrap_or_default()),
    };
    match key {
        Some(key) if key.len() <= MAX_NAME_BYTES => Ok(key),
        Some(_) => Err("routingKey gives more than 255 bytes"),
        None => Err("the event lacks a field of routingKey, or that field is far too long"),
    }
}
