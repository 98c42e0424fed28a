//! The thread that holds the connection.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use spoolship_crds::AmqpOutput;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;

use super::flights::{CHANNEL, Flights};
use crate::amqp::{Connection, Dialer, Frame, Method, Peer, Reply, code};
use crate::input::host_name;
use crate::monitoring::OutputStatus;
use crate::output::{Failure, Fault, Reason, Receipt, Records, Rejection};

/// Well within the least `timeout`.
const BLOCKED_INTERVAL: Duration = Duration::from_millis(250);

pub enum Order {
    Send(Box<(Records, Receipt)>),
    Abandon,
}

/// Why a connection is given up.
enum End {
    Failed(Failure),
    /// The broker refused a message of this size.
    TooLarge(usize, Rejection),
    /// The sends timed out, or the output is gone.
    Abandoned,
    NewCredentials,
}

impl From<Failure> for End {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

struct Worker {
    orders: UnboundedReceiver<Order>,
    dialer: Dialer,
    flights: Flights,
    status: Arc<OutputStatus>,
    exchange: String,
    gives_up: bool,
    /// Set while the broker has an alarm.
    blockage: Option<Failure>,
}

pub fn spawn(
    spec: &AmqpOutput,
    gives_up: bool,
    status: &Arc<OutputStatus>,
) -> io::Result<UnboundedSender<Order>> {
    let (sender, orders) = unbounded_channel();
    let name = format!("spoolship output {} on {}", status.name, host_name());
    let worker = Worker {
        orders,
        dialer: Dialer::new(&spec.access, name),
        flights: Flights::new(spec),
        status: status.clone(),
        exchange: spec.exchange.as_deref().unwrap_or("amq.default").to_owned(),
        gives_up,
        blockage: None,
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build()?;
    let thread = std::thread::Builder::new().name("amqp".into());
    thread.spawn(move || runtime.block_on(worker.run()))?;
    Ok(sender)
}

fn obey(order: Option<Order>, flights: &mut Flights) -> Result<(), End> {
    let Some(Order::Send(send)) = order else {
        return Err(End::Abandoned);
    };
    flights.add(send.0, send.1);
    Ok(())
}

impl Worker {
    async fn run(mut self) {
        loop {
            while self.flights.is_empty() {
                let Some(order) = self.orders.recv().await else {
                    return;
                };
                // With nothing open, there is nothing to abandon.
                let _ = obey(Some(order), &mut self.flights);
            }
            match self.connect().await {
                Ok(mut connection) => {
                    let Err(end) = self.publish(&mut connection).await;
                    self.settle(end);
                    connection.close().await;
                }
                Err(end) => self.settle(end),
            }
        }
    }

    async fn connect(&mut self) -> Result<Connection, End> {
        let mut connecting = std::pin::pin!(self.dialer.connect());
        loop {
            tokio::select! {
                connection = &mut connecting => return Ok(connection?),
                order = self.orders.recv() => obey(order, &mut self.flights)?,
            }
        }
    }

    fn settle(&mut self, end: End) {
        match end {
            End::Failed(failure) => {
                self.flights.retry_all(&failure);
                if failure.fault == Fault::Denied {
                    self.flights.distrust_keys();
                }
            }
            End::Abandoned | End::NewCredentials => self.flights.resend_all(),
            End::TooLarge(size, rejection) => self.flights.end(|receipt, index, record| {
                if record.value.len() >= size {
                    receipt.reject(index, rejection.clone());
                } else {
                    receipt.resend([index]);
                }
            }),
        }
        // Those that queued meanwhile go again too, in their turn.
        while self.orders.try_recv().is_ok() {}
    }

    async fn publish(&mut self, connection: &mut Connection) -> Result<Infallible, End> {
        connection.outbox.open_channel(CHANNEL);
        connection.outbox.ask_for_confirms(CHANNEL);
        self.blockage = None;
        let mut is_leaving = false;
        loop {
            self.take_frames(connection)?;
            is_leaving |= self.dialer.has_new_credentials();
            if !is_leaving {
                self.flights.publish(&mut connection.outbox);
            } else if !self.flights.awaits_confirms() {
                return Err(End::NewCredentials);
            }
            let blockage = self.blockage.as_ref().filter(|_| !self.flights.is_empty());
            if let Some(failure) = blockage {
                self.status.fail(failure.clone());
                // The broker keeps what it has not read, so each timeout would leave it a copy.
                if !self.gives_up {
                    self.flights.keep_alive();
                }
            }
            tokio::select! {
                exchanged = connection.exchange(true) => exchanged?,
                order = self.orders.recv() => obey(order, &mut self.flights)?,
                () = sleep(BLOCKED_INTERVAL), if blockage.is_some() => {}
            }
        }
    }

    fn take_frames(&mut self, connection: &mut Connection) -> Result<(), End> {
        let peer = &connection.peer;
        while let Some((_, frame)) = connection.inbox.take().map_err(|_| peer.nonsense())? {
            let makes_sense = match frame {
                Frame::Method(Method::Confirm {
                    tag,
                    is_multiple,
                    is_taken,
                }) => self.flights.note_confirm(tag, is_multiple, is_taken),
                // Nothing is consumed, so every message that comes is a returned one.
                Frame::Header(_, properties) => {
                    (self.flights).note_return(properties.message_id.unwrap_or_default())
                }
                Frame::Method(method) => self.take_method(method, peer).map(|()| true)?,
                Frame::Body(_) | Frame::Heartbeat => true,
            };
            if !makes_sense {
                return Err(peer.nonsense().into());
            }
        }
        self.flights.complete_settled();
        Ok(())
    }

    fn take_method(&mut self, method: Method<'_>, peer: &Peer) -> Result<(), End> {
        match method {
            Method::Blocked(reason) => {
                let reason = String::from_utf8_lossy(reason);
                let message = format!(
                    "{peer} blocks publishers: {reason}; clear the broker's memory or disk alarm"
                );
                self.blockage = Some(Failure::new(Fault::Throttled, message));
            }
            Method::Unblocked => self.blockage = None,
            Method::Close(reply) => return Err(self.blame(reply, peer.closed(reply))),
            Method::ChannelClose(reply) => return Err(self.blame(reply, self.refusal(reply, peer))),
            _ => {}
        }
        Ok(())
    }

    /// A message is at fault only if the broker names its exact size.
    fn blame(&self, reply: Reply<'_>, otherwise: Failure) -> End {
        match refused_size(reply).filter(|size| self.flights.has_published(*size)) {
            Some(size) => End::TooLarge(size, Rejection::new(Reason::TooLarge, &reply.to_string())),
            None => End::Failed(otherwise),
        }
    }

    /// The broker's own words may quote a routing key, which may be an event's text.
    fn refusal(&self, reply: Reply<'_>, peer: &Peer) -> Failure {
        let exchange = &self.exchange;
        match reply.code {
            code::NOT_FOUND => Failure::new(
                Fault::Missing,
                format!("{peer} has no exchange {exchange:?}; declare it, or correct its name"),
            ),
            code::ACCESS_REFUSED => Failure::new(
                Fault::Denied,
                format!(
                    "{peer} denies publishing to exchange {exchange:?}; give the user the write \
                     permission for it, and for the topic if it has topic permissions"
                ),
            ),
            code => Failure::new(
                Fault::Other,
                format!("{peer} closed the channel with code {code}; its log says why"),
            ),
        }
    }
}

/// From "message size 5000 is larger than configured max size 4096".
fn refused_size(reply: Reply<'_>) -> Option<usize> {
    let text = reply.to_string();
    let (size, _) = text
        .split_once("message size ")?
        .1
        .split_once(" is larger")?;
    size.parse()
        .ok()
        .filter(|_| reply.code == code::PRECONDITION_FAILED)
}
