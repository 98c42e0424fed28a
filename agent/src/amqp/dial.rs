//! Connects to the first broker that answers, and logs in.

use std::io;
use std::time::Duration;

use rustls::pki_types::ServerName;
use spoolship_crds::AmqpAccess;
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::connection::Socket;
use super::{Connection, Frame, Method, Peer};
use crate::credentials::tls::client_config;
use crate::credentials::{Rotation, read_line};
use crate::output::{Failure, Fault};

/// For all of one broker's addresses together.
const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// From resolving its name to being logged in.
const LOGIN_PATIENCE: Duration = Duration::from_secs(15);
const LONGEST_HEARTBEAT_SECONDS: u16 = 30;

pub struct Dialer {
    access: AmqpAccess,
    peers: Vec<Peer>,
    next_peer: usize,
    rotation: Rotation,
    /// Shown in the broker's list of connections.
    name: String,
}

/// A SASL mechanism and its only message.
struct Login(&'static str, String);

impl Dialer {
    pub fn new(access: &AmqpAccess, name: String) -> Self {
        Self {
            access: access.clone(),
            peers: access.urls.iter().map(|url| Peer::new(url)).collect(),
            next_peer: 0,
            rotation: Rotation::new(access.locations()),
            name,
        }
    }

    /// True once for each change since the last connection was made.
    pub fn has_new_credentials(&mut self) -> bool {
        self.rotation.has_changed()
    }

    /// Tries each broker once, beginning after the one that was tried last.
    pub async fn connect(&mut self) -> Result<Connection, Failure> {
        self.rotation = Rotation::new(self.access.locations());
        let login = match self
            .access
            .username
            .as_ref()
            .zip(self.access.password.as_ref())
        {
            Some((user, password)) => Login("PLAIN", format!("\0{user}\0{}", read_line(password)?)),
            None => Login("EXTERNAL", String::new()),
        };
        let mut failures = Vec::new();
        for _ in 0..self.peers.len() {
            let peer = &self.peers[self.next_peer];
            self.next_peer = (self.next_peer + 1) % self.peers.len();
            failures.push(
                match timeout(LOGIN_PATIENCE, self.open(peer, &login)).await {
                    Ok(Ok(connection)) => return Ok(connection),
                    Ok(Err(failure)) => failure,
                    Err(_) => {
                        let message = format!("{peer} did not answer within {LOGIN_PATIENCE:?}");
                        Failure::new(Fault::Timeout, message)
                    }
                },
            );
        }
        // A broker that answers has more to tell than one that is down.
        let is_down =
            |failure: &Failure| [Fault::Connection, Fault::Timeout].contains(&failure.fault);
        let failure = failures.into_iter().min_by_key(is_down);
        Err(failure.unwrap_or_else(|| Failure::new(Fault::Other, "urls is empty")))
    }

    async fn open(&self, peer: &Peer, login: &Login) -> Result<Connection, Failure> {
        let mut connection = Connection::new(peer.clone(), self.socket(peer).await?);
        let mut is_greeted = false;
        loop {
            let Some((_, frame)) = connection.inbox.take().map_err(|_| peer.nonsense())? else {
                connection.exchange(true).await?;
                continue;
            };
            match frame {
                Frame::Method(Method::Start { mechanisms }) if !is_greeted => {
                    check_mechanism(peer, mechanisms, login.0)?;
                    connection.outbox.log_in(&self.name, login.0, &login.1);
                    is_greeted = true;
                }
                Frame::Method(Method::Tune {
                    channels,
                    frame_bytes,
                    heartbeat_seconds,
                }) if connection.outbox.size_bytes() == 0 => {
                    let seconds = match heartbeat_seconds {
                        0 => LONGEST_HEARTBEAT_SECONDS,
                        offered => offered.min(LONGEST_HEARTBEAT_SECONDS),
                    };
                    connection.outbox.tune(channels, frame_bytes, seconds);
                    connection.outbox.open(&peer.vhost);
                    connection.start_heartbeat(seconds);
                }
                Frame::Method(Method::Opened) => return Ok(connection),
                Frame::Method(Method::Close(reply)) => {
                    let failure = peer.closed(reply);
                    connection.close().await;
                    return Err(failure);
                }
                Frame::Heartbeat => {}
                _ => return Err(peer.nonsense()),
            }
        }
    }

    async fn socket(&self, peer: &Peer) -> Result<Box<dyn Socket>, Failure> {
        let tls = peer
            .uses_tls
            .then(|| self.access.tls.clone().unwrap_or_default());
        let tls = tls.as_ref().map(client_config).transpose()?;
        let socket = dial(peer).await.map_err(|error| {
            let message = format!("cannot connect to {peer}: {error}");
            Failure::new(Fault::Connection, message)
        })?;
        let Some(tls) = tls else {
            return Ok(Box::new(socket));
        };
        let name = ServerName::try_from(peer.host.clone()).map_err(|e| peer.tls_failure(e))?;
        let socket = TlsConnector::from(tls).connect(name, socket).await;
        Ok(Box::new(socket.map_err(|error| peer.tls_failure(error))?))
    }
}

/// Resolves the name anew, and tries each of its addresses.
async fn dial(peer: &Peer) -> io::Result<TcpStream> {
    let addresses: Vec<_> = lookup_host((&*peer.host, peer.port)).await?.collect();
    let each = CONNECT_PATIENCE / addresses.len().max(1) as u32;
    let mut error = io::Error::other("the name has no address");
    for address in addresses {
        match timeout(each, TcpStream::connect(address)).await {
            Ok(Ok(socket)) => return socket.set_nodelay(true).map(|()| socket),
            Ok(Err(refusal)) => error = refusal,
            Err(_) => error = io::ErrorKind::TimedOut.into(),
        }
    }
    Err(error)
}

fn check_mechanism(peer: &Peer, offered: &[u8], wanted: &str) -> Result<(), Failure> {
    let mut offered = offered.split(|byte| *byte == b' ');
    if offered.any(|name| name == wanted.as_bytes()) {
        return Ok(());
    }
    let message = format!(
        "{peer} does not offer the login mechanism {wanted}; add it to auth_mechanisms. A password \
         needs PLAIN, and a certificate alone EXTERNAL"
    );
    Err(Failure::new(Fault::Denied, message))
}
