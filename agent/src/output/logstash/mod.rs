//! Sends events to Logstash, or to any other server of Lumberjack v2.
//!
//! Each send becomes a [`Window`]. The [`Pool`] gives it to a host, whose thread carries it over a
//! `Link`, and gives what a failed host leaves unacknowledged to another.

mod host;
mod link;
mod payload;
mod pool;
mod window;

use std::sync::Arc;
use std::time::Duration;

use spoolship_crds::LogstashOutput;

use super::{Failure, Fault, Output, Receipt, Records};
use payload::Payloads;
use pool::Pool;
use window::Window;

const WINDOWS_PER_HOST: usize = 4;

pub struct Logstash {
    spec: LogstashOutput,
    timeout: Duration,
    payloads: Payloads,
    /// Started by the first send.
    pool: Option<Arc<Pool>>,
}

impl Logstash {
    pub fn new(spec: &LogstashOutput, timeout: Duration) -> Self {
        Self {
            spec: spec.clone(),
            timeout,
            payloads: Payloads::new(),
            pool: None,
        }
    }

    fn start(&self) -> Result<Arc<Pool>, Failure> {
        let failure = |error: &dyn std::fmt::Display| {
            Failure::new(Fault::Other, format!("cannot start the output: {error}"))
        };
        let pool = Arc::new(Pool::new(self.spec.hosts.len()).map_err(|error| failure(&error))?);
        for index in 0..self.spec.hosts.len() {
            if let Err(error) = host::spawn(pool.clone(), index, &self.spec, self.timeout) {
                pool.close();
                return Err(failure(&error));
            }
        }
        Ok(pool)
    }
}

impl Output for Logstash {
    fn default_in_flight(&self) -> usize {
        WINDOWS_PER_HOST * self.spec.hosts.len()
    }

    fn send(&mut self, records: &Records, receipt: Receipt) {
        let pool = match self.pool.take().map_or_else(|| self.start(), Ok) {
            Ok(pool) => self.pool.insert(pool),
            Err(failure) => return receipt.retry_all(&failure),
        };
        if let Some(window) = Window::new(records, receipt, &self.payloads) {
            pool.submit(window);
        }
    }

    fn abandon(&mut self) {
        if let Some(pool) = &self.pool {
            pool.abandon();
        }
    }
}

impl Drop for Logstash {
    fn drop(&mut self) {
        if let Some(pool) = &self.pool {
            pool.close();
        }
    }
}
