//! The only way from the lab's node to the broker: a proxy that can be slow, or absent.
//!
//! It stands in for `tc netem`, which not every kernel has.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use spoolship_e2e::command;
use spoolship_e2e::kafka::LAB_BROKER_BY_ADDRESS;
use spoolship_e2e::lab::{HUB, Lab};

/// The host whose programs find no broker unless a [`Link`] is open.
pub const FAR_HOST: &str = "node1";
const CHUNK_BYTES: usize = 64 << 10;
const CHUNKS_IN_FLIGHT: usize = 1024;

/// Gives the far host the hub's address, so that whatever the broker advertises leads to the proxy.
pub fn isolate(lab: &Lab) -> Result<()> {
    let mut ip = Command::new("ip");
    ip.args(["address", "add", HUB, "dev", "lo"]);
    lab.on_host(FAR_HOST, || command::output(&mut ip).map(drop))
}

/// Dropping it cuts every connection, and new ones are refused.
pub struct Link {
    close: Sender<()>,
    server: Option<JoinHandle<io::Result<()>>>,
}

impl Link {
    pub fn open(lab: &Lab, round_trip: Duration) -> Result<Self> {
        let listener = lab.on_host(FAR_HOST, || Ok(TcpListener::bind(LAB_BROKER_BY_ADDRESS)?))?;
        lab.on_network(|| {
            Ok(Self::serve(
                listener,
                LAB_BROKER_BY_ADDRESS.into(),
                round_trip,
            ))
        })
    }

    fn serve(listener: TcpListener, target: String, round_trip: Duration) -> Self {
        let (close, closed) = mpsc::channel();
        let server = thread::spawn(move || accept(&listener, &target, round_trip / 2, &closed));
        Self {
            close,
            server: Some(server),
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        let _ = self.close.send(());
        if let Some(Ok(Err(error))) = self.server.take().map(JoinHandle::join) {
            eprintln!("the proxy failed: {error}");
        }
    }
}

fn accept(
    listener: &TcpListener,
    target: &str,
    delay: Duration,
    closed: &Receiver<()>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let mut clients = Vec::new();
    while closed.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
        let client = match listener.accept() {
            Ok((client, _)) => client,
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            Err(error) => return Err(error),
        };
        let server = TcpStream::connect(target)?;
        forward(client.try_clone()?, server.try_clone()?, delay)?;
        forward(server, client.try_clone()?, delay)?;
        clients.push(client);
    }
    for client in clients {
        // It may have hung up already.
        let _ = client.shutdown(Shutdown::Both);
    }
    Ok(())
}

/// Reading goes on while earlier bytes wait, as on a long wire.
fn forward(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (wire, far_end) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
    thread::spawn(move || {
        let mut buffer = vec![0; CHUNK_BYTES];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            if (wire.send((Instant::now() + delay, buffer[..length].to_vec()))).is_err() {
                break;
            }
        }
    });
    thread::spawn(move || {
        let _ = far_end.iter().try_for_each(|(due, chunk)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&chunk)
        });
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_echo_takes_the_round_trip_and_a_closed_link_refuses() -> Result<()> {
        let (echo, proxy) = (
            TcpListener::bind("127.0.0.1:0")?,
            TcpListener::bind("127.0.0.1:0")?,
        );
        let (address, round_trip) = (proxy.local_addr()?, Duration::from_millis(100));
        let link = Link::serve(proxy, echo.local_addr()?.to_string(), round_trip);
        thread::spawn(move || {
            echo.accept()
                .and_then(|(peer, _)| io::copy(&mut &peer, &mut &peer))
        });

        let (mut client, mut answer) = (TcpStream::connect(address)?, [0; 4]);
        let start = Instant::now();
        client.write_all(b"ping")?;
        client.read_exact(&mut answer)?;
        assert_eq!(&answer, b"ping");
        assert!(start.elapsed() >= round_trip);

        drop(link);
        assert_eq!(client.read(&mut answer)?, 0);
        assert!(TcpStream::connect(address).is_err());
        Ok(())
    }
}
