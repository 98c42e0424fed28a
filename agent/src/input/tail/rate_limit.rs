//! Holds one container to a rate. What it writes beyond that waits in its own files.

use std::time::{Duration, Instant};

use spoolship_crds::RateLimit;

pub struct Bucket {
    bytes_per_second: f64,
    burst_bytes: f64,
    /// Below zero after a line that was longer than what was left.
    tokens: f64,
    filled_at: Instant,
    /// The unread bytes that have been counted as throttled.
    waiting_bytes: u64,
}

impl Bucket {
    pub fn new(limit: &RateLimit, now: Instant) -> Self {
        Self {
            bytes_per_second: limit.bytes_per_second() as f64,
            burst_bytes: limit.burst_bytes() as f64,
            tokens: limit.burst_bytes() as f64,
            filled_at: now,
            waiting_bytes: 0,
        }
    }

    /// How many bytes may be read now, or else when to ask again.
    pub fn allowance(&mut self, now: Instant) -> Result<usize, Instant> {
        let earned = (now - self.filled_at).as_secs_f64() * self.bytes_per_second;
        (self.tokens, self.filled_at) = ((self.tokens + earned).min(self.burst_bytes), now);
        if self.tokens >= 1.0 {
            return Ok(self.tokens as usize);
        }
        // Waiting for a tenth of a second's worth keeps the reads from being tiny.
        let wanted = (self.bytes_per_second / 10.0)
            .min(self.burst_bytes)
            .max(1.0);
        Err(now + Duration::from_secs_f64((wanted - self.tokens) / self.bytes_per_second))
    }

    pub fn spend(&mut self, bytes: u64) {
        self.tokens -= bytes as f64;
        self.waiting_bytes = self.waiting_bytes.saturating_sub(bytes);
    }

    /// Notes that these bytes have to wait, and returns how many of them did not already.
    pub fn hold(&mut self, unread_bytes: u64) -> u64 {
        unread_bytes.saturating_sub(std::mem::replace(&mut self.waiting_bytes, unread_bytes))
    }

    pub fn is_holding(&self) -> bool {
        self.waiting_bytes > 0
    }
}
