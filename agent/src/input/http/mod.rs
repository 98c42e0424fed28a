//! The http input: `POST /v1/events`.
//!
//! A request is checked by its head, read into memory, decoded into one parcel, and answered when
//! that has its verdict.

mod answer;
mod connection;
mod decode;
mod endpoint;
mod head;
mod memory;
mod upload;

use std::rc::Rc;

use spoolship_crds::HttpInput;

use super::listener::{self, Listener};
use super::service::{Service, Surroundings};
use crate::error::Error;
use endpoint::Endpoint;

pub struct HttpServer {
    listener: Listener,
    endpoint: Endpoint,
}

impl HttpServer {
    pub fn new(spec: &HttpInput, surroundings: Surroundings) -> Result<Self, Error> {
        let place = listener::Endpoint {
            port: spec.port,
            address: spec.address.as_deref(),
            tls: spec.tls.as_ref(),
            max_connections: spec.max_connections(),
        };
        Ok(Self {
            listener: Listener::bind(place, &surroundings)?,
            endpoint: Endpoint::new(spec, surroundings)?,
        })
    }
}

impl Service for HttpServer {
    fn run(self: Box<Self>) -> Result<(), Error> {
        let endpoint = Rc::new(self.endpoint);
        let checked = endpoint.clone();
        self.listener.run(
            || checked.token().map(drop),
            move |connection| connection::serve(connection, endpoint.clone()),
        )
    }
}
