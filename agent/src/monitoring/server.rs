//! Serves `/metrics`, `/healthz`, `/readyz` and `/status`: read-only, and with no event content.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;

use super::Board;
use crate::error::Error;
use crate::input::listener;
use crate::pipeline::Mode;

const DEFAULT_PORT: u16 = 9598;
/// Clients must not be able to take the descriptors that log files need.
const MAX_CONNECTIONS: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

pub fn bind(asked: Option<SocketAddr>, mode: &Mode) -> Result<Option<TcpListener>, Error> {
    let Some(address) = asked else {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, DEFAULT_PORT));
        let listener = (*mode == Mode::Follow).then(|| TcpListener::bind(address));
        return Ok(listener.transpose().unwrap_or_else(|error| {
            tracing::warn!(
                "serving no metrics, since {address} is not free ({error}); use --listen"
            );
            None
        }));
    };
    listener::bind(address).map(Some)
}

pub fn serve(listener: TcpListener, board: Arc<Board>) -> Result<(), Error> {
    let failed = Error::system("serve metrics");
    let address = listener.local_addr().map_err(&failed)?;
    listener.set_nonblocking(true).map_err(&failed)?;
    let listener = tokio::net::TcpListener::from_std(listener).map_err(&failed)?;
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/status", get(status))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(board);
    tokio::spawn(accept(listener, router));
    tracing::info!("serving metrics on http://{address}/metrics");
    Ok(())
}

async fn accept(mut listener: tokio::net::TcpListener, router: Router) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(
                TokioIo::new(stream),
                TowerToHyperService::new(router.clone()),
            );
        tokio::spawn(async move {
            // A client that hangs up or stalls is its own concern.
            let _ = tokio::time::timeout(2 * IDLE_TIMEOUT, connection).await;
            drop(permit);
        });
    }
}

async fn readiness(State(board): State<Arc<Board>>) -> (StatusCode, &'static str) {
    match board.ready.load(Relaxed) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
    }
}

async fn status(State(board): State<Arc<Board>>) -> Response {
    off_thread(move || Json(board.status()).into_response()).await
}

async fn metrics(State(board): State<Arc<Board>>) -> Response {
    off_thread(move || match board.metrics.render(&board.status()) {
        Ok(text) => ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    })
    .await
}

/// A slow disk must not hold up the probes.
async fn off_thread(respond: impl FnOnce() -> Response + Send + 'static) -> Response {
    let response = tokio::task::spawn_blocking(respond).await;
    response.unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response())
}
