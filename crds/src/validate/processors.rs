//! The values of processors and conditions.

use regex::bytes::Regex;

use super::Problems;
use super::shape::Checker;
use crate::schema::{formats, rules};
use crate::{
    Condition, ParseTimestamp, Processor, ProcessorKind, ShipperPipelineSpec, TimeFormat,
    compile_regex, parse_time_zone,
};

/// Bounds the time and memory that compiling them takes.
const MAX_REGEXES: usize = 256;

pub fn check(spec: &ShipperPipelineSpec, checker: &mut Checker, problems: &mut Problems) {
    let mut review = Review {
        checker,
        problems,
        regexes: 0,
    };
    review.processors(&spec.processors, "spec");
    for (index, output) in spec.outputs.iter().enumerate() {
        let path = format!("spec.outputs[{index}]");
        review.condition(output.when.as_ref(), &path);
        review.processors(&output.processors, &path);
    }
}

struct Review<'a> {
    checker: &'a mut Checker,
    problems: &'a mut Problems,
    regexes: usize,
}

impl Review<'_> {
    fn processors(&mut self, processors: &[Processor], owner: &str) {
        for (index, processor) in processors.iter().enumerate() {
            let path = format!("{owner}.processors[{index}]");
            self.condition(processor.when.as_ref(), &path);
            match processor.kind() {
                Some(kind) => self.processor(kind, &format!("{path}.{}", kind.name())),
                None => self.problems.add(path, rules::ONE_PROCESSOR_KIND.message),
            }
        }
    }

    fn processor(&mut self, kind: ProcessorKind, path: &str) {
        let target = match kind {
            ProcessorKind::ParseJson(parse) | ProcessorKind::ParseLogfmt(parse) => {
                parse.target.as_deref()
            }
            ProcessorKind::ParseRegex(regex) => regex.parse.target.as_deref(),
            _ => None,
        };
        if target == Some("@timestamp") {
            self.problems.add(
                format!("{path}.target"),
                "would replace the event's time: name another field",
            );
        }
        match kind {
            ProcessorKind::ParseRegex(parse) => {
                let path = format!("{path}.pattern");
                let regex = self.regex(&parse.pattern, &path);
                if regex.is_some_and(|regex| regex.capture_names().all(|name| name.is_none())) {
                    let message = "would make no field: name a group, as in (?<level>[A-Z]+)";
                    self.problems.add(path, message);
                }
            }
            ProcessorKind::Timestamp(timestamp) => self.timestamp(timestamp, path),
            ProcessorKind::AddFields(add) => {
                for key in add.fields.keys() {
                    let path = format!("{path}.fields.{}", key.escape_debug());
                    let most = formats::CHANGED_FIELD.max_length;
                    if key.chars().count() > most {
                        let message = format!("the path must have at most {most} characters");
                        self.problems.add(path, message);
                    } else if let Some(text) =
                        self.checker.format_error(key, formats::CHANGED_FIELD)
                    {
                        self.problems.add(path, text);
                    }
                }
            }
            ProcessorKind::Redact(redact) => {
                if redact.patterns.is_empty() && redact.fields.is_empty() {
                    self.problems.add(path, rules::SOME_SECRET.message);
                }
                for (index, pattern) in redact.patterns.iter().enumerate() {
                    self.regex(pattern, &format!("{path}.patterns[{index}]"));
                }
            }
            _ => {}
        }
    }

    fn timestamp(&mut self, timestamp: &ParseTimestamp, path: &str) {
        if timestamp.field == "@timestamp" {
            let message = "is the event's own time: a parsed one is under the parser's target, such as json.@timestamp";
            self.problems.add(format!("{path}.field"), message);
        }
        for (index, format) in timestamp.formats.iter().enumerate() {
            if let Err(error) = TimeFormat::parse(format) {
                let path = format!("{path}.formats[{index}]");
                self.problems.add(path, error.to_string());
            }
        }
        if let Some(Err(error)) = timestamp.time_zone.as_deref().map(parse_time_zone) {
            let path = format!("{path}.timeZone");
            self.problems.add(path, error.to_string());
        }
    }

    fn condition(&mut self, condition: Option<&Condition>, owner: &str) {
        let Some(Condition { all, any, none }) = condition else {
            return;
        };
        if all.is_empty() && any.is_empty() && none.is_empty() {
            let path = format!("{owner}.when");
            self.problems.add(path, rules::SOME_TEST.message);
        }
        for (list, tests) in [("all", all), ("any", any), ("none", none)] {
            for (index, test) in tests.iter().enumerate() {
                let path = format!("{owner}.when.{list}[{index}]");
                if test.kind().is_none() {
                    self.problems.add(&path, rules::ONE_TEST_KIND.message);
                }
                if let Some(pattern) = &test.matches {
                    self.regex(pattern, &format!("{path}.matches"));
                }
            }
        }
    }

    fn regex(&mut self, pattern: &str, path: &str) -> Option<Regex> {
        self.regexes += 1;
        if self.regexes == MAX_REGEXES + 1 {
            let message = format!(
                "processors and conditions may have {MAX_REGEXES} regular expressions in all: \
                 join some with |"
            );
            self.problems.add(path, message);
        }
        if self.regexes > MAX_REGEXES {
            return None;
        }
        let compiled = compile_regex(pattern);
        compiled
            .inspect_err(|error| self.problems.add(path, error.to_string()))
            .ok()
    }
}
