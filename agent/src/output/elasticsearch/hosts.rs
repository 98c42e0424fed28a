//! Which host gets the next request, and which are set aside.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::logging::Throttle;
use crate::monitoring::lock;
use crate::output::{Failure, Fault};

const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// A size limit is forgotten after this, in case it has been raised.
const LIMIT_LIFETIME: Duration = Duration::from_secs(600);

pub struct Hosts {
    output: String,
    urls: Vec<String>,
    table: Mutex<Table>,
}

struct Table {
    hosts: Vec<Host>,
    /// Breaks ties, so that a light load is spread too.
    turn: usize,
}

#[derive(Default)]
struct Host {
    leases: usize,
    aside: Option<Aside>,
    /// Doubles with each failure, until a request succeeds.
    rest: Duration,
    size_limit: Option<(usize, Instant)>,
    warnings: Throttle,
}

struct Aside {
    failure: Failure,
    failed_at: Instant,
    /// What the host asked for with `Retry-After`.
    closed_until: Instant,
    check_at: Instant,
}

impl Host {
    fn rest_longer(&mut self) -> Instant {
        self.rest = (self.rest * 2).clamp(FIRST_REST, LONGEST_REST);
        Instant::now() + self.rest
    }
}

/// The use of a host, which counts towards its load until it is dropped.
pub struct Lease {
    hosts: Arc<Hosts>,
    pub number: usize,
    /// Whether another host could take over.
    pub has_alternative: bool,
}

impl Hosts {
    pub fn new(output: &str, urls: &[String]) -> Self {
        let table = Table {
            hosts: urls.iter().map(|_| Host::default()).collect(),
            // A fleet should not all start with the same host.
            turn: fastrand::usize(..urls.len().max(1)),
        };
        Self {
            output: output.to_owned(),
            urls: (urls.iter().map(|url| url.trim_end_matches('/').to_owned())).collect(),
            table: Mutex::new(table),
        }
    }

    /// The least busy host that is not set aside, other than those `tried`.
    pub fn healthy(self: &Arc<Self>, tried: &[usize]) -> Option<Lease> {
        let mut table = lock(&self.table);
        let count = table.hosts.len();
        let in_turn = (0..count).map(|step| (table.turn + step) % count);
        let usable = in_turn.filter(|n| table.hosts[*n].aside.is_none() && !tried.contains(n));
        let has_alternative = usable.clone().count() > 1;
        let number = usable.min_by_key(|n| table.hosts[*n].leases)?;
        table.turn = number + 1;
        Some(self.lease(&mut table, number, has_alternative))
    }

    /// For when all are set aside: the one that failed longest ago, but one that hung comes last.
    /// Fails if all have asked to be left alone.
    pub fn last_resort(self: &Arc<Self>) -> Result<Lease, Failure> {
        let (mut table, now) = (lock(&self.table), Instant::now());
        let rank = |aside: &Aside| {
            let has_hung = aside.failure.fault == Fault::Timeout;
            (aside.closed_until > now, has_hung, aside.failed_at)
        };
        let asides = table.hosts.iter().map(|host| host.aside.as_ref());
        match (asides.enumerate()).min_by_key(|(_, aside)| aside.map(rank)) {
            Some((_, Some(aside))) if aside.closed_until > now => Err(aside.failure.clone()),
            Some((number, _)) => Ok(self.lease(&mut table, number, false)),
            None => Err(Failure::new(Fault::Other, "urls is empty")),
        }
    }

    /// A host that has rested long enough to be asked whether it is back.
    pub fn next_to_check(self: &Arc<Self>) -> Option<Lease> {
        let (mut table, now) = (lock(&self.table), Instant::now());
        let is_due = |host: &Host| {
            host.leases == 0 && (host.aside.as_ref()).is_some_and(|aside| aside.check_at <= now)
        };
        let number = table.hosts.iter().position(is_due);
        // A lone host is tried by the retries themselves.
        let number = number.filter(|_| self.urls.len() > 1)?;
        let check_at = table.hosts[number].rest_longer();
        table.hosts[number].aside.as_mut()?.check_at = check_at;
        Some(self.lease(&mut table, number, true))
    }

    fn lease(self: &Arc<Self>, table: &mut Table, number: usize, has_alternative: bool) -> Lease {
        table.hosts[number].leases += 1;
        Lease {
            hosts: self.clone(),
            number,
            has_alternative,
        }
    }
}

impl Lease {
    pub fn url(&self) -> &str {
        &self.hosts.urls[self.number]
    }

    fn with_host<T>(&self, change: impl FnOnce(&mut Host) -> T) -> T {
        change(&mut lock(&self.hosts.table).hosts[self.number])
    }

    /// It answered a check.
    pub fn restore(&self) {
        self.with_host(|host| host.aside = None);
    }

    pub fn note_success(&self) {
        self.with_host(|host| {
            // A request that was already under way does not lift a `Retry-After`.
            (host.aside).take_if(|aside| aside.closed_until <= Instant::now());
            host.rest = Duration::ZERO;
        });
    }

    pub fn set_aside(&self, failure: &Failure, retry_after: Duration) {
        self.with_host(|host| {
            let failed_at = Instant::now();
            let asked = failed_at + retry_after.min(LONGEST_REST);
            // However many requests fail together, the rest grows once.
            let (check_at, closed_until) = match host.aside.take() {
                Some(earlier) => (earlier.check_at, earlier.closed_until.max(asked)),
                None => (host.rest_longer(), asked),
            };
            host.aside = Some(Aside {
                failure: failure.clone(),
                failed_at,
                closed_until,
                check_at: check_at.max(closed_until),
            });
            if self.has_alternative {
                let output = &self.hosts.output;
                (host.warnings).warn(format_args!("output {output} avoids {failure}"));
            }
        });
    }

    pub fn max_request_bytes(&self) -> usize {
        let limit = self.with_host(|host| host.size_limit);
        let limit = limit.filter(|(_, learned_at)| learned_at.elapsed() < LIMIT_LIFETIME);
        limit.map_or(usize::MAX, |(bytes, _)| bytes)
    }

    pub fn limit_request_bytes(&self, bytes: usize) {
        if bytes < self.max_request_bytes() {
            self.with_host(|host| host.size_limit = Some((bytes, Instant::now())));
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.with_host(|host| host.leases -= 1);
    }
}
