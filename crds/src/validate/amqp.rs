//! The values of the amqp input and output.

use super::shape::Checker;
use super::{Problems, templates};
use crate::schema::{formats, rules};
use crate::{Acknowledge, AmqpAccess, AmqpOutput, Input, OnRejected};

pub fn check_input(input: &Input, path: &str, problems: &mut Problems) {
    let Some(amqp) = &input.amqp else { return };
    let nacks = amqp.on_rejected == Some(OnRejected::Nack);
    let is_spooled = input.acknowledge == Some(Acknowledge::Spooled);
    problems.require(!(nacks && is_spooled), path, rules::NACK_NEEDS_DELIVERED);
    let path = format!("{path}.amqp");
    check_access(&amqp.access, &path, problems);
    for (index, queue) in amqp.queues.iter().enumerate() {
        let path = format!("{path}.queues[{index}]");
        check_bytes(queue, &path, problems);
        if amqp.queues[..index].contains(queue) {
            problems.add(path, "is listed twice: remove one");
        }
    }
}

pub fn check_output(amqp: &AmqpOutput, path: &str, checker: &mut Checker, problems: &mut Problems) {
    check_access(&amqp.access, path, problems);
    let has_route = amqp.exchange.is_some() || amqp.routing_key.is_some();
    problems.require(has_route, path, rules::AMQP_ROUTE);
    if let Some(exchange) = &amqp.exchange {
        check_bytes(exchange, &format!("{path}.exchange"), problems);
    }
    if let Some(key) = &amqp.routing_key {
        let path = format!("{path}.routingKey");
        templates::check_name(key, formats::ROUTING_KEY_TEXT, &path, checker, problems);
    }
}

fn check_access(access: &AmqpAccess, path: &str, problems: &mut Problems) {
    let has_certificate = access.tls.iter().any(|tls| tls.certificate.is_some());
    let can_log_in = match (&access.username, &access.password) {
        (None, None) => has_certificate,
        (username, password) => username.is_some() && password.is_some(),
    };
    problems.require(can_log_in, path, rules::AMQP_LOGIN);
    let is_plain = access.urls.iter().any(|url| url.starts_with("amqp:"));
    problems.require(access.tls.is_none() || !is_plain, path, rules::AMQP_TLS);
}

/// The schema counts characters, and the protocol bytes.
fn check_bytes(name: &str, path: &str, problems: &mut Problems) {
    let most = formats::QUEUE.max_length;
    if name.len() > most && name.chars().count() <= most {
        problems.add(path, format!("must have at most {most} bytes"));
    }
}
