//! Publishes events to RabbitMQ. One counts as delivered once it is confirmed and was not returned.

mod flights;
mod worker;

use std::sync::Arc;

use spoolship_crds::{AmqpCodec, AmqpOutput, parse_template};
use tokio::sync::mpsc::UnboundedSender;

use super::{Failure, Fault, Layout, Output, Receipt, Records, TemplateSpec};
use crate::monitoring::OutputStatus;
use worker::Order;

const BATCHES_IN_FLIGHT: usize = 4;

pub struct Amqp {
    spec: AmqpOutput,
    gives_up: bool,
    status: Arc<OutputStatus>,
    /// Started by the first send. `maxInFlight` bounds what it is given.
    worker: Option<UnboundedSender<Order>>,
}

impl Amqp {
    pub fn new(
        output: &spoolship_crds::Output,
        spec: &AmqpOutput,
        status: Arc<OutputStatus>,
    ) -> Self {
        Self {
            spec: spec.clone(),
            gives_up: output.give_up_after().is_some(),
            status,
            worker: None,
        }
    }
}

/// A topic exchange routes by the words between dots, and a field must not add words of its own.
fn as_one_word(text: &str, out: &mut String) {
    out.extend(text.chars().map(|c| if c == '.' { '_' } else { c }));
}

impl Output for Amqp {
    fn layout(&self) -> Layout {
        let key = self.spec.routing_key.iter().map(|text| {
            let mut template = TemplateSpec::verbatim(text);
            if parse_template(text).is_ok_and(|parts| parts.len() > 1) {
                template.escape = as_one_word;
            }
            template
        });
        Layout {
            message_only: self.spec.codec == Some(AmqpCodec::Text),
            templates: key
                .filter(|key| spoolship_crds::is_template(&key.text))
                .collect(),
        }
    }

    fn default_in_flight(&self) -> usize {
        BATCHES_IN_FLIGHT
    }

    fn send(&mut self, records: &Records, receipt: Receipt) {
        let start = || worker::spawn(&self.spec, self.gives_up, &self.status);
        match self.worker.take().map_or_else(start, Ok) {
            Ok(worker) => {
                let order = Order::Send(Box::new((records.clone(), receipt)));
                self.worker = worker.send(order).is_ok().then_some(worker);
            }
            Err(error) => {
                let message = format!("cannot start the output: {error}");
                receipt.retry_all(&Failure::new(Fault::Other, message));
            }
        }
    }

    fn abandon(&mut self) {
        if let Some(worker) = &self.worker {
            let _ = worker.send(Order::Abandon);
        }
    }
}
