//! Reads a body, within its limits of size, time and memory.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use hyper::body::{Body, Incoming};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::answer::{Outcome, Refusal};
use super::memory::Lease;
use crate::input::listener::Crowd;

/// While others wait for its memory or its place, an upload must keep up this rate...
const LEAST_BYTES_PER_SECOND: f64 = (256 << 10) as f64;
/// ...or fall behind it by no more than this.
const SLACK: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

pub struct Upload<'a> {
    body: Incoming,
    crowd: &'a Crowd,
    is_complete: bool,
}

impl<'a> Upload<'a> {
    pub fn new(body: Incoming, crowd: &'a Crowd) -> Self {
        Self {
            is_complete: body.is_end_stream(),
            body,
            crowd,
        }
    }

    /// `None` if it comes in chunks.
    pub fn declared_bytes(&self) -> Option<usize> {
        let bytes = self.body.size_hint().exact()?;
        Some(bytes.try_into().unwrap_or(usize::MAX))
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    pub async fn read(
        &mut self,
        max_bytes: usize,
        deadline: Instant,
        lease: &mut Lease,
    ) -> Result<Vec<u8>, Refusal> {
        let most = self.declared_bytes().unwrap_or(max_bytes);
        let (mut bytes, mut behind_at) = (Vec::new(), Instant::now() + SLACK);
        loop {
            let next = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context));
            let frame = tokio::select! {
                biased;
                () = sleep_until(deadline) => return Err(too_slow("within the input's timeout")),
                frame = next => frame,
                () = obstructs(behind_at, lease, self.crowd) => {
                    return Err(too_slow("quickly enough, while other senders wait"));
                }
            };
            let Some(frame) = frame else { break };
            let frame = frame.map_err(|_| {
                Refusal::new(
                    Outcome::Invalid,
                    "the body is cut short, or its chunks are broken",
                )
            })?;
            let data = frame.into_data().unwrap_or_default();
            let length = bytes.len() + data.len();
            if length > max_bytes {
                return Err(Refusal::too_large("the body has", max_bytes));
            }
            let now = Instant::now();
            let earned = Duration::from_secs_f64(data.len() as f64 / LEAST_BYTES_PER_SECOND);
            behind_at = (behind_at.max(now) + earned).min(now + SLACK);
            if length > bytes.capacity() {
                let capacity = (2 * bytes.capacity()).min(most).max(length);
                let covered = timeout_at(deadline, lease.cover(capacity)).await;
                covered.map_err(|_| too_busy())?;
                bytes.reserve_exact(capacity - bytes.len());
                behind_at += now.elapsed();
            }
            bytes.extend_from_slice(&data);
        }
        self.is_complete = true;
        Ok(bytes)
    }
}

async fn obstructs(behind_at: Instant, lease: &Lease, crowd: &Crowd) {
    sleep_until(behind_at).await;
    while !lease.is_in_the_way() && !crowd.is_waiting() {
        sleep(LOOK_INTERVAL).await;
    }
}

fn too_slow(limit: &str) -> Refusal {
    Refusal::for_now(Outcome::TooSlow, &format!("the body did not come {limit}"))
}

pub fn too_busy() -> Refusal {
    Refusal::for_now(Outcome::Full, "too many large requests are in progress")
}
