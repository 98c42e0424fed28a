//! Lumberjack frames, written apart from the agent's code, and a socket to send them on.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::{Duration, Instant};

use flate2::write::ZlibEncoder;

use crate::harness::*;

const PATIENCE: Duration = Duration::from_secs(60);

/// A sandbox whose input has a loopback address to itself. `own` are fields of the kind, `shared`
/// of the input, and `more` a line of the spec.
pub fn listening(own: &str, shared: &str, more: &str) -> (Sandbox, String) {
    let address = own_address();
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.configure(
        &format!("[{}]", input(&address, own, shared)),
        TO_FILE,
        more,
    );
    (sandbox, address)
}

pub fn input(address: &str, own: &str, shared: &str) -> String {
    format!("{{name: in, beats: {{port: 5044, address: {address}, {own}}}, {shared}}}")
}

fn own_address() -> String {
    static NEXT: AtomicU8 = AtomicU8::new(2);
    let [.., high, low] = std::process::id().to_be_bytes();
    format!("127.{high}.{low}.{}", NEXT.fetch_add(1, SeqCst))
}

pub fn header(start: &str, numbers: &[u32]) -> Vec<u8> {
    let numbers = numbers.iter().flat_map(|number| number.to_be_bytes());
    start.bytes().chain(numbers).collect()
}

pub fn opening(count: u32) -> Vec<u8> {
    header("2W", &[count])
}

pub fn event(sequence: u32, text: &str) -> Vec<u8> {
    [header("2J", &[sequence, text.len() as u32]), text.into()].concat()
}

/// Events whose messages are numbered lines.
pub fn events(first_sequence: u32, numbers: Range<usize>) -> Vec<u8> {
    let texts = numbered(numbers).into_iter();
    let texts = texts.map(|line| format!(r#"{{"message":"{line}"}}"#));
    let frames = (first_sequence..).zip(texts);
    frames.flat_map(|(n, text)| event(n, &text)).collect()
}

pub fn compressed(frames: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(frames).unwrap();
    let stream = encoder.finish().unwrap();
    [header("2C", &[stream.len() as u32]), stream].concat()
}

pub fn window(numbers: Range<usize>) -> Vec<u8> {
    let opening = opening(numbers.len() as u32);
    [opening, compressed(&events(1, numbers))].concat()
}

pub fn window_of(texts: &[&str]) -> Vec<u8> {
    let frames = (1..).zip(texts).map(|(n, text)| event(n, text));
    [
        opening(texts.len() as u32),
        frames.collect::<Vec<_>>().concat(),
    ]
    .concat()
}

pub struct Sender(pub TcpStream);

impl Sender {
    pub fn connect(address: &str) -> Self {
        let stream = TcpStream::connect((address, 5044)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    #[track_caller]
    pub fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).unwrap();
    }

    /// Keepalives too. `None` if the agent has hung up.
    #[track_caller]
    pub fn any_ack(&mut self) -> Option<u32> {
        let mut frame = [0; 6];
        if let Err(error) = self.0.read_exact(&mut frame) {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "the agent is silent");
            return None;
        }
        let [version, kind, sequence @ ..] = frame;
        assert_eq!([version, kind], *b"2A");
        Some(u32::from_be_bytes(sequence))
    }

    #[track_caller]
    fn progress(&mut self) -> Option<u32> {
        let began = Instant::now();
        loop {
            assert!(began.elapsed() < PATIENCE, "only keepalives come");
            match self.any_ack() {
                Some(0) => {}
                other => return other,
            }
        }
    }

    #[track_caller]
    pub fn ack(&mut self) -> u32 {
        self.progress().expect("the agent has hung up")
    }

    #[track_caller]
    pub fn await_ack(&mut self, sequence: u32) {
        while self.ack() != sequence {}
    }

    #[track_caller]
    pub fn expect_keepalives(&mut self) {
        assert_eq!([self.any_ack(), self.any_ack()], [Some(0); 2]);
    }

    /// With no further acknowledgement.
    #[track_caller]
    pub fn expect_close(&mut self) {
        assert_eq!(self.progress(), None);
    }
}
