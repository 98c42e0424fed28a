//! Consumes Kafka topics as a member of a group.
//!
//! One thread polls and owns all the state, and never waits for the network: whatever would block
//! is an [`errand`]. Records go in chunks through the decoding [`pool`] to the inlet, and a
//! partition's offset moves only over parcels that were accepted, in order.

mod chunk;
mod client;
mod decode;
mod errand;
mod flow;
mod headers;
mod health;
mod member;
mod offsets;
mod once;
mod partition;
mod pool;
mod queries;
mod topics;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use spoolship_crds::{KafkaInput, SchemaRegistry};

use super::service::{Service, Surroundings};
use crate::credentials::{self, Rotating};
use crate::error::Error;
use crate::kafka::Cluster;
use crate::monitoring::ConsumerFigures;
use client::Client;
use member::Member;
use once::Once;
use pool::Pool;
use topics::Topics;

/// The longest sleep. Records, decoded chunks, verdicts and errands all end one early.
const TICK: Duration = Duration::from_millis(100);
/// Between a client that could not be made, or has died, and the next.
const RETRY_AFTER: Duration = Duration::from_secs(1);

pub struct Kafka {
    spec: Arc<KafkaInput>,
    surroundings: Surroundings,
}

/// What outlasts a client.
struct Lasting {
    spec: Arc<KafkaInput>,
    surroundings: Surroundings,
    pool: Pool,
    topics: Topics,
    once: Option<Once>,
    /// Whether these can be read. The decoders would find out only when a record needs a schema.
    registry_credentials: Rotating<()>,
}

impl Kafka {
    pub fn new(spec: &KafkaInput, surroundings: Surroundings) -> Self {
        surroundings.status().show_consumer(Default::default());
        let spec = Arc::new(spec.clone());
        Self { spec, surroundings }
    }
}

impl Service for Kafka {
    fn run(self: Box<Self>) -> Result<(), Error> {
        let Self { spec, surroundings } = *self;
        let mut cluster = Cluster::new(&spec.brokers, spec.tls.as_ref(), spec.sasl.as_ref());
        let mut lasting = Lasting {
            pool: Pool::start(&spec, &surroundings)?,
            topics: Topics::new(&spec),
            once: surroundings.once.then(Once::default),
            registry_credentials: check_registry_credentials(&spec),
            spec,
            surroundings,
        };
        while !lasting.is_over() {
            match (cluster.access()).and_then(|access| Client::new(access, &lasting.spec)) {
                Ok(client) => take_part(client, &mut cluster, &mut lasting),
                Err(failure) => lasting.surroundings.status().fail(failure),
            }
            (lasting.surroundings.status()).show_consumer(ConsumerFigures::default());
            if !lasting.is_over() {
                thread::sleep(RETRY_AFTER);
                cluster.has_rotated();
            }
        }
        Ok(())
    }
}

impl Lasting {
    fn is_stopping(&self) -> bool {
        *self.surroundings.stopping.borrow()
    }

    fn is_over(&self) -> bool {
        self.is_stopping() || self.once.as_ref().is_some_and(Once::is_done)
    }
}

fn check_registry_credentials(spec: &KafkaInput) -> Rotating<()> {
    let registry = spec.avro.as_ref().and_then(|avro| avro.registry.clone());
    let own = registry.clone();
    Rotating::new(
        registry.iter().flat_map(SchemaRegistry::locations),
        move || {
            let mut locations = own.iter().flat_map(SchemaRegistry::locations);
            locations.try_for_each(|location| credentials::read(location).map(drop))
        },
    )
}

/// Returns when the input is over, or needs a new client.
fn take_part(client: Client, cluster: &mut Cluster, lasting: &mut Lasting) {
    let mut member = Member::new(client, lasting);
    while !member.has_left() {
        if cluster.has_rotated() || lasting.is_over() {
            member.leave();
        }
        if !member.turn(lasting) {
            thread::park_timeout(TICK);
        }
    }
    member.close();
}
