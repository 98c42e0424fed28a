//! What network inputs have in common, and what they share: ports and the Service.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::Problems;
use super::inputs::check_size;
use crate::schema::rules;
use crate::{AGENT_METRICS_PORT, Input, ShipperPipelineSpec};

pub fn check(spec: &ShipperPipelineSpec, problems: &mut Problems) {
    let mut taken = BTreeSet::new();
    for (index, input) in spec.inputs.iter().enumerate() {
        let path = format!("spec.inputs[{index}]");
        check_acknowledgement(input, &path, problems);
        if let Some(listener) = input.listener() {
            let (port, path) = (listener.port, format!("{path}.{}.port", listener.kind));
            problems.require(port != AGENT_METRICS_PORT, &path, rules::METRICS_PORT);
            problems.require(taken.insert(port), &path, rules::DISTINCT_PORTS);
        }
    }
    let mut keys = spec.service.annotations.keys();
    problems.require(
        !keys.any(|key| key.starts_with("spoolship.dev/")),
        "spec.service.annotations",
        rules::OWN_ANNOTATIONS,
    );
}

fn check_acknowledgement(input: &Input, path: &str, problems: &mut Problems) {
    let tails = input.containers.is_some() || input.files.is_some();
    let acknowledges = input.acknowledge.is_some() || input.max_unacknowledged.is_some();
    problems.require(!(tails && acknowledges), path, rules::NO_SENDER);
    check_size(
        input.max_unacknowledged.as_ref(),
        64 << 10..=1 << 30,
        rules::UNACKNOWLEDGED_SIZE,
        format!("{path}.maxUnacknowledged"),
        problems,
    );
}

/// The Service sends to each pod's own address, which no manifest can name.
pub fn check_in_cluster(input: &Input, path: &str, problems: &mut Problems) {
    if let Some(listener) = input.listener()
        && let Some(Ok(address)) = listener.address.map(str::parse::<IpAddr>)
        && !address.is_unspecified()
    {
        problems.add(
            format!("{path}.{}.address", listener.kind),
            "in a cluster the Service could not reach this address: leave it out",
        );
    }
}
