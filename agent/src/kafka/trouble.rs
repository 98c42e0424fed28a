//! What is wrong with the connections to a cluster, in words that say what to fix.

use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::output::{Failure, Fault};

/// A little longer than librdkafka holds back the repeats of an error.
const PRECISE_CAUSE_LASTS: Duration = Duration::from_secs(35);

#[derive(Default)]
pub struct Trouble(Option<(Failure, Instant)>);

impl Trouble {
    /// A broker that refuses a client also hangs up, which must not hide the refusal.
    pub fn note(&mut self, failure: Failure) {
        let hides_cause = self.0.as_ref().is_some_and(|(known, at)| {
            failure.fault == Fault::Connection
                && known.fault != Fault::Connection
                && at.elapsed() < PRECISE_CAUSE_LASTS
        });
        if !hides_cause {
            self.0 = Some((failure, Instant::now()));
        }
    }

    pub fn latest(&self) -> Option<Failure> {
        self.0.as_ref().map(|(failure, _)| failure.clone())
    }
}

/// `None` for an error that only follows from another.
pub fn explain(code: Option<Code>, reason: &str) -> Option<Failure> {
    // librdkafka's advice names settings that a manifest does not have.
    let has = |words: &str| reason.contains(words);
    let (fault, advice) = match code {
        Some(Code::AllBrokersDown | Code::Fatal) => return None,
        // What ends a producer is also reported here, under its own code.
        Some(Code::GaplessGuarantee | Code::ClusterAuthorizationFailed) => return None,
        _ if has("Failed to acquire SASL OAUTHBEARER token") => return None,
        Some(Code::Authentication | Code::SaslAuthenticationFailed) => (
            Fault::Denied,
            "Kafka refused the credentials; check sasl and its Secret",
        ),
        _ if has("certificate verify failed") => (
            Fault::Tls,
            "the broker's certificate is not trusted; check tls.ca and the broker's name",
        ),
        _ if code == Some(Code::SSL) || has("SSL routines") || has("SSL handshake") => (
            Fault::Tls,
            "TLS failed; check the client certificate, and that the port speaks TLS",
        ),
        _ if has("require SASL") => (
            Fault::Connection,
            "the broker hung up; check whether it needs sasl",
        ),
        _ if has("SSL listener") => (
            Fault::Connection,
            "the broker hung up; check whether it needs tls",
        ),
        _ => (
            Fault::Connection,
            "cannot reach Kafka; check brokers, the addresses that they advertise, and the network",
        ),
    };
    Some(Failure::new(fault, format!("{advice} ({reason})")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hangup_does_not_hide_the_refusal_before_it() {
        let mut trouble = Trouble::default();
        let mut hear = |code, reason| {
            if let Some(failure) = explain(Some(code), reason) {
                trouble.note(failure);
            }
            trouble.latest().map(|failure| failure.fault)
        };
        assert_eq!(hear(Code::AllBrokersDown, "1/1 brokers are down"), None);
        let hangup = hear(Code::BrokerTransportFailure, "Disconnected");
        assert_eq!(hangup, Some(Fault::Connection));
        hear(Code::Authentication, "SASL authentication error");
        let hangup = hear(Code::BrokerTransportFailure, "Disconnected");
        assert_eq!(hangup, Some(Fault::Denied));
    }
}
