//! Parts of a JSON schema, as the cells of a Markdown table.

use serde_json::Value;

pub const HEADER: &str = "| Name | Type | Default | Meaning | Limits |\n|---|---|---|---|---|\n";

pub fn row(cells: [&str; 5]) -> String {
    let cells = cells.map(|cell| cell.replace('|', "\\|").replace('\n', " "));
    format!("| {} |\n", cells.join(" | "))
}

/// Keeps text outside backticks from being read as markup.
pub fn prose(text: &str) -> String {
    let mut escaped = String::new();
    let mut is_code = false;
    for character in text.chars() {
        is_code ^= character == '`';
        if !is_code && "\\*<[_~$".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

pub fn code(value: &Value) -> String {
    match value.as_str() {
        Some(text) if !text.is_empty() => format!("`{text}`"),
        _ => format!("`{value}`"),
    }
}

/// `object` is what to call an object with fields of its own.
pub fn kind(schema: &Value, object: &str) -> String {
    if let Some(choices) = schema["enum"].as_array() {
        return choices.iter().map(code).collect::<Vec<_>>().join(", ");
    }
    if schema["$ref"] == "#/definitions/duration" {
        return "duration".into();
    }
    let values = &schema["additionalProperties"];
    match schema["type"].as_str() {
        Some("array") => format!("list of {}", kind(&schema["items"], object)),
        Some("object") if values.is_object() => format!("map of {}", kind(values, object)),
        Some("object") => object.into(),
        Some(plain) => plain.into(),
        None if schema["x-kubernetes-int-or-string"] == true => "integer or string".into(),
        None => match schema["anyOf"].as_array() {
            Some(choices) => {
                let kinds: Vec<_> = choices.iter().map(|c| kind(c, object)).collect();
                kinds.join(" or ")
            }
            None => schema.get("const").map_or("any".into(), code),
        },
    }
}

pub fn bounds(schema: &Value) -> Vec<String> {
    let pairs = [
        ("minimum", "maximum", ""),
        ("minItems", "maxItems", " items"),
        ("minProperties", "maxProperties", " entries"),
        ("minLength", "maxLength", " characters"),
    ];
    let ranges = pairs.into_iter().filter_map(|(least, most, unit)| {
        match (schema.get(least), schema.get(most)) {
            (Some(least), Some(most)) => Some(format!("{least} to {most}{unit}")),
            (Some(least), None) => Some(format!("at least {least}{unit}")),
            (None, Some(most)) => Some(format!("at most {most}{unit}")),
            (None, None) => None,
        }
    });
    let above = schema.get("exclusiveMinimum").map(|n| format!("above {n}"));
    above.into_iter().chain(ranges).collect()
}
