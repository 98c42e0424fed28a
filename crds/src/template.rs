//! Text with places for an event's fields and date, such as `logs-%{kubernetes.namespace:none}`.

/// Longest first, so that `yyyy` is not read as `yy` twice.
const DATE_LETTERS: [(&str, &str); 10] = [
    ("yyyy", "%Y"),
    ("YYYY", "%Y"),
    ("xxxx", "%G"),
    ("yy", "%y"),
    ("MM", "%m"),
    ("ww", "%V"),
    ("dd", "%d"),
    ("HH", "%H"),
    ("mm", "%M"),
    ("ss", "%S"),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TemplatePart {
    Literal(String),
    /// `%{path}` or `%{path:default}`.
    Field {
        path: String,
        default: Option<String>,
    },
    /// `%{+yyyy.MM.dd}`, as a `strftime` format.
    Date(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateError {
    #[error("a %{{ is not closed: write %{{field}}, %{{field:default}} or %{{+yyyy.MM.dd}}")]
    Unclosed,
    #[error("%{{{0}}} names no field: write a path with dots, such as %{{kubernetes.namespace}}")]
    BadField(String),
    #[error(
        "%{{+{0}}} is no date format: use yyyy, yy, MM, dd, HH, mm, ss, xxxx and ww, with any of . - _ / between"
    )]
    BadDate(String),
}

pub fn is_template(text: &str) -> bool {
    text.contains("%{")
}

pub fn parse_template(mut text: &str) -> Result<Vec<TemplatePart>, TemplateError> {
    let mut parts = Vec::new();
    let literal = |text: &str| (!text.is_empty()).then(|| TemplatePart::Literal(text.to_owned()));
    while let Some((before, rest)) = text.split_once("%{") {
        let (inside, after) = rest.split_once('}').ok_or(TemplateError::Unclosed)?;
        if inside.contains('{') {
            return Err(TemplateError::Unclosed);
        }
        parts.extend(literal(before));
        parts.push(match inside.strip_prefix('+') {
            Some(format) => parse_date(format)?,
            None => parse_field(inside)?,
        });
        text = after;
    }
    parts.extend(literal(text));
    Ok(parts)
}

fn parse_field(inside: &str) -> Result<TemplatePart, TemplateError> {
    let (path, default) = match inside.split_once(':') {
        Some((path, default)) => (path, Some(default.to_owned())),
        None => (inside, None),
    };
    // Logstash's `[a][b]` would otherwise be a field that is always missing.
    if path.split('.').any(str::is_empty) || path.contains(['[', ']', ' ', '\t', '\n', '\r']) {
        return Err(TemplateError::BadField(inside.to_owned()));
    }
    let path = path.to_owned();
    Ok(TemplatePart::Field { path, default })
}

fn parse_date(format: &str) -> Result<TemplatePart, TemplateError> {
    let (mut rest, mut strftime) = (format, String::new());
    loop {
        let letters = DATE_LETTERS.iter().find(|(name, _)| rest.starts_with(name));
        let (read, written) = match letters {
            Some(letters) => *letters,
            None if rest.starts_with(['.', '-', '_', '/']) => (&rest[..1], &rest[..1]),
            None if rest.is_empty() && !format.is_empty() => break,
            None => return Err(TemplateError::BadDate(format.to_owned())),
        };
        strftime.push_str(written);
        rest = &rest[read.len()..];
    }
    Ok(TemplatePart::Date(strftime))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_has_literals_fields_defaults_and_dates() {
        let field = |path: &str, default: Option<&str>| TemplatePart::Field {
            path: path.into(),
            default: default.map(Into::into),
        };
        assert_eq!(
            parse_template("100%-%{a.b}%{c:x:y}%{d:}%{+yyyy.MM.dd}}").unwrap(),
            [
                TemplatePart::Literal("100%-".into()),
                field("a.b", None),
                field("c", Some("x:y")),
                field("d", Some("")),
                TemplatePart::Date("%Y.%m.%d".into()),
                TemplatePart::Literal("}".into()),
            ]
        );
    }

    #[test]
    fn mistakes_are_named() {
        use TemplateError::*;
        for (text, error) in [
            ("%{a", Unclosed),
            ("%{a-%{b}", Unclosed),
            ("%{}", BadField("".into())),
            ("%{[a][b]}", BadField("[a][b]".into())),
            ("%{a..b}", BadField("a..b".into())),
            ("%{+}", BadDate("".into())),
            ("%{+%Y}", BadDate("%Y".into())),
            ("%{+yyyy.DD}", BadDate("yyyy.DD".into())),
        ] {
            assert_eq!(parse_template(text), Err(error), "{text}");
        }
    }
}
