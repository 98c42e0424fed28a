//! Tells from the agents' reports how delivery stands on each node.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use spoolship_crds::report::OutputReport;

use super::decide::Delivery;
use crate::fleet::{Agent, Holders, Phase, Role};

/// Younger events are in flight, or in an ordinary retry.
const BACKLOG_AGE_SECONDS: f64 = 10.0;
/// A destination that hangs gives no error until the output's timeout, which may be an hour.
const SILENCE: SignedDuration = SignedDuration::from_secs(30);

/// By the pod's uid and the output: the count of delivered events, and when it was first seen.
type Progress = HashMap<(String, String), (u64, Timestamp)>;

/// Remembers only outputs that have a backlog.
#[derive(Default)]
pub struct Survey(Progress);

impl Survey {
    /// Takes each pipeline's pods and spools. A node that is left out has neither.
    pub fn take(
        &mut self,
        pipelines: impl IntoIterator<Item = (Vec<Agent>, Arc<Holders>)>,
    ) -> BTreeMap<String, Delivery> {
        let earlier = std::mem::take(&mut self.0);
        let mut nodes = BTreeMap::<String, Delivery>::new();
        let mut note = |node: &String, delivery: Delivery| {
            let worst = nodes.entry(node.clone()).or_default();
            *worst = delivery.max(*worst);
        };
        for (agents, holders) in pipelines {
            let mut attended = HashSet::new();
            for agent in &agents {
                if let Some(node) = &agent.pod.node {
                    attended.insert(node);
                    note(node, self.judge(agent, &earlier));
                }
            }
            // Between two pods, the spool is still there.
            for node in holders.keys().filter(|node| !attended.contains(node)) {
                note(node, Delivery::Unsettled);
            }
        }
        nodes
    }

    /// An agent that has stopped answering is judged by its last answer.
    fn judge(&mut self, agent: &Agent, earlier: &Progress) -> Delivery {
        if agent.pod.role == Role::Remove || agent.pod.phase == Phase::Succeeded {
            return Delivery::CaughtUp;
        }
        let Some(reading) = &agent.reading else {
            return Delivery::Unsettled;
        };
        let behind = reading.report.outputs.iter().filter(|o| has_backlog(o));
        let deliveries = behind.map(|output| {
            let key = (agent.pod.uid.clone(), output.name.clone());
            let since = match earlier.get(&key) {
                Some(&(count, since)) if count == output.delivered_events => since,
                _ => reading.at,
            };
            self.0.insert(key, (output.delivered_events, since));
            if output.last_error.is_some() || reading.at.duration_since(since) >= SILENCE {
                Delivery::Stalled
            } else {
                Delivery::Unsettled
            }
        });
        deliveries.max().unwrap_or_default()
    }
}

fn has_backlog(output: &OutputReport) -> bool {
    let age = output.oldest_event_age_seconds;
    output.required && output.depth_events > 0 && age.is_none_or(|age| age >= BACKLOG_AGE_SECONDS)
}
