use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::SELinuxOptions;

/// Runs a DaemonSet of Spoolship agents for each ShipperPipeline.
#[derive(clap::Parser)]
#[command(name = "spoolship-operator", version)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    /// `None` with a command.
    #[command(flatten)]
    pub settings: Option<Settings>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Do nothing until stopped, as a node's protection pod does
    Idle,
}

#[derive(Clone, Debug, clap::Args)]
pub struct Settings {
    /// The namespace in which agents run
    #[arg(long)]
    pub namespace: String,
    /// The agents' image, unless a pipeline names another
    #[arg(long, value_name = "IMAGE")]
    pub agent_image: String,
    /// When that image is pulled
    #[arg(long, value_name = "POLICY", default_value = "IfNotPresent", value_parser = ["Always", "IfNotPresent", "Never"])]
    pub agent_image_pull_policy: String,
    /// A Secret to pull the agents' image with; may be repeated
    #[arg(long = "agent-image-pull-secret", value_name = "NAME")]
    pub agent_image_pull_secrets: Vec<String>,
    /// The agents' service account
    #[arg(long, value_name = "NAME", default_value = "spoolship-agent")]
    pub agent_service_account: String,
    /// The agents' priority class, unless a pipeline names another
    #[arg(long, value_name = "NAME")]
    pub agent_priority_class: Option<String>,
    /// Give agents the class system-node-critical instead, wherever the cluster admits it
    #[arg(long)]
    pub agent_node_critical: bool,
    /// The agents' SELinux context, as in a pod, unless a pipeline has its own
    #[arg(long, value_name = "JSON", value_parser = |text: &str| serde_json::from_str::<SELinuxOptions>(text))]
    pub agent_selinux_options: Option<SELinuxOptions>,
    /// Where Docker keeps its containers' logs on a node. Agents that read containers mount it
    #[arg(long, value_name = "DIR")]
    pub agent_docker_logs: Option<PathBuf>,
    /// Act only while holding the namespace's Lease under this name, which no other running
    /// operator may have. Without it, this must be the only operator
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub leader_identity: Option<String>,
    /// Annotate the agents' pods with prometheus.io/scrape, port and path
    #[arg(long)]
    pub agent_scrape_annotations: bool,
    /// Keep autoscalers from a node whose delivery has stalled, for at most this long
    #[arg(long, value_name = "DURATION", value_parser = spoolship_crds::parse_duration)]
    pub node_protection: Option<Duration>,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9599")]
    pub listen: SocketAddr,
}
