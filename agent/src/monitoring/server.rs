//! Serves `/metrics`, `/healthz`, `/readyz` and `/status`: read-only, and with no event content.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use spoolship_crds::report::AgentReport;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use super::Board;
use crate::error::Error;
use crate::input::listener;
use crate::pipeline::Mode;

const DEFAULT_PORT: u16 = 9598;
/// Clients must not be able to take the descriptors that log files need.
const MAX_CONNECTIONS: usize = 64;
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// What the server shows: that the agent waits for the spool, and then its board.
pub struct Endpoints {
    pipeline: String,
    board: OnceLock<Arc<Board>>,
}

impl Endpoints {
    pub fn new(pipeline: &str) -> Self {
        Self {
            pipeline: pipeline.to_owned(),
            board: OnceLock::new(),
        }
    }

    pub fn show(&self, board: Arc<Board>) {
        self.board.get_or_init(|| board);
    }
}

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

pub fn serve(listener: TcpListener, endpoints: Arc<Endpoints>) -> Result<(), Error> {
    let failed = Error::system("serve metrics");
    let address = listener.local_addr().map_err(&failed)?;
    listener.set_nonblocking(true).map_err(&failed)?;
    let listener = tokio::net::TcpListener::from_std(listener).map_err(&failed)?;
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/status", get(status))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .with_state(endpoints);
    tokio::spawn(accept(listener, router));
    tracing::info!("serving metrics on http://{address}/metrics");
    Ok(())
}

/// Takes every connection at once. At the limit it closes the oldest that has asked for nothing,
/// or else the oldest of all, so that no client can keep a probe waiting.
async fn accept(mut listener: tokio::net::TcpListener, router: Router) {
    let mut connections = Vec::<Connection>::new();
    loop {
        let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
        connections.retain(|connection| !connection.task.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            let idle = connections.iter().position(|c| !c.has_asked.load(Relaxed));
            let evicted = connections.remove(idle.unwrap_or(0));
            evicted.task.abort();
            let _ = evicted.task.await;
        }
        connections.push(Connection::spawn(stream, router.clone()));
        // This lets the new connection read its request before a flood can push it out.
        tokio::task::yield_now().await;
    }
}

struct Connection {
    task: JoinHandle<()>,
    has_asked: Arc<AtomicBool>,
}

impl Connection {
    fn spawn(stream: TcpStream, router: Router) -> Self {
        let has_asked = Arc::new(AtomicBool::new(false));
        let service = service_fn({
            let (router, has_asked) = (TowerToHyperService::new(router), has_asked.clone());
            move |request| {
                has_asked.store(true, Relaxed);
                router.call(request)
            }
        });
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(TokioIo::new(stream), service);
        let task = tokio::spawn(async move {
            // A client that hangs up or stalls is its own concern.
            let _ = tokio::time::timeout(2 * IDLE_TIMEOUT, connection).await;
        });
        Self { task, has_asked }
    }
}

async fn readiness(State(endpoints): State<Arc<Endpoints>>) -> (StatusCode, &'static str) {
    match endpoints.board.get() {
        Some(board) if board.ready.load(Relaxed) => (StatusCode::OK, "ok\n"),
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        None => (StatusCode::SERVICE_UNAVAILABLE, "waiting for the spool\n"),
    }
}

async fn status(State(endpoints): State<Arc<Endpoints>>) -> Response {
    let Some(board) = endpoints.board.get().cloned() else {
        let report = AgentReport {
            pipeline: endpoints.pipeline.clone(),
            waiting: true,
            ..AgentReport::default()
        };
        return Json(report).into_response();
    };
    off_thread(move || Json(board.status()).into_response()).await
}

async fn metrics(State(endpoints): State<Arc<Endpoints>>) -> Response {
    let exposition = |text: String| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text);
    // The node's figures are the other agent's to report, and zeros here would pass for them.
    let Some(board) = endpoints.board.get().cloned() else {
        return exposition(String::new()).into_response();
    };
    off_thread(move || match board.metrics.render(&board.status()) {
        Ok(text) => exposition(text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    })
    .await
}

/// A slow disk must not hold up the probes.
async fn off_thread(respond: impl FnOnce() -> Response + Send + 'static) -> Response {
    let response = tokio::task::spawn_blocking(respond).await;
    response.unwrap_or_else(|_| StatusCode::SERVICE_UNAVAILABLE.into_response())
}
