//! YAML as kubectl reads it. This is the only module that uses serde_yaml.
//!
//! kubectl follows YAML 1.1 and serde_yaml 1.2, so unquoted scalars such as `yes` and `0644`, and
//! merge keys, are resolved here.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::{MAX_MANIFEST_BYTES, ManifestError};

/// The scanner's time grows with the square of the nesting, and it runs before any depth check.
const MAX_BRACKETS: usize = 4096;
/// What aliases may expand to. Each value counts as its text plus [`VALUE_COST_BYTES`].
const MAX_EXPANDED_BYTES: usize = 8 * MAX_MANIFEST_BYTES;
const VALUE_COST_BYTES: usize = 32;

pub fn write(value: &Value) -> Result<String, serde_yaml::Error> {
    serde_yaml::to_string(value)
}

/// Reads the one document of `text` that is not empty.
pub fn read(text: &str) -> Result<Value, ManifestError> {
    let source = text.strip_prefix('\u{feff}').unwrap_or(text);
    if source.matches(['[', '{']).count() > MAX_BRACKETS {
        return Err(ManifestError::Yaml(format!(
            "more than {MAX_BRACKETS} opening brackets"
        )));
    }
    let budget_bytes = &Cell::new(MAX_EXPANDED_BYTES);
    let mut found = None;
    for document in serde_yaml::Deserializer::from_str(source) {
        let value = Reader {
            source,
            budget_bytes,
        }
        .deserialize(document)
        .map_err(|error| ManifestError::Yaml(error.to_string()))?;
        if !value.is_null() && found.replace(value).is_some() {
            return Err(ManifestError::SeveralDocuments);
        }
    }
    found.ok_or(ManifestError::Empty)
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    source: &'a str,
    budget_bytes: &'a Cell<usize>,
}

impl Reader<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.budget_bytes.get().checked_sub(bytes);
        self.budget_bytes
            .set(left.ok_or_else(|| E::custom("too many values, counting what aliases repeat"))?);
        Ok(())
    }

    /// serde_yaml does not tell a scalar's style, but it lends a slice of the source, and what
    /// precedes that slice does.
    fn is_plain(self, scalar: &str) -> bool {
        let offset = scalar
            .as_ptr()
            .addr()
            .checked_sub(self.source.as_ptr().addr());
        offset
            .and_then(|offset| self.source.get(..offset))
            .is_some_and(|before| !before.ends_with(['"', '\'']) && !before.ends_with("!!str "))
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(VALUE_COST_BYTES)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value that JSON can hold, without a tag")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        float(value).ok_or_else(|| E::invalid_value(de::Unexpected::Float(value), &self))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len())?;
        Ok(text.into())
    }

    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Value, E> {
        let string = self.visit_str(text)?;
        let resolved = self.is_plain(text).then(|| resolve_plain(text));
        Ok(resolved.flatten().unwrap_or(string))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = sequence.next_element_seed(self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    /// As in kubectl, whatever comes later wins, be it a repeated key or a merge.
    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            match key {
                Value::String(key) if key == "<<" => merge(&mut map, value)?,
                Value::String(key) => drop(map.insert(key, value)),
                Value::Bool(_) | Value::Number(_) => drop(map.insert(key.to_string(), value)),
                _ => return Err(de::Error::custom("a key must be text")),
            }
        }
        Ok(map.into())
    }
}

fn merge<E: de::Error>(map: &mut Map<String, Value>, merged: Value) -> Result<(), E> {
    let sources = match merged {
        Value::Array(sources) => sources,
        source => vec![source],
    };
    // Within one list, the first source wins.
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err(E::custom("<< needs a mapping or a list of mappings"));
        };
        map.extend(source);
    }
    Ok(())
}

/// What YAML 1.1 makes of an unquoted scalar that is text in YAML 1.2.
fn resolve_plain(text: &str) -> Option<Value> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => return Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => return Some(false.into()),
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => return None,
        _ => {}
    }
    let number = text.replace('_', "").to_ascii_lowercase();
    let unsigned = number.strip_prefix(['+', '-']).unwrap_or(&number);
    let sign = if number.starts_with('-') { -1 } else { 1 };
    let prefixed = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .iter()
        .find_map(|(prefix, radix)| {
            let digits = unsigned
                .strip_prefix(prefix)
                .filter(|digits| !digits.starts_with(['+', '-']))?;
            i64::from_str_radix(digits, *radix).ok()
        });
    prefixed
        .map(|value| (sign * value).into())
        .or_else(|| float(number.parse().ok()?))
}

/// A whole float reaches the API server as an integer.
fn float(value: f64) -> Option<Value> {
    if value.fract() == 0.0 && value.abs() < i64::MAX as f64 {
        return Some((value as i64).into());
    }
    serde_json::Number::from_f64(value).map(Value::Number)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn unquoted_scalars_follow_yaml_1_1() {
        let text = "[yes, Off, 'yes', \"no\", !!str on, 0644, '0644', 089, 1_000, 1e3, 0.5, 1Gi, 1.2.3, -inf, 0-1]";
        let expected = json!([
            true, false, "yes", "no", "on", 420, "0644", 89, 1000, 1000, 0.5, "1Gi", "1.2.3",
            "-inf", "0-1"
        ]);
        assert_eq!(read(text).unwrap(), expected);
        assert_eq!(
            read("a: |-\n  yes\n1: x\non: z").unwrap(),
            json!({"a": "yes", "1": "x", "true": "z"})
        );
    }

    #[test]
    fn later_keys_and_merges_win() {
        let text =
            "a: &a {p: 1, q: 1}\nb: {<<: [*a, {p: 2, r: 2}], q: 3}\nc: {p: 4, <<: *a}\nd: 1\nd: 2";
        let value = read(text).unwrap();
        assert_eq!(value["b"], json!({"p": 1, "q": 3, "r": 2}));
        assert_eq!(value["c"], json!({"p": 1, "q": 1}));
        assert_eq!(value["d"], 2);
    }

    #[test]
    fn marks_line_ends_and_empty_documents_change_nothing() {
        let text = "\u{feff}---\r\n# none\r\n---\r\na: yes\r\nb: [c]\r\n---\r\n";
        assert_eq!(read(text).unwrap(), json!({"a": true, "b": ["c"]}));
        assert!(matches!(read("# nothing"), Err(ManifestError::Empty)));
        assert!(matches!(
            read("a: 1\n---\nb: 2"),
            Err(ManifestError::SeveralDocuments)
        ));
    }

    #[test]
    fn runaway_documents_are_refused() {
        let repeated = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(100));
        for (text, cause) in [
            (repeated, "aliases"),
            ("[".repeat(100_000), "brackets"),
            ("- ".repeat(1000), "recursion limit"),
            ("a: &a [*a]".to_owned(), "recursion limit"),
            ("a: [".to_owned(), "line"),
        ] {
            let error = read(&text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
