//! What became of one document. The status alone does not say whose fault a refusal is: a closed
//! index and a field of the wrong type are both 400.

use serde::de::Visitor;
use serde::{Deserialize, Deserializer};

use crate::output::{Failure, Fault, Reason, Rejection};

/// The type of many unrelated errors, which only the start of their reason tells apart.
const CATCH_ALL: &str = "illegal_argument_exception";

#[derive(Deserialize)]
pub struct Item {
    status: u16,
    error: Option<Cause>,
    failure_store: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    #[serde(rename = "type")]
    kind: String,
    /// May quote the document.
    reason: Option<LossyText>,
    caused_by: Option<Box<Cause>>,
    header: Option<Header>,
}

/// Java can cut a quotation between the halves of a surrogate pair, which `String` would refuse.
#[derive(Default)]
struct LossyText(String);

impl<'de> Deserialize<'de> for LossyText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Self::default())
    }
}

impl Visitor<'_> for LossyText {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}

#[derive(Deserialize)]
struct Header {
    /// Elasticsearch names the ingest processor that failed.
    processor_type: Option<serde::de::IgnoredAny>,
}

pub enum Verdict {
    Delivered,
    Retry(Fault, &'static str),
    Rejected(Rejection),
}

/// Errors of the surroundings: the type, the start of the reason, and what to do.
#[rustfmt::skip]
const SURROUNDINGS: [(&str, &str, Fault, &str); 11] = [
    ("index_closed_exception", "", Fault::Unavailable, "the index is closed; open it"),
    ("cluster_block_exception", "", Fault::Unavailable,
        "writes are blocked; lift the block on the index or cluster, or free disk space"),
    ("validation_exception", "", Fault::Unavailable,
        "the index cannot be created; check the shard limit, cluster.max_shards_per_node"),
    ("index_not_found_exception", "", Fault::Missing,
        "the index does not exist; create it, or allow that in action.auto_create_index"),
    ("invalid_index_name_exception", "", Fault::Other, "the name is not valid; correct index"),
    ("security_exception", "", Fault::Denied,
        "allow this user to create documents, the index and its mappings"),
    ("mapper_parsing_exception", "Failed to parse mapping", Fault::Unavailable,
        "the index cannot be created; correct the mapping in its index template"),
    ("illegal_state_exception", "Pipeline processor configured for non-existent", Fault::Missing,
        "the ingest pipeline calls one that does not exist; create it"),
    (CATCH_ALL, "Pipeline processor configured for non-existent", Fault::Missing,
        "the ingest pipeline calls one that does not exist; create it"),
    (CATCH_ALL, "pipeline with id [", Fault::Missing,
        "the ingest pipeline does not exist; create it"),
    (CATCH_ALL, "no write index is defined", Fault::Unavailable,
        "the alias has no write index; set is_write_index on one of its indices"),
];

/// Errors of the document: the type, and the start of the reason.
#[rustfmt::skip]
const DOCUMENT: [(&str, &str, Reason); 22] = [
    ("mapper_parsing_exception", "", Reason::Mapping),
    ("document_parsing_exception", "", Reason::Mapping),
    ("strict_dynamic_mapping_exception", "", Reason::Mapping),
    (CATCH_ALL, "mapper [", Reason::Mapping),
    (CATCH_ALL, "can't merge a non object mapping", Reason::Mapping),
    (CATCH_ALL, "object mapping [", Reason::Mapping),
    (CATCH_ALL, "Limit of total fields", Reason::Mapping),
    (CATCH_ALL, "Limit of mapping depth", Reason::Mapping),
    (CATCH_ALL, "Document contains at least one immense term", Reason::Mapping),
    (CATCH_ALL, "DocValuesField \"", Reason::Mapping),
    (CATCH_ALL, "Field name [", Reason::Mapping),
    (CATCH_ALL, "data stream timestamp field", Reason::Mapping),
    // From here on, ingest processors.
    ("fail_processor_exception", "", Reason::Invalid),
    ("script_exception", "runtime error", Reason::Invalid),
    ("parse_exception", "Failed to parse content", Reason::Invalid),
    ("find_match", "", Reason::Invalid),
    (CATCH_ALL, "field [", Reason::Invalid),
    (CATCH_ALL, "unable to convert [", Reason::Invalid),
    (CATCH_ALL, "unable to parse date [", Reason::Invalid),
    (CATCH_ALL, "Provided Grok expressions do not match", Reason::Invalid),
    (CATCH_ALL, "Unable to find match for dissect pattern", Reason::Invalid),
    (CATCH_ALL, "com.fasterxml.jackson.core.", Reason::Invalid),
];

impl Item {
    pub fn is_created(&self) -> bool {
        self.status == 201 && self.error.is_none() && !self.is_diverted()
    }

    fn is_diverted(&self) -> bool {
        self.failure_store.as_deref() == Some("used")
    }

    /// `index_works` says whether the same request created a document in the same index.
    pub fn verdict(&self, index_works: impl FnOnce() -> bool) -> Verdict {
        if self.is_diverted() {
            let detail = "not indexed: the data stream's failure store has it, with the reason";
            return Verdict::Rejected(Rejection::new(Reason::Mapping, detail));
        }
        let Some(cause) = &self.error else {
            return match self.status {
                200 | 201 | 409 => Verdict::Delivered,
                _ => self.by_status(),
            };
        };
        if self.status == 409 && cause.kind == "version_conflict_engine_exception" {
            return Verdict::Delivered;
        }
        if let Some((.., fault, advice)) = SURROUNDINGS.iter().find(|e| cause.is(e.0, e.1)) {
            return Verdict::Retry(*fault, advice);
        }
        let known = DOCUMENT.iter().find(|entry| cause.is(entry.0, entry.1));
        let is_from_processor = (cause.header.as_ref()).is_some_and(|h| h.processor_type.is_some());
        let reason = match (known, self.status) {
            (_, 429) => return self.by_status(),
            (Some((.., reason)), _) => *reason,
            (None, 400) if is_from_processor || (cause.kind == CATCH_ALL && index_works()) => {
                Reason::Invalid
            }
            (None, _) => return self.by_status(),
        };
        Verdict::Rejected(Rejection::new(reason, &cause.detail()))
    }

    fn by_status(&self) -> Verdict {
        match self.status {
            401 | 403 => Verdict::Retry(Fault::Denied, "check this user's rights"),
            429 => Verdict::Retry(Fault::Throttled, "the cluster is overloaded"),
            500..=599 => Verdict::Retry(Fault::Unavailable, "check the cluster's health"),
            _ => Verdict::Retry(
                Fault::Other,
                "see the server's log, or set giveUpAfter to pass such events by",
            ),
        }
    }

    /// Names the index as the manifest does, since the server's words may hold an event's text.
    pub fn failure(&self, index: &str, fault: Fault, advice: &str) -> Failure {
        let kind = self.error.as_ref().map_or("no error type", Cause::label);
        let status = self.status;
        Failure::new(fault, format!("index {index}: {advice} ({status} {kind})"))
    }
}

impl Cause {
    /// Only the start of a reason is the server's own, so no event can pose as another error.
    fn is(&self, kind: &str, start: &str) -> bool {
        self.kind == kind && self.reason().starts_with(start)
    }

    fn reason(&self) -> &str {
        self.reason.as_ref().map_or("", |reason| &reason.0)
    }

    /// The type, if it looks like one.
    pub fn label(&self) -> &str {
        let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte == b'_';
        match self.kind.len() {
            1..=64 if self.kind.bytes().all(is_plain) => &self.kind,
            _ => "unknown error type",
        }
    }

    /// All that the server said, for a dead letter only.
    pub fn detail(&self) -> String {
        let own = format!("{}: {}", self.kind, self.reason());
        match &self.caused_by {
            Some(cause) => format!("{own}; caused by {}", cause.detail()),
            None => own,
        }
    }
}
