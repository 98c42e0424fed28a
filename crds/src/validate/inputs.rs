//! The values of inputs.

use std::ops::RangeInclusive;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::Problems;
use super::shape::Checker;
use crate::schema::formats;
use crate::schema::rules::{self, Rule};
use crate::{
    ContainersInput, FilesInput, LabelOperator, LabelSelector, LineRules, ShipperPipelineSpec,
    compile_globs, compile_regex, compile_regex_set, parse_duration, parse_quantity_millis,
};

const EVENT_BYTES: RangeInclusive<u128> = 1 << 10..=8 << 20;
const RATE_BYTES: RangeInclusive<u128> = 1 << 10..=1 << 40;
const DELETED_BYTES: RangeInclusive<u128> = 0..=1 << 50;

pub fn check(spec: &ShipperPipelineSpec, checker: &mut Checker, problems: &mut Problems) {
    let prints = spec.outputs.iter().any(|output| output.stdout.is_some());
    for (index, input) in spec.inputs.iter().enumerate() {
        let path = format!("spec.inputs[{index}]");
        if input.kind().is_none() {
            problems.add(&path, rules::ONE_INPUT_KIND.message);
        }
        super::credentials::check_input(input, &path, problems);
        super::amqp::check_input(input, &path, problems);
        if let Some(containers) = &input.containers {
            let path = format!("{path}.containers");
            if prints && containers.includes_agent_logs() {
                let path = format!("{path}.includeAgentLogs");
                problems.add(path, rules::NO_FEEDBACK.message);
            }
            check_containers(containers, &path, checker, problems);
        }
        if let Some(http) = &input.http {
            super::http::check(http, &format!("{path}.http"), problems);
        }
        if let Some(beats) = &input.beats {
            super::beats::check(beats, &format!("{path}.beats"), problems);
        }
        if let Some(kafka) = &input.kafka {
            super::kafka_input::check(kafka, &format!("{path}.kafka"), problems);
        }
        if let Some(files) = &input.files {
            check_files(files, &format!("{path}.files"), problems);
        }
    }
}

fn check_containers(
    containers: &ContainersInput,
    path: &str,
    checker: &mut Checker,
    problems: &mut Problems,
) {
    check_lines(&containers.lines, path, problems);
    if containers.since.is_some() && containers.since_ns().is_none() {
        problems.add(format!("{path}.since"), rules::SINCE.message);
    }
    for (field, selector) in [
        ("namespaces.selector", &containers.namespaces.selector),
        ("podSelector", &containers.pod_selector),
    ] {
        if let Some(selector) = selector {
            check_selector(selector, &format!("{path}.{field}"), checker, problems);
        }
    }
    if let Some(limit) = &containers.rate_limit {
        for (field, size) in [
            ("bytesPerSecond", Some(&limit.bytes_per_second)),
            ("burst", limit.burst.as_ref()),
        ] {
            let path = format!("{path}.rateLimit.{field}");
            check_size(size, RATE_BYTES, rules::RATE, path, problems);
        }
    }
}

fn check_selector(
    selector: &LabelSelector,
    path: &str,
    checker: &mut Checker,
    problems: &mut Problems,
) {
    for key in selector.match_labels.keys() {
        if let Some(message) = checker.format_error(key, formats::LABEL_KEY) {
            let path = format!("{path}.matchLabels.{}", key.escape_debug());
            problems.add(path, message);
        }
    }
    for (index, requirement) in selector.match_expressions.iter().enumerate() {
        let needs_values =
            [LabelOperator::In, LabelOperator::NotIn].contains(&requirement.operator);
        if needs_values == requirement.values.is_empty() {
            let path = format!("{path}.matchExpressions[{index}]");
            problems.add(path, rules::SELECTOR_VALUES.message);
        }
    }
}

fn check_files(files: &FilesInput, path: &str, problems: &mut Problems) {
    check_lines(&files.lines, path, problems);
    if files.encoding.is_some() && files.encoding().is_none() {
        problems.add(
            format!("{path}.encoding"),
            "name a character set of the WHATWG Encoding Standard, such as windows-1252, \
             Shift_JIS or UTF-16LE; ISO-2022 and HZ are not supported",
        );
    }
    for (field, globs) in [("paths", &files.paths), ("exclude", &files.exclude)] {
        for (index, glob) in globs.iter().enumerate() {
            let path = format!("{path}.{field}[{index}]");
            if let Err(error) = compile_globs([glob]) {
                problems.add(path, error.to_string());
            } else if glob.ends_with('/') {
                let message = "matches no file: end it with a file's name, such as *.log";
                problems.add(path, message);
            }
        }
    }
}

fn check_lines(lines: &LineRules, path: &str, problems: &mut Problems) {
    let at = |field| format!("{path}.{field}");
    check_regex_set(&lines.include_lines, &at("includeLines"), problems);
    check_regex_set(&lines.exclude_lines, &at("excludeLines"), problems);
    let (size, path) = (lines.max_line_size.as_ref(), at("maxLineSize"));
    check_size(size, EVENT_BYTES, rules::EVENT_SIZE, path, problems);
    let (size, path) = (lines.max_deleted_size.as_ref(), at("maxDeletedSize"));
    check_size(size, DELETED_BYTES, rules::DELETED_SIZE, path, problems);

    let Some(multiline) = &lines.multiline else {
        return;
    };
    if multiline.preset.is_some() == multiline.start_pattern.is_some() {
        problems.add(at("multiline"), rules::ONE_MULTILINE_KIND.message);
    }
    if let Some(Err(error)) = multiline.start_pattern.as_deref().map(compile_regex) {
        problems.add(at("multiline.startPattern"), error.to_string());
    }
    let timeouts = Duration::from_millis(10)..=Duration::from_secs(60);
    if let Some(timeout) = &multiline.timeout
        && !parse_duration(timeout).is_ok_and(|timeout| timeouts.contains(&timeout))
    {
        problems.add(at("multiline.timeout"), rules::MULTILINE_TIMEOUT.message);
    }
    let (size, path) = (multiline.max_size.as_ref(), at("multiline.maxSize"));
    check_size(size, EVENT_BYTES, rules::EVENT_SIZE, path, problems);
}

/// Blames the first pattern that is bad by itself, or else the list.
fn check_regex_set(patterns: &[String], path: &str, problems: &mut Problems) {
    let Err(error) = compile_regex_set(patterns) else {
        return;
    };
    let mut numbered = patterns.iter().enumerate();
    match numbered.find_map(|(index, pattern)| Some((index, compile_regex(pattern).err()?))) {
        Some((index, error)) => problems.add(format!("{path}[{index}]"), error.to_string()),
        None => problems.add(path, error.to_string()),
    }
}

pub fn check_size(
    size: Option<&Quantity>,
    bytes: RangeInclusive<u128>,
    rule: Rule,
    path: String,
    problems: &mut Problems,
) {
    let millis = bytes.start() * 1000..=bytes.end() * 1000;
    if size.is_some_and(|size| !parse_quantity_millis(&size.0).is_ok_and(|n| millis.contains(&n))) {
        problems.add(path, rule.message);
    }
}
