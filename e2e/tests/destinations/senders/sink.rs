//! A Lumberjack server that lags, and that forgets what it gets while it is down.

use std::collections::BTreeSet;
use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::Value;

const LAG: Duration = Duration::from_millis(10);

#[derive(Default)]
struct State {
    arrived: BTreeSet<u64>,
    duplicates: u64,
    is_down: bool,
    /// A window has come since it went down.
    is_holding: bool,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Sink {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Sink {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let (address, state) = (listener.local_addr()?, Arc::default());
        let shared = Arc::downgrade(&state);
        thread::spawn(move || {
            while let (Ok((stream, _)), Some(state)) = (listener.accept(), shared.upgrade()) {
                // A killed agent's connection ends in an error.
                thread::spawn(move || drop(serve(&stream, &state)));
            }
        });
        Ok(Self { address, state })
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }

    pub fn set_down(&self, is_down: bool) {
        let mut state = lock(&self.state);
        (state.is_down, state.is_holding) = (is_down, false);
    }

    pub fn is_holding(&self) -> bool {
        lock(&self.state).is_holding
    }

    pub fn duplicates(&self) -> u64 {
        lock(&self.state).duplicates
    }

    pub fn lacks(&self, numbers: &BTreeSet<u64>) -> Vec<u64> {
        let state = lock(&self.state);
        numbers.difference(&state.arrived).copied().collect()
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        // The accepting thread ends at the first connection that finds the state gone.
        drop(std::mem::take(&mut self.state));
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> Result<()> {
    let mut reader = BufReader::new(stream);
    loop {
        let count = read_number(&mut reader, b"2W")?;
        let events = (0..count).map(|_| read_event(&mut reader));
        let events = events.collect::<Result<Vec<_>>>()?;
        thread::sleep(LAG);
        let mut state = lock(state);
        if state.is_down {
            state.is_holding = true;
            drop(state);
            return Ok(io::copy(&mut reader, &mut io::sink()).map(drop)?);
        }
        for number in events.into_iter().flatten() {
            state.duplicates += u64::from(!state.arrived.insert(number));
        }
        drop(state);
        stream.write_all(&[&b"2A"[..], &count.to_be_bytes()].concat())?;
    }
}

fn read_number(reader: &mut impl Read, prefix: &[u8]) -> Result<u32> {
    let (mut found, mut number) = (vec![0; prefix.len()], [0; 4]);
    reader.read_exact(&mut found)?;
    ensure!(found == prefix, "an unexpected frame");
    reader.read_exact(&mut number)?;
    Ok(u32::from_be_bytes(number))
}

/// The number that its message starts with.
fn read_event(reader: &mut impl Read) -> Result<Option<u64>> {
    read_number(reader, b"2J")?;
    let mut json = vec![0; read_number(reader, b"")? as usize];
    reader.read_exact(&mut json)?;
    let event: Value = serde_json::from_slice(&json)?;
    let message = event["message"].as_str().unwrap_or_default();
    Ok(message.split(' ').next().and_then(|n| n.parse().ok()))
}
