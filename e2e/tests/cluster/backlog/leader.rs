//! Two operators, of which one acts.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use spoolship_e2e::audit;
use spoolship_e2e::kubectl::{container_id, is_ready, text};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::operator::{self, leader, metric_of};
use spoolship_e2e::wait::wait_for;

use crate::Test;
use crate::operator::pipeline::{IN_NAMESPACE, Pipeline};

pub const TESTS: &[Test] = &[(
    "a_frozen_killed_or_evicted_leader_is_replaced",
    a_frozen_killed_or_evicted_leader_is_replaced,
)];

const LEASE_SECONDS: i64 = 15;

fn a_frozen_killed_or_evicted_leader_is_replaced(lab: &Lab) -> Result<()> {
    // Without agents, nothing but this test gives the operators cause to write.
    let nowhere = json!({"agent": {"nodeSelector": {"absent": "label"}}});
    let pipeline = Pipeline::create(lab, "led", nowhere)?;
    let mut edits = 0;
    let mut is_served = || {
        edits += 1;
        pipeline.edit(json!({"agent": {"maxUnavailable": edits}}))?;
        pipeline.wait_for_reason("NoNodes", "")
    };
    is_served()?;
    let (first, standby) = replicas(lab)?;
    let reconciles = metric_of(lab, name(&standby)?, "reconcile_duration_seconds_count")?;
    ensure!(reconciles == 0.0, "the standby has reconciled");

    signal(lab, &first, "STOP")?;
    let earlier = audit::writes(lab);
    let served = is_served();
    signal(lab, &first, "CONT")?;
    served?;
    ensure!(leader(lab)? == name(&standby)?, "the standby does not lead");
    wait_for_restart(lab, &first)?;
    let (second, _) = replicas(lab)?;
    let writes = audit::writes(lab)?.split_off(earlier?.len());
    let has_written = |pod: &Value| writes.iter().any(|w| pod["metadata"]["name"] == w.pod);
    ensure!(has_written(&second) && !has_written(&first), "{writes:#?}");

    signal(lab, &second, "KILL")?;
    is_served()?;
    wait_for_restart(lab, &second)?;

    let (third, _) = replicas(lab)?;
    let before = wait_for("the budget to allow an eviction", || {
        let before = Timestamp::now();
        evict(lab, name(&third)?).map(|()| before)
    })?;
    is_served()?;
    let lease = lab.get(&["lease/spoolship-operator", IN_NAMESPACE])?;
    let acquired: Timestamp = text(&lease, "/spec/acquireTime")?.parse()?;
    let (fourth, _) = replicas(lab)?;
    ensure!(name(&fourth)? != name(&third)?, "it was not evicted");
    let waited = acquired.duration_since(before).as_secs();
    // A Lease that is left to expire was renewed at most two seconds earlier.
    ensure!(
        waited < LEASE_SECONDS - 3,
        "the handover took {waited} seconds"
    );
    Ok(())
}

/// The leader and the standby, once both are ready and know which they are.
fn replicas(lab: &Lab) -> Result<(Value, Value)> {
    wait_for("a leader and a standby", || {
        let holder = leader(lab)?;
        let mut pods = lab.list(&["pods", operator::PODS, IN_NAMESPACE])?;
        pods.sort_by_key(|pod| pod["metadata"]["name"] != holder);
        let [leader, standby] = <[Value; 2]>::try_from(pods).ok().context("not two pods")?;
        for (pod, leads) in [(&leader, 1.0), (&standby, 0.0)] {
            let name = name(pod)?;
            ensure!(is_ready(pod), "{name} is not ready");
            ensure!(metric_of(lab, name, "leader")? == leads, "{name} is wrong");
        }
        Ok((leader, standby))
    })
}

fn name(pod: &Value) -> Result<&str> {
    text(pod, "/metadata/name")
}

fn container(pod: &Value) -> Result<String> {
    container_id(&pod["status"]["containerStatuses"][0])
}

fn signal(lab: &Lab, pod: &Value, signal: &str) -> Result<()> {
    lab.signal(text(pod, "/spec/nodeName")?, &container(pod)?, signal)
}

fn wait_for_restart(lab: &Lab, pod: &Value) -> Result<()> {
    wait_for("the former leader to restart", || {
        let now = lab.get(&["pod", name(pod)?, IN_NAMESPACE])?;
        ensure!(container(&now)? != container(pod)?, "it has not");
        Ok(())
    })
}

/// As `kubectl drain` does.
fn evict(lab: &Lab, pod: &str) -> Result<()> {
    let url = format!("/api/v1/namespaces/spoolship/pods/{pod}/eviction");
    let body = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let create = ["create", "--raw", &url, "--filename=-"];
    lab.kubectl_with_input(&create, &body.to_string()).map(drop)
}
