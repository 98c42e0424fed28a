//! An input's rules for lines, compiled.

use std::time::Duration;

use regex::bytes::RegexSet;
use spoolship_crds::{
    LineRules, Multiline, MultilinePreset, RegexError, compile_regex, compile_regex_set,
};

use super::presets::Grammar;

#[derive(Clone)]
pub struct TextRules {
    pub max_line_bytes: usize,
    pub keep_empty_lines: bool,
    /// Older lines are skipped.
    pub since_ns: i64,
    pub grammar: Option<Grammar>,
    pub group_timeout: Duration,
    pub max_group_bytes: usize,
    include: Option<RegexSet>,
    exclude: Option<RegexSet>,
}

impl TextRules {
    pub fn new(spec: &LineRules, since_ns: Option<i64>) -> Result<Self, RegexError> {
        let set = |patterns: &[String]| {
            (!patterns.is_empty())
                .then(|| compile_regex_set(patterns))
                .transpose()
        };
        let defaults = Multiline::default();
        let multiline = spec.multiline.as_ref().unwrap_or(&defaults);
        let start = multiline
            .start_pattern
            .as_deref()
            .map(compile_regex)
            .transpose()?;
        Ok(Self {
            max_line_bytes: spec.max_line_bytes(),
            keep_empty_lines: spec.keeps_empty_lines(),
            since_ns: since_ns.unwrap_or(i64::MIN),
            grammar: start
                .map(Grammar::StartPattern)
                .or(multiline.preset.map(Grammar::Preset)),
            group_timeout: multiline.timeout(),
            max_group_bytes: multiline.max_size_bytes(),
            include: set(&spec.include_lines)?,
            exclude: set(&spec.exclude_lines)?,
        })
    }

    /// The same rules with a pod's own choice of preset, or with no grouping.
    pub fn with_preset(&self, preset: Option<MultilinePreset>) -> Self {
        Self {
            grammar: preset.map(Grammar::Preset),
            ..self.clone()
        }
    }

    #[inline]
    pub fn admits(&self, text: &[u8], time_ns: i64) -> bool {
        time_ns >= self.since_ns
            && self
                .include
                .as_ref()
                .is_none_or(|include| include.is_match(text))
            && !self
                .exclude
                .as_ref()
                .is_some_and(|exclude| exclude.is_match(text))
    }
}
