//! Rules that parse or compare values: the twins of the CEL rules, and what CEL cannot see.

use std::path::Path;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::shape::Checker;
use super::{Problems, feedback, inputs, network, outputs, processors};
use crate::schema::{formats, rules};
use crate::{
    AgentSpec, FilesInput, FreeSpace, Resources, ShipperPipeline, SpoolSpec, compile_globs,
    parse_duration, parse_quantity_millis,
};

pub fn check(pipeline: &ShipperPipeline, checker: &mut Checker) -> Problems {
    let mut problems = Problems::default();
    inputs::check(&pipeline.spec, checker, &mut problems);
    network::check(&pipeline.spec, &mut problems);
    processors::check(&pipeline.spec, checker, &mut problems);
    outputs::check(&pipeline.spec, checker, &mut problems);
    feedback::check(&pipeline.spec, &mut problems);
    check_spool(&pipeline.spec.spool, &mut problems);
    check_agent(&pipeline.spec.agent, &mut problems);
    check_resources(&pipeline.spec.agent.resources, &mut problems);
    check_keys(pipeline, checker, &mut problems);
    problems
}

pub fn reads(files: &FilesInput, path: &Path) -> bool {
    let any = |globs: &[String]| compile_globs(globs).is_ok_and(|globs| globs.is_match(path));
    any(&files.paths) && !any(&files.exclusions())
}

fn check_spool(spool: &SpoolSpec, problems: &mut Problems) {
    let size_millis = (8 << 20) * 1000..=(1 << 50) * 1000;
    if let Some(size) = &spool.max_size
        && !parse_quantity_millis(&size.0).is_ok_and(|size| size_millis.contains(&size))
    {
        problems.add("spec.spool.maxSize", rules::MAX_SIZE.message);
    }
    if (spool.min_free_space.as_ref()).is_some_and(|space| FreeSpace::parse(&space.0).is_none()) {
        problems.add("spec.spool.minFreeSpace", rules::MIN_FREE_SPACE.message);
    }
    if let Some(grace) = &spool.removed_output_grace
        && !parse_duration(grace).is_ok_and(|grace| grace <= Duration::from_secs(8760 * 3600))
    {
        problems.add("spec.spool.removedOutputGrace", rules::GRACE.message);
    }
    let intervals = Duration::from_millis(1)..=Duration::from_secs(60);
    if let Some(interval) = &spool.flush_interval
        && !parse_duration(interval).is_ok_and(|interval| intervals.contains(&interval))
    {
        problems.add("spec.spool.flushInterval", rules::FLUSH_INTERVAL.message);
    }
}

fn check_agent(agent: &AgentSpec, problems: &mut Problems) {
    let can_roll = match &agent.max_unavailable {
        None => true,
        Some(IntOrString::Int(count)) => *count >= 1,
        Some(IntOrString::String(text)) => (1..=100).any(|percent| *text == format!("{percent}%")),
    };
    if !can_roll {
        problems.add("spec.agent.maxUnavailable", rules::MAX_UNAVAILABLE.message);
    }
    if agent.pod_labels.keys().any(|key| {
        key.starts_with("spoolship.dev/")
            || key == "controller-revision-hash"
            || key == "pod-template-generation"
    }) {
        problems.add("spec.agent.podLabels", rules::OWN_LABELS.message);
    }
    for (index, variable) in agent.env.iter().enumerate() {
        if variable.value_from.is_some()
            && variable
                .value
                .as_ref()
                .is_some_and(|value| !value.is_empty())
        {
            problems.add(
                format!("spec.agent.env[{index}]"),
                "set value or valueFrom, not both",
            );
        }
    }
    for (index, toleration) in agent.tolerations.iter().flatten().enumerate() {
        let path = format!("spec.agent.tolerations[{index}]");
        let is_set = |field: &Option<String>| field.as_ref().is_some_and(|text| !text.is_empty());
        match toleration.operator.as_deref() {
            Some("Exists") if is_set(&toleration.value) => {
                problems.add(path, "with operator Exists, leave out the value");
            }
            Some("Exists") => {}
            _ if !is_set(&toleration.key) => problems.add(path, "set a key, or operator: Exists"),
            _ => {}
        }
    }
}

fn check_resources(resources: &Resources, problems: &mut Problems) {
    for (field, amounts) in [
        ("requests", &resources.requests),
        ("limits", &resources.limits),
    ] {
        for (name, amount) in amounts {
            let path = format!("spec.agent.resources.{field}.{}", name.escape_debug());
            let limit = resources
                .limits
                .get(name)
                .map(|limit| parse_quantity_millis(&limit.0));
            match (parse_quantity_millis(&amount.0), limit) {
                (Err(error), _) => problems.add(path, error.to_string()),
                (Ok(amount), Some(Ok(limit))) if amount > limit => {
                    problems.add(path, "is above its limit: lower it, or raise the limit");
                }
                _ => {}
            }
        }
    }
}

/// A schema cannot describe the keys of a map.
fn check_keys(pipeline: &ShipperPipeline, checker: &mut Checker, problems: &mut Problems) {
    let (metadata, agent) = (&pipeline.metadata, &pipeline.spec.agent);
    for (path, map, ignores_case) in [
        ("metadata.labels", metadata.labels.as_ref(), false),
        ("metadata.annotations", metadata.annotations.as_ref(), true),
        ("spec.agent.nodeSelector", Some(&agent.node_selector), false),
        ("spec.agent.podLabels", Some(&agent.pod_labels), false),
        (
            "spec.agent.podAnnotations",
            Some(&agent.pod_annotations),
            true,
        ),
        (
            "spec.service.annotations",
            Some(&pipeline.spec.service.annotations),
            true,
        ),
    ] {
        for (key, _) in map.into_iter().flatten() {
            let checked = if ignores_case {
                &key.to_ascii_lowercase()
            } else {
                key
            };
            if let Some(message) = checker.format_error(checked, formats::LABEL_KEY) {
                problems.add(format!("{path}.{}", key.escape_debug()), message);
            }
        }
    }
}
