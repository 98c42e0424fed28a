//! The Delivering condition: whether destinations acknowledge events under the current spec.
//!
//! It takes an acknowledgement to turn it true, and a lasting failure to turn it false again.
//! Agents count from their start, so once it is true, an agent that has sent nothing yet is no
//! evidence against it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use spoolship_crds::report::OutputReport;

use super::backlog::Survey;
use super::{Finding, Outcome, has_all_pods, health};
use crate::build::{CONFIG_LABEL, template_generation};
use crate::fleet::{Member, Role};

/// An output that has been delivering may fail for this long, as when a broker restarts.
const TOLERATED_FAILURE_SECONDS: f64 = 30.0;
/// An output's filters have dealt with an event of this age, so it waits for the destination.
const FILTERED_WITHIN_SECONDS: f64 = 5.0;
/// How long nodes that do not report are waited for, as while their pods are replaced.
const SILENCE_TIMEOUT: SignedDuration = SignedDuration::from_secs(60);

const ALL_REJECTED: &str = "its latest events were all rejected; see the dead letters";

/// What is remembered for one generation of the spec.
#[derive(Default)]
pub struct Delivery {
    template: Option<Template>,
    /// Whether an agent has delivered since the last failure. Its pod may have gone since.
    has_delivered: bool,
    /// Since when some node has not reported.
    incomplete_since: Option<Timestamp>,
}

/// What tells the pods of the DaemonSet's present template from earlier ones.
struct Template {
    config_hash: Option<String>,
    generation: Option<i64>,
    is_rolled_out: bool,
}

/// One required output on one node.
struct NodeOutput<'a> {
    node: &'a str,
    report: &'a OutputReport,
}

impl Delivery {
    pub fn follow(&mut self, daemon_set: Option<&DaemonSet>) {
        self.template = daemon_set.map(Template::of);
    }

    /// `stored` is the condition that was last written, if it is about this generation. `None`
    /// leaves it as it is.
    pub(super) fn finding(
        &mut self,
        outcome: &Outcome,
        survey: &Survey,
        stored: Option<&Condition>,
        now: Timestamp,
    ) -> Option<Finding> {
        let was_true = stored.is_some_and(|stored| stored.status == "True");
        // A write that fails under a spec that already delivers changes nothing for the agents.
        let is_applied = matches!(outcome, Outcome::Applied | Outcome::Deleting { .. });
        if !is_applied && !was_true {
            let message = "the current spec is not applied; the condition Ready says why";
            return Some(Finding::new(false, "SpecNotApplied", message.into()));
        }
        let is_waiting_for_nodes = self.is_waiting_for_nodes(survey, now);
        let (outputs, outdated_nodes) = self.current_outputs(survey, was_true);
        if let Some(message) = failures(&outputs, was_true) {
            self.has_delivered = false;
            return Some(Finding::new(false, "DeliveryFailing", message));
        }
        self.has_delivered |= outputs.iter().any(NodeOutput::has_delivered);
        if survey.reporting.is_empty() && !is_waiting_for_nodes {
            return Some(health::unknown("no agent reports".into()));
        }
        if was_true {
            return Some(delivering());
        }
        if outdated_nodes > 0 {
            let message = format!("nodes that still run an earlier spec: {outdated_nodes}");
            return Some(rolling_out(message));
        }
        if is_waiting_for_nodes {
            return stored.is_none().then(not_asked_yet);
        }
        if let Some(output) = outputs.iter().find(|output| output.awaits_first_answer()) {
            let message = format!(
                "output {} on {} has events waiting, and none is acknowledged yet",
                output.report.name, output.node
            );
            return Some(Finding::new(false, "NotAcknowledged", message));
        }
        if !self.has_delivered {
            let message = "no agent has had an event to send under the current spec";
            return Some(Finding::new(false, "NothingToSend", message.into()));
        }
        Some(delivering())
    }

    fn is_waiting_for_nodes(&mut self, survey: &Survey, now: Timestamp) -> bool {
        if survey.unknown == 0 {
            self.incomplete_since = None;
            return false;
        }
        now.duration_since(*self.incomplete_since.get_or_insert(now)) < SILENCE_TIMEOUT
    }

    /// The required outputs of the agents with the current spec, and how many nodes are yet to
    /// get it. A drain pod never gets it. Once the condition has been true, every other agent has
    /// it, even while an upgrade changes the template.
    fn current_outputs<'a>(
        &self,
        survey: &Survey<'a>,
        was_true: bool,
    ) -> (Vec<NodeOutput<'a>>, usize) {
        let (mut outputs, mut outdated_nodes) = (Vec::new(), 0);
        for (&node, answer) in &survey.reporting {
            let is_draining = answer.pod.role == Role::Drain;
            let has_template = self.template.as_ref().is_none_or(|it| it.made(answer.pod));
            if has_template || (was_true && !is_draining) {
                let reports = answer.reading.report.outputs.iter();
                let required = reports.filter(|report| report.required);
                outputs.extend(required.map(|report| NodeOutput { node, report }));
            } else if !is_draining {
                outdated_nodes += 1;
            }
        }
        (outputs, outdated_nodes)
    }
}

/// The condition of a spec about which no agent has been heard yet.
pub(super) fn not_asked_yet() -> Finding {
    rolling_out("waiting for the agents of the current spec to report".into())
}

fn delivering() -> Finding {
    let message = "the required outputs acknowledge the events that they are sent";
    Finding::new(true, "Acknowledged", message.into())
}

fn rolling_out(message: String) -> Finding {
    Finding {
        holds: None,
        reason: "RollingOut",
        message,
    }
}

/// Describes the outputs that fail. An error with events waiting counts on any node. Rejections,
/// and the error of an idle output, which may be stale, count only if that output works nowhere.
fn failures(outputs: &[NodeOutput], was_true: bool) -> Option<String> {
    let mut works = BTreeMap::<_, bool>::new();
    for output in outputs {
        *works.entry(&output.report.name).or_default() |=
            output.has_delivered() && !output.is_failing(was_true);
    }
    let failing = outputs.iter().filter(|output| {
        let is_stuck = output.report.last_error.is_some() && output.report.depth_events > 0;
        output.is_failing(was_true) && (is_stuck || !works[&output.report.name])
    });
    let errors = failing.map(|output| {
        let error = output.report.last_error.as_deref().unwrap_or(ALL_REJECTED);
        (output.node, output.report.name.as_str(), error)
    });
    health::describe_errors("output", errors)
}

impl NodeOutput<'_> {
    fn has_delivered(&self) -> bool {
        self.report.delivered_events > 0
    }

    /// A short failure is tolerated once this agent, or the pipeline, is known to deliver.
    fn is_failing(&self, was_true: bool) -> bool {
        let is_proven = was_true || self.has_delivered();
        match self.report.failing_seconds {
            Some(seconds) => !is_proven || seconds >= TOLERATED_FAILURE_SECONDS,
            None => self.report.last_error.is_some(),
        }
    }

    /// Events that the output's filters will discard are queued too, for a moment.
    fn awaits_first_answer(&self) -> bool {
        let age = self.report.oldest_event_age_seconds;
        let may_be_filtered =
            self.report.filtered_events > 0 && age.is_some_and(|age| age < FILTERED_WITHIN_SECONDS);
        self.report.depth_events > 0 && !self.has_delivered() && !may_be_filtered
    }
}

impl Template {
    fn of(daemon_set: &DaemonSet) -> Self {
        let spec = daemon_set.spec.as_ref();
        let labels = spec.and_then(|spec| spec.template.metadata.as_ref()?.labels.as_ref());
        Self {
            config_hash: labels.and_then(|labels| labels.get(CONFIG_LABEL)).cloned(),
            generation: template_generation(daemon_set),
            is_rolled_out: has_all_pods(daemon_set),
        }
    }

    /// The hash does not cover the environment, which can hold a password, so the generation must
    /// match too. An edit that was undone leaves pods with an old one for good.
    fn made(&self, pod: &Member) -> bool {
        let has_generation = pod.template_generation == self.generation || self.is_rolled_out;
        pod.config_hash == self.config_hash && has_generation
    }
}
