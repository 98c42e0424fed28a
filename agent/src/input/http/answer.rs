//! What a sender is told.

use hyper::header::{self, HeaderValue};
use hyper::{Response, StatusCode};
use serde::Serialize;
use spoolship_crds::Acknowledge;

use crate::acknowledge::RejectedEvent;

const MAX_LISTED_REJECTIONS: usize = 10_000;
const RETRY_AFTER_SECONDS: &str = "1";

/// How a request ended. The names are metric labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accepted,
    Invalid,
    Unauthorized,
    NotFound,
    WrongMethod,
    TooSlow,
    TooLarge,
    Unsupported,
    Full,
    Unavailable,
    TimedOut,
    /// The sender hung up before its answer.
    Abandoned,
}

impl Outcome {
    pub const ALL: [Self; 12] = [
        Self::Accepted,
        Self::Invalid,
        Self::Unauthorized,
        Self::NotFound,
        Self::WrongMethod,
        Self::TooSlow,
        Self::TooLarge,
        Self::Unsupported,
        Self::Full,
        Self::Unavailable,
        Self::TimedOut,
        Self::Abandoned,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Accepted => "accepted",
            Self::Invalid => "invalid",
            Self::Unauthorized => "unauthorized",
            Self::NotFound => "not_found",
            Self::WrongMethod => "wrong_method",
            Self::TooSlow => "too_slow",
            Self::TooLarge => "too_large",
            Self::Unsupported => "unsupported",
            Self::Full => "full",
            Self::Unavailable => "unavailable",
            Self::TimedOut => "timed_out",
            Self::Abandoned => "abandoned",
        }
    }

    fn status(self) -> StatusCode {
        match self {
            Self::Accepted => StatusCode::OK,
            Self::Invalid | Self::Abandoned => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::WrongMethod => StatusCode::METHOD_NOT_ALLOWED,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Unsupported => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::Full => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Self::TimedOut => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    fn respond(self, body: &impl Serialize) -> Response<String> {
        let body = serde_json::to_string(body).unwrap_or_default();
        let mut response = Response::new(body + "\n");
        *response.status_mut() = self.status();
        let advice = match self {
            Self::Unauthorized => Some((header::WWW_AUTHENTICATE, "Bearer")),
            Self::WrongMethod => Some((header::ALLOW, "POST")),
            Self::Full | Self::Unavailable | Self::TimedOut => {
                Some((header::RETRY_AFTER, RETRY_AFTER_SECONDS))
            }
            _ => None,
        };
        for (name, value) in advice
            .into_iter()
            .chain([(header::CONTENT_TYPE, "application/json")])
        {
            (response.headers_mut()).insert(name, HeaderValue::from_static(value));
        }
        response
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Batch<'a, T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    batch_id: Option<&'a str>,
    #[serde(flatten)]
    rest: T,
}

/// Any answer but success.
#[derive(Debug, Serialize)]
pub struct Refusal {
    #[serde(skip)]
    pub outcome: Outcome,
    pub error: String,
    /// Where the event at fault starts, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
    /// Its place among the request's events, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub index: Option<usize>,
}

impl Refusal {
    pub fn new(outcome: Outcome, error: impl Into<String>) -> Self {
        Self {
            outcome,
            error: error.into(),
            line: None,
            index: None,
        }
    }

    /// For a request of which nothing was kept, and which may succeed later.
    pub fn for_now(outcome: Outcome, why: &str) -> Self {
        Self::new(
            outcome,
            format!("{why}; nothing was taken, so send it again"),
        )
    }

    /// For a request that may have been spooled.
    pub fn in_doubt(outcome: Outcome, why: &str) -> Self {
        let advice = "events may still arrive, but send them again to be sure";
        Self::new(outcome, format!("{why}; {advice}"))
    }

    pub fn too_large(what: &str, max_bytes: usize) -> Self {
        let error = format!("{what} more than maxBodySize, {max_bytes} bytes: send less at once");
        Self::new(Outcome::TooLarge, error)
    }

    pub fn respond(&self, batch_id: Option<&str>) -> Response<String> {
        let rest = self;
        self.outcome.respond(&Batch { batch_id, rest })
    }
}

pub struct Success {
    pub acknowledge: Acknowledge,
    pub events: u64,
    pub rejected: Vec<RejectedEvent>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Counts<'a> {
    acknowledge: Acknowledge,
    accepted: u64,
    rejected: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    rejections: Option<Vec<Listed<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unlisted_rejections: Option<usize>,
}

#[derive(Serialize)]
struct Listed<'a> {
    index: u32,
    output: &'a str,
    reason: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
}

impl Success {
    pub fn respond(&self, batch_id: Option<&str>) -> Response<String> {
        // Several outputs may reject one event.
        let rejected = self.rejected.chunk_by(|a, b| a.index == b.index).count() as u64;
        let listed = self.rejected.iter().take(MAX_LISTED_REJECTIONS);
        let listed = listed.map(|event| Listed {
            index: event.index,
            output: &event.output,
            reason: event.reason.name(),
            detail: event.detail.as_deref(),
        });
        let unlisted = self.rejected.len().saturating_sub(MAX_LISTED_REJECTIONS);
        let rest = Counts {
            acknowledge: self.acknowledge,
            accepted: self.events - rejected,
            rejected,
            rejections: (self.acknowledge == Acknowledge::Delivered).then(|| listed.collect()),
            unlisted_rejections: (unlisted > 0).then_some(unlisted),
        };
        Outcome::Accepted.respond(&Batch { batch_id, rest })
    }
}
