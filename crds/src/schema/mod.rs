//! The OpenAPI schema of the types, and the transforms with which their fields describe themselves.

pub mod budget;
pub mod formats;
pub mod rules;
mod sizes;

use schemars::generate::SchemaSettings;
use schemars::transform::{RecursiveTransform, Transform};
use schemars::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::ShipperPipelineSpec;
use formats::Format;
use rules::Rule;

pub const VALIDATIONS: &str = "x-kubernetes-validations";
pub const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
pub const LIST_MAP_KEYS: &str = "x-kubernetes-list-map-keys";

/// The spec's schema, in which every string, list and map has a bound.
pub fn spec_schema() -> Value {
    let mut schema = schema_of::<ShipperPipelineSpec>();
    RecursiveTransform(bound).transform(&mut schema);
    schema.to_value()
}

/// A structural schema, as Kubernetes demands: no references and no unions.
pub fn schema_of<T: JsonSchema>() -> Schema {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().subschema_for::<T>();
    RecursiveTransform(simplify).transform(&mut schema);
    schema
}

/// Nothing is nullable: the API server then reads a null as an absent field.
fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    if let Some(mut union) = schema.remove("anyOf")
        && let Some(Value::Object(not_null)) = union.get_mut(0).map(Value::take)
    {
        for (key, value) in not_null {
            schema.entry(key).or_insert(value);
        }
    }
    if let Some(kind) = schema.get_mut("type")
        && let Some(not_null) = kind.get_mut(0).map(Value::take)
    {
        *kind = not_null;
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        let paragraphs = description.split("\n\n").map(|p| p.replace('\n', " "));
        *description = paragraphs.collect::<Vec<_>>().join("\n\n");
    }
}

/// Bounds what has no bound of its own, such as the insides of Kubernetes' types.
fn bound(schema: &mut Schema) {
    let (keyword, most) = match schema.get("type").and_then(Value::as_str) {
        Some("string") if schema.get("enum").is_none() => ("maxLength", 1024),
        Some("array") => ("maxItems", 64),
        Some("object") if schema.get("additionalProperties").is_some() => ("maxProperties", 64),
        None if schema.get(INT_OR_STRING).is_some() => ("maxLength", 32),
        _ => return,
    };
    schema.ensure_object().entry(keyword).or_insert(most.into());
}

/// Adds a CEL rule.
pub fn rule(rule: Rule) -> impl FnMut(&mut Schema) {
    move |schema| add_rule(schema, rule.cel, rule.message)
}

fn add_rule(schema: &mut Schema, cel: &str, message: &str) {
    let rules = schema.ensure_object().entry(VALIDATIONS);
    if let Value::Array(rules) = rules.or_insert(json!([])) {
        rules.push(json!({"rule": cel, "message": message}));
    }
}

/// Gives a string a format. It becomes CEL, since a `pattern` cannot have a message, unless
/// [`budget`] finds that too costly.
pub fn text(format: Format) -> impl FnMut(&mut Schema) {
    move |schema| {
        schema.insert("maxLength".into(), format.max_length.into());
        for (test, message) in format.tests {
            add_rule(schema, &test.to_cel(), message);
        }
    }
}

/// Gives a format to each item of a list, or each value of a map.
pub fn each(format: Format) -> impl FnMut(&mut Schema) {
    move |schema| {
        at("/items", text(format))(schema);
        at("/additionalProperties", text(format))(schema);
    }
}

/// Transforms the part of a schema that a JSON pointer names.
pub fn at(pointer: &'static str, mut transform: impl Transform) -> impl FnMut(&mut Schema) {
    move |schema| {
        if let Some(Ok(part)) = schema.pointer_mut(pointer).map(<&mut Schema>::try_from) {
            transform.transform(part);
        }
    }
}

pub fn limit(keyword: &'static str, most: usize) -> impl FnMut(&mut Schema) {
    move |schema| drop(schema.insert(keyword.into(), most.into()))
}

pub fn one_of(choices: &'static [&'static str]) -> impl FnMut(&mut Schema) {
    move |schema| drop(schema.insert("enum".into(), choices.into()))
}

/// Makes names in a list unique, and lets server-side apply merge by them.
pub fn keyed_by_name(schema: &mut Schema) {
    schema.insert("x-kubernetes-list-type".into(), "map".into());
    schema.insert(LIST_MAP_KEYS.into(), json!(["name"]));
    at("/items", |item: &mut Schema| {
        item.ensure_object()
            .entry("required")
            .or_insert(json!(["name"]));
    })(schema);
}

/// A map of resource quantities. CEL on these would exceed the server's budget, so it is a pattern.
pub fn quantities(schema: &mut Schema) {
    schema.insert("maxProperties".into(), 16.into());
    let quantity = json!({INT_OR_STRING: true, "pattern": formats::QUANTITY_PATTERN});
    schema.insert("additionalProperties".into(), quantity);
}
