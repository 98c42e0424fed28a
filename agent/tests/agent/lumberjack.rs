//! A Lumberjack server on loopback that follows a script. It shares no code with the agent.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use flate2::read::ZlibDecoder;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::Value;

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

#[derive(Default)]
struct Shared {
    taken: Mutex<Vec<Value>>,
    ended: AtomicUsize,
    is_dropped: AtomicBool,
}

pub struct Server {
    pub address: String,
    shared: Arc<Shared>,
}

/// One connection. It is closed when the script returns.
pub struct Peer {
    /// Counts the server's connections from 0.
    pub number: usize,
    pub stream: Box<dyn Stream>,
    shared: Arc<Shared>,
}

pub trait Script: Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static {}
impl<T: Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static> Script for T {}

impl Server {
    pub fn start(script: impl Script) -> Self {
        Self::start_with(None, script)
    }

    pub fn start_with(tls: Option<Arc<ServerConfig>>, script: impl Script) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            address: listener.local_addr().unwrap().to_string(),
            shared: Arc::default(),
        };
        let (shared, script) = (server.shared.clone(), Arc::new(script));
        thread::spawn(move || {
            let sockets = listener.incoming().flatten();
            for (number, socket) in sockets
                .take_while(|_| !shared.is_dropped.load(SeqCst))
                .enumerate()
            {
                let (shared, script, tls) = (shared.clone(), script.clone(), tls.clone());
                thread::spawn(move || {
                    socket.set_nodelay(true).unwrap();
                    let stream: Box<dyn Stream> = match tls.map(ServerConnection::new) {
                        Some(session) => Box::new(StreamOwned::new(session.unwrap(), socket)),
                        None => Box::new(socket),
                    };
                    let _ = script(&mut Peer {
                        number,
                        stream,
                        shared: shared.clone(),
                    });
                    shared.ended.fetch_add(1, SeqCst);
                });
            }
        });
        server
    }

    pub fn taken(&self) -> Vec<Value> {
        self.shared.taken.lock().unwrap().clone()
    }

    pub fn ended_connections(&self) -> usize {
        self.shared.ended.load(SeqCst)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

fn read_array<const N: usize>(from: &mut dyn Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn read_sized(from: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; u32::from_be_bytes(read_array(from)?) as usize];
    from.read_exact(&mut bytes).map(|()| bytes)
}

fn read_events(from: &mut dyn Read, count: usize) -> io::Result<Vec<Value>> {
    let mut events = Vec::new();
    while events.len() < count {
        match &read_array(from)? {
            b"2C" => return read_events(&mut ZlibDecoder::new(&read_sized(from)?[..]), count),
            kind => assert_eq!(kind, b"2J"),
        }
        assert_eq!(
            u32::from_be_bytes(read_array(from)?) as usize,
            events.len() + 1
        );
        events.push(serde_json::from_slice(&read_sized(from)?).unwrap());
    }
    Ok(events)
}

impl Peer {
    pub fn window(&mut self) -> io::Result<Vec<Value>> {
        if read_array(&mut self.stream)? != *b"2W" {
            return Err(io::Error::other("not a window"));
        }
        let count = u32::from_be_bytes(read_array(&mut self.stream)?);
        assert!(count > 0);
        read_events(&mut self.stream, count as usize)
    }

    pub fn ack(&mut self, sequence: usize) -> io::Result<()> {
        (self.stream).write_all(&[&b"2A"[..], &(sequence as u32).to_be_bytes()].concat())?;
        self.stream.flush()
    }

    /// Keeps these first events of a window, and acknowledges them.
    pub fn take(&mut self, events: &[Value]) -> io::Result<()> {
        self.shared.taken.lock().unwrap().extend_from_slice(events);
        self.ack(events.len())
    }

    pub fn take_all(&mut self) -> io::Result<()> {
        loop {
            let events = self.window()?;
            self.take(&events)?;
        }
    }

    /// Says nothing until the agent closes the connection.
    pub fn hang(&mut self) -> io::Result<()> {
        io::copy(&mut self.stream, &mut io::sink()).map(drop)
    }
}
