//! The command line.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use spoolship_crds::parse_duration;

/// Ships logs through a crash-safe queue on disk.
#[derive(Parser)]
#[command(name = "spoolship", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a pipeline on this machine
    Run(RunArgs),
    /// Check a manifest without running it
    Check(CheckArgs),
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
pub struct ReportArgs {
    /// The form of the report
    #[arg(short = 'o', long = "output", value_enum, default_value_t = ReportFormat::Text)]
    pub format: ReportFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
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
