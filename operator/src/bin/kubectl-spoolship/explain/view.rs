//! An explanation in words.

use std::fmt::Display;

use spoolship_crds::explain::{ContainerTrace, FileTrace, OutputTrace, Trial, Verdict};
use spoolship_crds::report::AgentReport;

use super::{Explanation, NodePart, PipelinePart};
use crate::text::{age, counted, printable, size};

const MAX_LINE_CHARACTERS: usize = 1200;

#[derive(Default)]
struct Page(String);

pub(super) fn text(explanation: &Explanation) -> String {
    let (mut page, Explanation { namespace, pod, .. }) = (Page::default(), explanation);
    let state = match (&explanation.node, explanation.exists) {
        (Some(node), _) => format!("is on {node}"),
        (None, true) => "is on no node yet, so it has no logs".into(),
        (None, false) => "does not exist".into(),
    };
    page.line(0, format_args!("The pod {namespace}/{pod} {state}."));
    if explanation.pipelines.is_empty() {
        page.line(0, "There is no pipeline.");
    }
    for pipeline in &explanation.pipelines {
        page.pipeline(pipeline, explanation);
    }
    page.0
}

impl Page {
    fn line(&mut self, depth: usize, text: impl Display) {
        let text = printable(&text.to_string(), MAX_LINE_CHARACTERS);
        self.0.extend(["  ".repeat(depth), text, "\n".into()]);
    }

    fn pipeline(&mut self, pipeline: &PipelinePart, whole: &Explanation) {
        let deleted = if pipeline.is_being_deleted {
            ", being deleted"
        } else {
            ""
        };
        self.0.push('\n');
        self.line(0, format_args!("Pipeline {}{deleted}", pipeline.name));
        if let Some(error) = &pipeline.error {
            self.line(1, format_args!("Unknown: {error}"));
        }
        for (container, verdict) in &pipeline.selection {
            self.verdict(container, verdict);
        }
        let is_selected = pipeline
            .selection
            .values()
            .any(|it| !matches!(it, Verdict::PassedOver(_)));
        match (&whole.node, &pipeline.nodes[..]) {
            (Some(node), []) if is_selected => self.line(
                1,
                format_args!("But it has no agent on {node}: check nodeSelector, affinity and tolerations in spec.agent"),
            ),
            (_, []) if !whole.exists => self.line(1, "No node holds anything of the pod"),
            (_, nodes) => {
                for node in nodes.iter().filter(|node| is_selected || has_news(node)) {
                    self.node(node, pipeline);
                }
            }
        }
    }

    fn verdict(&mut self, container: &str, verdict: &Verdict) {
        let words = match verdict {
            Verdict::Read(input) => format!("is selected by the input {input}"),
            Verdict::ReadAsFiles(input) => format!("is read as plain files by the input {input}"),
            Verdict::Unknown(input) => format!(
                "is selected by the input {input} if the namespace's labels match, which takes the right to get namespaces"
            ),
            Verdict::PassedOver(reasons) => format!("is not selected: {}", reasons.join("; ")),
        };
        self.line(1, format_args!("Container {container} {words}"));
    }

    fn node(&mut self, node: &NodePart, pipeline: &PipelinePart) {
        self.line(1, format_args!("On {}", node.name));
        if let Some(error) = &node.error {
            self.line(2, format_args!("Not all is known: {error}"));
        }
        if let Some(why) = node
            .agent
            .as_ref()
            .and_then(|agent| agent.spool.blocked.as_ref())
        {
            self.line(2, format_args!("Reading is paused: {why}"));
        }
        let trace = node.trace.as_ref();
        for container in trace.iter().flat_map(|trace| &trace.containers) {
            let is_selected = matches!(
                pipeline.selection.get(&container.name),
                Some(Verdict::Read(_))
            );
            if is_selected || was_read(container) {
                self.container(container, node.agent.as_ref());
            }
        }
        let traced = trace.iter().flat_map(|trace| &trace.outputs);
        let former = traced
            .clone()
            .map(|it| &it.name)
            .filter(|name| !pipeline.destinations.contains_key(*name));
        for name in pipeline.destinations.keys().chain(former) {
            let destination = pipeline.destinations.get(name);
            let destination = destination.map_or("no longer in the spec", String::as_str);
            self.line(2, format_args!("Output {name}: {destination}"));
            if let Some(output) = traced.clone().find(|output| output.name == *name) {
                self.backlog(output, trace.is_some_and(|trace| trace.is_partial));
            }
            let mut reported = node.agent.iter().flat_map(|agent| &agent.outputs);
            if let Some(output) = reported.find(|output| output.name == *name) {
                let error = output.last_error.as_deref().unwrap_or("none");
                self.line(3, format_args!("Last error: {error}"));
            }
        }
    }

    fn container(&mut self, container: &ContainerTrace, agent: Option<&AgentReport>) {
        self.line(
            2,
            format_args!("Container {}: {}", container.name, container.folder),
        );
        for file in &container.files {
            self.line(3, format_args!("{}: {}", file.name, progress(file)));
        }
        if container.input.is_none() && container.files.iter().any(|file| !file.is_deleted) {
            self.line(
                3,
                "No input of this agent reads it now, or a selector waits for labels",
            );
        }
        let mut inputs = agent.iter().flat_map(|agent| &agent.inputs);
        let input = inputs.find(|input| Some(&input.name) == container.input.as_ref());
        if let Some(error) = input.and_then(|input| input.last_error.as_ref()) {
            self.line(3, format_args!("Last error: {error}"));
        }
        if let Some(trial) = &container.trial {
            self.trial(trial);
        }
    }

    fn trial(&mut self, trial: &Trial) {
        let events = counted(trial.events, "event");
        self.line(
            3,
            format_args!("Its latest {events}, under the agent's present rules:"),
        );
        for (field, count) in &trial.filtered {
            self.line(4, format_args!("{count} filtered by the input's {field}"));
        }
        for output in &trial.outputs {
            let name = &output.name;
            for (step, count) in &output.filtered {
                self.line(4, format_args!("{count} filtered for {name} by {step}"));
            }
            for (place, count) in &output.sent {
                let colon = if place.is_empty() { "" } else { ": " };
                self.line(4, format_args!("{count} for {name}{colon}{place}"));
            }
            for (step, count) in &output.unparsed {
                self.line(5, format_args!("{count} of those not understood by {step}"));
            }
        }
    }

    fn backlog(&mut self, output: &OutputTrace, is_partial: bool) {
        let bound = if is_partial { "at least " } else { "" };
        let oldest = output
            .oldest_event_age_seconds
            .map(|seconds| format!(", the oldest for {}", age(seconds)));
        let queued = counted(output.queued_events, "event");
        self.line(
            3,
            format_args!(
                "Queued: {bound}{queued} of the pod{}",
                oldest.unwrap_or_default()
            ),
        );
        if let Some(why) = &output.last_rejection {
            let count = output.dead_letters;
            self.line(
                3,
                format_args!("Dead letters: {bound}{count}, the last for {why}"),
            );
        }
    }
}

fn progress(file: &FileTrace) -> String {
    let whole = size(file.size_bytes);
    let read = match file.read_bytes {
        None => format!("not read yet, {whole}"),
        Some(read) if read >= file.size_bytes => format!("read to its end, {whole}"),
        Some(read) => format!(
            "read to {} of {whole}, {} behind",
            size(read),
            size(file.size_bytes - read)
        ),
    };
    read + if file.is_deleted {
        "; since deleted or compressed"
    } else {
        ""
    }
}

fn was_read(container: &ContainerTrace) -> bool {
    container.files.iter().any(|file| file.read_bytes > Some(0))
}

/// Whether a pipeline that does not select the pod still has something to say of it.
fn has_news(node: &NodePart) -> bool {
    node.trace.as_ref().is_none_or(|trace| {
        let waits = |output: &OutputTrace| output.queued_events > 0 || output.dead_letters > 0;
        trace.containers.iter().any(was_read) || trace.outputs.iter().any(waits) || trace.is_partial
    })
}
