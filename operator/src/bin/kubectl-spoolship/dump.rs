//! `kubectl spoolship dump`.

use crate::agents::{self, Node};
use crate::cli::DumpArgs;
use crate::cluster::Cluster;
use crate::error::Error;
use crate::exec::Invocation;
use crate::fan_out::print_lines;
use crate::text::safe_json;

pub async fn run(cluster: &Cluster, args: &DumpArgs) -> Result<(), Error> {
    let nodes = agents::select(cluster, &args.pipeline, args.node.as_deref()).await?;
    let invocation = Invocation::new(&["spool", "dump"])
        .with("namespace", &args.namespace)
        .with("pod", &args.pod)
        .with("output", &args.output)
        .with("since", &args.since)
        .with("until", &args.until);
    let render = |_: &Node, lines: &[&str]| Ok(lines.iter().map(|l| safe_json(l) + "\n").collect());
    let misses = print_lines(cluster, &nodes, invocation, args.limit, render).await?;
    misses.check(nodes.len())
}
