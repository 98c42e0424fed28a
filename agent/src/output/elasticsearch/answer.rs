//! What the answer to a bulk request says about the request as a whole.

use std::time::Duration;

use serde::Deserialize;

use super::items::{Cause, Item};
use crate::output::{Failure, Fault, Reason, Rejection};

const MAX_QUOTED_BYTES: usize = 512;

pub struct Answer {
    pub status: u16,
    pub retry_after: Duration,
    pub body: Vec<u8>,
}

#[derive(Deserialize)]
struct Results {
    items: Vec<Action>,
}

#[derive(Deserialize)]
struct Action {
    /// A document that a pipeline dropped may be reported under another name.
    #[serde(alias = "index", alias = "update")]
    create: Item,
}

#[derive(Deserialize)]
struct Refusal {
    error: Cause,
}

impl Answer {
    /// One item for each of the request's documents, or else why the answer proves nothing.
    pub fn items(&self, url: &str, documents: usize) -> Result<Vec<Item>, Failure> {
        if self.status != 200 {
            return Err(self.failure(url));
        }
        let words = match serde_json::from_slice::<Results>(&self.body) {
            Ok(Results { items }) if items.len() == documents => {
                return Ok(items.into_iter().map(|action| action.create).collect());
            }
            Ok(Results { items }) => format!("{} results for {documents} events", items.len()),
            Err(_) => "something other than bulk results".into(),
        };
        let message = format!("{url} answered 200 with {words}; check the URL and any proxy");
        Err(Failure::new(Fault::Other, message))
    }

    /// Whether a single document may be what had the whole request refused.
    pub fn may_blame_a_document(&self) -> bool {
        matches!(self.status, 400 | 413)
    }

    /// For the only document of a request that was refused because of it.
    pub fn rejection(&self, request_bytes: usize) -> Rejection {
        if self.status == 413 {
            let detail =
                format!("HTTP 413 for this event alone, a request of {request_bytes} bytes");
            return Rejection::new(Reason::TooLarge, &detail);
        }
        let quoted = String::from_utf8_lossy(&self.body[..self.body.len().min(MAX_QUOTED_BYTES)]);
        let words = self.cause().map_or(quoted.into(), |cause| cause.detail());
        Rejection::new(Reason::Invalid, &format!("HTTP {}: {words}", self.status))
    }

    fn cause(&self) -> Option<Cause> {
        let refusal = serde_json::from_slice::<Refusal>(&self.body);
        refusal.ok().map(|refusal| refusal.error)
    }

    fn failure(&self, url: &str) -> Failure {
        let (fault, advice) = match self.status {
            300..=399 => (
                Fault::Other,
                "redirects are not followed, so correct the URL",
            ),
            400 | 415 => (
                Fault::Other,
                "check the URL's scheme and path, index and compression",
            ),
            401 => (Fault::Denied, "check basicAuth or apiKey"),
            403 => (Fault::Denied, "allow this user to send bulk requests"),
            404 | 405 => (Fault::Missing, "check the URL's path"),
            408 | 504 => (Fault::Timeout, "check the cluster's load and any proxy"),
            413 => (
                Fault::Unavailable,
                "even 4 KiB is refused, so raise the size limit of the server or its proxy",
            ),
            429 => (Fault::Throttled, "the cluster is overloaded"),
            500..=599 => (Fault::Unavailable, "check the cluster's health"),
            _ => (Fault::Other, "check the URL and any proxy"),
        };
        let kind = self.cause().map(|cause| format!(" ({})", cause.label()));
        let (status, kind) = (self.status, kind.unwrap_or_default());
        Failure::new(fault, format!("{url} answered {status}{kind}; {advice}"))
    }
}
