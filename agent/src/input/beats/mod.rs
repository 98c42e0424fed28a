//! The beats input: a Lumberjack v2 server.
//!
//! Each connection has a [`Reader`], which cuts windows into parcels as they arrive, and an
//! [`Answerer`], which acknowledges them in the same order.

mod answerer;
mod buffer;
mod ending;
mod part;
mod reader;
mod source;
mod wire;

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use prometheus::IntCounter;
use spoolship_crds::BeatsInput;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::listener::{Connection, Crowd, Endpoint, Listener};
use super::service::{Service, Surroundings};
use crate::acknowledge::{ParcelBuilder, Ticket};
use crate::error::Error;
use crate::logging::Throttle;
use crate::lumberjack::Limits;
use answerer::Answerer;
use buffer::Buffer;
use ending::Ending;
use reader::Reader;
use wire::Wire;

/// How far a connection's reader may be ahead of its acknowledgements.
const MAX_STEPS: usize = 1024;
/// How long a sender gets to read its last acknowledgements, before a reset may destroy them.
const LINGER: Duration = Duration::from_millis(250);

/// What the reader tells the answerer.
enum Step {
    WindowOpened,
    /// `sequence` is that of the last event that the parcel completes, if it completes any.
    Parcel {
        ticket: Ticket,
        sequence: Option<u32>,
    },
    WindowEnded,
}

pub struct Beats {
    listener: Listener,
    spec: BeatsInput,
    builder: ParcelBuilder,
    surroundings: Surroundings,
}

impl Beats {
    pub fn bind(spec: &BeatsInput, surroundings: Surroundings) -> Result<Self, Error> {
        let endpoint = Endpoint {
            port: spec.port,
            address: spec.address.as_deref(),
            tls: spec.tls.as_ref(),
            max_connections: spec.max_connections(),
        };
        let name = &surroundings.status().name;
        let builder = ParcelBuilder::new(name, Some(&surroundings.host));
        Ok(Self {
            builder: builder.map_err(|e| Error::Incomplete(format!("input {name}: {e}")))?,
            listener: Listener::bind(endpoint, &surroundings)?,
            spec: spec.clone(),
            surroundings,
        })
    }
}

impl Service for Beats {
    fn run(self: Box<Self>) -> Result<(), Error> {
        let server = Rc::new(Server::new(&self.spec, self.builder, self.surroundings));
        let serve = move |connection| server.clone().serve(connection);
        self.listener.run(|| Ok(()), serve)
    }
}

/// What an input's connections share. They all run on one thread.
struct Server {
    surroundings: Surroundings,
    limits: Limits,
    timeout: Duration,
    buffer: Buffer,
    builder: RefCell<ParcelBuilder>,
    unparsed_events: IntCounter,
    /// One for each reason, so that a frequent one hides no other.
    warnings: RefCell<HashMap<&'static str, Throttle>>,
}

impl Server {
    fn new(spec: &BeatsInput, builder: ParcelBuilder, surroundings: Surroundings) -> Self {
        let metrics = &surroundings.board.metrics().beats;
        let name = surroundings.status().name.as_str();
        for reason in Ending::REASONS {
            (metrics.closed_connections).with_label_values(&[name, reason]);
        }
        Self {
            limits: Limits {
                window_events: spec.max_window_events(),
                frame_bytes: spec.max_frame_bytes(),
            },
            timeout: spec.timeout(),
            buffer: Buffer::new(metrics.buffer_bytes.with_label_values(&[name])),
            builder: RefCell::new(builder),
            unparsed_events: surroundings.status().unparsed.clone(),
            warnings: RefCell::default(),
            surroundings,
        }
    }

    async fn serve(self: Rc<Self>, connection: Connection) {
        let (wire, peer) = (Wire::new(connection.stream), connection.peer.ip());
        self.converse(&wire, peer, &connection.crowd).await;
        let _ = timeout(LINGER, wire.close()).await;
    }

    /// Returning drops the open tickets, which withdraws what is not yet spooled.
    async fn converse(&self, wire: &Wire, peer: IpAddr, crowd: &Crowd) {
        let (steps, queue) = mpsc::channel(MAX_STEPS);
        let mut answering = pin!(Answerer::new(wire, self.timeout, crowd).run(queue));
        let mut stopping = self.surroundings.stopping.clone();
        let ending = tokio::select! {
            biased;
            ending = &mut answering => return self.report(peer, &ending),
            _ = stopping.wait_for(|is_stopping| *is_stopping) => Ending::Done,
            ending = Reader::new(self, peer, crowd, steps).run(wire) => ending,
        };
        self.report(peer, &ending);
        // Or else the good windows before a bad one would come again with it, for ever.
        if !matches!(ending, Ending::Gone) {
            self.report(peer, &answering.await);
        }
    }

    fn report(&self, peer: IpAddr, ending: &Ending) {
        let Some(reason) = ending.reason() else {
            return;
        };
        let name = self.surroundings.status().name.as_str();
        let closed = &self.surroundings.board.metrics().beats.closed_connections;
        closed.with_label_values(&[name, reason]).inc();
        if !matches!(ending, Ending::Idle) {
            let mut warnings = self.warnings.borrow_mut();
            let warning = format_args!("input {name}: hung up on {peer}: {ending}");
            warnings.entry(reason).or_default().warn(warning);
        }
    }
}
