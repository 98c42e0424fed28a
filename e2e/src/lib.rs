//! What the end-to-end tests and the demo are built from. See docs/development.md.

use std::env;
use std::path::PathBuf;

pub mod agent;
pub mod audit;
pub mod command;
pub mod delivery;
pub mod kafka;
pub mod kubectl;
pub mod lab;
pub mod lines;
pub mod opensearch;
pub mod operator;
pub mod pki;
pub mod plugin;
pub mod pod_logs;
pub mod prometheus;
pub mod quickstart;
pub mod standalone;
pub mod suite;
pub mod traffic;
pub mod usage;
pub mod wait;
pub mod workload;

/// The root of the checkout that runs the tests, which need not be the one that compiled them.
pub fn repository() -> PathBuf {
    let e2e = env::var_os("CARGO_MANIFEST_DIR");
    let mut root = PathBuf::from(e2e.unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into()));
    root.pop();
    root
}
