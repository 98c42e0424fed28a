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

    /// The same rules with another preset, or with no grouping.
    pub fn with_preset(&self, preset: Option<MultilinePreset>) -> Self {
        Self {
            grammar: preset.map(Grammar::Preset),
            ..self.clone()
        }
    }

    /// The same rules with the grouping that a pod's annotation names. `None` if it names none.
    pub fn as_wished(&self, wish: &str) -> Option<Self> {
        let preset = MultilinePreset::from_name(wish);
        (preset.is_some() || wish.eq_ignore_ascii_case("none")).then(|| self.with_preset(preset))
    }

    pub fn without_filters(&self) -> Self {
        Self {
            keep_empty_lines: true,
            since_ns: i64::MIN,
            include: None,
            exclude: None,
            ..self.clone()
        }
    }

    #[inline]
    pub fn admits(&self, text: &[u8], time_ns: i64) -> bool {
        self.failed_filter(text, time_ns).is_none()
    }

    /// The field of the manifest that keeps an event out of the spool.
    pub fn objection(&self, text: &[u8], time_ns: i64) -> Option<&'static str> {
        match text.is_empty() && !self.keep_empty_lines {
            true => Some("keepEmptyLines"),
            false => self.failed_filter(text, time_ns),
        }
    }

    #[inline]
    fn failed_filter(&self, text: &[u8], time_ns: i64) -> Option<&'static str> {
        if time_ns < self.since_ns {
            Some("since")
        } else if self.include.as_ref().is_some_and(|set| !set.is_match(text)) {
            Some("includeLines")
        } else if self.exclude.as_ref().is_some_and(|set| set.is_match(text)) {
            Some("excludeLines")
        } else {
            None
        }
    }
}
