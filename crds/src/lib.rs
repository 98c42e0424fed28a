//! The `ShipperPipeline` resource: types, defaults and validation.
//!
//! The types carry their own schema. The CRD is generated from it, and [`parse_manifest`] checks
//! files against it, so a bound or a text format is written once. Only rules that compare values
//! exist twice: as CEL in `schema::rules`, and as code in `validate`.
//!
//! What else the agent, the operator and the kubectl plugin must agree on is here too: names and
//! paths, the [`ledger`], and the answers in [`report`] and [`explain`].

pub mod avro;
mod crd;
pub mod explain;
mod globs;
pub mod ledger;
mod manifest;
mod placement;
mod regexes;
pub mod report;
mod schema;
mod spec;
mod status;
mod template;
mod terminal;
mod times;
mod units;
mod validate;
mod yaml;

pub use crd::crd_yaml;
pub use globs::{GlobError, compile_globs, fixed_folder};
pub use manifest::{MAX_MANIFEST_BYTES, ManifestError, parse_manifest};
pub use placement::node_of;
pub use regexes::{RegexError, compile_regex, compile_regex_set};
pub use schema::spec_schema;
pub use spec::*;
pub use status::{
    AgentCounts, Backlog, Columns, Figures, Loss, NodeBacklog, OutputBacklog, ShipperPipelineStatus,
};
pub use template::{TemplateError, TemplatePart, is_template, parse_template};
pub use terminal::printable;
pub use times::{TimeError, TimeFormat, parse_time_zone};
pub use units::{UnitError, parse_duration, parse_quantity, parse_quantity_millis};
pub use validate::{Problem, Problems};

/// The agent's container, whose logs agents skip by default.
pub const AGENT_CONTAINER_NAME: &str = "spoolship-agent";
/// Where an agent's pod serves its metrics and probes.
pub const AGENT_METRICS_PORT: i32 = 9598;
/// The variable that holds the agent's node. Unset outside a cluster.
pub const NODE_NAME_ENV: &str = "SPOOLSHIP_NODE_NAME";
/// The variable that holds the namespace in which agents run.
pub const NAMESPACE_ENV: &str = "SPOOLSHIP_NAMESPACE";
/// The label that names the pipeline on everything that the operator makes.
pub const PIPELINE_LABEL: &str = "spoolship.dev/pipeline";
/// The label on what the operator makes to look after spools. The DaemonSet's pods lack it.
pub const ROLE_LABEL: &str = "spoolship.dev/role";
/// The values of [`ROLE_LABEL`].
pub mod role {
    /// A second agent, which reads a node's logs while the DaemonSet's pod is replaced.
    pub const BRIDGE: &str = "bridge";
    /// Keeps autoscalers from a node whose delivery has stalled. It is no agent.
    pub const PROTECT: &str = "protect";
    /// Delivers what a node's spool still holds, and serves all that an agent serves meanwhile.
    pub const DRAIN: &str = "drain";
    /// Deletes a node's spool.
    pub const REMOVE: &str = "remove";
    /// The ConfigMap with the [`Ledger`](crate::ledger::Ledger).
    pub const LEDGER: &str = "ledger";
}
/// The annotation with which a pod opts out of collection.
pub const EXCLUDE_ANNOTATION: &str = "spoolship.dev/exclude";
/// The annotation with which a pod chooses its multiline preset.
pub const MULTILINE_ANNOTATION: &str = "spoolship.dev/multiline";
/// Where an agent's pod has its manifest.
pub const AGENT_CONFIG_DIR: &str = "/etc/spoolship";
/// The manifest's name in that folder.
pub const AGENT_CONFIG_FILE: &str = "pipeline.yaml";
/// Where an agent's pod has its spool.
pub const AGENT_DATA_DIR: &str = "/var/lib/spoolship";
/// Where an agent's pod has the Secrets that its manifest names, each in a folder of that name.
pub const AGENT_SECRETS_DIR: &str = "/run/spoolship/secrets";
/// The same for ConfigMaps.
pub const AGENT_CONFIG_MAPS_DIR: &str = "/run/spoolship/configmaps";
