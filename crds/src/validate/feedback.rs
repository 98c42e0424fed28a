//! An output that writes where a broker input of the same pipeline reads.
//!
//! Only a loop that the manifest shows is refused. Brokers are compared as written, a template
//! could give any name, and an exchange's bindings are the broker's to know.

use super::Problems;
use crate::{
    AmqpInput, AmqpOutput, InputKind, KafkaInput, KafkaOutput, Output, OutputKind,
    ShipperPipelineSpec, is_template,
};

pub fn check(spec: &ShipperPipelineSpec, problems: &mut Problems) {
    for (index, output) in spec.outputs.iter().enumerate() {
        if may_skip_events(spec, output) {
            continue;
        }
        for input in &spec.inputs {
            let field = match (input.kind(), output.kind()) {
                (Some(InputKind::Kafka(from)), Some(OutputKind::Kafka(to))) => kafka_loop(from, to),
                (Some(InputKind::Amqp(from)), Some(OutputKind::Amqp(to))) => amqp_loop(from, to),
                _ => None,
            };
            if let Some(field) = field {
                let message = format!(
                    "input {:?} reads from there, so events would loop for ever: write elsewhere, \
                     or keep that input's events out with when",
                    input.name
                );
                problems.add(format!("spec.outputs[{index}].{field}"), message);
            }
        }
    }
}

fn may_skip_events(spec: &ShipperPipelineSpec, output: &Output) -> bool {
    let mut processors = spec.processors.iter().chain(&output.processors);
    output.when.is_some() || processors.any(|processor| processor.drop.is_some())
}

fn kafka_loop(input: &KafkaInput, output: &KafkaOutput) -> Option<&'static str> {
    if !overlap(&input.brokers, &output.brokers) {
        return None;
    }
    let pattern = input.topic_regex().and_then(Result::ok);
    let is_read = |topic: &String| {
        input.topics.iter().flatten().any(|read| read == topic)
            || (pattern.as_ref()).is_some_and(|pattern| pattern.is_match(topic.as_bytes()))
    };
    if !is_template(&output.topic) && is_read(&output.topic) {
        return Some("kafka.topic");
    }
    let fallback = output.fallback_topic.as_ref();
    fallback
        .is_some_and(is_read)
        .then_some("kafka.fallbackTopic")
}

/// The default exchange routes to the queue that the key names.
fn amqp_loop(input: &AmqpInput, output: &AmqpOutput) -> Option<&'static str> {
    let loops = output.exchange.as_deref().is_none_or(str::is_empty)
        && overlap(&input.access.urls, &output.access.urls)
        && input.queues.contains(output.routing_key.as_ref()?);
    loops.then_some("amqp.routingKey")
}

fn overlap(some: &[String], others: &[String]) -> bool {
    some.iter().any(|address| others.contains(address))
}
