//! Leader election on a Lease.
//!
//! No two clocks are compared. The leader may act for [`TERM`] from the moment when it *sent* its
//! last renewal; a standby waits for the longer [`LEASE_DURATION`] from the moment when it *saw*
//! one. The crates for this compare wall clocks, and give the leader no deadline.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use hyper::{Method, Request};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::client::{Body, ClientBuilder};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, watcher};
use kube::{Api, Client, Config};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tower::filter::FilterLayer;
use tracing::{info, warn};

use crate::error::{Error, StartError};

const LEASE_NAME: &str = "spoolship-operator";
const LEASE_DURATION: Duration = Duration::from_secs(15);
const TERM: Duration = Duration::from_secs(10);
const RETRY_PERIOD: Duration = Duration::from_secs(2);
/// Leaves time within a term to try again after a request that hangs.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Until when this process may write.
#[derive(Clone, Default)]
struct Term(Arc<Mutex<Option<Instant>>>);

impl Term {
    fn end(&self) -> Option<Instant> {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set_end(&self, end: Option<Instant>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = end;
    }

    fn admit<B>(&self, request: Request<B>) -> Result<Request<B>, &'static str> {
        let is_running = self.end().is_some_and(|end| Instant::now() < end);
        if is_running || request.method() == Method::GET {
            Ok(request)
        } else {
            Err("this operator is not the leader")
        }
    }
}

/// Another's hold on the Lease, and when this process first saw it so.
struct Sighting {
    spec: LeaseSpec,
    at: Instant,
}

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    term: Term,
    rival: Option<Sighting>,
}

impl Election {
    /// Also gives a client that writes only during the term. Reconciles are tasks of their own, so
    /// after a freeze one could otherwise run before anything has looked at the clock.
    pub async fn new(namespace: &str, identity: &str) -> Result<(Self, Client), StartError> {
        let config = Config::infer().await.map_err(kube::Error::InferConfig)?;
        let term = Term::default();
        let guard = term.clone();
        let fence = FilterLayer::new(move |request: Request<Body>| guard.admit(request));
        let fenced = ClientBuilder::try_from(config.clone())?.with_layer(&fence);
        let election = Self {
            leases: Api::namespaced(Client::try_from(config)?, namespace),
            identity: identity.into(),
            term,
            rival: None,
        };
        Ok((election, fenced.build()))
    }

    /// Returns when this process leads.
    pub async fn win(&mut self) {
        info!(identity = self.identity, "standing by for the Lease");
        let only_ours = watcher::Config::default().fields(&format!("metadata.name={LEASE_NAME}"));
        let mut changes = pin!(watcher(self.leases.clone(), only_ours).default_backoff());
        loop {
            match self.claim_in_time().await {
                Ok(true) => return info!("leading"),
                Ok(false) => {}
                // The other standby was quicker.
                Err(error) if error.is_conflict() => {}
                Err(error) => warn!("{error}"),
            }
            // The watch only shortens the wait, so its failures do not matter.
            let _ = timeout(RETRY_PERIOD, changes.next()).await;
        }
    }

    /// Returns when this process has lost the lead.
    pub async fn keep(&mut self) {
        while let Some(end) = self.term.end().filter(|end| Instant::now() < *end) {
            let renewal = async {
                sleep(RETRY_PERIOD).await;
                self.claim_in_time().await
            };
            match timeout_at(end, renewal).await {
                Ok(Ok(true)) => {}
                Ok(Err(error)) => warn!("{error}"),
                Ok(Ok(false)) | Err(_) => break,
            }
        }
        self.term.set_end(None);
    }

    /// Lets a standby take over at once.
    pub async fn resign(&mut self) {
        self.term.set_end(None);
        let outcome = timeout(REQUEST_TIMEOUT, self.release()).await;
        if let Err(error) = outcome.unwrap_or(Err(Error::Timeout)) {
            warn!("{error}; the next leader will wait for the Lease to expire");
        }
    }

    async fn release(&self) -> Result<(), Error> {
        loop {
            let mut lease = self.read().await?.unwrap_or_default();
            let spec = lease.spec.get_or_insert_default();
            if spec.holder_identity.take().as_ref() != Some(&self.identity) {
                return Ok(());
            }
            match self.write(&lease).await {
                // A renewal was still on its way.
                Err(error) if error.is_conflict() => {}
                outcome => return outcome,
            }
        }
    }

    async fn claim_in_time(&mut self) -> Result<bool, Error> {
        let outcome = timeout(REQUEST_TIMEOUT, self.claim()).await;
        outcome.unwrap_or(Err(Error::Timeout))
    }

    /// Takes or renews the Lease, unless another holds it.
    async fn claim(&mut self) -> Result<bool, Error> {
        let lease = self.read().await?;
        let spec = lease.as_ref().and_then(|lease| lease.spec.as_ref());
        if !is_free(spec, &self.identity, &mut self.rival, Instant::now()) {
            return Ok(false);
        }
        let mut lease = lease.unwrap_or_default();
        lease.metadata.name = Some(LEASE_NAME.into());
        sign(lease.spec.get_or_insert_default(), &self.identity);
        let sent = Instant::now();
        self.write(&lease).await?;
        self.term.set_end(Some(sent + TERM));
        Ok(true)
    }

    async fn read(&self) -> Result<Option<Lease>, Error> {
        let lease = self.leases.get_opt(LEASE_NAME).await;
        lease.map_err(Error::api("read the Lease"))
    }

    /// Fails if the Lease has changed since it was read.
    async fn write(&self, lease: &Lease) -> Result<(), Error> {
        let options = PostParams::default();
        let written = match lease.metadata.resource_version {
            Some(_) => self.leases.replace(LEASE_NAME, &options, lease).await,
            None => self.leases.create(&options, lease).await,
        };
        written.map(drop).map_err(Error::api("write the Lease"))
    }
}

/// `spec` is `None` if there is no Lease. Deleting it does not end its holder's term.
fn is_free(
    spec: Option<&LeaseSpec>,
    identity: &str,
    rival: &mut Option<Sighting>,
    now: Instant,
) -> bool {
    if let Some(spec) = spec {
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        if holder.is_empty() || holder == identity {
            *rival = None;
        } else if rival.as_ref().is_none_or(|seen| seen.spec != *spec) {
            let spec = spec.clone();
            *rival = Some(Sighting { spec, at: now });
        }
    }
    (rival.as_ref()).is_none_or(|seen| now >= seen.at + LEASE_DURATION)
}

fn sign(spec: &mut LeaseSpec, identity: &str) {
    let now = MicroTime(Timestamp::now());
    if spec.holder_identity.as_deref() != Some(identity) {
        spec.holder_identity = Some(identity.into());
        spec.acquire_time = Some(now.clone());
        spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
    }
    spec.renew_time = Some(now);
    spec.lease_duration_seconds = Some(LEASE_DURATION.as_secs() as i32);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(holder: &str, renewed_at_second: i64) -> Option<LeaseSpec> {
        Some(LeaseSpec {
            holder_identity: Some(holder.into()),
            renew_time: Some(MicroTime(
                Timestamp::from_second(renewed_at_second).unwrap(),
            )),
            ..LeaseSpec::default()
        })
    }

    /// Whether `me` may take the Lease, at each of these seconds on its own clock.
    fn verdicts<const N: usize>(sightings: [(u64, Option<LeaseSpec>); N]) -> [bool; N] {
        let (start, mut rival) = (Instant::now(), None);
        sightings.map(|(second, spec)| {
            let now = start + Duration::from_secs(second);
            is_free(spec.as_ref(), "me", &mut rival, now)
        })
    }

    #[test]
    fn a_lease_expires_by_the_observers_clock_whatever_time_it_bears() {
        let sightings = [(0, 1), (14, 2), (28, 2), (29, 2)];
        let sightings = sightings.map(|(at, renewed)| (at, held_by("other", renewed)));
        assert_eq!(verdicts(sightings), [false, false, false, true]);
    }

    #[test]
    fn a_new_released_or_own_lease_is_taken_at_once() {
        assert_eq!(verdicts([(0, None)]), [true]);
        assert_eq!(verdicts([(0, held_by("me", 1))]), [true]);
        let released = [(0, held_by("other", 1)), (1, Some(LeaseSpec::default()))];
        assert_eq!(verdicts(released), [false, true]);
    }

    #[test]
    fn deleting_the_lease_does_not_shorten_the_wait() {
        let sightings = [(0, held_by("other", 1)), (1, None), (15, None)];
        assert_eq!(verdicts(sightings), [false, false, true]);
    }

    #[test]
    fn only_reads_pass_outside_the_term() {
        let term = Term::default();
        let passes = |method| {
            let request = Request::builder().method(method).body(()).unwrap();
            term.admit(request).is_ok()
        };
        assert!(passes(Method::GET) && !passes(Method::PATCH));
        term.set_end(Some(Instant::now() + Duration::from_secs(3600)));
        assert!(passes(Method::PATCH));
        term.set_end(Some(Instant::now()));
        assert!(passes(Method::GET) && !passes(Method::DELETE));
    }
}
