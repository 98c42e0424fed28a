//! Says what is wrong with the input, for as long as it is.

use std::time::{Duration, Instant};

use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use super::client::Client;
use super::flow::Flow;
use crate::monitoring::{ConsumerFigures, InputStatus};

const REPEAT_AFTER: Duration = Duration::from_secs(30);

/// What can go wrong. Of several problems, the first here is shown.
#[derive(Clone, Copy)]
pub enum Concern {
    Credentials,
    Cluster,
    Group,
    Locating,
    Committing,
    Fetching,
    Ends,
    Goals,
    Topics,
}

#[derive(Default)]
pub struct Health {
    problems: [Option<String>; Concern::Topics as usize + 1],
    shown: Option<(String, Instant)>,
}

impl Health {
    pub fn set(&mut self, concern: Concern, problem: Option<String>) {
        self.problems[concern as usize] = problem;
    }

    pub fn is_well(&self) -> bool {
        self.problems.iter().all(Option::is_none)
    }

    /// Keeps the outcome of a request, in place of the last one of its kind.
    pub fn note<T>(
        &mut self,
        concern: Concern,
        client: &Client,
        outcome: Result<T, KafkaError>,
    ) -> Option<T> {
        let problem = outcome.as_ref().err();
        self.set(concern, problem.map(|e| explain(concern, e, client)));
        outcome.ok()
    }

    pub fn show(&mut self, flow: &Flow, has_joined: bool, status: &InputStatus) {
        let lags = flow.partitions.iter().map(|partition| partition.lag());
        let lag_records = lags.sum::<Option<u64>>().filter(|_| has_joined);
        status.show_consumer(ConsumerFigures {
            partitions: flow.partitions.len(),
            lag_records,
        });
        let halt = flow.partitions.iter().find_map(|p| p.halt.as_ref());
        let problem = self.problems.iter().flatten().next();
        let Some(problem) = problem.or(halt.map(|(why, _)| why)) else {
            if self.shown.take().is_some() || has_joined {
                status.recover();
            }
            return;
        };
        let is_known =
            |(shown, at): &(String, Instant)| shown == problem && at.elapsed() < REPEAT_AFTER;
        if !self.shown.as_ref().is_some_and(is_known) {
            status.fail(problem);
            self.shown = Some((problem.clone(), Instant::now()));
        }
    }
}

fn explain(concern: Concern, error: &KafkaError, client: &Client) -> String {
    let what = match concern {
        Concern::Cluster | Concern::Topics => "list the topics",
        Concern::Credentials => "read the credentials",
        Concern::Group => "take part in the group",
        Concern::Locating => "find where to start reading",
        Concern::Committing => "commit offsets",
        Concern::Fetching => "fetch records",
        Concern::Goals => "find how much is left to read",
        Concern::Ends => "find where the partitions end",
    };
    let Some(code) = error.rdkafka_error_code() else {
        return format!("cannot {what}: {error}");
    };
    let advice = match (code, client.access.trouble()) {
        (Code::GroupAuthorizationFailed, _) => "the group is forbidden; give the user Read on it",
        (Code::TopicAuthorizationFailed, _) => "a topic is forbidden; give the user Read on it",
        (Code::InconsistentGroupProtocol, _) => {
            "its other members do not use cooperative-sticky; choose another group"
        }
        (Code::InvalidSessionTimeout, _) => "the brokers refuse this session.timeout.ms",
        (code, Some(trouble)) if is_of_connection(code) => return trouble.message,
        _ => return format!("cannot {what}: {code}"),
    };
    format!("cannot {what}: {advice}")
}

/// Such an error is no news while other brokers answer, and the cause is known to `Access`.
pub fn is_of_connection(code: Code) -> bool {
    matches!(
        code,
        Code::BrokerTransportFailure
            | Code::AllBrokersDown
            | Code::Resolve
            | Code::OperationTimedOut
            | Code::TimedOutQueue
            | Code::WaitingForCoordinator
            | Code::Authentication
            | Code::SaslAuthenticationFailed
            | Code::SSL
    )
}
