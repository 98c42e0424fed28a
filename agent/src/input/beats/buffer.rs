//! Bounds the memory of the windows that are being read, over all of an input's connections.
//!
//! A connection takes a share for each window, and more for an event that outgrows it. Those come
//! from two pools, and who has both waits for neither, so half-read events cannot deadlock.

use prometheus::IntGauge;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::part::PART_BYTES;
use crate::acknowledge::MAX_EVENT_BYTES;

/// A part, and what inflates it.
const SHARE_BYTES: usize = PART_BYTES + (64 << 10);
const SHARES: usize = 64;
const LARGE_EVENTS_BYTES: usize = 2 * MAX_EVENT_BYTES;

pub struct Buffer {
    shares: Pool,
    large_events: Pool,
}

impl Buffer {
    pub fn new(used_bytes: IntGauge) -> Self {
        Self {
            shares: Pool::new(SHARES * SHARE_BYTES, used_bytes.clone()),
            large_events: Pool::new(LARGE_EVENTS_BYTES, used_bytes),
        }
    }

    pub async fn share(&self) -> Lease<'_> {
        self.shares.lease(SHARE_BYTES).await
    }

    /// `bytes` is at most [`MAX_EVENT_BYTES`].
    pub async fn large_event(&self, bytes: usize) -> Lease<'_> {
        self.large_events.lease(bytes).await
    }
}

struct Pool {
    free_bytes: Semaphore,
    used_bytes: IntGauge,
}

impl Pool {
    fn new(bytes: usize, used_bytes: IntGauge) -> Self {
        Self {
            free_bytes: Semaphore::new(bytes),
            used_bytes,
        }
    }

    async fn lease(&self, bytes: usize) -> Lease<'_> {
        let Ok(permit) = self.free_bytes.acquire_many(bytes as u32).await else {
            // The semaphore is never closed.
            return std::future::pending().await;
        };
        self.used_bytes.add(bytes as i64);
        Lease { pool: self, permit }
    }
}

pub struct Lease<'a> {
    pool: &'a Pool,
    permit: SemaphorePermit<'a>,
}

impl Lease<'_> {
    /// Whether its pool is used up. One who waits is given all that is free, even if too little.
    pub fn is_scarce(&self) -> bool {
        self.pool.free_bytes.available_permits() == 0
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        (self.pool.used_bytes).sub(self.permit.num_permits() as i64);
    }
}
