//! Speaks HTTP/1.1 on one connection, and ends it when it does nothing useful.

use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::ReadBuf;
use tokio::sync::watch;
use tokio::time::sleep;

use super::endpoint::{Endpoint, Sender};
use crate::input::listener::{Connection, Crowd, Stream};

/// Also the limit on a request's line and headers.
const BUFFER_BYTES: usize = 16 << 10;
/// How long a sender has to take its last answer from a stopping agent.
const FAREWELL: Duration = Duration::from_millis(250);

pub async fn serve(connection: Connection, endpoint: Rc<Endpoint>) {
    let Connection {
        mut stream,
        peer,
        crowd,
    } = connection;
    let sender = Sender {
        source: peer.ip().to_string().into(),
        crowd,
    };
    if converse(&mut *stream, &sender, &endpoint).await {
        // Closing with unread bytes resets the connection, which can destroy an early answer.
        tokio::select! {
            () = discard_until_closed(&mut *stream) => {}
            () = patience_ends(&sender.crowd, &endpoint) => {}
        }
    }
}

/// Returns false if the sender's time ran out.
async fn converse(stream: &mut dyn Stream, sender: &Sender, endpoint: &Endpoint) -> bool {
    let is_answering = &watch::Sender::new(false);
    let service = service_fn(|request| async move {
        is_answering.send_replace(true);
        let response = endpoint.answer(request, sender).await;
        is_answering.send_replace(false);
        Ok::<_, Infallible>(response)
    });
    let mut http = pin!(
        http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), service)
    );
    let mut stalled = pin!(stalls(is_answering.subscribe(), &sender.crowd, endpoint));
    let (mut stopping, mut is_stopping) = (pin!(endpoint.stopping()), false);
    loop {
        tokio::select! {
            biased;
            // hyper has answered what is not HTTP, and the rest is the sender's own concern.
            _ = http.as_mut() => return true,
            () = &mut stalled => return false,
            () = &mut stopping, if !is_stopping => {
                is_stopping = true;
                http.as_mut().graceful_shutdown();
            }
        }
    }
}

/// Between two requests a sender reads its answer, idles and sends headers. One limit covers all.
async fn stalls(mut is_answering: watch::Receiver<bool>, crowd: &Crowd, endpoint: &Endpoint) {
    loop {
        let is_senders_turn = !*is_answering.borrow_and_update();
        tokio::select! {
            biased;
            _ = is_answering.changed() => {}
            () = patience_ends(crowd, endpoint), if is_senders_turn => return,
        }
    }
}

async fn patience_ends(crowd: &Crowd, endpoint: &Endpoint) {
    tokio::select! {
        () = sleep(endpoint.timeout) => {}
        () = crowd.wants_place() => {}
        () = endpoint.stopping() => sleep(FAREWELL).await,
    }
}

async fn discard_until_closed(stream: &mut dyn Stream) {
    let _ = poll_fn(|context| Pin::new(&mut *stream).poll_shutdown(context)).await;
    poll_fn(|context| {
        let mut bytes = [0; BUFFER_BYTES];
        loop {
            let mut buffer = ReadBuf::new(&mut bytes);
            let read = ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer));
            if read.is_err() || buffer.filled().is_empty() {
                return Poll::Ready(());
            }
        }
    })
    .await
}
