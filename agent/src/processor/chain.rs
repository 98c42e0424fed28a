//! The steps that an event passes on its way to one output.

use bumpalo::Bump;
use prometheus::IntCounter;
use spoolship_crds::{Output, Processor, ProcessorKind, compile_regex};

use super::BuildError;
use super::condition::Condition;
use super::parse::{Parser, Syntax};
use super::path::{Path, Reach};
use super::redact::{self, Redactor};
use super::timestamp::TimeReader;
use super::value::{Members, Value};

pub const TIMESTAMP: &str = "@timestamp";

pub struct Chain {
    steps: Vec<Step>,
    redactors: Vec<Redactor>,
}

struct Step {
    when: Option<Condition>,
    action: Action,
    /// For the actions that can fail.
    failures: Option<IntCounter>,
}

enum Action {
    Parse(Parser),
    Timestamp {
        from: Path,
        to: Path,
        reader: TimeReader,
    },
    Add(Vec<(Path, String)>),
    Remove(Vec<Path>),
    Rename {
        from: Path,
        to: Path,
    },
    /// The index of its redactor.
    Redact(usize),
    Drop,
    /// An output's `when`.
    Require(Condition),
}

/// What the chain knows of an event besides its fields.
pub struct Context<'c, 'a> {
    pub logged_ns: i64,
    /// From [`Chain::secrets_in`].
    pub metadata_secrets: &'c [Vec<&'a str>],
    /// A retry counts no failure again.
    pub is_retry: bool,
}

impl Chain {
    /// `failures` gives the counter for a processor's label.
    pub fn new(
        shared: &[Processor],
        output: &Output,
        failures: impl Fn(&str) -> IntCounter,
    ) -> Result<Self, BuildError> {
        let mut chain = Self {
            steps: Vec::new(),
            redactors: Vec::new(),
        };
        chain.extend(shared, "processors", &failures)?;
        if let Some(when) = &output.when {
            chain.steps.push(Step {
                when: None,
                action: Action::Require(Condition::new(when)?),
                failures: None,
            });
        }
        chain.extend(&output.processors, "output.processors", &failures)?;
        Ok(chain)
    }

    fn extend(
        &mut self,
        processors: &[Processor],
        list: &str,
        failures: &impl Fn(&str) -> IntCounter,
    ) -> Result<(), BuildError> {
        for (index, processor) in processors.iter().enumerate() {
            let kind = processor.kind().ok_or(BuildError::NoKind)?;
            let action = self.action(kind)?;
            let can_fail = matches!(action, Action::Parse(_) | Action::Timestamp { .. });
            self.steps.push(Step {
                when: processor.when.as_ref().map(Condition::new).transpose()?,
                action,
                failures: can_fail.then(|| failures(&format!("{list}[{index}].{}", kind.name()))),
            });
        }
        Ok(())
    }

    fn action(&mut self, kind: ProcessorKind) -> Result<Action, BuildError> {
        let parser = |syntax, spec| Action::Parse(Parser::new(syntax, spec));
        Ok(match kind {
            ProcessorKind::ParseJson(spec) => parser(Syntax::Json(Default::default()), spec),
            ProcessorKind::ParseLogfmt(spec) => parser(Syntax::Logfmt, spec),
            ProcessorKind::ParseRegex(spec) => {
                let regex = compile_regex(&spec.pattern)?;
                let groups = regex.capture_locations();
                parser(Syntax::Regex(regex, groups), &spec.parse)
            }
            ProcessorKind::Timestamp(spec) => Action::Timestamp {
                from: Path::new(&spec.field),
                to: Path::new(TIMESTAMP),
                reader: TimeReader::new(spec)?,
            },
            ProcessorKind::AddFields(spec) => {
                let fields = spec.fields.iter();
                Action::Add(
                    fields
                        .map(|(path, text)| (Path::new(path), text.clone()))
                        .collect(),
                )
            }
            ProcessorKind::RemoveFields(spec) => {
                Action::Remove(spec.fields.iter().map(|path| Path::new(path)).collect())
            }
            ProcessorKind::Rename(spec) => Action::Rename {
                from: Path::new(&spec.from),
                to: Path::new(&spec.to),
            },
            ProcessorKind::Redact(spec) => {
                self.redactors.push(Redactor::new(spec)?);
                Action::Redact(self.redactors.len() - 1)
            }
            ProcessorKind::Drop => Action::Drop,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    /// For each redactor, the secrets in a source's metadata.
    pub fn secrets_in<'a>(&self, metadata: &[&'a str], arena: &'a Bump) -> Vec<Vec<&'a str>> {
        let learn = |redactor: &Redactor| {
            let mut secrets = Vec::new();
            for json in metadata {
                redactor.learn_from_metadata(json, arena, &mut secrets);
            }
            secrets
        };
        self.redactors.iter().map(learn).collect()
    }

    /// Returns whether the event is to be sent.
    pub fn run<'a>(&mut self, event: &mut Members<'a>, context: &Context<'_, 'a>) -> bool {
        let arena = event.bump();
        let (mut parsed, mut redactions) = (bumpalo::vec![in arena], bumpalo::vec![in arena]);
        for (index, step) in self.steps.iter_mut().enumerate() {
            if step.when.as_ref().is_some_and(|when| !when.holds(event)) {
                continue;
            }
            let mut failed = false;
            match &mut step.action {
                Action::Parse(parser) => match parser.apply(event) {
                    Some(text) => parsed.push((index, text)),
                    None => failed = true,
                },
                Action::Timestamp { from, to, reader } => {
                    let text = from.text(event);
                    match text.and_then(|text| reader.read(text, context.logged_ns)) {
                        Some(time_ns) => to.replace(event, Value::TimeNs(time_ns)),
                        None => failed = true,
                    }
                }
                Action::Add(fields) => {
                    for (path, text) in fields {
                        path.replace(event, Value::Text(arena.alloc_str(text)));
                    }
                }
                Action::Remove(paths) => {
                    (paths.iter()).for_each(|path| path.remove(event, Reach::ObjectsAndArrays));
                }
                Action::Rename { from, to } => from.rename(event, to),
                Action::Redact(redactor) => redactions.push(*redactor),
                Action::Require(condition) if condition.holds(event) => {}
                Action::Require(_) | Action::Drop => return false,
            }
            if let Some(failures) = step
                .failures
                .as_ref()
                .filter(|_| failed && !context.is_retry)
            {
                failures.inc();
            }
        }
        if !redactions.is_empty() {
            self.redact(event, &redactions, &parsed, context);
        }
        true
    }

    /// `parsed` has the index of each step that parsed a text, and that text.
    fn redact<'a>(
        &self,
        event: &mut Members<'a>,
        redactions: &[usize],
        parsed: &[(usize, &'a str)],
        context: &Context<'_, 'a>,
    ) {
        let parsed = parsed
            .iter()
            .filter_map(|(step, text)| match &self.steps[*step].action {
                Action::Parse(parser) => Some((parser, *text)),
                _ => None,
            });
        let learn = |index: &usize| {
            let known = context.metadata_secrets[*index].clone();
            self.redactors[*index].learn(event, parsed.clone(), known)
        };
        let secrets: Vec<_> = redactions.iter().filter_map(learn).collect();
        if !secrets.is_empty() {
            redact::scrub(event, &secrets);
        }
    }
}
