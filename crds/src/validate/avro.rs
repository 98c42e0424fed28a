//! The Avro codec's settings. Its credentials are checked with all others.

use super::Problems;
use crate::avro::Schema;
use crate::schema::rules;
use crate::{AvroCodec, Codec, KafkaOutput, is_template};

/// `path` is that of the object which has `codec` and `avro`.
pub fn check(codec: Option<Codec>, avro: Option<&AvroCodec>, path: &str, problems: &mut Problems) {
    let is_paired = (codec == Some(Codec::Avro)) == avro.is_some();
    problems.require(is_paired, path, rules::AVRO_WITH_CODEC);
    let Some(avro) = avro else { return };
    let path = format!("{path}.avro");
    let has_source = avro.schema.is_some() || avro.registry.is_some();
    problems.require(has_source, &path, rules::AVRO_SOURCE);
    let registers = (avro.registry.as_ref()).is_some_and(|it| it.register == Some(true));
    let can_register = !registers || avro.schema.is_some();
    problems.require(can_register, &path, rules::REGISTER_NEEDS_SCHEMA);
    if let Some(message) = avro.schema.as_deref().and_then(schema_problem) {
        problems.add(format!("{path}.schema"), message);
    }
}

fn schema_problem(text: &str) -> Option<String> {
    let message = match Schema::parse(text, &[]) {
        Ok(schema) => format!(
            "the default of field {} does not fit its type",
            schema.unfit_default()?
        ),
        Err(error) => format!("is not an Avro schema: {error}"),
    };
    Some(message.replace(char::is_control, " "))
}

pub fn check_output(kafka: &KafkaOutput, path: &str, problems: &mut Problems) {
    check(kafka.codec, kafka.avro.as_ref(), path, problems);
    let registry = kafka.avro.as_ref().and_then(|avro| avro.registry.as_ref());
    let lacks_subject = registry.is_some_and(|registry| registry.subject.is_none());
    let is_known = !lacks_subject || !is_template(&kafka.topic);
    problems.require(is_known, path, rules::SUBJECT_NEEDED);
}
