//! HTTP clients, all made the same way, and their errors in words that say what to fix.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use spoolship_crds::ClientTls;
use ureq::http::Response;
use ureq::{Agent, Body, Error};

use crate::credentials::tls::http_config;
use crate::output::{Failure, Fault};

const USER_AGENT: &str = concat!("spoolship/", env!("CARGO_PKG_VERSION"));
const LONGEST_CONNECT: Duration = Duration::from_secs(10);
/// Each is one read or write, so progress on a slow link is seen this often.
const BUFFER_BYTES: usize = 32 << 10;
const MAX_IDLE_CONNECTIONS: usize = 64;

/// A client that gives up when a connection is silent for `patience`. Every status is an answer.
///
/// It follows no redirect and uses no proxy, so credentials go only where the manifest says.
/// [`Agent::shutdown`] on a clone interrupts its requests.
pub fn agent(tls: Option<&ClientTls>, patience: Duration) -> Result<Agent, Failure> {
    let config = Agent::config_builder()
        .tls_config(http_config(tls.unwrap_or(&ClientTls::default()))?)
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(USER_AGENT)
        .input_buffer_size(2 * BUFFER_BYTES)
        .output_buffer_size(BUFFER_BYTES)
        .max_response_header_size(BUFFER_BYTES)
        .max_idle_connections(MAX_IDLE_CONNECTIONS)
        .max_idle_connections_per_host(MAX_IDLE_CONNECTIONS)
        .timeout_connect(Some(patience.min(LONGEST_CONNECT)))
        .timeout_per_read(Some(patience))
        .timeout_per_write(Some(patience));
    Ok(config.build().new_agent())
}

/// The value of an `Authorization` header.
pub fn basic_authorization(username: &str, password: &str) -> String {
    let pair = STANDARD.encode(format!("{username}:{password}"));
    format!("Basic {pair}")
}

/// For a part of a path, or a value in a form.
pub fn percent_encode(text: &str) -> String {
    let encode = |byte: u8| match byte {
        b'-' | b'.' | b'_' | b'~' => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    text.bytes().map(encode).collect()
}

pub fn read_body(response: &mut Response<Body>, max_bytes: u64) -> Result<Vec<u8>, Error> {
    let body = response.body_mut().with_config();
    body.limit(max_bytes).read_to_vec()
}

/// Why a request to `url` got no answer.
pub fn failure(url: &str, error: &Error) -> Failure {
    let tls_failure = |error: &dyn std::fmt::Display| {
        let advice = "check tls.ca, the client certificate, and that the server speaks https";
        (Fault::Tls, format!("TLS failed: {error}; {advice}"))
    };
    let (fault, words) = match error {
        Error::Rustls(error) => tls_failure(error),
        Error::Tls(error) => tls_failure(error),
        Error::Io(error) if error.get_ref().is_some_and(|e| e.is::<rustls::Error>()) => {
            tls_failure(error)
        }
        Error::Io(error) => (
            Fault::Connection,
            format!("{error}; check the address, the network and that the server runs"),
        ),
        Error::HostNotFound | Error::ConnectionFailed => {
            (Fault::Connection, format!("{error}; check the address"))
        }
        Error::Timeout(_) => (
            Fault::Timeout,
            "no answer in time; check the server and the network".into(),
        ),
        Error::Protocol(_) | Error::LargeResponseHeader(..) => (
            Fault::Connection,
            "the answer is not HTTP; check the port, and whether it needs https".into(),
        ),
        Error::BodyExceedsLimit(limit) => (
            Fault::Other,
            format!("the answer is larger than {limit} bytes; check the address"),
        ),
        error => (Fault::Other, error.to_string()),
    };
    Failure::new(fault, format!("{url}: {words}"))
}
