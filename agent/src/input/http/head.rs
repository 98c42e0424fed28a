//! What a request says before its body.

use encoding_rs::{Encoding, UTF_8};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, header};
use spoolship_crds::Acknowledge;
use subtle::ConstantTimeEq;

use super::answer::{Outcome, Refusal};
use super::decode::{Content, Format};

const PATH: &str = "/v1/events";
const MAX_BATCH_ID_BYTES: usize = 256;

/// Something that a caller may say in the query or in a header.
struct Setting {
    parameter: &'static str,
    header: &'static str,
}

const BATCH_ID: Setting = Setting {
    parameter: "batchId",
    header: "x-batch-id",
};
const ACKNOWLEDGE: Setting = Setting {
    parameter: "acknowledge",
    header: "x-acknowledge",
};

fn query(head: &Parts) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes())
}

fn header_texts<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = String> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
}

impl Setting {
    fn values(&self, head: &Parts) -> impl Iterator<Item = String> {
        let parameters = query(head).filter(|(name, _)| name == self.parameter);
        let parameters = parameters.map(|(_, value)| value.into_owned());
        parameters.chain(header_texts(&head.headers, self.header))
    }
}

/// The caller's own, or else a random one.
pub fn batch_id(head: &Parts) -> Result<String, Refusal> {
    let is_odd = |c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER;
    match BATCH_ID.values(head).find(|id| !id.is_empty()) {
        None => Ok(format!("{:032x}", fastrand::u128(..))),
        Some(id) if id.len() <= MAX_BATCH_ID_BYTES && !id.contains(is_odd) => Ok(id),
        Some(_) => Err(Refusal::new(
            Outcome::Invalid,
            format!(
                "a batch id is at most {MAX_BATCH_ID_BYTES} bytes of UTF-8, without control \
                 characters"
            ),
        )),
    }
}

pub fn check_route(head: &Parts) -> Result<(), Refusal> {
    let outcome = if head.uri.path() != PATH {
        Outcome::NotFound
    } else if head.method != Method::POST {
        Outcome::WrongMethod
    } else {
        return Ok(());
    };
    Err(Refusal::new(
        outcome,
        format!("send events with POST {PATH}"),
    ))
}

pub fn check_token(head: &Parts, token: &str) -> Result<(), Refusal> {
    let given = head.headers.get(header::AUTHORIZATION);
    let error = match given.and_then(|value| value.as_bytes().split_at_checked("Bearer ".len())) {
        Some((scheme, given)) if scheme.eq_ignore_ascii_case(b"Bearer ") => {
            // HTTP drops the spaces around a header's value.
            match given
                .trim_ascii()
                .ct_eq(token.trim_ascii().as_bytes())
                .into()
            {
                true => return Ok(()),
                false => "the bearer token is wrong",
            }
        }
        _ => "send the header Authorization: Bearer, with the input's token",
    };
    Err(Refusal::new(Outcome::Unauthorized, error))
}

/// A caller can ask for more than the input's own mode, and never for less.
pub fn acknowledge(head: &Parts, least: Acknowledge) -> Result<Acknowledge, Refusal> {
    // A misspelt wish for Delivered must not pass for a success.
    let known = [BATCH_ID.parameter, ACKNOWLEDGE.parameter];
    if query(head).any(|(name, _)| !known.contains(&&*name)) {
        let error = format!("the query may hold only {}", known.join(" and "));
        return Err(Refusal::new(Outcome::Invalid, error));
    }
    let mut wishes = ACKNOWLEDGE.values(head);
    wishes.try_fold(least, |mode, wish| match &*wish.to_ascii_lowercase() {
        "delivered" => Ok(Acknowledge::Delivered),
        "spooled" => Ok(mode),
        _ => Err(Refusal::new(
            Outcome::Invalid,
            "acknowledge must be Spooled or Delivered",
        )),
    })
}

pub fn content(head: &Parts) -> Result<Content, Refusal> {
    let kind = header_texts(&head.headers, "content-type").next();
    Ok(Content {
        format: format(&kind.unwrap_or_default().to_ascii_lowercase())?,
        is_gzip: is_gzip(&head.headers)?,
    })
}

fn unsupported(advice: &str) -> Refusal {
    Refusal::new(Outcome::Unsupported, advice)
}

fn format(content_type: &str) -> Result<Format, Refusal> {
    let mut parts = content_type.split(';').map(str::trim);
    match parts.next().unwrap_or_default() {
        // What clients say when they have not been told what to say.
        ""
        | "application/x-www-form-urlencoded"
        | "application/octet-stream"
        | "application/gzip" => Ok(Format::Unknown),
        "text/plain" => match parts.find_map(|part| part.strip_prefix("charset=")) {
            None => Ok(Format::Text(UTF_8)),
            Some(label) => Encoding::for_label_no_replacement(label.trim_matches('"').as_bytes())
                .map(Format::Text)
                .ok_or_else(|| unsupported("the charset is unknown: send UTF-8")),
        },
        kind if ["json", "jsonl", "jsonlines"]
            .iter()
            .any(|end| kind.ends_with(end)) =>
        {
            Ok(Format::Json)
        }
        _ => Err(unsupported(
            "Content-Type must be application/x-ndjson, application/json or text/plain",
        )),
    }
}

fn is_gzip(headers: &HeaderMap) -> Result<bool, Refusal> {
    let all: Vec<_> = header_texts(headers, "content-encoding").collect();
    let all = all.join(",").to_ascii_lowercase();
    let codings = all.split(',').map(str::trim);
    let mut codings = codings.filter(|coding| !["", "identity"].contains(coding));
    match (codings.next(), codings.next()) {
        (None, _) => Ok(false),
        (Some("gzip" | "x-gzip"), None) => Ok(true),
        _ => Err(unsupported("Content-Encoding must be gzip, or left out")),
    }
}
