//! The port of an input that senders connect to: its connections, their number, and TLS.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustls::ServerConfig;
use spoolship_crds::ServerTls;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::task::{JoinSet, LocalSet};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::service::Surroundings;
use crate::credentials::{Rotating, tls};
use crate::error::Error;
use crate::logging::Throttle;
use crate::monitoring::lock;
use crate::output::Failure;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may do nothing while others wait for its place.
const CROWDED_PATIENCE: Duration = Duration::from_secs(2);
const UPKEEP_INTERVAL: Duration = Duration::from_millis(500);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Binding `[::]` takes both families, or IPv4 alone on a machine that has no IPv6.
pub fn bind(address: SocketAddr) -> Result<TcpListener, Error> {
    let listener = match TcpListener::bind(address) {
        Err(error)
            if address.ip() == Ipv6Addr::UNSPECIFIED
                && error.kind() != io::ErrorKind::AddrInUse =>
        {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port()))
        }
        result => result,
    };
    listener.map_err(|source| Error::Listen { address, source })
}

/// The fields that every listening input has, from a valid manifest.
pub struct Endpoint<'a> {
    pub port: i32,
    pub address: Option<&'a str>,
    pub tls: Option<&'a ServerTls>,
    pub max_connections: usize,
}

/// With TLS, what is written is sent only once it is flushed.
pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    pub peer: SocketAddr,
    pub crowd: Crowd,
}

/// Tells a connection that every place is taken and another connection waits for one.
#[derive(Clone)]
pub struct Crowd(watch::Receiver<bool>);

impl Crowd {
    pub fn is_waiting(&self) -> bool {
        *self.0.borrow()
    }

    /// Ends when a connection that has been idle since the call should give its place up.
    pub async fn wants_place(&self) {
        sleep(CROWDED_PATIENCE).await;
        if self.0.clone().wait_for(|waits| *waits).await.is_err() {
            std::future::pending().await
        }
    }
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<Rotating<Arc<ServerConfig>>>,
    max_connections: usize,
    surroundings: Surroundings,
}

impl Listener {
    pub fn bind(endpoint: Endpoint<'_>, surroundings: &Surroundings) -> Result<Self, Error> {
        let name = &surroundings.status().name;
        let ip = match endpoint.address.map(str::parse::<IpAddr>) {
            Some(ip) => ip.map_err(|e| Error::Usage(format!("input {name}: address: {e}")))?,
            None if surroundings.is_in_cluster => Ipv6Addr::UNSPECIFIED.into(),
            None => Ipv4Addr::LOCALHOST.into(),
        };
        let socket = bind((ip, endpoint.port as u16).into())?;
        let failed = Error::system("set up a port");
        socket.set_nonblocking(true).map_err(&failed)?;
        let address = socket.local_addr().map_err(&failed)?;
        tracing::info!("input {name} listens on {address}");
        // The connection that waits for a place has a descriptor too.
        let allowed = surroundings.descriptors.saturating_sub(1).max(1);
        if allowed < endpoint.max_connections {
            tracing::warn!(
                "input {name} serves only {allowed} connections at once; for more, raise the \
                 limit on open files"
            );
        }
        let tls = endpoint.tls.map(|spec| {
            let own = spec.clone();
            Rotating::new(spec.locations(), move || tls::server_config(&own))
        });
        Ok(Self {
            socket,
            tls,
            max_connections: endpoint.max_connections.min(allowed),
            surroundings: surroundings.clone(),
        })
    }

    /// Serves each connection as a task on this thread. When the agent stops, it closes the port
    /// and waits for the tasks, which must watch [`Surroundings::stopping`] themselves.
    ///
    /// `check` is called twice a second, and its error is shown as the input's.
    pub fn run<F: Future<Output = ()> + 'static>(
        self,
        check: impl FnMut() -> Result<(), Failure>,
        serve: impl Fn(Connection) -> F + 'static,
    ) -> Result<(), Error> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(Error::system("start a runtime"))?;
        LocalSet::new().block_on(&runtime, self.accept(check, Rc::new(serve)))
    }

    async fn accept<F: Future<Output = ()> + 'static>(
        mut self,
        mut check: impl FnMut() -> Result<(), Failure>,
        serve: Rc<impl Fn(Connection) -> F + 'static>,
    ) -> Result<(), Error> {
        let socket = tokio::net::TcpListener::from_std(self.socket);
        let socket = socket.map_err(Error::system("set up a port"))?;
        let (status, mut stopping) = (
            self.surroundings.status(),
            self.surroundings.stopping.clone(),
        );
        let is_crowded = watch::Sender::new(false);
        let greeter = Rc::new(Greeter {
            surroundings: self.surroundings.clone(),
            crowd: Crowd(is_crowded.subscribe()),
            warnings: Mutex::default(),
        });
        let (mut tasks, mut waiting) = (JoinSet::new(), None);
        let mut upkeep = interval(UPKEEP_INTERVAL);
        upkeep.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let mut config = || self.tls.as_mut().map(Rotating::current).transpose();
            tokio::select! {
                biased;
                _ = stopping.wait_for(|is_stopping| *is_stopping) => break,
                _ = upkeep.tick() => match config().and(check()) {
                    Ok(()) => status.recover(),
                    Err(failure) => status.fail(failure),
                },
                Some(_) = tasks.join_next() => {}
                accepted = socket.accept(), if waiting.is_none() => match accepted {
                    Ok(accepted) => waiting = Some(accepted),
                    Err(error) => {
                        greeter.warn(format_args!("cannot accept a connection: {error}"));
                        sleep(ACCEPT_PAUSE).await;
                    }
                },
            }
            // Without its certificates the input hangs up, since it must not speak in the clear.
            if let Some((stream, peer)) = waiting.take_if(|_| tasks.len() < self.max_connections)
                && let Ok(config) = config()
            {
                let (greeter, serve) = (greeter.clone(), serve.clone());
                tasks.spawn_local(async move {
                    if let Some(connection) = greeter.greet(stream, peer, config).await {
                        serve(connection).await;
                    }
                });
            }
            let waits = waiting.is_some();
            is_crowded.send_if_modified(|was| std::mem::replace(was, waits) != waits);
        }
        drop((socket, waiting));
        while tasks.join_next().await.is_some() {}
        Ok(())
    }
}

struct Greeter {
    surroundings: Surroundings,
    crowd: Crowd,
    warnings: Mutex<Throttle>,
}

impl Greeter {
    fn warn(&self, what: std::fmt::Arguments<'_>) {
        let name = &self.surroundings.status().name;
        lock(&self.warnings).warn(format_args!("input {name}: {what}"));
    }

    async fn greet(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        config: Option<Arc<ServerConfig>>,
    ) -> Option<Connection> {
        stream.set_nodelay(true).ok()?;
        let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
        let stream = match config {
            Some(config) => self.shake_hands(stream, peer, config).await?,
            None => Box::new(stream),
        };
        Some(Connection {
            stream,
            peer,
            crowd: self.crowd.clone(),
        })
    }

    async fn shake_hands(
        &self,
        stream: TcpStream,
        peer: SocketAddr,
        config: Arc<ServerConfig>,
    ) -> Option<Box<dyn Stream>> {
        let mut stopping = self.surroundings.stopping.clone();
        let handshake = timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config).accept(stream));
        let outcome = tokio::select! {
            biased;
            outcome = handshake => outcome.ok()?,
            () = self.crowd.wants_place() => return None,
            _ = stopping.wait_for(|is_stopping| *is_stopping) => return None,
        };
        match outcome {
            Ok(stream) => return Some(Box::new(stream)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                self.warn(format_args!("no TLS with {}: {error}", peer.ip()));
            }
            // Probes connect and hang up.
            Err(_) => {}
        }
        None
    }
}
