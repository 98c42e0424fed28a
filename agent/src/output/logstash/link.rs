//! One connection, plain or TLS. Once it is made, nothing on it blocks.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustls::ClientConnection;
use rustls::pki_types::ServerName;
use spoolship_crds::ClientTls;

use crate::credentials::tls::client_config;
use crate::output::{Failure, Fault};

const LONGEST_CONNECT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// The server closed or reset the connection.
    Close,
    Silence,
    Other,
}

/// Why a host has no connection.
pub struct Break {
    pub cause: Cause,
    pub failure: Failure,
}

impl Break {
    pub fn new(cause: Cause, fault: Fault, message: String) -> Self {
        let failure = Failure::new(fault, message);
        Self { cause, failure }
    }

    pub fn of_io(address: &str, error: &io::Error) -> Self {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if error.get_ref().is_some_and(|e| e.is::<rustls::Error>()) {
            return tls_failure(address, error).into();
        }
        if matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe) {
            let message = format!(
                "{address} closed the connection without acknowledging; check its log, that it \
                 is a beats input, and that both sides or neither use TLS"
            );
            return Self::new(Cause::Close, Fault::Connection, message);
        }
        let message = format!("the connection to {address} failed: {error}");
        Self::new(Cause::Other, Fault::Connection, message)
    }
}

impl From<Failure> for Break {
    fn from(failure: Failure) -> Self {
        let cause = Cause::Other;
        Self { cause, failure }
    }
}

fn tls_failure(address: &str, error: &dyn std::fmt::Display) -> Failure {
    let message = format!("TLS with {address} failed: {error}; check tls, and the server's own");
    Failure::new(Fault::Tls, message)
}

/// Waits until one of them is ready, or for so long. The caller finds out which by trying.
pub fn wait_for(events: &mut [PollFd<'_>], longest: Option<Duration>) {
    let longest = longest.and_then(|longest| Timespec::try_from(longest).ok());
    let _ = poll(events, longest.as_ref());
}

/// `None` if it has to be tried again later.
fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(e) if matches!(e.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        other => other.map(Some),
    }
}

/// Resolves the name anew, and tries each of its addresses.
fn dial(address: &str, patience: Duration) -> io::Result<TcpStream> {
    let candidates: Vec<_> = address.to_socket_addrs()?.collect();
    let each = (patience / candidates.len().max(1) as u32).min(LONGEST_CONNECT);
    let mut outcome = Err(io::Error::other("the name has no address"));
    for candidate in candidates {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, each));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn tls_session(address: &str, tls: &ClientTls) -> Result<ClientConnection, Failure> {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
    let name = name.map_err(|error| tls_failure(address, &error))?;
    ClientConnection::new(client_config(tls)?, name).map_err(|error| tls_failure(address, &error))
}

pub struct Link {
    socket: TcpStream,
    tls: Option<ClientConnection>,
}

impl Link {
    pub fn connect(
        address: &str,
        tls: Option<&ClientTls>,
        patience: Duration,
    ) -> Result<Self, Failure> {
        let tls = tls.map(|tls| tls_session(address, tls)).transpose()?;
        let socket = dial(address, patience).map_err(|error| {
            let message = format!("cannot connect to {address}: {error}");
            Failure::new(Fault::Connection, message)
        })?;
        let mut link = Self { socket, tls };
        (link.shake_hands(Instant::now() + patience)).map_err(|e| tls_failure(address, &e))?;
        Ok(link)
    }

    fn shake_hands(&mut self, deadline: Instant) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.is_handshaking()) {
            let rest = deadline.checked_duration_since(Instant::now());
            let rest = rest.ok_or_else(|| io::Error::other("the handshake timed out"))?;
            if unless_blocked(tls.complete_io(&mut self.socket))?.is_none() {
                wait_for(&mut [self.interest(false)], Some(rest));
            }
        }
        Ok(())
    }

    /// Whether bytes that `write` took have yet to reach the socket.
    fn holds_bytes(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// It always includes reading, so that a server is never stuck on its answers.
    pub fn interest(&self, has_more: bool) -> PollFd<'_> {
        let mut flags = PollFlags::IN;
        flags.set(PollFlags::OUT, has_more || self.holds_bytes());
        PollFd::new(&self.socket, flags)
    }

    /// Returns 0 if there is nothing now. The end of the stream is an error.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match &mut self.tls {
            None => unless_blocked(self.socket.read(buffer))?,
            Some(tls) => loop {
                let read = unless_blocked(tls.reader().read(buffer))?;
                if read.is_some() || unless_blocked(tls.read_tls(&mut self.socket))?.is_none() {
                    break read;
                }
                tls.process_new_packets().map_err(io::Error::other)?;
            },
        };
        match read {
            Some(0) => Err(ErrorKind::UnexpectedEof.into()),
            read => Ok(read.unwrap_or(0)),
        }
    }

    /// Takes as many of the bytes as it can now, which may be none.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            None if bytes.is_empty() => Ok(0),
            None => Ok(unless_blocked(self.socket.write(bytes))?.unwrap_or(0)),
            Some(tls) => {
                let taken = tls.writer().write(bytes)?;
                while tls.wants_write()
                    && unless_blocked(tls.write_tls(&mut self.socket))?.is_some_and(|n| n > 0)
                {
                }
                Ok(taken)
            }
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(tls) = &mut self.tls {
            // A courtesy, which keeps a warning out of the server's log.
            tls.send_close_notify();
            let _ = tls.write_tls(&mut self.socket);
        }
    }
}
