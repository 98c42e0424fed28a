//! The http input, through a client that can also send what no ordinary one would.

mod acknowledgement;
mod bodies;
mod limits;
mod security;

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;

use crate::harness::*;

const JSON: &str = "Content-Type: application/json\r\n";
const TEXT: &str = "Content-Type: text/plain\r\n";
const GZIP: &str = "Content-Encoding: gzip\r\n";
const DELIVERED: &str = "X-Acknowledge: Delivered\r\n";
const SPOOLED_EVENTS: &str = "spoolship_input_events_total";

/// A loopback address of its own keeps the port free until the agent takes it.
fn free_address() -> SocketAddr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let process = std::process::id() as u8;
    let ip = Ipv4Addr::new(127, 80, process, NEXT.fetch_add(1, Relaxed));
    TcpListener::bind((ip, 0)).unwrap().local_addr().unwrap()
}

/// Parts of a manifest, in YAML's flow style.
#[derive(Default)]
struct Setup<'a> {
    http: &'a str,
    input: &'a str,
    /// Default: [`TO_FILE`].
    outputs: Option<&'a str>,
    spool: &'a str,
    is_output_down: bool,
}

impl Setup<'_> {
    fn prepare(&self) -> (Sandbox, SocketAddr) {
        let (sandbox, address) = (Sandbox::new(FILES, TO_FILE), free_address());
        let (ip, port) = (address.ip(), address.port());
        let http = format!("{{address: {ip}, port: {port}, {}}}", self.http);
        sandbox.configure(
            &format!(
                "[{{name: api, http: {http}, {}}}, {{name: in, files: {{paths: [a.log]}}}}]",
                self.input
            ),
            self.outputs.unwrap_or(TO_FILE),
            &format!("spool: {{minFreeSpace: 0, {}}}", self.spool),
        );
        if self.is_output_down {
            sandbox.break_output();
        }
        (sandbox, address)
    }

    fn start(&self) -> Server {
        let (sandbox, address) = self.prepare();
        Server {
            agent: sandbox.start(),
            sandbox,
            address,
        }
    }
}

struct Server {
    agent: Agent,
    sandbox: Sandbox,
    address: SocketAddr,
}

impl Server {
    fn connect(&self) -> Client {
        Client(BufReader::new(connect(self.address)))
    }

    fn post(&self, headers: &str, body: impl AsRef<[u8]>) -> Answer {
        self.connect().post(headers, body)
    }

    fn ask(&self, request: impl AsRef<[u8]>) -> Answer {
        self.connect().ask(request).unwrap()
    }

    fn requests(&self, outcome: &str) -> usize {
        let series = format!("spoolship_input_http_requests_total outcome=\"{outcome}\"");
        self.agent.metric(&series) as usize
    }

    fn spooled(&self) -> usize {
        self.agent.metric(SPOOLED_EVENTS) as usize
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    let patience = Some(Duration::from_secs(90));
    stream.set_read_timeout(patience).unwrap();
    stream.set_write_timeout(patience).unwrap();
    stream
}

fn head(target: &str, headers: &str, length: usize) -> String {
    format!("POST {target} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {length}\r\n\r\n")
}

fn request(headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let body = body.as_ref();
    [head("/v1/events", headers, body.len()).as_bytes(), body].concat()
}

/// Lines of 1 KiB that hardly compress.
fn noise(seed: u64, lines: usize) -> Vec<u8> {
    let mut bytes = vec![0; lines << 10];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.iter_mut().for_each(|byte| *byte = b'0' + *byte % 64);
    bytes
        .chunks_mut(1 << 10)
        .for_each(|line| line[1023] = b'\n');
    bytes
}

struct Client<S = TcpStream>(BufReader<S>);

impl<S: Read + Write> Client<S> {
    fn send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    fn answer(&mut self) -> io::Result<Answer> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head
            .lines()
            .find_map(|l| l.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body)?;
        Ok(Answer {
            status: head[9..12].parse().unwrap(),
            json: serde_json::from_slice(&body).unwrap_or_default(),
            head,
        })
    }

    /// Like many clients, it reads nothing until it has sent all.
    fn ask(&mut self, request: impl AsRef<[u8]>) -> io::Result<Answer> {
        self.send(request).and_then(|()| self.answer())
    }

    fn post(&mut self, headers: &str, body: impl AsRef<[u8]>) -> Answer {
        self.ask(request(headers, body)).unwrap()
    }

    #[track_caller]
    fn expect_closed(&mut self) {
        let error = self.answer().unwrap_err();
        assert!(is_hang_up(&error), "{error}");
    }
}

fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    [UnexpectedEof, ConnectionReset, BrokenPipe].contains(&error.kind())
}

#[derive(Debug)]
struct Answer {
    status: u16,
    head: String,
    json: Value,
}

impl Answer {
    #[track_caller]
    fn expect_accepted(&self, events: usize) {
        assert!(
            self.status == 200 && self.json["accepted"] == events,
            "{self:?}"
        );
    }

    #[track_caller]
    fn expect(&self, status: u16, words: &str) {
        let error = self.json["error"].as_str().unwrap_or_default();
        assert!(self.status == status && error.contains(words), "{self:?}");
        let may_retry = [429, 503, 504].contains(&status);
        assert_eq!(self.head.contains("retry-after: "), may_retry, "{self:?}");
    }
}
