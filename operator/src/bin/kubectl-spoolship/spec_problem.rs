//! Why a pipeline's spec is not in effect, as the operator says in its status.

use std::fmt;

use kube::api::DynamicObject;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "reason", content = "message")]
pub enum SpecProblem {
    InvalidSpec(String),
    ApplyFailed(String),
    RolloutStuck(String),
}

impl SpecProblem {
    /// Goes by the condition Ready, unless that is about an earlier spec.
    pub fn of(pipeline: &DynamicObject) -> Option<Self> {
        let mut conditions = pipeline.data["status"]["conditions"].as_array()?.iter();
        let ready = conditions.find(|condition| condition["type"] == "Ready")?;
        if ready["observedGeneration"].as_i64() != pipeline.metadata.generation {
            return None;
        }
        let message = ready["message"].as_str()?.to_owned();
        match ready["reason"].as_str()? {
            "InvalidSpec" => Some(Self::InvalidSpec(message)),
            "ApplyFailed" => Some(Self::ApplyFailed(message)),
            "RolloutStuck" => Some(Self::RolloutStuck(message)),
            _ => None,
        }
    }
}

impl fmt::Display for SpecProblem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InvalidSpec(message) => write!(
                f,
                "The spec is invalid, so any agents keep the last valid one: {message}"
            ),
            Self::ApplyFailed(message) | Self::RolloutStuck(message) => {
                write!(f, "The spec is not fully applied: {message}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_problem_of_the_current_spec_counts() {
        let problem = |reason: &str, observed: i64| {
            let ready = json!({"type": "Ready", "reason": reason, "message": "why", "observedGeneration": observed});
            let object = json!({"metadata": {"generation": 2}, "status": {"conditions": [ready]}});
            SpecProblem::of(&serde_json::from_value(object).expect("an object"))
        };
        let invalid = SpecProblem::InvalidSpec("why".into());
        assert_eq!(problem("InvalidSpec", 2), Some(invalid));
        assert_eq!(problem("InvalidSpec", 1), None);
        let stuck = SpecProblem::RolloutStuck("why".into());
        assert_eq!(problem("RolloutStuck", 2), Some(stuck));
        assert_eq!(problem("RolledOut", 2), None);
    }
}
