//! What the inputs that have senders share: each runs on a thread of its own, until it is stopped.

use std::sync::Arc;

use spoolship_crds::{Acknowledge, InputKind};
use tokio::sync::watch;

use crate::acknowledge::Inlet;
use crate::error::Error;
use crate::monitoring::{Board, InputStatus};

pub trait Service: Send {
    /// Takes events until [`Surroundings::stopping`] says so. It then takes no more, answers its
    /// senders as their tickets end, which they all do in time, and returns promptly.
    ///
    /// A fault of the surroundings goes to [`InputStatus::fail`] and is retried. An error ends the
    /// agent.
    fn run(self: Box<Self>) -> Result<(), Error>;
}

#[derive(Clone)]
pub struct Surroundings {
    pub inlet: Inlet,
    pub acknowledge: Acknowledge,
    /// Take only what a broker holds now, and return once that is acknowledged.
    pub once: bool,
    /// The node's name, or outside a cluster the machine's.
    pub host: String,
    pub is_in_cluster: bool,
    /// How many descriptors the input's connections may take, if it listens.
    pub descriptors: usize,
    /// Turns true once.
    pub stopping: watch::Receiver<bool>,
    pub board: Arc<Board>,
    /// The input's place in the manifest.
    pub index: usize,
}

impl Surroundings {
    pub fn status(&self) -> &InputStatus {
        &self.board.inputs[self.index]
    }
}

/// Binds ports, so that a taken one stops the agent before it is ready, and waits for nothing.
/// `None` for an input that reads files.
pub fn build(
    kind: InputKind<'_>,
    surroundings: impl FnOnce() -> Surroundings,
) -> Result<Option<Box<dyn Service>>, Error> {
    Ok(Some(match kind {
        InputKind::Containers(_) | InputKind::Files(_) => return Ok(None),

        InputKind::Http(spec) => Box::new(super::http::HttpServer::new(spec, surroundings())?),

        InputKind::Beats(spec) => Box::new(super::beats::Beats::bind(spec, surroundings())?),

        InputKind::Kafka(spec) => Box::new(super::kafka::Kafka::new(spec, surroundings())),

        InputKind::Amqp(spec) => Box::new(super::amqp::Amqp::new(spec, surroundings())),
    }))
}
