//! Metrics and probes.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use kube::api::{DynamicObject, ListParams};
use kube::runtime::reflector::Store;
use tokio::net::TcpListener;

use crate::error::{Error, StartError};
use crate::reconcile::Context;

type Shared = State<(Arc<Context>, Store<DynamicObject>)>;

/// `[::]` stands for every address, also on a node without IPv6.
pub async fn bind(address: SocketAddr) -> Result<TcpListener, StartError> {
    let mut candidates = vec![address];
    if address.ip() == Ipv6Addr::UNSPECIFIED {
        candidates.push((Ipv4Addr::UNSPECIFIED, address.port()).into());
    }
    TcpListener::bind(&*candidates)
        .await
        .map_err(|error| StartError::Listen(address, error))
}

pub async fn serve(
    listener: TcpListener,
    context: Arc<Context>,
    pipelines: Store<DynamicObject>,
) -> io::Result<()> {
    let routes = Router::new()
        // Served by the thread that reconciles, so an answer shows that it is not stuck.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics));
    axum::serve(listener, routes.with_state((context, pipelines))).await
}

/// Ready means that the CRD is installed and may be read.
async fn readiness(State((context, _)): Shared) -> (StatusCode, String) {
    match context
        .pipelines
        .list_metadata(&ListParams::default().limit(1))
        .await
    {
        Ok(_) => (StatusCode::OK, "ok\n".into()),
        Err(error) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{}\n", Error::api("list pipelines")(error)),
        ),
    }
}

async fn metrics(State((context, pipelines)): Shared) -> impl IntoResponse {
    let text = context.metrics.render(&pipelines.state());
    text.map(|text| ([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}
