//! Work on many nodes at once, and the account of those that it missed.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};

use futures::{Stream, StreamExt, stream};

use crate::agents::Node;
use crate::cluster::Cluster;
use crate::error::Error;
use crate::exec::{Invocation, Remote};
use crate::text::{counted, print};
use crate::troubles::merged_errors;

/// Each holds a connection of its own to the API server.
const CONCURRENT_COMMANDS: usize = 32;

/// The results as they come.
pub fn on_each<'a, T, F: Future<Output = T>>(
    nodes: impl IntoIterator<Item = &'a Node>,
    work: impl Fn(&'a Node) -> F,
) -> impl Stream<Item = (&'a Node, T)> {
    let started = stream::iter(nodes).map(move |node| {
        let work = work(node);
        async move { (node, work.await) }
    });
    started.buffer_unordered(CONCURRENT_COMMANDS)
}

/// The nodes that are missing from a result, by cause.
#[derive(Default)]
pub struct Misses(BTreeMap<Error, BTreeSet<String>>);

impl Misses {
    pub fn add(&mut self, node: &str, error: Error) {
        self.0.entry(error).or_default().insert(node.into());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets a cause, unless all nodes that ran the command gave it.
    pub fn excuse(&mut self, nodes: &[Node], is_excused: impl Fn(&Error) -> bool) {
        if self.count() < nodes.len() {
            self.0.retain(|error, _| !is_excused(error));
        }
    }

    /// Each cause with its nodes. Errors that differ only in details are one cause.
    pub fn causes(&self) -> Vec<String> {
        let by_node = self.by_node();
        let errors = by_node.iter().map(|(node, error)| (*node, "", &**error));
        merged_errors(errors)
    }

    /// Each node with its cause.
    pub fn by_node(&self) -> BTreeMap<&str, String> {
        let pairs = self
            .0
            .iter()
            .flat_map(|(error, nodes)| nodes.iter().map(move |node| (&**node, error.to_string())));
        pairs.collect()
    }

    /// An error unless all `total` nodes are in the result.
    pub fn check(&self, total: usize) -> Result<(), Error> {
        let mut errors = self.0.keys();
        match errors.next() {
            None => Ok(()),
            // No node took the arguments.
            Some(error @ Error::Usage(_)) if self.count() == total => Err(error.clone()),
            Some(_) => Err(Error::Partial {
                summary: format!(
                    "incomplete on {} of {}",
                    self.count(),
                    counted(total as u64, "node")
                ),
                causes: self.causes(),
            }),
        }
    }

    fn count(&self) -> usize {
        self.0.values().map(BTreeSet::len).sum()
    }
}

/// Prints the lines that a command gives on each node, as `render` words them, up to `limit` in all.
pub async fn print_lines(
    cluster: &Cluster,
    nodes: &[Node],
    invocation: Invocation,
    limit: Option<usize>,
    render: impl Fn(&Node, &[&str]) -> Result<String, Error>,
) -> Result<Misses, Error> {
    let invocation = invocation.with("limit", limit);
    let (remaining, mut misses) = (Cell::new(limit.unwrap_or(usize::MAX)), Misses::default());
    // Held from rendering to printing, so that a table's titles come first.
    let turn = tokio::sync::Mutex::new(());
    let copy = async |node| {
        let mut remote = Remote::start(cluster, node, &invocation).await?;
        while let Some(text) = remote.lines().await? {
            let _turn = turn.lock().await;
            let lines: Vec<_> = text.lines().take(remaining.get()).collect();
            print(render(node, &lines)?).await?;
            remaining.set(remaining.get() - lines.len());
            if remaining.get() == 0 {
                return Ok(());
            }
        }
        remote.finish().await
    };
    // These are named even if the limit is reached before their turn.
    for node in nodes {
        if let Some(absence) = node.absence() {
            misses.add(&node.name, absence);
        }
    }
    let mut results = on_each(nodes, &copy);
    while let Some((node, result)) = results.next().await {
        match result {
            Ok(()) if remaining.get() == 0 => break,
            Ok(()) => {}
            Err(Error::ClosedPipe) => return Err(Error::ClosedPipe),
            Err(error) => misses.add(&node.name, error),
        }
    }
    Ok(misses)
}
