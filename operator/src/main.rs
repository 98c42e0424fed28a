//! Turns each ShipperPipeline into a DaemonSet of agents.
//!
//! A reconcile is fetch, validate, build, apply, report. `build`, `drift` and `status` are pure;
//! `reconcile`, `admission`, `apply`, `service` and `report` talk to the API server. `fleet` keeps what
//! is known of agents and nodes, for `rollout`, `status`, `spools` and `protection`. Only the `leader` acts.

mod admission;
mod apply;
mod backoff;
mod build;
mod controller;
mod drift;
mod error;
mod fleet;
mod http;
mod leader;
mod metrics;
mod pods;
mod protection;
mod reconcile;
mod report;
mod rollout;
mod service;
mod settings;
mod spools;
mod status;

use std::env;
use std::io::stderr;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = settings::Arguments::parse();
    let level = env::var("RUST_LOG").unwrap_or_else(|_| "info".into());
    // The controller's span would put a long prefix on every line.
    let filter = EnvFilter::new(format!("kube_runtime::controller=warn,{level}"));
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(stderr)
        .init();
    let result = match arguments.settings {
        Some(settings) => controller::run(settings).await,
        None => controller::idle().await,
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
