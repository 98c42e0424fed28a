//! Tells a new file from the copy that a copytruncate makes before it truncates.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use spoolship_spool::Result;

use super::Sources;
use crate::input::tail::context::{Context, Probe};
use crate::input::tail::position::SourceKey;
use crate::input::tail::siblings::{is_named_after, is_prefix_of, rotated_from};

/// How long a possible copy waits for the truncation: with a name such as logrotate gives, or not.
const ROTATED_PATIENCE: Duration = Duration::from_secs(60);
const NAMESAKE_PATIENCE: Duration = Duration::from_secs(2);

/// The followed files whose copy would be recognised, by their path less its extension.
#[derive(Default)]
pub struct Originals(HashMap<Vec<u8>, Vec<(PathBuf, SourceKey)>>);

impl Originals {
    pub fn of(sources: &Sources) -> Self {
        let mut originals = Self::default();
        for source in sources.values().filter(|source| source.container.is_none()) {
            for file in source
                .files
                .iter()
                .filter(|file| file.position.head_len > 0)
            {
                originals.add(file.position.path(), source.key.clone());
            }
        }
        originals
    }

    pub fn add(&mut self, path: &Path, key: SourceKey) {
        let stem = path.with_extension("").as_os_str().as_bytes().to_vec();
        self.0.entry(stem).or_default().push((path.to_owned(), key));
    }

    /// How long the file should wait in case it is a copy. A finished copy is claimed by its source.
    pub fn patience(
        &self,
        probe: &mut Probe,
        sources: &mut Sources,
        context: &mut Context,
    ) -> Result<Duration> {
        let (path, mut patience) = (probe.real_path.clone(), Duration::ZERO);
        let bytes = path.as_os_str().as_bytes();
        let namesakes =
            memchr::memchr2_iter(b'.', b'-', bytes).filter_map(|end| self.0.get(&bytes[..end]));
        for (original, key) in namesakes
            .flatten()
            .filter(|(original, _)| is_named_after(&path, original))
        {
            // In this order, a truncation between the two is not missed.
            let mut may_be_copy = is_prefix_of(probe, original, context);
            if let Some(source) = sources.get_mut(key) {
                may_be_copy |= !source.check_for_truncation(true, context)?;
            }
            if may_be_copy {
                let is_rotated = rotated_from(&path).as_ref() == Some(original);
                patience = patience.max(if is_rotated {
                    ROTATED_PATIENCE
                } else {
                    NAMESAKE_PATIENCE
                });
            }
        }
        Ok(patience)
    }
}
