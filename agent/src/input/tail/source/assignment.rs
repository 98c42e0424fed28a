//! Which input reads a source, and under what rules.

use std::sync::Arc;
use std::time::Instant;

use encoding_rs::Encoding;
use spoolship_crds::MULTILINE_ANNOTATION;
use spoolship_crds::report::LagCause;

use super::Source;
use crate::input::tail::context::Context;
use crate::input::tail::discovery::{Choice, Selection};
use crate::input::tail::rate_limit::Bucket;
use crate::input::tail::text::TextRules;
use crate::monitoring::NamespaceCounters;

pub struct Assignment {
    pub input: usize,
    /// Whether a selector still waits for the pod's labels. Until then its files are only held.
    pub undecided: bool,
    /// When it stopped being undecided, if it ever was.
    pub(super) decided_at: Option<Instant>,
    pub(super) rules: Arc<TextRules>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) bucket: Option<Bucket>,
    pub(super) counters: NamespaceCounters,
}

impl Source {
    pub fn input(&self) -> Option<usize> {
        self.assignment.as_ref().map(|assignment| assignment.input)
    }

    /// Why its unread lines are being held back, if they are.
    pub fn lag_cause(&self, spool_is_blocked: bool) -> Option<LagCause> {
        let assignment = self.assignment.as_ref()?;
        if assignment.undecided {
            Some(LagCause::UnknownPod)
        } else if spool_is_blocked {
            Some(LagCause::SpoolFull)
        } else {
            let is_limited = assignment.bucket.as_ref().is_some_and(Bucket::is_holding);
            is_limited.then_some(LagCause::RateLimit)
        }
    }

    /// Asks again for its namespace's own series, if there was no room for them before.
    pub fn renew_counters(&mut self, context: &Context) {
        if let (Some(assignment), Some(container)) = (&mut self.assignment, &self.container)
            && assignment.counters.is_shared()
        {
            let board = &context.board;
            assignment.counters = board.namespace_counters(assignment.input, &container.namespace);
        }
    }

    /// Takes the API server's latest word on a container, and chooses its input by that.
    pub fn reconsider(&mut self, selection: &Selection, context: &mut Context) {
        let Some(container) = &mut self.container else {
            return;
        };
        let changed = context
            .pods
            .as_ref()
            .is_some_and(|pods| container.update(pods));
        let choice = selection.choose_for_container(self.key.path(), container);
        if changed || choice != self.choice() {
            self.assign(choice, context);
        }
        self.due = Some(context.now);
    }

    fn choice(&self) -> Option<Choice> {
        let Assignment {
            input, undecided, ..
        } = *self.assignment.as_ref()?;
        Some(Choice { input, undecided })
    }

    pub fn assign(&mut self, choice: Option<Choice>, context: &mut Context) {
        let before = self.assignment.take();
        self.origin.clear();
        // A source that was not being read has files that were passed over.
        self.needs_listing |= before.is_none() && choice.is_some() && self.container.is_some();
        let Some(Choice { input, undecided }) = choice else {
            return;
        };
        let decided_at = before
            .as_ref()
            .filter(|before| before.undecided && !undecided)
            .map(|_| context.now);
        let rules = self.rules_under(input, context);
        let spec = &context.inputs[input].spec;
        let limit = spec.containers.as_ref().and_then(|c| c.rate_limit.as_ref());
        let bucket = before
            .filter(|before| before.input == input)
            .and_then(|before| before.bucket);
        let namespace = self.container.as_ref().map_or("", |c| &c.namespace);
        self.assignment = Some(Assignment {
            input,
            undecided,
            decided_at,
            rules,
            encoding: spec.files.as_ref().and_then(|files| files.encoding()),
            bucket: bucket.or_else(|| limit.map(|limit| Bucket::new(limit, context.now))),
            counters: context.board.namespace_counters(input, namespace),
        });
    }

    fn rules_under(&self, input: usize, context: &mut Context) -> Arc<TextRules> {
        let rules = context.inputs[input].rules.clone();
        let Some(wish) = self
            .container
            .as_ref()
            .and_then(|c| c.annotation(MULTILINE_ANNOTATION))
        else {
            return rules;
        };
        let Some(wished) = rules.as_wished(wish) else {
            context.skip_warnings.warn(format_args!(
                "{:?}: ignoring {MULTILINE_ANNOTATION}: {wish:?}; write Java, Python, Go, DotNet or None",
                self.key.path()
            ));
            return rules;
        };
        Arc::new(wished)
    }
}
