//! Keeps the CRD within the API server's budget for CEL.
//!
//! The server refuses a CRD whose rules could cost more than 100 million together. It prices each
//! at its worst: the longest text, in every item of the longest lists. So a format that is deep
//! within lists becomes a `pattern`, which is free and refuses the same text, but with the regular
//! expression in place of the message. `check` and the operator always give the message.
//! A size within a list needs a pattern too, which [`sizes`] explains.

use serde_json::Value;

use super::formats::{IS_NOT_EMPTY, SPARES_ID, SPARES_KUBERNETES, Test};
use super::{VALIDATIONS, sizes};

const MAX_RULE_COST: u64 = 2_000_000;

/// Tests that need no regular expression, and so cost next to nothing however long the text is.
const CHEAPER_CEL: [(Test, &str); 3] = [
    (IS_NOT_EMPTY, "self != ''"),
    (
        SPARES_ID.0,
        "self != 'event' && self != 'event.id' && !self.startsWith('event.id.')",
    ),
    (
        SPARES_KUBERNETES.0,
        "self != 'kubernetes' && !self.startsWith('kubernetes.')",
    ),
];

/// `occurrences` is how many values one object can hold for this part of its schema.
pub fn economise(schema: &mut Value, occurrences: u64) {
    economise_rules(schema, occurrences);
    for (inner, bound) in [
        ("items", "maxItems"),
        ("additionalProperties", "maxProperties"),
    ] {
        let most = schema[bound].as_u64().unwrap_or(1);
        if let Some(inner) = schema.get_mut(inner) {
            economise(inner, occurrences * most);
        }
    }
    if let Some(Value::Object(fields)) = schema.get_mut("properties") {
        for field in fields.values_mut() {
            economise(field, occurrences);
        }
    }
}

fn economise_rules(schema: &mut Value, occurrences: u64) {
    let max_length = schema["maxLength"].as_u64().unwrap_or_default();
    let Some(Value::Array(rules)) = schema.as_object_mut().and_then(|s| s.remove(VALIDATIONS))
    else {
        return;
    };
    let mut kept = Vec::new();
    for mut rule in rules {
        let test = rule["rule"].as_str().and_then(Test::from_cel);
        if let Some((_, cel)) = CHEAPER_CEL.iter().find(|(known, _)| Some(*known) == test) {
            rule["rule"] = (*cel).into();
        } else if let Some(Test::Require(pattern)) = test
            && occurrences * match_cost(pattern, max_length) > MAX_RULE_COST
            && schema.get("pattern").is_none()
        {
            schema["pattern"] = pattern.into();
            continue;
        } else if occurrences > 1
            && let Some(keywords) = sizes::keywords_for(&rule)
        {
            for (keyword, value) in keywords {
                schema[keyword] = value;
            }
            continue;
        }
        kept.push(rule);
    }
    if !kept.is_empty() {
        schema[VALIDATIONS] = kept.into();
    }
}

/// The server's estimate, which allows four bytes for a character.
fn match_cost(pattern: &str, max_length: u64) -> u64 {
    (max_length * 4 + 1).div_ceil(10) * (pattern.len() as u64).div_ceil(4)
}
