//! One round of answers and their totals, in the form of `-o json`. `None` is unknown.

use std::collections::BTreeMap;

use serde::Serialize;
use spoolship_crds::report::{
    AgentReport, FallbackReport, InputReport, LossReport, LostSource, SpoolReport,
};

use crate::error::Error;
use crate::spec_problem::SpecProblem;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    pub name: String,
    pub spec_problem: Option<SpecProblem>,
    pub nodes: Vec<NodeStatus>,
    /// Over the nodes that answered, and so `None` unless all did.
    totals: Option<Vec<OutputFigures>>,
    unknown_nodes: Vec<String>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub node: String,
    pod: Option<String>,
    pub state: State,
    /// Why the rest is unknown.
    pub error: Option<String>,
    pub outputs: Option<Vec<OutputFigures>>,
    pub inputs: Option<Vec<InputReport>>,
    pub spool: Option<SpoolReport>,
    pub lost: Option<BTreeMap<String, LossReport>>,
    pub gaps: Option<u64>,
    pub lost_sources: Option<Vec<LostSource>>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub enum State {
    Running,
    Draining,
    #[default]
    Unknown,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct OutputFigures {
    pub name: String,
    pub depth_events: u64,
    pub depth_bytes: u64,
    pub oldest_event_age_seconds: Option<f64>,
    pub dead_letters: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<FallbackReport>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub parse_failures: BTreeMap<String, u64>,
}

impl Survey {
    pub fn new(name: &str, spec_problem: Option<SpecProblem>, mut nodes: Vec<NodeStatus>) -> Self {
        nodes.sort_by(|a, b| a.node.cmp(&b.node));
        let unknown = nodes.iter().filter(|status| status.outputs.is_none());
        let unknown_nodes: Vec<_> = unknown.map(|status| status.node.clone()).collect();
        Self {
            name: name.into(),
            spec_problem,
            totals: unknown_nodes.is_empty().then(|| sum(&nodes)),
            unknown_nodes,
            nodes,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.totals.is_some()
    }
}

/// By output, over the nodes that answered.
pub fn sum(nodes: &[NodeStatus]) -> Vec<OutputFigures> {
    let mut totals = BTreeMap::new();
    for output in nodes.iter().flat_map(|status| &status.outputs).flatten() {
        let total = totals.entry(&output.name);
        let total = total.or_insert_with(|| OutputFigures::empty(&output.name));
        total.depth_events = total.depth_events.saturating_add(output.depth_events);
        total.depth_bytes = total.depth_bytes.saturating_add(output.depth_bytes);
        let ages = (total.oldest_event_age_seconds).zip(output.oldest_event_age_seconds);
        total.oldest_event_age_seconds = ages.map(|(a, b)| a.max(b));
        let letters = total.dead_letters.zip(output.dead_letters);
        total.dead_letters = letters.map(|(a, b)| a.saturating_add(b));
    }
    totals.into_values().collect()
}

impl OutputFigures {
    fn empty(name: &str) -> Self {
        Self {
            name: name.into(),
            depth_events: 0,
            depth_bytes: 0,
            oldest_event_age_seconds: Some(0.0),
            dead_letters: Some(0),
            last_error: None,
            fallback: None,
            parse_failures: BTreeMap::new(),
        }
    }
}

impl NodeStatus {
    pub fn unknown(node: &str, error: &Error) -> Self {
        Self {
            node: node.into(),
            error: Some(error.to_string()),
            ..Self::default()
        }
    }

    pub fn known(node: &str, pod: &str, is_draining: bool, report: AgentReport) -> Self {
        let mut letters = report.dead_letters.map(|letters| letters.events);
        let mut outputs = Vec::from_iter(report.outputs.into_iter().map(|output| OutputFigures {
            dead_letters: (letters.as_mut()).map(|held| held.remove(&output.name).unwrap_or(0)),
            name: output.name,
            depth_events: output.depth_events,
            depth_bytes: output.depth_bytes,
            oldest_event_age_seconds: output.oldest_event_age_seconds,
            last_error: output.last_error,
            fallback: output.fallback,
            parse_failures: output.parse_failures,
        }));
        // What is left belongs to outputs that have left the spec.
        outputs.extend(
            letters
                .into_iter()
                .flatten()
                .map(|(name, count)| OutputFigures {
                    dead_letters: Some(count),
                    ..OutputFigures::empty(&name)
                }),
        );
        Self {
            node: node.into(),
            pod: Some(pod.into()),
            state: if is_draining {
                State::Draining
            } else {
                State::Running
            },
            error: None,
            outputs: Some(outputs),
            inputs: Some(report.inputs),
            spool: Some(report.spool),
            lost: Some(report.lost),
            gaps: Some(report.gaps),
            lost_sources: Some(report.lost_sources),
        }
    }
}
