//! The command line.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use spoolship_crds::{explain, parse_duration};

use crate::dead_letters::Filter;

/// Ships logs through a crash-safe queue on disk.
#[derive(Parser)]
#[command(name = "spoolship", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// For the kubectl plugin: end with standard input, and write empty lines to standard error
    #[arg(long, hide = true)]
    pub attached: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a pipeline on this machine
    Run(RunArgs),
    /// Check a manifest without running it
    Check(CheckArgs),
    /// Deliver a stopped agent's backlog to a manifest's outputs, with the inputs off
    Drain(DrainArgs),
    /// Deliver the backlog, wait until no dead letter is left, and mark the spool as drained
    Retire(RetireArgs),
    /// Say, as JSON, how far a pod's files are read, what is filtered and what waits
    Explain(ExplainArgs),
    /// Look into a spool, or mend it
    #[command(subcommand)]
    Spool(SpoolCommand),
    /// List, replay or discard the events that an output rejected
    #[command(subcommand)]
    DeadLetters(DeadLettersCommand),
}

#[derive(Subcommand)]
pub enum DeadLettersCommand {
    /// Show dead letters, oldest first; -o json prints each whole, one a line
    List(ListArgs),
    /// Send dead letters again, and remove those that are delivered; exit 1 if any could not be
    Replay(ReplayArgs),
    /// Discard dead letters for good, and count them as lost
    Purge(PurgeArgs),
}

#[derive(Subcommand)]
pub enum SpoolCommand {
    /// Show the segments, the cursors, the backlog and the files' positions
    Status(SpoolReportArgs),
    /// Print undelivered events as JSON lines
    Dump(DumpArgs),
    /// Check every frame; exit 1 on damage
    Verify(SpoolReportArgs),
    /// Count what damage has cost, and mend the files; the agent must be stopped
    Repair(RepairArgs),
    /// Delete a spool that `retire` has drained, with its dead letters and its data folder
    Remove(RemoveArgs),
}

#[derive(Args)]
pub struct RunArgs {
    /// A ShipperPipeline manifest, or - for standard input
    pub file: PathBuf,
    /// The folder that holds the spool; created if missing
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
    /// Where to serve /metrics, /healthz, /readyz and /status; a bare port means loopback
    /// [default: 127.0.0.1:9598, and nowhere with --once]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// Read what the files hold now, deliver it, and exit
    #[arg(long)]
    pub once: bool,
    /// With --once, exit 1 after this long and leave the rest spooled
    #[arg(long, value_name = "DURATION", requires = "once", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct CheckArgs {
    /// A ShipperPipeline manifest, or - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Args)]
pub struct DrainArgs {
    /// A ShipperPipeline manifest, or - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub data: DataDir,
    /// Exit 1 after this long and leave the rest spooled
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    pub timeout: Option<Duration>,
}

#[derive(Args)]
pub struct RetireArgs {
    /// A ShipperPipeline manifest, or - for standard input
    pub file: PathBuf,
    #[command(flatten)]
    pub data: DataDir,
    /// Where to serve /metrics, /healthz, /readyz and /status; a bare port means loopback
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    pub listen: Option<SocketAddr>,
    /// First read the files to where they end now, unless a run with this token has done so
    #[arg(long, value_name = "TOKEN", value_parser = NonEmptyStringValueParser::new())]
    pub finish_files: Option<String>,
}

#[derive(Args)]
pub struct ExplainArgs {
    /// The manifest that the agent runs, or - for standard input
    pub file: PathBuf,
    /// The pod to look for
    #[arg(value_name = "NAMESPACE/POD", value_parser = explain::parse_pod)]
    pub pod: (String, String),
    #[command(flatten)]
    pub data: DataDir,
    /// The report is always JSON; accepted like that of the other reports
    #[arg(short = 'o', value_parser = ["json"], hide = true)]
    pub format: Option<String>,
}

#[derive(Args)]
pub struct RemoveArgs {
    #[command(flatten)]
    pub data: DataDir,
    /// Delete it even if it holds undelivered events or dead letters
    #[arg(long)]
    pub discard: bool,
}

#[derive(Args)]
pub struct DataDir {
    /// The agent's data folder
    #[arg(long, value_name = "DIR")]
    pub data_dir: PathBuf,
}

#[derive(Args)]
pub struct SpoolReportArgs {
    #[command(flatten)]
    pub data: DataDir,
    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Args)]
pub struct DumpArgs {
    #[command(flatten)]
    pub data: DataDir,
    /// Only what this output has not acknowledged [default: what any output has not]
    #[arg(long, value_name = "NAME")]
    pub output: Option<String>,
    /// Only the events of pods in this namespace
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// Only the events of pods with this name
    #[arg(long, value_name = "NAME")]
    pub pod: Option<String>,
    /// Only events from this time on: 2026-01-02T03:04:05Z, or 15m for that long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<i128>,
    /// Only events before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<i128>,
    /// Stop after this many events
    #[arg(long, visible_alias = "count", value_name = "COUNT")]
    pub limit: Option<usize>,
    /// Events are always JSON; accepted like that of the other reports
    #[arg(short = 'o', value_parser = ["json"], hide = true)]
    pub format: Option<String>,
}

#[derive(Args)]
pub struct RepairArgs {
    #[command(flatten)]
    pub spool: SpoolReportArgs,
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
    /// Give up the blocks that the disk cannot read, instead of failing on them
    #[arg(long, conflicts_with = "dry_run")]
    pub discard_unreadable: bool,
}

#[derive(Args)]
pub struct ListArgs {
    #[command(flatten)]
    pub data: DataDir,
    #[command(flatten)]
    pub filter: Filter,
    /// Stop after this many dead letters
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    pub data: DataDir,
    #[command(flatten)]
    pub filter: Filter,
    /// Send to this output [default: the one that rejected the event]
    #[arg(long, value_name = "OUTPUT")]
    pub to: Option<String>,
    /// Give an output up after this long without progress
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    pub timeout: Duration,
    /// The manifest to use when no agent is running [default: that of the last run]
    #[arg(long, value_name = "FILE")]
    pub manifest: Option<PathBuf>,
    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Args)]
pub struct PurgeArgs {
    #[command(flatten)]
    pub data: DataDir,
    #[command(flatten)]
    pub filter: Filter,
    /// Discard every dead letter without asking, even on a terminal
    #[arg(long, conflicts_with_all = ["output", "reason", "ids", "until"])]
    pub all: bool,
    /// Only count what would be discarded
    #[arg(long)]
    pub dry_run: bool,
    /// Discard nothing, and exit 1, if more than this many match
    #[arg(long, value_name = "COUNT")]
    pub at_most: Option<u64>,
    #[command(flatten)]
    pub report: ReportArgs,
}

#[derive(Args)]
pub struct ReportArgs {
    /// The form of the report
    #[arg(short = 'o', long = "format", value_enum, default_value_t = ReportFormat::Text)]
    pub format: ReportFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
}

/// Nanoseconds since the Unix epoch.
pub fn parse_time(text: &str) -> Result<i128, String> {
    match (text.parse::<jiff::Timestamp>(), parse_duration(text)) {
        (Ok(time), _) => Ok(time.as_nanosecond()),
        (_, Ok(ago)) => Ok(i128::from(crate::clock::now_ns()) - ago.as_nanos() as i128),
        _ => Err(
            "write a time with its zone, such as 2026-01-02T03:04:05Z, or a duration such as 15m"
                .into(),
        ),
    }
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.strip_prefix(':').unwrap_or(text).parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let addresses = text.to_socket_addrs().ok();
    addresses
        .and_then(|addresses| addresses.min_by_key(SocketAddr::is_ipv6))
        .ok_or_else(|| "write a port, or an address such as 0.0.0.0:9598".to_owned())
}
