use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the operator last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ShipperPipelineStatus {
    /// The generation of the spec that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready is true when every selected node runs an available agent with the current spec.
    /// Delivering is true when the required outputs acknowledge events under that spec. The others
    /// are Reconciling, Stalled, InputFailing, OutputFailing, SpoolFull, SpoolCapacityLow, DataLost
    /// and AgentsUnreachable.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// Counts of agents. Absent while they are unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agents: Option<AgentCounts>,
    /// What the agents hold. Absent while nothing is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backlog: Option<Backlog>,
    /// Absent until something is lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loss: Option<Loss>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AgentCounts {
    /// Nodes that should run an agent.
    pub desired: i32,
    /// Nodes whose agent is ready.
    pub ready: i32,
    /// Nodes whose agent has the last spec that was applied.
    pub updated: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Backlog {
    /// When the oldest answer in these figures was given. Renewed every 5 minutes if nothing changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gathered_time: Option<Time>,
    /// Nodes whose agent's answer is in the figures.
    pub reporting_nodes: i64,
    /// Nodes that have a spool or should have an agent, and are not in the figures.
    pub unknown_nodes: i64,
    /// Those of the unknown nodes whose agent should answer and does not.
    pub unreachable_nodes: i64,
    #[serde(flatten)]
    pub figures: Figures,
    /// The figures as kubectl shows them: 12+ is at least 12, and ? is unknown.
    pub columns: Columns,
    /// The figures of each output, the deepest first. At most 32.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<OutputBacklog>,
    /// At most 5 nodes that have a problem or a backlog, the worst first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub worst_nodes: Vec<NodeBacklog>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Figures {
    /// Events that wait to be delivered. Absent if unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queued_events: Option<i64>,
    /// The age of the oldest of them. Absent if unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_event_age_seconds: Option<i64>,
    /// Rejected events that wait to be replayed or purged. Absent if unknown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dead_letters: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Columns {
    /// Queued events.
    pub queued: String,
    /// The oldest event's age.
    pub oldest: String,
    /// Dead letters.
    pub dead_letters: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct OutputBacklog {
    /// The output's name. A former output is listed while it has dead letters.
    pub name: String,
    #[serde(flatten)]
    pub figures: Figures,
    /// Reporting nodes on which it fails.
    pub failing_nodes: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeBacklog {
    /// The node's name.
    pub name: String,
    /// If false, the node's figures are the last known, and are not in the totals.
    pub reporting: bool,
    #[serde(flatten)]
    pub figures: Figures,
    /// Why it does not report, why its inputs are paused, or an output's or input's error.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Loss {
    /// Events that the present spools have lost in their lives, purged dead letters aside.
    pub events: i64,
    /// Likewise in bytes. Of unread files, only bytes are known.
    pub bytes: i64,
    /// How often a file vanished that may have held more than is known.
    pub gaps: i64,
    /// When the operator last learned of a loss. DataLost is true for an hour from then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_seen_time: Option<Time>,
}
