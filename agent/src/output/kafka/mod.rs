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
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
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
    /// Holds at most one buffer that a send is done with.
    spares: (SyncSender<Vec<u8>>, Receiver<Vec<u8>>),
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
            spares: mpsc::sync_channel(1),
        }
    }

    /// Copies of the records would pile up whenever encoding is quicker than the worker.
    fn await_worker(&mut self) {
        if let Some(last) = self.handover.take() {
            let _ = last.recv_timeout(HANDOVER_PATIENCE);
        }
    }

    fn submit(&mut self, records: Records, receipt: Receipt) {
        let (done, handover) = mpsc::channel();
        self.handover = Some(handover);
        // Unheard, the receipt is dropped, and so asks for a resend.
        let job = Job::new(records, receipt, self.spares.0.clone());
        let _ = self.events.send(Event::Send(Box::new(job), done));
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
        self.await_worker();
        self.submit(records.clone(), receipt);
    }

    fn hand_over(&mut self, records: &mut Records, receipt: Receipt) {
        self.await_worker();
        // Without a spare, sends are waiting, and a copy takes no more room than it needs.
        let records = match self.spares.1.try_recv() {
            Ok(buffer) => records.take(buffer),
            Err(_) => records.clone(),
        };
        self.submit(records, receipt);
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
