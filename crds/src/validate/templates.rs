//! What a template gives, so that a name that could never be valid is refused beforehand.

use super::Problems;
use super::shape::Checker;
use crate::schema::formats::Format;
use crate::{TemplatePart, parse_template};

/// The shortest text that is valid everywhere.
const FIELD_TEXT: &str = "x";

/// The texts for an event that has every field, and for one that has none of those with a default.
/// A template that does not parse is reported, and gives none.
pub fn samples(template: &str, path: &str, problems: &mut Problems) -> Vec<String> {
    let parts = match parse_template(template) {
        Ok(parts) => parts,
        Err(error) => {
            problems.add(path, error.to_string().replace(char::is_control, " "));
            return Vec::new();
        }
    };
    let render = |uses_defaults: bool| {
        let texts = parts.iter().map(|part| match part {
            TemplatePart::Literal(text) => text.clone(),
            TemplatePart::Field {
                default: Some(text),
                ..
            } if uses_defaults => text.clone(),
            TemplatePart::Field { .. } => FIELD_TEXT.to_owned(),
            TemplatePart::Date(format) => jiff::Timestamp::UNIX_EPOCH.strftime(format).to_string(),
        });
        texts.collect()
    };
    vec![render(false), render(true)]
}

/// Checks a template whose text must be a name in `format`, of at most its length in bytes.
pub fn check_name(
    template: &str,
    format: Format,
    path: &str,
    checker: &mut Checker,
    problems: &mut Problems,
) {
    for name in samples(template, path, problems) {
        if name.len() > format.max_length {
            let most = format.max_length;
            return problems.add(path, format!("gives a name of more than {most} bytes"));
        }
        if let Some(message) = checker.format_error(&name, format) {
            return problems.add(path, format!("can give {name:?}: {message}"));
        }
    }
}
