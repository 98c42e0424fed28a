//! The metrics of beats inputs.

use prometheus::{IntCounterVec, IntGaugeVec, Opts, Result};

use super::metrics::Factory;

pub struct BeatsMetrics {
    pub closed_connections: IntCounterVec,
    pub buffer_bytes: IntGaugeVec,
}

impl BeatsMetrics {
    pub(super) fn new(make: &Factory) -> Result<Self> {
        let closed = Opts::new(
            "spoolship_beats_closed_connections_total",
            "Connections that the agent ended, other than to stop.",
        );
        let buffer = Opts::new(
            "spoolship_beats_buffer_bytes",
            "Memory set aside for the windows that are being read.",
        );
        Ok(Self {
            closed_connections: make.add(IntCounterVec::new(closed, &["input", "reason"]))?,
            buffer_bytes: make.add(IntGaugeVec::new(buffer, &["input"]))?,
        })
    }
}
