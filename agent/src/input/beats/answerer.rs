//! Acknowledges a connection's parcels in order, and keeps the sender waiting meanwhile.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::mpsc::Receiver;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{Ending, Step, Wire};
use crate::acknowledge::Verdict;
use crate::input::listener::Crowd;
use crate::lumberjack::{self, KEEPALIVE};

/// Keepalives are also how a sender is found to have gone while its connection is not being read.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(1);
/// A write waits only once thousands of acknowledgements are unread.
const WRITE_PATIENCE: Duration = Duration::from_secs(5);

pub struct Answerer<'a> {
    wire: &'a Wire,
    idle_timeout: Duration,
    crowd: &'a Crowd,
    keepalive_at: Instant,
}

impl<'a> Answerer<'a> {
    pub fn new(wire: &'a Wire, idle_timeout: Duration, crowd: &'a Crowd) -> Self {
        Self {
            wire,
            idle_timeout,
            crowd,
            keepalive_at: Instant::now(),
        }
    }

    pub async fn run(mut self, mut steps: Receiver<Step>) -> Ending {
        loop {
            tokio::select! {
                biased;
                opened = steps.recv() => if opened.is_none() {
                    return Ending::Done;
                },
                () = sleep(self.idle_timeout) => return Ending::Idle,
                () = self.crowd.wants_place() => return Ending::Idle,
            }
            if let Err(ending) = self.answer_window(&mut steps).await {
                return ending;
            }
        }
    }

    async fn answer_window(&mut self, steps: &mut Receiver<Step>) -> Result<(), Ending> {
        self.keepalive_at = Instant::now() + KEEPALIVE_INTERVAL;
        let mut is_empty = true;
        loop {
            let step = self.keep_alive_until(steps.recv()).await?;
            let Step::Parcel { ticket, sequence } = step.ok_or(Ending::Done)? else {
                break;
            };
            is_empty = false;
            match self.keep_alive_until(ticket).await? {
                Ok(Verdict::Accepted { .. }) => {}
                Ok(Verdict::Discarded | Verdict::Refused(_)) => return Err(Ending::Discarded),
                Err(_) => return Err(Ending::Done),
            }
            if let Some(sequence) = sequence {
                self.write(sequence).await?;
            }
        }
        // As Logstash does.
        if is_empty {
            self.write(0).await?;
        }
        Ok(())
    }

    async fn keep_alive_until<T>(&mut self, event: impl Future<Output = T>) -> Result<T, Ending> {
        let mut event = pin!(event);
        loop {
            if Instant::now() >= self.keepalive_at {
                self.write(KEEPALIVE).await?;
            }
            if let Ok(outcome) = timeout_at(self.keepalive_at, &mut event).await {
                return Ok(outcome);
            }
        }
    }

    async fn write(&mut self, sequence: u32) -> Result<(), Ending> {
        let ack = lumberjack::ack(sequence);
        let written = timeout(WRITE_PATIENCE, self.wire.write(&ack)).await;
        self.keepalive_at = Instant::now() + KEEPALIVE_INTERVAL;
        written.map_err(|_| Ending::Deaf)?.map_err(|_| Ending::Gone)
    }
}
