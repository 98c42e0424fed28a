//! Produces events to Kafka.
//!
//! Records go in batches through a producer that dies of the first refusal, so that nothing
//! overtakes a refused batch. Replacing it is slow, and its verdicts are on whole batches. A
//! record that may well be refused therefore goes alone, through a second producer that survives,
//! while nothing else is in flight. Only such a record is ever rejected.

mod clients;
mod health;
mod isolation;
mod job;
mod judge;
mod prober;
mod producer;
mod router;
mod shape;
mod topics;
mod worker;

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use spoolship_crds::KafkaOutput;

use super::{Failure, Fault, Layout, MAX_BATCHES_IN_FLIGHT, Output, Receipt, Records};
use crate::monitoring::OutputStatus;
use crate::pipeline::spawn;
use job::Job;
use shape::Shape;
use worker::{Event, Worker};

/// The worker never waits for the network, so this passes only if its thread is starved.
const HANDOVER_PATIENCE: Duration = Duration::from_millis(100);

pub struct Kafka {
    shape: Arc<Shape>,
    events: Sender<Event>,
    /// Disconnects when the worker has seen to the last send.
    handover: Option<Receiver<()>>,
}

impl Kafka {
    pub fn new(spec: &KafkaOutput, status: Arc<OutputStatus>) -> Self {
        let shape = Arc::new(Shape::new(spec));
        let (events, inbox) = mpsc::channel();
        let worker = Worker::new(spec, shape.clone(), status.clone(), events.clone());
        if let Err(error) = spawn("kafka", move || worker.run(&inbox)) {
            status.fail(Failure::new(Fault::Other, error.to_string()));
        }
        Self {
            shape,
            events,
            handover: None,
        }
    }
}

impl Output for Kafka {
    fn layout(&self) -> Layout {
        self.shape.layout()
    }

    fn default_in_flight(&self) -> usize {
        MAX_BATCHES_IN_FLIGHT
    }

    fn send(&mut self, records: &Records, receipt: Receipt) {
        // Copies of the records would pile up whenever encoding is quicker than the worker.
        let (done, handover) = mpsc::channel();
        if let Some(last) = self.handover.replace(handover) {
            let _ = last.recv_timeout(HANDOVER_PATIENCE);
        }
        // Unheard, the receipt is dropped, and so asks for a resend.
        let job = Job::new(records.clone(), receipt);
        let _ = self.events.send(Event::Send(Box::new(job), done));
    }

    fn timeout_advice(&self) -> &'static str {
        health::SILENT_STALL_ADVICE
    }

    fn abandon(&mut self) {
        let _ = self.events.send(Event::Abandon);
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let _ = self.events.send(Event::Stop);
    }
}
