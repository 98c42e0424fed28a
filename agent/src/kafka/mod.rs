//! Reaching a Kafka cluster, for producers and consumers alike: addresses, TLS and SASL.

mod access;
mod oauth;
mod security;
mod spin;
mod trouble;

use std::sync::Arc;

use spoolship_crds::{ClientTls, Sasl};

use crate::credentials::Rotation;
use crate::output::Failure;

pub use access::{Access, Context};

/// A cluster as a manifest describes it.
pub struct Cluster {
    brokers: String,
    tls: Option<ClientTls>,
    sasl: Option<Sasl>,
    rotation: Rotation,
    access: Option<Arc<Access>>,
}

impl Cluster {
    pub fn new(brokers: &[String], tls: Option<&ClientTls>, sasl: Option<&Sasl>) -> Self {
        let locations = tls.into_iter().flat_map(ClientTls::locations);
        let locations = locations.chain(sasl.into_iter().flat_map(Sasl::locations));
        Self {
            brokers: brokers.join(","),
            tls: tls.cloned(),
            sasl: sasl.cloned(),
            rotation: Rotation::new(locations),
            access: None,
        }
    }

    /// Reads the credentials, unless they are known.
    pub fn access(&mut self) -> Result<Arc<Access>, Failure> {
        if let Some(access) = &self.access {
            return Ok(access.clone());
        }
        let access = Access::load(&self.brokers, self.tls.as_ref(), self.sasl.as_ref())?;
        Ok(self.access.insert(Arc::new(access)).clone())
    }

    /// True once for each change of a credential. Clients made before it should be replaced.
    pub fn has_rotated(&mut self) -> bool {
        let has_changed = self.rotation.has_changed();
        self.access.take_if(|_| has_changed);
        has_changed
    }
}
