//! Reads a connection's windows, and submits each in parts as it arrives.

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Sender;
use tokio::task::yield_now;
use tokio::time::timeout;

use super::buffer::Lease;
use super::part::{Need, PART_BYTES, Part};
use super::{Ending, Server, Step, Wire};
use crate::acknowledge::WhenFull;
use crate::input::listener::Crowd;
use crate::lumberjack::{Decoder, Item};

const READ_BYTES: usize = 8 << 10;
/// Takes the place of `timeout` while others need what a slow sender holds.
const CROWDED_PATIENCE: Duration = Duration::from_secs(5);
const PATIENCE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Reader<'a> {
    server: &'a Server,
    peer: String,
    crowd: &'a Crowd,
    steps: Sender<Step>,
    part: Part,
    /// Held while a window is open.
    share: Option<Lease<'a>>,
    large_event: Option<Lease<'a>>,
    pace: Pace,
}

/// Starts anew with each window, and after each [`PART_BYTES`] of it.
#[derive(Default)]
struct Pace {
    waited: Duration,
    text_bytes: usize,
}

impl<'a> Reader<'a> {
    pub fn new(server: &'a Server, peer: IpAddr, crowd: &'a Crowd, steps: Sender<Step>) -> Self {
        Self {
            server,
            peer: peer.to_string(),
            crowd,
            steps,
            part: Part::default(),
            share: None,
            large_event: None,
            pace: Pace::default(),
        }
    }

    pub async fn run(mut self, wire: &Wire) -> Ending {
        let Err(ending) = self.read_windows(wire).await;
        ending
    }

    async fn read_windows(&mut self, wire: &Wire) -> Result<Infallible, Ending> {
        let mut decoder = Decoder::new(self.server.limits);
        let mut bytes = vec![0; READ_BYTES];
        loop {
            let count = self.read(wire, &mut bytes).await?;
            let mut input = &bytes[..count];
            while let Some(item) = decoder.next(&mut input)? {
                self.take(item).await?;
            }
        }
    }

    /// Between windows it waits for ever: only the answerer knows whether the connection is idle.
    async fn read(&mut self, wire: &Wire, bytes: &mut [u8]) -> Result<usize, Ending> {
        if self.share.is_none() {
            return wire.read(bytes).await.ok_or(Ending::Gone);
        }
        while self.pace.waited < self.patience() {
            let began = Instant::now();
            let read = timeout(PATIENCE_CHECK_INTERVAL, wire.read(bytes)).await;
            // If the sender is ahead, the time went to other connections.
            if !matches!(read, Ok(Some(READ_BYTES))) {
                self.pace.waited += began.elapsed().min(PATIENCE_CHECK_INTERVAL);
            }
            if let Ok(read) = read {
                return read.ok_or(Ending::Gone);
            }
        }
        Err(Ending::Slow)
    }

    fn patience(&self) -> Duration {
        let mut leases = self.share.iter().chain(&self.large_event);
        match self.crowd.is_waiting() || leases.any(Lease::is_scarce) {
            true => self.server.timeout.min(CROWDED_PATIENCE),
            false => self.server.timeout,
        }
    }

    /// A part is submitted only when the next event begins or the window ends, so the last
    /// acknowledgement of a window comes after its checksum.
    async fn take(&mut self, item: Item<'_>) -> Result<(), Ending> {
        match item {
            Item::Window(count) => {
                self.tell(Step::WindowOpened).await?;
                if count > 0 {
                    self.share = Some(self.server.buffer.share().await);
                }
                self.pace = Pace::default();
            }
            Item::Event { sequence, length } => {
                // Several fit among the unacknowledged, so that reading and syncing overlap.
                let most = PART_BYTES.min(self.server.surroundings.inlet.limit_bytes() / 4);
                if self.part.is_full_for(length, most) {
                    self.submit_events().await?;
                }
                self.part.begin_event(sequence, length);
            }
            Item::Text(text) => self.take_text(text).await?,
            Item::WindowEnd => {
                self.submit_events().await?;
                self.share = None;
                self.tell(Step::WindowEnded).await?;
            }
        }
        Ok(())
    }

    async fn take_text(&mut self, text: &[u8]) -> Result<(), Ending> {
        match self.part.need_for(text) {
            Need::Room(bytes) if self.large_event.is_none() => {
                self.large_event = Some(self.server.buffer.large_event(bytes).await);
            }
            Need::Cut => {
                let piece = self.part.take_piece();
                self.submit(piece, None).await?;
            }
            Need::Room(_) | Need::Nothing => {}
        }
        self.part.extend(text);
        self.pace.text_bytes += text.len();
        if self.pace.text_bytes >= PART_BYTES {
            self.pace = Pace::default();
        }
        Ok(())
    }

    async fn submit_events(&mut self) -> Result<(), Ending> {
        if let sequence @ Some(_) = self.part.last_sequence() {
            let part = std::mem::take(&mut self.part);
            self.submit(part, sequence).await?;
        }
        self.large_event = None;
        Ok(())
    }

    async fn submit(&self, part: Part, sequence: Option<u32>) -> Result<(), Ending> {
        let (server, surroundings) = (self.server, &self.server.surroundings);
        let (inlet, mode) = (&surroundings.inlet, surroundings.acknowledge);
        let place = self.steps.reserve().await.map_err(|_| Ending::Done)?;
        let unparsed = &server.unparsed_events;
        let parcel = part.pack(&mut server.builder.borrow_mut(), &self.peer, unparsed)?;
        let permit = inlet.reserve(parcel.size_bytes()).await;
        let ticket = inlet.submit(parcel, permit, mode, WhenFull::Wait);
        place.send(Step::Parcel { ticket, sequence });
        // One read can inflate to megabytes, and the others' keepalives are due.
        yield_now().await;
        Ok(())
    }

    async fn tell(&self, step: Step) -> Result<(), Ending> {
        self.steps.send(step).await.map_err(|_| Ending::Done)
    }
}
