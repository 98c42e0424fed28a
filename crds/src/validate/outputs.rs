//! The values of outputs, and of the store for what they reject.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use super::inputs::check_size;
use super::shape::Checker;
use super::values::reads;
use super::{Problems, credentials, kafka_properties, templates};
use crate::schema::{formats, rules};
use crate::{
    FileOutput, FilesInput, Input, KafkaOutput, Output, Partitioning, ShipperPipelineSpec,
    compile_globs, is_template, parse_duration,
};

const MAX_BYTES: u128 = 1 << 50;

pub fn check(spec: &ShipperPipelineSpec, checker: &mut Checker, problems: &mut Problems) {
    let is_kept = spec.outputs.iter().any(Output::is_required);
    problems.require(is_kept, "spec.outputs", rules::SOME_REQUIRED_OUTPUT);
    let mut written = Vec::new();
    for (index, output) in spec.outputs.iter().enumerate() {
        let path = format!("spec.outputs[{index}]");
        problems.require(output.kind().is_some(), &path, rules::ONE_OUTPUT_KIND);
        check_durations(output, &path, problems);
        credentials::check(output, &path, problems);
        if let Some(kafka) = &output.kafka {
            let path = format!("{path}.kafka");
            check_kafka(kafka, &path, checker, problems);
            super::avro::check_output(kafka, &path, problems);
            kafka_properties::check(&kafka.properties, output.timeout(), &path, problems);
        }
        if let Some(search) = &output.elasticsearch {
            let path = format!("{path}.elasticsearch.index");
            templates::check_name(&search.index, formats::INDEX, &path, checker, problems);
        }
        if let Some(amqp) = &output.amqp {
            super::amqp::check_output(amqp, &format!("{path}.amqp"), checker, problems);
        }
        if let Some(file) = &output.file {
            let path = format!("{path}.file");
            check_file(file, &path, &spec.inputs, problems);
            let plain = without_dots(&file.path);
            if written.contains(&plain) {
                let message = "another output writes this file: give each its own";
                problems.add(format!("{path}.path"), message);
            }
            written.push(plain);
        }
    }
    check_size(
        spec.dead_letters.max_size.as_ref(),
        64 << 10..=MAX_BYTES,
        rules::DEAD_LETTERS_SIZE,
        "spec.deadLetters.maxSize".into(),
        problems,
    );
}

fn check_durations(output: &Output, path: &str, problems: &mut Problems) {
    for (field, text, most_hours, rule) in [
        ("timeout", &output.timeout, 1, rules::SEND_TIMEOUT),
        (
            "giveUpAfter",
            &output.give_up_after,
            8760,
            rules::GIVE_UP_AFTER,
        ),
    ] {
        let Some(text) = text else { continue };
        let range = Duration::from_secs(1)..=Duration::from_secs(most_hours * 3600);
        let fits = parse_duration(text).is_ok_and(|duration| range.contains(&duration));
        problems.require(fits, &format!("{path}.{field}"), rule);
    }
}

fn check_kafka(kafka: &KafkaOutput, path: &str, checker: &mut Checker, problems: &mut Problems) {
    let topic_path = format!("{path}.topic");
    templates::check_name(&kafka.topic, formats::TOPIC, &topic_path, checker, problems);
    let (is_templated, has_fallback) = (is_template(&kafka.topic), kafka.fallback_topic.is_some());
    problems.require(!is_templated || has_fallback, path, rules::FALLBACK_NEEDED);
    problems.require(is_templated || !has_fallback, path, rules::FALLBACK_UNUSED);
    if let Some(key) = &kafka.key {
        templates::samples(key, &format!("{path}.key"), problems);
        let is_spread = kafka.partitioning() == Partitioning::Spread;
        problems.require(!is_spread, path, rules::KEY_OR_SPREAD);
    }
    for (name, value) in &kafka.headers {
        let path = format!("{path}.headers.{}", name.escape_debug());
        let most = formats::HEADER_NAME.max_length;
        if name.len() > most {
            problems.add(
                &path,
                format!("the name must have at most {most} characters"),
            );
        } else if let Some(message) = checker.format_error(name, formats::HEADER_NAME) {
            problems.add(&path, message);
        }
        templates::samples(value, &path, problems);
    }
}

fn check_file(file: &FileOutput, path: &str, inputs: &[Input], problems: &mut Problems) {
    let (size, size_path) = (file.max_size.as_ref(), format!("{path}.maxSize"));
    check_size(
        size,
        1 << 10..=MAX_BYTES,
        rules::FILE_SIZE,
        size_path,
        problems,
    );
    let can_rotate = file.max_files.is_none() || size.is_some();
    problems.require(can_rotate, path, rules::MAX_FILES);

    let path = format!("{path}.path");
    if file.path.starts_with("~/") {
        return problems.add(path, "~ is not expanded: write the folder's whole path");
    }
    for sample in templates::samples(&file.path, &path, problems) {
        if matches!(sample.rsplit('/').next(), Some("" | "." | "..")) {
            let message = "names a folder: end it with a file's name, such as events.ndjson";
            return problems.add(path, message);
        }
        let reads_it = |files| reads(files, Path::new(&sample)) || reads_respelled(files, &sample);
        if let Some(input) = inputs
            .iter()
            .find(|i| i.files.as_ref().is_some_and(reads_it))
        {
            let message = format!(
                "input {:?} reads this file, so events would loop for ever: write elsewhere, or exclude it",
                input.name
            );
            return problems.add(path, message);
        }
    }
}

/// The file output works only outside a cluster, where relative paths start in the working folder.
fn reads_respelled(files: &FilesInput, path: &str) -> bool {
    let here = std::env::current_dir().unwrap_or_default();
    let absolute = here.join(without_dots(path));
    let mut spellings = vec![absolute.clone()];
    if let Ok(relative) = absolute.strip_prefix(&here) {
        spellings.extend([relative.to_owned(), Path::new(".").join(relative)]);
    }
    let matches =
        |glob: &String, path: &PathBuf| compile_globs([glob]).is_ok_and(|glob| glob.is_match(path));
    let is_read = |path: &PathBuf| {
        let mut alike = (files.paths.iter()).filter(|g| g.starts_with('/') == path.is_absolute());
        alike.any(|glob| matches(glob, path))
    };
    let is_excluded = |path| files.exclusions().iter().any(|glob| matches(glob, path));
    spellings.iter().any(is_read) && !spellings.iter().any(is_excluded)
}

fn without_dots(path: &str) -> PathBuf {
    let parts = Path::new(path).components();
    parts.filter(|part| *part != Component::CurDir).collect()
}
