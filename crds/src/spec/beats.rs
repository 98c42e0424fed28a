use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BeatsInput {
    /// The port to listen on.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
}

impl BeatsInput {
    pub fn locations(&self) -> Vec<super::Location<'_>> {
        Vec::new()
    }
}
