//! `spoolship explain`: what this node has of one pod. It changes nothing.

mod backlog;
mod trial;

use std::sync::Arc;

use spoolship_crds::explain::PodTrace;
use spoolship_spool::LocalDisk;
use spoolship_spool::inspect::Snapshot;

use super::{load_manifest, print};
use crate::cli::ExplainArgs;
use crate::error::Error;
use crate::input::tail::Inquiry;
use crate::pipeline::spool_folder;

pub fn explain(args: &ExplainArgs) -> Result<(), Error> {
    let (spec, data_dir) = (load_manifest(&args.file)?.spec, &args.data.data_dir);
    let snapshot = Snapshot::take(Arc::new(LocalDisk::existing(&spool_folder(data_dir))?))?;
    let pod = (args.pod.0.as_str(), args.pod.1.as_str());
    let mut trace = PodTrace::default();
    for inquiry in Inquiry::into_pod(pod, &spec.inputs, snapshot.positions())? {
        let mut container = inquiry.trace();
        let trial = inquiry.sample()?.map(|sample| trial::run(&sample, &spec));
        container.trial = trial.transpose()?;
        trace.containers.push(container);
    }
    let mut search = backlog::Search::new(pod, &spec.outputs);
    search.in_dead_letters(data_dir)?;
    search.in_spool(&snapshot)?;
    (trace.outputs, trace.is_partial) = search.finish();
    print(format_args!("{:#}", serde_json::json!(trace)))
}
