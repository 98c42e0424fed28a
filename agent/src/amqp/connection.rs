//! Moves bytes between a socket and the two boxes, and keeps the heartbeat.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::inbox::Inbox;
use super::{Frame, Method, Outbox, Peer};
use crate::output::{Failure, Fault};

/// Each side sends two beats in a heartbeat's time, and is dead after two such times.
const MAX_SILENT_BEATS: u32 = 4;
const CLOSE_PATIENCE: Duration = Duration::from_secs(1);

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Socket for T {}

pub struct Connection {
    pub peer: Peer,
    pub inbox: Inbox,
    pub outbox: Outbox,
    socket: Box<dyn Socket>,
    beats: Option<Interval>,
    silent_beats: u32,
}

impl Connection {
    pub(super) fn new(peer: Peer, socket: Box<dyn Socket>) -> Self {
        Self {
            peer,
            inbox: Inbox::new(),
            outbox: Outbox::new(),
            socket,
            beats: None,
            silent_beats: 0,
        }
    }

    pub(super) fn start_heartbeat(&mut self, seconds: u16) {
        let period = Duration::from_secs(seconds.into()) / 2;
        let mut beats = interval_at(Instant::now() + period, period);
        // A pause of our own is not the broker's silence.
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.beats = Some(beats);
    }

    /// Returns when the inbox has more, or the outbox has become empty. It may be cancelled. Take
    /// every frame before calling it again.
    pub async fn exchange(&mut self, reads: bool) -> Result<(), Failure> {
        poll_fn(|context| {
            self.beat(context, reads)?;
            let written = self.poll_write(context);
            // What the broker said last explains a failed write.
            let outcome = match reads.then(|| self.poll_read(context)) {
                Some(Poll::Ready(read)) => read,
                _ => ready!(written),
            };
            Poll::Ready(outcome.map_err(|error| self.peer.io_failure(&error)))
        })
        .await
    }

    fn beat(&mut self, context: &mut Context<'_>, reads: bool) -> Result<(), Failure> {
        let Some(beats) = &mut self.beats else {
            return Ok(());
        };
        while beats.poll_tick(context).is_ready() {
            if self.outbox.size_bytes() == 0 {
                self.outbox.heartbeat();
            }
            self.silent_beats += u32::from(reads);
            if self.silent_beats > MAX_SILENT_BEATS {
                let (peer, silence) = (&self.peer, beats.period() * MAX_SILENT_BEATS);
                let message = format!("{peer} has sent no heartbeat for {silence:?}");
                return Err(Failure::new(Fault::Timeout, message));
            }
        }
        Ok(())
    }

    /// Pending if there was nothing to write.
    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let had_bytes = self.outbox.size_bytes() > 0;
        while self.outbox.size_bytes() > 0 {
            match ready!(Pin::new(&mut self.socket).poll_write(context, self.outbox.unsent()))? {
                0 => return Poll::Ready(Err(ErrorKind::WriteZero.into())),
                count => self.outbox.note_sent(count),
            }
        }
        // TLS may hold some back, which the next call then sends.
        let _ = Pin::new(&mut self.socket).poll_flush(context)?;
        if had_bytes {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut room = ReadBuf::new(self.inbox.room());
        ready!(Pin::new(&mut self.socket).poll_read(context, &mut room))?;
        let count = room.filled().len();
        if count == 0 {
            return Poll::Ready(Err(ErrorKind::UnexpectedEof.into()));
        }
        self.inbox.note_read(count);
        self.silent_beats = 0;
        Poll::Ready(Ok(()))
    }

    /// Sends what the outbox holds, and waits briefly for the broker to have read it.
    pub async fn close(mut self) {
        let _ = timeout(CLOSE_PATIENCE, self.part()).await;
    }

    async fn part(&mut self) -> Option<()> {
        if self.inbox.is_closing {
            self.outbox.agree_to_close();
            return self.exchange(false).await.ok();
        }
        self.outbox.close();
        loop {
            match self.inbox.take().ok()? {
                Some((_, Frame::Method(Method::Closed | Method::Close(_)))) => return Some(()),
                Some(_) => {}
                None => self.exchange(true).await.ok()?,
            }
        }
    }
}
