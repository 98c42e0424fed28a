use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KafkaInput {}

impl KafkaInput {
    pub fn locations(&self) -> Vec<super::Location<'_>> {
        Vec::new()
    }
}
