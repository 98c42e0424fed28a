//! `kubectl spoolship dead-letters`.

mod interrupt;
mod list;
mod purge;
mod replay;

use crate::agents::{self, Node};
use crate::cli::{DeadLettersArgs, Verb};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::exec::Invocation;
use crate::fan_out::Misses;

/// What the three commands work on.
struct Scope<'a> {
    cluster: &'a Cluster,
    nodes: &'a [Node],
    args: &'a DeadLettersArgs,
}

pub async fn run(cluster: &Cluster, pipeline: &str, args: &DeadLettersArgs) -> Result<(), Error> {
    let nodes = &agents::select(cluster, pipeline, args.node.as_deref()).await?;
    let scope = Scope {
        cluster,
        nodes,
        args,
    };
    match &args.verb {
        None => list::run(&scope, None).await,
        Some(Verb::List(args)) => list::run(&scope, args.limit).await,
        Some(Verb::Replay(args)) => replay::run(&scope, args).await,
        Some(Verb::Purge(args)) => purge::run(&scope, args).await,
    }
}

impl Scope<'_> {
    /// The agent's command with the user's filters.
    fn invocation(&self, command: &[&str]) -> Invocation {
        self.invocation_until(command, self.args.until.as_ref())
    }

    fn invocation_until(&self, command: &[&str], until: Option<&String>) -> Invocation {
        Invocation::new(&[&["dead-letters"], command].concat())
            .with("format", ["json"])
            .with("output", &self.args.output)
            .with("reason", &self.args.reason)
            .with("id", &self.args.ids)
            .with("until", until)
    }

    /// An output that has left the spec is known only to the nodes that have letters of it.
    fn excuse_former_output(&self, misses: &mut Misses) {
        if let Some(output) = &self.args.output {
            let words = format!("there is no output named {output:?}");
            let is_unaware =
                |error: &Error| matches!(error, Error::Usage(w) if w.starts_with(&words));
            misses.excuse(self.nodes, is_unaware);
        }
    }
}
