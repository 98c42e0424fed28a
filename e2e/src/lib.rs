//! What the end-to-end tests and the demo are built from. See docs/development.md.

use std::path::Path;

pub mod audit;
pub mod command;
pub mod delivery;
pub mod kafka;
pub mod kubectl;
pub mod lab;
pub mod pod_logs;
pub mod prometheus;
pub mod quickstart;
pub mod suite;
pub mod wait;
pub mod workload;

/// The root of the checkout.
pub fn repository() -> &'static Path {
    let e2e = Path::new(env!("CARGO_MANIFEST_DIR"));
    e2e.parent().unwrap_or(e2e)
}
