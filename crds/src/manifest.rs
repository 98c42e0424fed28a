//! From a file's text to a valid pipeline, and back.

use serde_json::json;

use crate::{Problems, ShipperPipeline, yaml};

/// Also the most that `kubectl apply` can record in its annotation.
pub const MAX_MANIFEST_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("the manifest is larger than the limit of {} KiB", MAX_MANIFEST_BYTES / 1024)]
    TooLarge,
    #[error("not valid YAML: {0}")]
    Yaml(String),
    #[error("the manifest is empty: write one ShipperPipeline")]
    Empty,
    #[error("the manifest holds several YAML documents: keep one ShipperPipeline per file")]
    SeveralDocuments,
    #[error(transparent)]
    Invalid(#[from] Problems),
}

/// Reads and validates a manifest, giving it the meaning that kubectl does.
pub fn parse_manifest(text: &str) -> Result<ShipperPipeline, ManifestError> {
    if text.len() > MAX_MANIFEST_BYTES {
        return Err(ManifestError::TooLarge);
    }
    Ok(ShipperPipeline::from_json(yaml::read(text)?)?)
}

impl ShipperPipeline {
    /// Text that [`parse_manifest`] reads back unchanged. It is JSON, whose quotes keep a string
    /// such as `no` a string.
    pub fn to_manifest(&self) -> String {
        let mut text = String::new();
        for character in format!("{:#}\n", json!(self)).chars() {
            match character {
                // JSON leaves these bare, but YAML forbids them or takes them for line ends.
                '\u{7f}'..='\u{9f}'
                | '\u{2028}'
                | '\u{2029}'
                | '\u{feff}'
                | '\u{fffe}'
                | '\u{ffff}' => {
                    text.push_str(&format!("\\u{:04x}", u32::from(character)));
                }
                _ => text.push(character),
            }
        }
        text
    }
}
