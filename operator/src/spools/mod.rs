//! Sees to it that no spool is stranded: keeps the ledger of nodes that hold one, drains those that
//! a pipeline leaves, and reports those that vanish.

mod deletion;
mod metrics;
mod plan;
mod site;
mod store;
mod survey;
#[cfg(test)]
mod tests;
mod words;

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde::Deserialize;
use spoolship_crds::ledger::Ledger;
use spoolship_crds::{ShipperPipeline, ShipperPipelineSpec};

use crate::build::{Templates, ledger_metadata};
use crate::error::Error;
use crate::fleet::{Holders, LastKnown};
use crate::reconcile::Context;
use crate::report::{self, Severity};
use crate::status;
use plan::{Goal, Notes, Plan, Planner};
use store::Store;

pub use deletion::{add_finalizer, wind_up};
pub use metrics::SpoolMetrics;

/// Until the pods and nodes have been listed, and while a plan waits for time to pass.
const SOON: Duration = Duration::from_secs(1);
/// Agents' answers change the counts without any watch noticing.
const COUNT_CHECK: Duration = Duration::from_secs(10);
const COUNT_CHECK_PER_NODE: Duration = Duration::from_millis(4);

/// By pipeline. A restart forgets it, which costs only time.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<String, Recollection>>);

#[derive(Default)]
struct Recollection {
    uid: Option<String>,
    notes: Notes,
    counts_stored_at: Option<Instant>,
    failing_since: Option<Instant>,
    /// Whether this operator watched the agents before the deletion.
    saw_it_collect: bool,
    /// When a discard last finished a node, and how many were then left.
    discard_progress: Option<(Instant, usize)>,
}

impl Memory {
    fn take(&self, object: &DynamicObject) -> Recollection {
        let known = self.all().remove(&object.name_any());
        let uid = object.uid();
        (known.filter(|known| known.uid == uid)).unwrap_or(Recollection {
            uid,
            ..Recollection::default()
        })
    }

    /// Returns for how long passes have been failing, if the last one did too.
    fn note_outcome(&self, object: &DynamicObject, has_failed: bool) -> Option<Duration> {
        let mut known = self.take(object);
        let before = known.failing_since.take();
        known.failing_since = has_failed.then(|| before.unwrap_or_else(Instant::now));
        self.all().insert(object.name_any(), known);
        before.map(|since| since.elapsed())
    }

    fn all(&self) -> MutexGuard<'_, HashMap<String, Recollection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For a pipeline that no longer exists.
pub fn forget(context: &Context, pipeline: &str) {
    context.spools.all().remove(pipeline);
    context.fleet.set_holders(pipeline, Holders::new());
    context.fleet.take_loss(pipeline);
    context.metrics.spools.forget(pipeline);
}

/// Looks after a pipeline that is not being deleted. Returns when to do so again, at the latest.
/// A failure here holds up nothing else, so it is reported rather than returned.
pub async fn tend(
    context: &Context,
    object: &DynamicObject,
    valid: Option<&ShipperPipeline>,
    daemon_set: Option<&DaemonSet>,
) -> Duration {
    let outcome = try_to_tend(context, object, valid, daemon_set).await;
    let failure = outcome.as_ref().err().filter(|error| !error.is_conflict());
    let failing_for = context.spools.note_outcome(object, failure.is_some());
    if let Some(error) = failure.filter(|_| failing_for.is_none()) {
        let note = format!("spools are not being looked after: {error}");
        report::event(context, object, Severity::Warning, "DrainBlocked", &note).await;
    }
    context
        .metrics
        .reconcile_errors
        .inc_by(failure.is_some().into());
    outcome.unwrap_or_else(|error| {
        if error.is_conflict() {
            SOON
        } else {
            COUNT_CHECK
        }
    })
}

async fn try_to_tend(
    context: &Context,
    object: &DynamicObject,
    valid: Option<&ShipperPipeline>,
    daemon_set: Option<&DaemonSet>,
) -> Result<Duration, Error> {
    if !context.fleet.is_listed() {
        return Ok(SOON);
    }
    let mut pass = Pass::begin(context, object, valid).await?;
    pass.memory.saw_it_collect = true;
    pass.ledger.deletion = None;
    let counts = daemon_set
        .filter(|it| status::is_observed(it))
        .and_then(|it| it.status.as_ref());
    let is_short_handed =
        counts.is_none_or(|it| it.current_number_scheduled < it.desired_number_scheduled);
    let (plan, is_whole) = pass.decide(Goal::Collect, is_short_handed).await?;
    for (nodes, reason, note) in [
        (
            &plan.deselected,
            "DrainingNode",
            "no longer has an agent; delivering its backlog",
        ),
        (
            &plan.drained,
            "NodeDrained",
            "is drained; its positions stay",
        ),
    ] {
        if !nodes.is_empty() {
            let note = format!("the spool on {} {note}", words::nodes(nodes));
            report::event(context, object, Severity::Normal, reason, &note).await;
        }
    }
    let is_done = pass.store.carry_out(&plan, &pass.templates).await? && is_whole;
    Ok(
        match (is_done && !plan.is_pending, pass.ledger.nodes.is_empty()) {
            (false, _) => SOON,
            (true, false) => pass.count_interval(),
            (true, true) => Duration::MAX,
        },
    )
}

/// One look at one pipeline's spools.
struct Pass<'a> {
    context: &'a Context,
    object: &'a DynamicObject,
    pipeline: ShipperPipeline,
    templates: Templates,
    store: Store<'a>,
    ledger: Ledger,
    memory: Recollection,
}

impl<'a> Pass<'a> {
    async fn begin(
        context: &'a Context,
        object: &'a DynamicObject,
        valid: Option<&ShipperPipeline>,
    ) -> Result<Self, Error> {
        let pipeline = valid.cloned().unwrap_or_else(|| salvage(object));
        let metadata = ledger_metadata(&pipeline, &context.settings);
        let store = Store::read(context, object.name_any(), metadata).await?;
        Ok(Self {
            context,
            object,
            templates: Templates::new(&pipeline, valid.is_some(), &context.settings),
            pipeline,
            ledger: store.stored.clone(),
            store,
            memory: context.spools.take(object),
        })
    }

    /// Plans, stores the ledger and reports the losses. Also says whether it saw every node.
    async fn decide(&mut self, goal: Goal, is_short_handed: bool) -> Result<(Plan, bool), Error> {
        let (context, name) = (self.context, self.object.name_any());
        let (sites, is_whole) =
            survey::sites(context, &name, &self.ledger, &self.templates).await?;
        let notes = self.memory.notes.clone();
        let planner = Planner {
            goal,
            is_short_handed,
            can_drain: self.templates.config_map.is_some(),
            now: Timestamp::now(),
            ledger: &mut self.ledger,
            notes: &mut self.memory.notes,
        };
        let plan = planner.plan(&sites);
        self.update_counts();
        let losses = [
            (&plan.vanished, "node_gone", "NodeLost", "disappeared"),
            (
                &plan.discarded,
                "discarded",
                "SpoolDiscarded",
                "was discarded",
            ),
        ];
        // While the ledger still has the nodes, so that a crash repeats the Event and never omits it.
        for (spools, _, reason, fate) in losses {
            self.report_loss(spools, reason, fate).await;
        }
        // Before any pod is touched, since a finished pod is the only other record of its work.
        let written = self.store.write(&self.ledger).await;
        written.inspect_err(|_| self.memory.notes = notes)?;

        let notes = &self.memory.notes;
        let holders = self
            .ledger
            .undrained()
            .map(|(node, entry)| (node.clone(), plan::last_known(entry, notes.get(node))));
        context.fleet.set_holders(&name, holders.collect());
        context.metrics.spools.set_draining(&name, plan.waits.len());
        for (spools, label, ..) in losses {
            context.metrics.spools.count_abandoned(&name, label, spools);
        }
        Ok((plan, is_whole))
    }

    fn count_interval(&self) -> Duration {
        COUNT_CHECK + COUNT_CHECK_PER_NODE * self.ledger.nodes.len() as u32
    }

    fn update_counts(&mut self) {
        let interval = self.count_interval() - SOON;
        let is_due = (self.memory.counts_stored_at).is_none_or(|at| at.elapsed() >= interval);
        if !is_due && self.ledger == self.store.stored {
            return;
        }
        for (name, entry) in &mut self.ledger.nodes {
            if let Some(counts) = self.memory.notes.get(name).and_then(|note| note.to_store) {
                let stored = (entry.queued_events, entry.dead_letters);
                (entry.queued_events, entry.dead_letters) = (
                    counts.queued_events,
                    counts.dead_letters.or(entry.dead_letters),
                );
                if stored != (entry.queued_events, entry.dead_letters) {
                    self.memory.counts_stored_at = Some(Instant::now());
                }
            }
        }
    }

    async fn report_loss(&self, spools: &[(String, LastKnown)], reason: &str, fate: &str) {
        if spools.is_empty() {
            return;
        }
        let (context, object) = (self.context, self.object);
        let nodes = words::nodes(spools.iter().map(|(node, _)| node));
        let note = format!(
            "the spool on {nodes} {fate} with {}, as last known",
            words::held(spools)
        );
        report::data_lost(context, object, &note);
        report::event(context, object, Severity::Warning, reason, &note).await;
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        (self.context.spools.all())
            .insert(self.object.name_any(), std::mem::take(&mut self.memory));
    }
}

/// What can still be read of an invalid pipeline, which is enough to find and remove its spools.
fn salvage(object: &DynamicObject) -> ShipperPipeline {
    let (given, mut spec) = (&object.data["spec"], ShipperPipelineSpec::default());
    if let Some(folder) = given["spool"]["hostPath"].as_str() {
        spec.spool.host_path = folder.into();
    }
    spec.agent = Deserialize::deserialize(&given["agent"]).unwrap_or_default();
    let mut pipeline = ShipperPipeline::new(&object.name_any(), spec);
    pipeline.metadata.uid = object.uid();
    pipeline
}
