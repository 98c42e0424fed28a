//! Validation: first against the schema, then by rules that compare values, and for the operator
//! by what a pod can mount.

mod amqp;
mod avro;
mod beats;
mod cluster;
mod credentials;
mod feedback;
mod http;
mod inputs;
mod kafka_input;
mod kafka_properties;
mod network;
mod outputs;
mod processors;
mod shape;
mod templates;
mod values;

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use schemars::Schema;
use serde_json::{Value, json};

use crate::ShipperPipeline;
use crate::schema::rules::Rule;
use crate::schema::{at, each, formats, schema_of, spec_schema, text};

/// One thing that is wrong with a pipeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The field, such as `spec.outputs[0].kafka.topic`.
    pub path: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}: {}", self.path, self.message)
    }
}

/// Everything that is wrong with a pipeline, displayed one problem a line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    fn add(&mut self, path: impl Into<String>, message: impl Into<String>) {
        let (path, message) = (path.into(), message.into());
        self.0.push(Problem { path, message });
    }

    /// The twin of a CEL rule on the object at `path`.
    fn require(&mut self, holds: bool, path: &str, rule: Rule) {
        if !holds {
            self.add(path, rule.message);
        }
    }

    fn into_result(self) -> Result<(), Self> {
        if self.0.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Problem::to_string).collect();
        formatter.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}

impl ShipperPipeline {
    /// Builds a valid pipeline from an object's JSON, ignoring its status.
    pub fn from_json(mut object: Value) -> Result<Self, Problems> {
        check_type(&object)?;
        for (parent, written_by_server) in [("", "status"), ("/metadata", "managedFields")] {
            if let Some(Value::Object(fields)) = object.pointer_mut(parent) {
                fields.remove(written_by_server);
            }
        }
        let mut shape = shape::Checker::default();
        shape.check(&mut object, &object_schema(), "");
        let pipeline = match serde_json::from_value::<Self>(object) {
            Ok(pipeline) => pipeline,
            Err(error) => {
                shape.problems.add("manifest", error.to_string());
                return Err(shape.problems);
            }
        };
        let mut found = values::check(&pipeline, &mut shape);
        found
            .0
            .retain(|problem| !shape.already_explains(&problem.path));
        shape.problems.0.extend(found.0);
        shape.problems.into_result().map(|()| pipeline)
    }

    /// Checks all that must hold wherever the pipeline runs.
    pub fn validate(&self) -> Result<(), Problems> {
        Self::from_json(json!(self)).map(drop)
    }

    /// Checks the same, and that the pipeline can run in pods.
    pub fn validate_in_cluster(&self) -> Result<(), Problems> {
        let mut problems = self.validate().err().unwrap_or_default();
        cluster::check(&self.spec, &mut problems);
        problems.into_result()
    }
}

/// Another kind of object would give a page of errors that all miss the point.
fn check_type(object: &Value) -> Result<(), Problems> {
    let mut problems = Problems::default();
    for (field, expected) in [
        ("apiVersion", ShipperPipeline::api_version(&())),
        ("kind", ShipperPipeline::kind(&())),
    ] {
        if object[field] != *expected {
            problems.add(field, format!("must be {expected}"));
        }
    }
    problems.into_result()
}

fn object_schema() -> Value {
    let mut metadata: Schema = schema_of::<ObjectMeta>();
    metadata.insert("required".into(), json!(["name"]));
    at("/properties/name", text(formats::PIPELINE_NAME))(&mut metadata);
    at("/properties/labels", each(formats::LABEL_VALUE))(&mut metadata);
    let mut schema = json!({
        "type": "object",
        "required": ["metadata", "spec"],
        "properties": {"apiVersion": {"type": "string"}, "kind": {"type": "string"}},
    });
    schema["properties"]["metadata"] = metadata.to_value();
    schema["properties"]["spec"] = spec_schema();
    schema
}
