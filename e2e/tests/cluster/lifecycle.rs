//! An ordinary day in a cluster: upgrades, edits, full nodes and unusual ones. These tests have a lab
//! of their own.

use anyhow::Result;
use serde_json::Value;
use spoolship_e2e::lab::Lab;

use crate::operator::pipeline::IN_NAMESPACE;

pub mod clients;
pub mod handover;
pub mod nodes;
pub mod refusals;
pub mod small_node;

fn bridges(lab: &Lab) -> Result<Vec<Value>> {
    lab.list(&["pods", "--selector=spoolship.dev/role=bridge", IN_NAMESPACE])
}
