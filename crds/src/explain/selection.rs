//! Says in words which input reads a container. A test in the agent holds it to what agents do.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Serialize;

use crate::{
    AGENT_CONTAINER_NAME, ContainersInput, EXCLUDE_ANNOTATION, FilesInput, Input, InputKind,
    LabelSelector, compile_globs,
};

type Labels = BTreeMap<String, String>;

/// A container, as the API server has it.
pub struct Subject<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    /// Where kubelet keeps its logs.
    pub folder: &'a Path,
    pub labels: &'a Labels,
    pub annotations: &'a Labels,
    /// `None` if they could not be read.
    pub namespace_labels: Option<&'a Labels>,
    pub is_in_agents_namespace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// By the input of this name.
    Read(String),
    /// By this `files` input, as plain text and without the pod's metadata.
    ReadAsFiles(String),
    /// By this input, if the namespace's labels match.
    Unknown(String),
    /// Why each input passes it over.
    PassedOver(Vec<String>),
}

impl Subject<'_> {
    pub fn verdict(&self, inputs: &[Input]) -> Verdict {
        let (mut reasons, mut is_claimed) = (Vec::new(), false);
        for input in inputs {
            let name = input.name.clone();
            let objection = match input.kind() {
                Some(InputKind::Containers(spec)) => match self.objection(spec) {
                    None if self.namespace_matches(spec).is_none() => {
                        return Verdict::Unknown(name);
                    }
                    None => return Verdict::Read(name),
                    Some(objection) => {
                        is_claimed |= self.objection_by_name(spec).is_none();
                        objection
                    }
                },
                Some(InputKind::Files(spec)) if self.is_among(spec) => match is_claimed {
                    // A pod that a selector leaves out, or that opts out, is not read another way.
                    true => break,
                    false => return Verdict::ReadAsFiles(name),
                },
                _ => continue,
            };
            reasons.push(format!("input {name}: {objection}"));
        }
        if reasons.is_empty() {
            reasons.push("the pipeline has no containers input".into());
        }
        Verdict::PassedOver(reasons)
    }

    fn objection(&self, spec: &ContainersInput) -> Option<String> {
        let pod_matches = selector(&spec.pod_selector).is_none_or(|it| it.matches(self.labels));
        self.objection_by_name(spec).or_else(|| {
            Some(if self.namespace_matches(spec) == Some(false) {
                "namespaces.selector does not match the namespace's labels".into()
            } else if !pod_matches {
                "podSelector does not match the pod's labels".into()
            } else {
                format!("the pod opts out with the annotation {}", self.opt_out()?)
            })
        })
    }

    fn objection_by_name(&self, spec: &ContainersInput) -> Option<String> {
        let is_agent = self.name == AGENT_CONTAINER_NAME && self.is_in_agents_namespace;
        if !spec.selects_namespace(self.namespace) {
            Some(format!("namespaces leaves out {}", self.namespace))
        } else if !spec.selects_container(self.name) {
            Some(format!("containerNames leaves out {}", self.name))
        } else {
            (is_agent && !spec.includes_agent_logs())
                .then(|| "agents' own logs need includeAgentLogs".into())
        }
    }

    fn namespace_matches(&self, spec: &ContainersInput) -> Option<bool> {
        match selector(&spec.namespaces.selector) {
            None => Some(true),
            Some(wanted) => Some(wanted.matches(self.namespace_labels?)),
        }
    }

    fn opt_out(&self) -> Option<&String> {
        let own = format!("{EXCLUDE_ANNOTATION}.{}", self.name);
        let annotation = |key: &str| self.annotations.get_key_value(key);
        let (key, value) = annotation(&own).or(annotation(EXCLUDE_ANNOTATION))?;
        value.trim().eq_ignore_ascii_case("true").then_some(key)
    }

    fn is_among(&self, spec: &FilesInput) -> bool {
        let log = self.folder.join("0.log");
        let matches = |globs: Vec<String>| compile_globs(globs).is_ok_and(|set| set.is_match(&log));
        matches(spec.paths.clone()) && !matches(spec.exclusions())
    }
}

fn selector(selector: &Option<LabelSelector>) -> Option<&LabelSelector> {
    selector.as_ref().filter(|selector| !selector.is_empty())
}
