//! One host's thread: connects when told to, writes windows and reads acknowledgements.

use std::collections::VecDeque;
use std::fmt::Display;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use spoolship_crds::{ClientTls, LogstashOutput};

use super::link::{Break, Cause, Link, wait_for};
use super::pool::{Order, Pool};
use super::window::{AckBeyondWindow, Window};
use crate::credentials::Rotation;
use crate::error::Error;
use crate::lumberjack::{ACK_BYTES, read_ack};
use crate::output::Fault;

const DEFAULT_ZLIB_LEVEL: u32 = 1;
/// How often silence and the certificates are looked at.
const TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_secs(1);
/// A server that floods the connection must not keep the thread from its orders.
const MAX_READS_AT_ONCE: usize = 64;

pub fn spawn(
    pool: Arc<Pool>,
    index: usize,
    spec: &LogstashOutput,
    timeout: Duration,
) -> Result<(), Error> {
    let host = Host {
        pool,
        index,
        address: spec.hosts[index].clone(),
        tls: spec.tls.clone(),
        zlib_level: (spec.compression_level).map_or(DEFAULT_ZLIB_LEVEL, i32::unsigned_abs),
        timeout,
    };
    crate::pipeline::spawn(&format!("logstash-{index}"), move || host.run()).map(drop)
}

struct Host {
    pool: Arc<Pool>,
    index: usize,
    address: String,
    tls: Option<ClientTls>,
    zlib_level: u32,
    timeout: Duration,
}

impl Host {
    fn run(&self) {
        loop {
            match self.pool.order_for(self.index) {
                Order::Exit => return,
                Order::Connect => self.connect_and_serve(),
                Order::Wait | Order::Carry(..) => wait_for(&mut [self.alarm()], None),
            }
        }
    }

    fn alarm(&self) -> PollFd<'_> {
        PollFd::new(self.pool.alarm(self.index), PollFlags::IN)
    }

    fn connect_and_serve(&self) {
        let rotation = Rotation::new(self.tls.iter().flat_map(ClientTls::locations));
        let link = match Link::connect(&self.address, self.tls.as_ref(), self.timeout / 2) {
            Ok(link) => link,
            Err(failure) => {
                return (self.pool).note_broken(self.index, VecDeque::new(), &failure.into());
            }
        };
        self.pool.note_connected(self.index);
        let mut session = Session {
            host: self,
            link,
            windows: VecDeque::new(),
            outgoing: Vec::new(),
            written: 0,
            incoming: Vec::new(),
            heard_at: Instant::now(),
        };
        match session.serve(rotation) {
            Ok(()) => {}
            Err(broken) if broken.cause == Cause::Close && session.windows.is_empty() => {
                self.pool.note_closed(self.index, VecDeque::new());
            }
            Err(broken) => self.pool.note_broken(self.index, session.windows, &broken),
        }
    }

    fn protocol_error(&self, error: impl Display) -> Break {
        let message = format!(
            "cannot use {}: {error}; check that the port is a beats input, and whether it needs TLS",
            self.address
        );
        Break::new(Cause::Other, Fault::Other, message)
    }
}

struct Session<'a> {
    host: &'a Host,
    link: Link,
    /// In the order of sending, which is the order of the answers.
    windows: VecDeque<Window>,
    /// The frames of one window, of which `written` bytes are gone.
    outgoing: Vec<u8>,
    written: usize,
    /// The start of an acknowledgement.
    incoming: Vec<u8>,
    /// The last sign of life, or when waiting for one began.
    heard_at: Instant,
}

impl Session<'_> {
    /// After `Ok` the pool knows that the connection is over.
    fn serve(&mut self, mut rotation: Rotation) -> Result<(), Break> {
        let Host { pool, index, .. } = self.host;
        let mut is_outdated = false;
        loop {
            let Order::Carry(windows, witness) = pool.order_for(*index) else {
                return Ok(());
            };
            if self.windows.is_empty() {
                self.heard_at = Instant::now();
            }
            self.windows.extend(windows);
            is_outdated |= rotation.has_changed();
            // New certificates need a new connection, once this one has had its answers.
            if is_outdated && !self.windows.iter().any(Window::is_in_flight) {
                pool.note_closed(*index, std::mem::take(&mut self.windows));
                return Ok(());
            }
            let framed = if is_outdated {
                Ok(())
            } else {
                self.frame_next(&witness)
            };
            let sent = framed.and_then(|()| self.send());
            // What the server said before it left comes first: an answer, or a TLS alert.
            self.receive()
                .and(sent.map_err(|e| Break::of_io(&self.host.address, &e)))?;
            self.check_silence()?;
            let has_more = !self.outgoing.is_empty() || (!is_outdated && self.next().is_some());
            let tick = if self.windows.is_empty() {
                IDLE_TICK
            } else {
                TICK
            };
            wait_for(
                &mut [self.link.interest(has_more), self.host.alarm()],
                Some(tick),
            );
        }
    }

    /// The position of the window that may be written now.
    fn next(&self) -> Option<usize> {
        let position = self.windows.iter().position(|w| !w.is_in_flight())?;
        let mut sharing = self.windows.iter().take(position + 1);
        (position == 0 || !sharing.any(Window::goes_in_steps)).then_some(position)
    }

    fn frame_next(&mut self, witness: &[u8]) -> io::Result<()> {
        match self.next().filter(|_| self.outgoing.is_empty()) {
            Some(next) => {
                self.windows[next].write(&mut self.outgoing, witness, self.host.zlib_level)
            }
            None => Ok(()),
        }
    }

    fn send(&mut self) -> io::Result<()> {
        let taken = self.link.write(&self.outgoing[self.written..])?;
        // On a slow link, no answer can come while the oldest window is still going out.
        let is_oldest = !self.windows.get(1).is_some_and(Window::is_in_flight);
        if taken > 0 && self.written > 0 && is_oldest {
            self.note_life();
        }
        self.written += taken;
        if self.written == self.outgoing.len() {
            self.outgoing.clear();
            self.written = 0;
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<(), Break> {
        let (host, mut buffer) = (self.host, [0; 4096]);
        for _ in 0..MAX_READS_AT_ONCE {
            let read = self.link.read(&mut buffer);
            let read = read.map_err(|error| Break::of_io(&host.address, &error))?;
            if read == 0 {
                break;
            }
            self.incoming.extend_from_slice(&buffer[..read]);
            let mut used = 0;
            while let Some(sequence) =
                read_ack(&self.incoming[used..]).map_err(|error| host.protocol_error(error))?
            {
                used += ACK_BYTES;
                (self.acknowledge(sequence)).map_err(|error| host.protocol_error(error))?;
            }
            if used > 0 {
                self.incoming.drain(..used);
                self.note_life();
            }
        }
        Ok(())
    }

    fn acknowledge(&mut self, sequence: u32) -> Result<(), AckBeyondWindow> {
        let Host { pool, index, .. } = self.host;
        let Some(oldest) = self.windows.front_mut() else {
            return match sequence {
                0 => Ok(()),
                _ => Err(AckBeyondWindow { sequence, count: 0 }),
            };
        };
        if let Some(event) = oldest.acknowledge(sequence)? {
            pool.note_taken(*index, event);
        }
        if let Some(window) = self.windows.pop_front_if(|oldest| oldest.is_settled()) {
            pool.note_settled(*index);
            window.complete();
        }
        Ok(())
    }

    /// It counts for every window, since one taken from another host can be older than the first.
    fn note_life(&mut self) {
        self.heard_at = Instant::now();
        self.windows.iter().for_each(Window::keep_alive);
    }

    /// Timeouts belong to `delivery`. This comes just before, where that would lose something:
    /// the chance to use another host, or what has been acknowledged of a window.
    fn check_silence(&self) -> Result<(), Break> {
        let (host, patience) = (self.host, self.host.timeout * 3 / 4);
        let overdue = (self.windows.front()).filter(|_| self.heard_at.elapsed() >= patience);
        if overdue.is_some_and(|w| w.has_progressed() || host.pool.can_move(host.index, w)) {
            let message = format!(
                "no answer from {} within {patience:?}; check it and the network, or raise timeout",
                host.address
            );
            return Err(Break::new(Cause::Silence, Fault::Timeout, message));
        }
        Ok(())
    }
}
