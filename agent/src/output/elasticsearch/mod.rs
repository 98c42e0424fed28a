//! Elasticsearch and OpenSearch, through the bulk API.
//!
//! Each event is a `create` under its own id, so sending it twice is harmless. That is what lets
//! a batch be split, or go to another host when the first may already have taken it.

mod answer;
mod bulk;
mod client;
mod hosts;
mod index;
mod items;
mod upload;
mod workers;

use std::sync::{Arc, Weak};
use std::time::Duration;

use spoolship_crds::ElasticsearchOutput;

use super::{Failure, Fault, Layout, Output, Receipt, Records};
use crate::credentials::Rotation;
use bulk::Bulk;
use client::Client;
use hosts::Hosts;
use upload::Upload;
use workers::Workers;

const IN_FLIGHT_PER_URL: usize = 4;

pub struct Elasticsearch {
    spec: ElasticsearchOutput,
    timeout: Duration,
    rotation: Rotation,
    client: Option<Arc<Client>>,
    /// Also those from before a rotation, for as long as a request uses them.
    clients_in_use: Vec<Weak<Client>>,
    hosts: Arc<Hosts>,
    workers: Workers,
}

impl Elasticsearch {
    pub fn new(output: &spoolship_crds::Output, spec: &ElasticsearchOutput) -> Self {
        let urls = spec.urls.len();
        let in_flight = output.max_in_flight;
        let in_flight = in_flight.map_or(IN_FLIGHT_PER_URL * urls, |most| most as usize);
        Self {
            spec: spec.clone(),
            timeout: output.timeout(),
            rotation: Rotation::new(spec.locations()),
            client: None,
            clients_in_use: Vec::new(),
            hosts: Arc::new(Hosts::new(&output.name, &spec.urls)),
            // Each host may have a check under way too.
            workers: Workers::new(in_flight + urls),
        }
    }

    fn client(&mut self) -> Result<Arc<Client>, Failure> {
        if self.rotation.has_changed() {
            self.client = None;
        }
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let client = Arc::new(Client::new(&self.spec, self.timeout)?);
        self.clients_in_use.retain(|old| old.strong_count() > 0);
        self.clients_in_use.push(Arc::downgrade(&client));
        Ok(self.client.insert(client).clone())
    }

    /// Asks the hosts that were set aside whether they are back. No event waits for the answer.
    fn check_hosts(&self, client: &Arc<Client>) {
        while let Some(host) = self.hosts.next_to_check() {
            let client = client.clone();
            self.workers.run(move || {
                if client.is_answering(host.url()) {
                    host.restore();
                }
            });
        }
    }
}

impl Output for Elasticsearch {
    fn layout(&self) -> Layout {
        Layout {
            templates: index::template(&self.spec.index).into_iter().collect(),
            ..Layout::default()
        }
    }

    fn default_in_flight(&self) -> usize {
        IN_FLIGHT_PER_URL * self.spec.urls.len()
    }

    fn send(&mut self, records: &Records, mut receipt: Receipt) {
        let client = match self.client() {
            Ok(client) => client,
            Err(failure) => return receipt.retry_all(&failure),
        };
        if let Err(error) = self.workers.ensure_one() {
            let message = format!("cannot start a thread: {error}");
            return receipt.retry_all(&Failure::new(Fault::Other, message));
        }
        let bulk = Bulk::new(records, &self.spec.index, &mut receipt);
        let upload = Upload::new(bulk, receipt, client.clone());
        let hosts = self.hosts.clone();
        self.workers.run(move || upload.run(&hosts));
        self.check_hosts(&client);
    }

    fn abandon(&mut self) {
        self.client = None;
        self.workers.discard_waiting();
        let clients = self.clients_in_use.drain(..);
        (clients.filter_map(|client| client.upgrade())).for_each(|client| client.abandon());
    }
}

impl Drop for Elasticsearch {
    fn drop(&mut self) {
        self.abandon();
    }
}
