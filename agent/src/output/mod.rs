//! Destinations. Each only sends and reports; retry, order, timeouts and cursors are in `delivery`.

mod amqp;
mod avro;
mod elasticsearch;
mod file;
mod kafka;
mod logstash;
mod receipt;
mod records;
mod stdout;

use std::sync::Arc;

use spoolship_crds::OutputKind;

use crate::avro::SchemaWatch;
use crate::monitoring::OutputStatus;

pub use receipt::{Failure, Fault, Outcome, Reason, Receipt, Rejection, Report};
pub use records::{MAX_BATCH_EVENTS, Record, Records};

/// No more receipts than this are open at once, and their tickets lie within this of each other.
pub const MAX_BATCHES_IN_FLIGHT: usize = 256;

pub trait Output: Send {
    fn layout(&self) -> Layout {
        Layout::default()
    }

    /// The number of open receipts, unless the manifest sets `maxInFlight`.
    fn default_in_flight(&self) -> usize {
        1
    }

    /// Starts to send the records, and completes the receipt now or later, from any thread. It
    /// must not wait for the network.
    fn send(&mut self, records: &Records, receipt: Receipt);

    /// As `send`, but may take the records away instead of copying them.
    fn hand_over(&mut self, records: &mut Records, receipt: Receipt) {
        self.send(records, receipt);
    }

    /// Called a few times a second while receipts are open.
    fn tend(&mut self) {}

    /// What to check after a timeout that has no known cause.
    fn timeout_advice(&self) -> &'static str {
        "check the destination and the network"
    }

    /// The open receipts have timed out, and are no longer heard. Gives up their sends and the
    /// connections that carry them, without waiting.
    fn abandon(&mut self) {}
}

/// How an output wants its records.
#[derive(Default)]
pub struct Layout {
    /// A record's value is the bytes of the event's message, rather than its JSON.
    pub message_only: bool,
    /// Each becomes a [`Record::field`].
    pub templates: Vec<TemplateSpec>,
}

pub struct TemplateSpec {
    pub text: String,
    /// Appends a field's text in a form that is safe where the template is used.
    pub escape: fn(&str, &mut String),
}

impl TemplateSpec {
    pub fn verbatim(text: &str) -> Self {
        Self {
            text: text.to_owned(),
            escape: |text, out| out.push_str(text),
        }
    }
}

/// Never waits and never fails: what is wrong shows in `status` and in the receipts.
pub fn build(spec: &spoolship_crds::Output, status: &Arc<OutputStatus>) -> Option<Box<dyn Output>> {
    Some(match spec.kind()? {
        OutputKind::Kafka(kafka) => {
            let output = kafka::Kafka::new(kafka, status.clone());
            match &kafka.avro {
                Some(codec) => {
                    let schema = SchemaWatch::start(codec, &kafka.topic, status.clone());
                    Box::new(avro::Avro::new(output, schema))
                }
                None => Box::new(output),
            }
        }

        OutputKind::Elasticsearch(search) => {
            Box::new(elasticsearch::Elasticsearch::new(spec, search))
        }

        OutputKind::Logstash(relay) => Box::new(logstash::Logstash::new(relay, spec.timeout())),

        OutputKind::Amqp(broker) => Box::new(amqp::Amqp::new(spec, broker, status.clone())),

        OutputKind::File(file) => Box::new(file::File::new(file)),
        OutputKind::Stdout(_) => Box::new(stdout::Stdout::default()),
    })
}
