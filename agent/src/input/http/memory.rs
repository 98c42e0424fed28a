//! Bounds the memory of the bodies in flight, over all connections.
//!
//! A request pays as its bytes arrive, so that declaring a large body takes nothing from others.
//! Half-read bodies could then fill the pool and wait for each other, so one request at a time may
//! overdraw.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

const POOL_BYTES: usize = 16 << 20;
/// What each request may hold besides, so that small ones never wait for large ones.
pub const FREE_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Memory {
    pool: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
    /// Each request that waits for memory holds a receiver.
    waiters: watch::Sender<()>,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            pool: Arc::new(Semaphore::new(POOL_BYTES)),
            overdraft: Arc::new(Semaphore::new(1)),
            waiters: watch::Sender::new(()),
        }
    }

    pub fn lease(&self) -> Lease {
        Lease {
            memory: self.clone(),
            pooled: None,
            overdraft: None,
        }
    }
}

pub struct Lease {
    memory: Memory,
    pooled: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Lease {
    /// Waits until the request may hold this much in all.
    pub async fn cover(&mut self, bytes: usize) {
        let pooled = self.pooled.as_ref().map_or(0, |held| held.num_permits());
        let missing = bytes.saturating_sub(FREE_BYTES + pooled);
        if missing == 0 || self.overdraft.is_some() {
            return;
        }
        let Memory {
            pool,
            overdraft,
            waiters,
        } = self.memory.clone();
        let _waiting = waiters.subscribe();
        tokio::select! {
            biased;
            Ok(more) = pool.acquire_many_owned(missing as u32), if bytes <= POOL_BYTES => {
                match &mut self.pooled {
                    Some(held) => held.merge(more),
                    None => self.pooled = Some(more),
                }
            }
            permit = overdraft.acquire_owned() => (self.pooled, self.overdraft) = (None, permit.ok()),
        }
    }

    /// Whether it holds memory while another request waits for some.
    pub fn is_in_the_way(&self) -> bool {
        let holds = self.pooled.is_some() || self.overdraft.is_some();
        holds && self.memory.waiters.receiver_count() > 0
    }
}
