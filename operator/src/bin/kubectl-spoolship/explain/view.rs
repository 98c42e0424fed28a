//! An explanation in words.

use std::fmt::Display;

use spoolship_crds::explain::{ContainerTrace, FileTrace, OutputTrace, Trial, Verdict};
use spoolship_crds::report::{AgentReport, OutputReport};

use super::{Explanation, NodePart, PipelinePart, is_empty, was_read};
use crate::text::{age, counted, printable, size};
use crate::troubles::{self, losses, of_spool};

const MAX_LINE_CHARACTERS: usize = 1200;

#[derive(Default)]
struct Page(String);

pub(super) fn text(explanation: &Explanation) -> String {
    let (mut page, Explanation { namespace, pod, .. }) = (Page::default(), explanation);
    let state = match (&explanation.node, explanation.exists) {
        (Some(node), _) => format!("is on {node}"),
        (None, true) => "is on no node yet".into(),
        (None, false) => "does not exist".into(),
    };
    page.line(0, format_args!("The pod {namespace}/{pod} {state}."));
    if explanation.may_have_moved && explanation.asked_node.is_some() {
        let advice =
            "Earlier pods of this name may have run elsewhere; --all-nodes asks there too.";
        page.line(0, advice);
    }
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
        if let Some(problem) = &pipeline.spec_problem {
            self.line(1, problem);
        }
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
        let has_news = |node: &&NodePart| !node.trace.as_ref().is_some_and(is_empty);
        let nodes = pipeline.nodes.iter();
        let nodes = Vec::from_iter(nodes.filter(|node| is_selected || has_news(node)));
        if nodes.is_empty() && (is_selected || !whole.exists) {
            self.absence(pipeline, whole);
        }
        for node in nodes {
            self.node(node, pipeline, whole);
        }
    }

    /// Tells nodes that have nothing from nodes that were not asked.
    fn absence(&mut self, pipeline: &PipelinePart, whole: &Explanation) {
        let namespace = &whole.agent_namespace;
        let words = match (pipeline.nodes_asked, &whole.asked_node) {
            (None, _) if pipeline.error.is_some() || whole.exists => return,
            (None, _) => "It has no containers or files input".into(),
            (Some(0), Some(node)) => format!(
                "But it has no agent on {node}, in the namespace {namespace}: check nodeSelector, \
                 affinity and tolerations in spec.agent"
            ),
            (Some(0), None) => format!("But it has no agent in the namespace {namespace}"),
            (_, Some(node)) => format!("The node {node} holds nothing of the pod"),
            (_, None) => "No node holds anything of the pod".into(),
        };
        self.line(1, words);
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

    fn node(&mut self, node: &NodePart, pipeline: &PipelinePart, whole: &Explanation) {
        let is_own = whole.node.as_ref() == Some(&node.name);
        self.line(1, format_args!("On {}", node.name));
        if let Some(error) = &node.error {
            self.line(2, format_args!("Not all is known: {error}"));
        }
        if let Some(agent) = &node.agent {
            self.lag_and_losses(agent, &format!("{}/{}", whole.namespace, whole.pod));
            // Only the latest losses are known by pod, so the others may be where its logs went.
            for trouble in [of_spool(&agent.spool), losses(&agent.lost, agent.gaps)].concat() {
                self.line(2, format_args!("For all pods of the node: {trouble}"));
            }
        }
        let trace = node.trace.as_ref();
        let containers = trace.map_or(&[][..], |trace| &trace.containers);
        let is_selected = |name: &String| {
            let verdict = pipeline.selection.get(name);
            matches!(verdict, Some(Verdict::Read(_) | Verdict::Unknown(_)))
        };
        for container in containers {
            if is_selected(&container.name) || container.input.is_some() || was_read(container) {
                self.container(container, node.agent.as_ref());
            }
        }
        for name in pipeline.selection.keys().filter(|name| is_selected(name)) {
            if is_own && trace.is_some() && containers.iter().all(|it| it.name != *name) {
                let why = "it has not started, or its logs are not under the input's root";
                self.line(2, format_args!("Container {name} has no log: {why}"));
                if let Verdict::Read(input) | Verdict::Unknown(input) = &pipeline.selection[name] {
                    self.input_error(input, node.agent.as_ref());
                }
            }
        }
        self.outputs(node, pipeline);
    }

    /// What the agent says of this pod, which it names as `namespace/name`.
    fn lag_and_losses(&mut self, agent: &AgentReport, pod: &str) {
        let lagging = agent.inputs.iter().flat_map(|input| &input.lagging);
        for source in lagging.filter(|source| source.name == pod) {
            self.line(2, troubles::lag(source));
        }
        for source in agent.lost_sources.iter().filter(|it| it.name == pod) {
            self.line(2, troubles::lost_source(source));
        }
    }

    fn input_error(&mut self, name: &str, agent: Option<&AgentReport>) {
        let mut inputs = agent.iter().flat_map(|agent| &agent.inputs);
        let input = inputs.find(|input| input.name == name);
        if let Some(error) = input.and_then(|input| input.last_error.as_ref()) {
            self.line(3, format_args!("Last error: {error}"));
        }
    }

    fn outputs(&mut self, node: &NodePart, pipeline: &PipelinePart) {
        let trace = node.trace.as_ref();
        let traced = trace.iter().flat_map(|trace| &trace.outputs);
        let former = traced
            .clone()
            .map(|it| &it.name)
            .filter(|name| !pipeline.destinations.contains_key(*name));
        for name in pipeline.destinations.keys().chain(former) {
            let traced = traced.clone().find(|output| output.name == *name);
            // The agent may run an earlier spec, and its own manifest says where the events go.
            let destination = traced.and_then(|output| output.destination.as_ref());
            let destination = destination.or(pipeline.destinations.get(name));
            let destination = destination.map_or("no longer in the spec", String::as_str);
            self.line(2, format_args!("Output {name}: {destination}"));
            let mut reported = node.agent.iter().flat_map(|agent| &agent.outputs);
            let reported = reported.find(|output| output.name == *name);
            match (trace, traced) {
                (Some(trace), Some(output)) => self.backlog(output, trace.is_partial),
                (Some(_), None) => self.line(3, "This agent does not have the output yet"),
                (None, _) => self.line(3, "Queued: unknown"),
            }
            if let Some(output) = reported {
                self.output_report(output);
            } else if node.agent.is_none() {
                self.line(3, "Last error: unknown");
            }
        }
    }

    fn output_report(&mut self, output: &OutputReport) {
        let error = output.last_error.as_deref().unwrap_or("none");
        self.line(3, format_args!("Last error: {error}"));
        let failures = output.parse_failures.iter();
        let failures = failures.map(|(step, events)| troubles::parse_failure(step, *events));
        for trouble in output
            .fallback
            .iter()
            .map(troubles::fallback)
            .chain(failures)
        {
            self.line(3, format_args!("For all pods of the node: {trouble}"));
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
        if let Some(input) = &container.input {
            self.input_error(input, agent);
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
        } else if is_partial {
            self.line(3, "Dead letters: none in the part that was searched");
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
