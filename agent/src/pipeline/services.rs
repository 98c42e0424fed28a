//! Starts and stops the inputs that have senders.

use std::sync::Arc;
use std::thread::JoinHandle;

use spoolship_crds::InputKind;
use tokio::sync::watch;

use super::{Mode, Settings, spawn};
use crate::acknowledge::SenderLane;
use crate::error::Error;
use crate::input::descriptors::Shares;
use crate::input::service::{self, Surroundings};
use crate::input::{host_name, node_name};
use crate::monitoring::Board;

pub struct Services {
    stopping: watch::Sender<bool>,
    threads: Vec<JoinHandle<Result<(), Error>>>,
}

impl Services {
    pub fn start(
        settings: &Settings,
        lane: &SenderLane,
        board: &Arc<Board>,
    ) -> Result<Self, Error> {
        let (spec, stopping) = (&settings.manifest.spec, watch::Sender::new(false));
        let mut services = Vec::new();
        for (index, input) in spec.inputs.iter().enumerate() {
            let surroundings = || Surroundings {
                inlet: lane.inlet(index, input.max_unacknowledged_bytes(&spec.spool) as usize),
                acknowledge: input.acknowledge(),
                once: settings.mode == Mode::Once,
                host: host_name(),
                is_in_cluster: node_name().is_some(),
                descriptors: Shares::among(&spec.inputs).per_listener,
                stopping: stopping.subscribe(),
                board: board.clone(),
                index,
            };
            match (&settings.mode, input.kind()) {
                (Mode::Drain | Mode::Retire { .. }, _) | (_, None) => {}
                (Mode::Once, Some(InputKind::Http(_) | InputKind::Beats(_))) => {
                    tracing::warn!("input {} does not listen with --once", input.name);
                }
                (_, Some(kind)) => {
                    let service = service::build(kind, surroundings)?;
                    services.extend(service.map(|service| (&input.name, service)));
                }
            }
        }
        let threads = services
            .into_iter()
            .map(|(name, service)| spawn(&format!("in-{name}"), || service.run()));
        Ok(Self {
            threads: threads.collect::<Result<_, _>>()?,
            stopping,
        })
    }

    pub fn stop(&self) {
        self.stopping.send_replace(true);
    }

    pub fn any_has_finished(&self) -> bool {
        self.threads.iter().any(JoinHandle::is_finished)
    }

    pub fn all_have_finished(&self) -> bool {
        self.threads.iter().all(JoinHandle::is_finished)
    }

    /// The first error of those that have finished.
    pub fn into_result(self) -> Result<(), Error> {
        let mut finished = self.threads.into_iter().filter(JoinHandle::is_finished);
        finished.try_for_each(|thread| thread.join().unwrap_or(Ok(())))
    }
}
