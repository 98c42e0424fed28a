//! Index names with an event's text in them.
//!
//! A bad name is the event's fault only if the event's own text makes it bad. So that this can be
//! told afterwards, rendering leaves marks in the name, which are removed before it is sent.

use spoolship_crds::is_template;

use crate::output::{Reason, Rejection, TemplateSpec};

const MAX_NAME_BYTES: usize = 255;
/// Stands before each field's text.
const FIELD_MARK: char = '\u{1}';
/// Stands for a character that no name may hold, or that means date math, a list or a cluster.
const FORBIDDEN_MARK: char = '\u{2}';
const FORBIDDEN: &str = r#"\/*?"<>|,#:{} "#;
/// A leading dot is valid, and reaches the hidden and system indices.
const FORBIDDEN_FIRST: [char; 4] = ['.', '_', '-', '+'];

/// `None` if the name is the same for all events.
pub fn template(index: &str) -> Option<TemplateSpec> {
    is_template(index).then(|| TemplateSpec {
        text: index.to_owned(),
        escape,
    })
}

fn escape(text: &str, out: &mut String) {
    let is_forbidden = |c: char| c.is_control() || FORBIDDEN.contains(c);
    let lower = text.chars().flat_map(char::to_lowercase);
    out.push(FIELD_MARK);
    out.extend(lower.map(|c| if is_forbidden(c) { FORBIDDEN_MARK } else { c }));
}

/// The name to send for a rendered `template`.
pub fn name(template: &str, rendered: Option<&str>) -> Result<String, Rejection> {
    let rejection = |why: &str| {
        let detail = format!("the event gives no index name for {template}: {why}");
        Rejection::new(Reason::Invalid, &detail)
    };
    let rendered = rendered.filter(|rendered| !rendered.is_empty());
    let rendered = rendered.ok_or_else(|| rejection("a field is missing, empty or too long"))?;
    let name = rendered.replace(FIELD_MARK, "");
    let leading_field = rendered.trim_start_matches('<').strip_prefix(FIELD_MARK);
    if rendered.contains(FORBIDDEN_MARK) {
        Err(rejection(&format!(
            "a field holds a control character, a space or one of {}",
            FORBIDDEN.trim_end()
        )))
    } else if leading_field.is_some_and(|text| text.starts_with(FORBIDDEN_FIRST)) || name == ".." {
        Err(rejection("it would start with one of . _ - +"))
    } else if name.len() > MAX_NAME_BYTES && rendered.contains(FIELD_MARK) {
        Err(rejection("it would be longer than 255 bytes"))
    } else {
        Ok(name)
    }
}
