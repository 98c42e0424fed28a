//! Consumes RabbitMQ queues, and acknowledges each message only when its verdict has come.

mod ledger;
mod message;
mod metadata;
mod parcels;
mod queue;

use std::io;
use std::time::{Duration, Instant};

use spoolship_crds::{AmqpInput, OnRejected};
use tokio::time::{MissedTickBehavior, interval, sleep};

use super::service::{Service, Surroundings};
use crate::acknowledge::ParcelError;
use crate::amqp::{Connection, Dialer, Frame, Method};
use crate::error::Error;
use crate::output::{Failure, Fault};
use parcels::Parcels;
use queue::Queue;

const TEND_INTERVAL: Duration = Duration::from_millis(250);
const FIRST_BACKOFF: Duration = Duration::from_millis(200);
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Backoff(Duration);

impl Backoff {
    fn next(&mut self) -> Duration {
        self.0 = (self.0 * 2).clamp(FIRST_BACKOFF, LONGEST_BACKOFF);
        // Jitter keeps a fleet from retrying in step.
        self.0.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

pub struct Amqp {
    spec: AmqpInput,
    surroundings: Surroundings,
}

impl Amqp {
    pub fn new(spec: &AmqpInput, surroundings: Surroundings) -> Self {
        let spec = spec.clone();
        Self { spec, surroundings }
    }
}

impl Service for Amqp {
    fn run(self: Box<Self>) -> Result<(), Error> {
        let failed = Error::system("start an amqp input");
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().map_err(&failed)?;
        let consumer = Consumer::new(&self.spec, self.surroundings);
        runtime.block_on(consumer.map_err(|e| failed(io::Error::other(e)))?.run());
        // A name may still be resolving.
        runtime.shutdown_background();
        Ok(())
    }
}

struct Consumer {
    surroundings: Surroundings,
    dialer: Dialer,
    /// Each has the channel after its index.
    queues: Vec<Queue>,
    parcels: Parcels,
}

fn unspooled(error: ParcelError) -> Failure {
    Failure::new(Fault::Other, format!("cannot spool a message: {error}"))
}

impl Consumer {
    fn new(spec: &AmqpInput, surroundings: Surroundings) -> Result<Self, ParcelError> {
        let (input, host) = (&surroundings.status().name, &surroundings.host);
        let (inlet, mode) = (surroundings.inlet.clone(), surroundings.acknowledge);
        let nacks_rejected = spec.on_rejected == Some(OnRejected::Nack);
        let queue =
            |(name, channel): (&String, _)| Queue::new(name, channel, spec, surroundings.once);
        Ok(Self {
            dialer: Dialer::new(&spec.access, format!("spoolship input {input} on {host}")),
            queues: spec.queues.iter().zip(1..).map(queue).collect(),
            parcels: Parcels::new(input, inlet, mode, nacks_rejected)?,
            surroundings,
        })
    }

    async fn run(mut self) {
        let mut stopping = self.surroundings.stopping.clone();
        let mut backoff = Backoff::default();
        while !self.queues.iter().all(Queue::is_drained) {
            let connection = tokio::select! {
                biased;
                _ = stopping.wait_for(|is_stopping| *is_stopping) => return,
                connection = self.dialer.connect() => connection,
            };
            let connected_at = Instant::now();
            let Err(failure) = self.use_up(connection).await else {
                continue;
            };
            self.surroundings.status().fail(failure);
            if connected_at.elapsed() > LONGEST_BACKOFF {
                backoff = Backoff::default();
            }
            tokio::select! {
                _ = stopping.wait_for(|is_stopping| *is_stopping) => return,
                () = sleep(backoff.next()) => {}
            }
        }
    }

    async fn use_up(&mut self, connection: Result<Connection, Failure>) -> Result<(), Failure> {
        let mut connection = connection?;
        let outcome = self.consume(&mut connection).await;
        connection.close().await;
        self.parcels.drop_waiting();
        self.queues.iter_mut().for_each(Queue::note_disconnection);
        outcome
    }

    /// Returns once all is answered after a stop or a change of credentials, or `--once` is done.
    async fn consume(&mut self, connection: &mut Connection) -> Result<(), Failure> {
        let mut stopping = self.surroundings.stopping.clone();
        let mut ticks = interval(TEND_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut is_leaving = false;
        loop {
            // What has arrived goes at once, so parcels grow with the load and add no delay.
            self.take_frames(connection)?;
            self.parcels.seal().map_err(unspooled)?;
            if !is_leaving && (*stopping.borrow() || self.dialer.has_new_credentials()) {
                is_leaving = true;
                self.parcels.drop_waiting();
                (self.queues.iter_mut()).for_each(|queue| queue.leave(&mut connection.outbox));
            }
            self.parcels.submit();
            (self.queues.iter_mut()).for_each(|queue| queue.tend(&mut connection.outbox));
            if self.queues.iter().all(Queue::has_finished) {
                return Ok(());
            }
            tokio::select! {
                exchanged = connection.exchange(self.parcels.has_room()) => exchanged?,
                () = self.parcels.settle() => {}
                Ok(()) = stopping.changed() => {}
                _ = ticks.tick() => self.report(),
            }
        }
    }

    fn take_frames(&mut self, connection: &mut Connection) -> Result<(), Failure> {
        let peer = &connection.peer;
        while let Some((channel, frame)) = connection.inbox.take().map_err(|_| peer.nonsense())? {
            if let Frame::Method(Method::Close(reply)) = frame {
                return Err(peer.closed(reply));
            }
            let index = usize::from(channel).checked_sub(1);
            if let Some(queue) = index.and_then(|index| self.queues.get_mut(index)) {
                queue
                    .take(frame, &mut connection.outbox, &mut self.parcels)
                    .map_err(unspooled)?;
            }
        }
        Ok(())
    }

    fn report(&self) {
        let status = self.surroundings.status();
        match self.queues.iter().find_map(|queue| queue.problem.as_ref()) {
            Some(problem) => status.fail(problem),
            None if self.parcels.has_room() => status.recover(),
            None => status.fail(
                "it has stopped reading until the outputs catch up; lower prefetch, since the \
                 broker may close a connection that is not read",
            ),
        }
    }
}
