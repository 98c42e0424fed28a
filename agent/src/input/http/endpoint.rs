//! Takes one request from its head to its answer.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response};
use prometheus::IntCounter;
use spoolship_crds::{Acknowledge, HttpInput};
use tokio::sync::Mutex;
use tokio::task::{spawn_blocking, unconstrained, yield_now};
use tokio::time::{Instant, timeout, timeout_at};

use super::answer::{Outcome, Refusal, Success};
use super::decode::{self, Content};
use super::head;
use super::memory::{FREE_BYTES, Lease, Memory};
use super::upload::{Upload, too_busy};
use crate::acknowledge::{Parcel, ParcelBuilder, Permit, Verdict, WhenFull};
use crate::credentials::{Rotating, read_line};
use crate::error::Error;
use crate::input::listener::Crowd;
use crate::input::service::Surroundings;
use crate::output::Failure;

/// A larger body is decoded on another thread, so that it does not hold the connections up.
const INLINE_BYTES: usize = 128 << 10;
/// Long enough for a burst to pass, and short enough that a stall is soon known.
const ROOM_PATIENCE: Duration = Duration::from_secs(1);
const STOPPING: &str = "the agent is stopping";

/// The far end of a connection.
pub struct Sender {
    /// Its address, which keys its events.
    pub source: Arc<str>,
    pub crowd: Crowd,
}

pub struct Endpoint {
    surroundings: Surroundings,
    pub timeout: Duration,
    max_body_bytes: usize,
    token: Option<RefCell<Rotating<Arc<str>>>>,
    memory: Memory,
    inline_builder: RefCell<ParcelBuilder>,
    large_builder: Arc<Mutex<ParcelBuilder>>,
    /// By [`Outcome`].
    requests: [IntCounter; Outcome::ALL.len()],
}

/// Counts a request when it ends, even if that is by being dropped.
struct Tally<'a>(&'a Endpoint, Outcome);

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        self.0.requests[self.1 as usize].inc();
    }
}

impl Endpoint {
    pub fn new(spec: &HttpInput, surroundings: Surroundings) -> Result<Self, Error> {
        let name = surroundings.status().name.as_str();
        let builder = || {
            let builder = ParcelBuilder::new(name, Some(&surroundings.host));
            builder.map_err(|error| Error::Incomplete(format!("input {name}: {error}")))
        };
        let token = spec.bearer_token.as_ref().map(|source| {
            let own = source.clone();
            Rotating::new([source.location()], move || read_line(&own).map(Arc::from))
        });
        let requests = &surroundings.board.metrics().http_requests;
        Ok(Self {
            timeout: spec.timeout(),
            max_body_bytes: spec.max_body_bytes() as usize,
            token: token.map(RefCell::new),
            memory: Memory::new(),
            inline_builder: builder()?.into(),
            large_builder: Arc::new(builder()?.into()),
            requests: Outcome::ALL.map(|end| requests.with_label_values(&[name, end.name()])),
            surroundings,
        })
    }

    /// `None` if anyone may send.
    pub fn token(&self) -> Result<Option<Arc<str>>, Failure> {
        let token = self.token.as_ref();
        token.map(|token| token.borrow_mut().current()).transpose()
    }

    /// Ends once the agent is stopping.
    pub async fn stopping(&self) {
        let mut stopping = self.surroundings.stopping.clone();
        let _ = stopping.wait_for(|is_stopping| *is_stopping).await;
    }

    pub async fn answer(&self, request: Request<Incoming>, sender: &Sender) -> Response<String> {
        let mut tally = Tally(self, Outcome::Abandoned);
        let (head, body) = request.into_parts();
        let mut upload = Upload::new(body, &sender.crowd);
        let (batch_id, result) = match head::batch_id(&head) {
            Ok(id) => (Some(id), self.take(head, &mut upload, sender).await),
            Err(refusal) => (None, Err(refusal)),
        };
        let mut response;
        (tally.1, response) = match result {
            Ok(success) => (Outcome::Accepted, success.respond(batch_id.as_deref())),
            Err(refusal) => (refusal.outcome, refusal.respond(batch_id.as_deref())),
        };
        if !upload.is_complete() || sender.crowd.is_waiting() {
            (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn take(
        &self,
        head: Parts,
        upload: &mut Upload<'_>,
        sender: &Sender,
    ) -> Result<Success, Refusal> {
        let (acknowledge, content) = self.admit(head)?;
        let (parcel, permit) = tokio::select! {
            biased;
            () = self.stopping() => return Err(Refusal::for_now(Outcome::Unavailable, STOPPING)),
            received = self.receive(upload, content, sender) => received?,
        };
        // Requests that have come together reach the spool together, and share its next sync.
        yield_now().await;
        let (events, inlet) = (parcel.count(), &self.surroundings.inlet);
        let ticket = inlet.submit(parcel, permit, acknowledge, WhenFull::Refuse);
        Err(match timeout(self.timeout, ticket).await {
            Ok(Ok(Verdict::Accepted { rejected })) => {
                return Ok(Success {
                    acknowledge,
                    events,
                    rejected,
                });
            }
            Ok(Ok(Verdict::Refused(why))) => Refusal::for_now(Outcome::Full, &why),
            Ok(Ok(Verdict::Discarded)) => Refusal::in_doubt(
                Outcome::Unavailable,
                "a full or damaged spool discarded some of the batch",
            ),
            Ok(Err(_)) => Refusal::in_doubt(Outcome::Unavailable, STOPPING),
            Err(_) => Refusal::in_doubt(
                Outcome::TimedOut,
                &format!("the batch was not {acknowledge:?} within the input's timeout"),
            ),
        })
    }

    fn admit(&self, head: Parts) -> Result<(Acknowledge, Content), Refusal> {
        head::check_route(&head)?;
        let token = self.token().map_err(|_| {
            Refusal::for_now(
                Outcome::Unavailable,
                "the agent cannot read its bearer token",
            )
        })?;
        token.map_or(Ok(()), |token| head::check_token(&head, &token))?;
        let acknowledge = head::acknowledge(&head, self.surroundings.acknowledge)?;
        Ok((acknowledge, head::content(&head)?))
    }

    async fn receive(
        &self,
        upload: &mut Upload<'_>,
        content: Content,
        sender: &Sender,
    ) -> Result<(Parcel, Permit), Refusal> {
        match upload.declared_bytes() {
            Some(bytes) if bytes > self.max_body_bytes => {
                return Err(Refusal::too_large("the body has", self.max_body_bytes));
            }
            // Reading it costs less than the new connection that an early refusal calls for.
            Some(..=FREE_BYTES) => {}
            _ => self.check_spool()?,
        }
        let (deadline, mut lease) = (Instant::now() + self.timeout, self.memory.lease());
        let body = upload
            .read(self.max_body_bytes, deadline, &mut lease)
            .await?;
        self.check_spool()?;
        let decoded = timeout_at(deadline, self.decode(body, lease, content, sender)).await;
        let (parcel, lease) = decoded.map_err(|_| too_busy())??;
        let permit = self.find_room(&parcel, lease).await.ok_or_else(|| {
            let why = "too much awaits its acknowledgement (maxUnacknowledged)";
            Refusal::for_now(Outcome::Full, why)
        })?;
        Ok((parcel, permit))
    }

    fn check_spool(&self) -> Result<(), Refusal> {
        let blockage = self.surroundings.inlet.blockage();
        blockage.map_or(Ok(()), |why| Err(Refusal::for_now(Outcome::Full, &why)))
    }

    async fn decode(
        &self,
        body: Vec<u8>,
        lease: Lease,
        content: Content,
        sender: &Sender,
    ) -> Result<(Parcel, Lease), Refusal> {
        let (max_bytes, source) = (self.max_body_bytes, sender.source.clone());
        if let Some(plain) = content.unpack(&body, INLINE_BYTES.min(max_bytes))? {
            let builder = &mut self.inline_builder.borrow_mut();
            let parcel = decode::parcel(&plain, content.format, &source, builder)?;
            return Ok((parcel, lease));
        }
        let mut builder = self.large_builder.clone().lock_owned().await;
        // The work goes on if the sender hangs up, so it holds the lease and the builder itself.
        let decoded = spawn_blocking(move || {
            let plain = content.unpack(&body, max_bytes)?;
            let plain =
                plain.ok_or_else(|| Refusal::too_large("the body inflates to", max_bytes))?;
            let parcel = decode::parcel(&plain, content.format, &source, &mut builder)?;
            Ok((parcel, lease))
        });
        let decoded = decoded.await;
        decoded.unwrap_or_else(|_| Err(Refusal::for_now(Outcome::Unavailable, STOPPING)))
    }

    async fn find_room(&self, parcel: &Parcel, mut lease: Lease) -> Option<Permit> {
        let (inlet, bytes) = (&self.surroundings.inlet, parcel.size_bytes());
        if let Some(permit) = inlet.try_reserve(bytes) {
            return Some(permit);
        }
        // A parcel can be larger than its compressed body, and may wait only in memory of its own.
        unconstrained(lease.cover(parcel.stored_bytes())).now_or_never()?;
        timeout(ROOM_PATIENCE, inlet.reserve(bytes)).await.ok()
    }
}
