//! Shows how far behind each input is, and which sources it is holding back.

use std::cmp::Reverse;
use std::collections::HashMap;

use spoolship_crds::report::LaggingSource;

use super::Tailer;
use super::source::Source;

const MAX_LAGGING_SOURCES: usize = 10;

impl Tailer {
    pub(super) fn publish_lag(&self, spool_is_blocked: bool) {
        for (index, status) in self.context.board.inputs.iter().enumerate() {
            let mut total_bytes = 0;
            let mut held = HashMap::<String, LaggingSource>::new();
            for source in self.sources.lagging().filter(|s| s.input() == Some(index)) {
                let bytes = source.lag_bytes();
                total_bytes += bytes;
                if let Some(cause) = source.lag_cause(spool_is_blocked).filter(|_| bytes > 0) {
                    let pod_or_file = held.entry(name_of(source)).or_insert_with_key(|name| {
                        let name = name.clone();
                        let bytes = 0;
                        LaggingSource { name, bytes, cause }
                    });
                    pod_or_file.bytes += bytes;
                }
            }
            let mut lagging: Vec<_> = held.into_values().collect();
            lagging.sort_by(|a, b| (Reverse(a.bytes), &a.name).cmp(&(Reverse(b.bytes), &b.name)));
            lagging.truncate(MAX_LAGGING_SOURCES);
            status.lag_bytes.set(total_bytes as i64);
            status.set_lagging(lagging);
        }
    }
}

/// The containers of one pod share a name.
fn name_of(source: &Source) -> String {
    match &source.container {
        Some(container) => format!("{}/{}", container.namespace, container.pod),
        None => source.key.path().to_string_lossy().into_owned(),
    }
}
