//! Requests, with the credentials as they were when the client was made.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::write::GzEncoder;
use spoolship_crds::{ElasticsearchOutput, HttpCompression};
use ureq::http::HeaderValue;
use ureq::http::header::{
    AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, RETRY_AFTER,
};
use ureq::{Agent, Error, RequestBuilder, SendBody};

use super::answer::Answer;
use super::hosts::Lease;
use crate::output::{Failure, Fault, Receipt};
use crate::{credentials, http_client};

/// Without `status` the items that succeeded would vanish, and positions would shift.
const FILTER: &str = "errors,items.*.status,items.*.failure_store,items.*.error.type,\
    items.*.error.reason,items.*.error.header,items.*.error.caused_by.type,\
    items.*.error.caused_by.reason";
/// Delivery waits up to four times `timeout`, and it is the one to end a wait for the last host.
const LAST_HOST_TIMEOUTS: u32 = 5;
const CONNECT_WITH_ALTERNATIVE: Duration = Duration::from_secs(2);
/// A transfer must move this much within `timeout` to count as alive.
const PROGRESS_BYTES: usize = 1024;

pub struct Client {
    agent: Agent,
    authorization: Option<HeaderValue>,
    pipeline: Option<String>,
    is_compressing: bool,
    /// How long a host may be silent while another could take over.
    short_patience: Duration,
    is_abandoned: AtomicBool,
    /// As the manifest has it, for messages.
    pub index: String,
}

pub struct Request<'a> {
    pub body: &'a [u8],
    pub documents: usize,
    /// Used if the manifest asks for gzip.
    pub compression: Compression,
}

fn authorization(spec: &ElasticsearchOutput) -> Result<Option<HeaderValue>, Failure> {
    let (text, source) = match (&spec.basic_auth, &spec.api_key) {
        (Some(auth), _) => {
            let password = credentials::read_line(&auth.password)?;
            let text = http_client::basic_authorization(&auth.username, &password);
            (text, &auth.password)
        }
        (None, Some(source)) => match credentials::read_line(source)? {
            pair if pair.contains(':') => (format!("ApiKey {}", STANDARD.encode(pair)), source),
            encoded => (format!("ApiKey {encoded}"), source),
        },
        (None, None) => return Ok(None),
    };
    let value = HeaderValue::from_str(&text).ok();
    let mut value = value.filter(|_| text.is_ascii()).ok_or_else(|| {
        let message = format!("cannot use {}: it is no API key", source.location());
        Failure::new(Fault::Secret, message)
    })?;
    value.set_sensitive(true);
    Ok(Some(value))
}

impl Client {
    pub fn new(spec: &ElasticsearchOutput, timeout: Duration) -> Result<Self, Failure> {
        Ok(Self {
            authorization: authorization(spec)?,
            agent: http_client::agent(spec.tls.as_ref(), timeout * LAST_HOST_TIMEOUTS)?,
            pipeline: spec.pipeline.clone(),
            is_compressing: spec.compression.unwrap_or_default() == HttpCompression::Gzip,
            short_patience: timeout / 3,
            is_abandoned: AtomicBool::new(false),
            index: spec.index.clone(),
        })
    }

    /// Interrupts its requests, and fails all later ones.
    pub fn abandon(&self) {
        self.is_abandoned.store(true, SeqCst);
        self.agent.clone().shutdown();
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(SeqCst)
    }

    /// A refusal counts, since a user that may only write cannot read this page.
    pub fn is_answering(&self, url: &str) -> bool {
        let request = self.prepare(self.agent.head(format!("{url}/")), true);
        (request.call()).is_ok_and(|response| !matches!(response.status().as_u16(), 502..=504))
    }

    /// Keeps `receipt` alive while bytes move.
    pub fn post(
        &self,
        host: &Lease,
        request: &Request,
        receipt: &Receipt,
    ) -> Result<Answer, Failure> {
        // An error may quote its document, and so may its cause. Escapes can triple each.
        let max_answer_bytes = (64 << 10) + 2048 * request.documents + 6 * request.body.len();
        let attempt = || {
            let packed = self.is_compressing.then(|| gzip(request)).transpose()?;
            let body = packed.as_deref().unwrap_or(request.body);
            let exchange = |asks_first| {
                self.exchange(host, (body, asks_first), max_answer_bytes as u64, receipt)
            };
            match exchange(false) {
                // The connection was stale, or the server refused the request and hung up before
                // its answer could be read. Asking before the upload lets a 413 be heard.
                Err(Error::Io(error)) if is_hang_up(&error) => exchange(true),
                result => result,
            }
        };
        attempt().map_err(|error| http_client::failure(host.url(), &error))
    }

    fn exchange(
        &self,
        host: &Lease,
        (body, asks_first): (&[u8], bool),
        max_answer_bytes: u64,
        receipt: &Receipt,
    ) -> Result<Answer, Error> {
        let pipeline = self.pipeline.iter().map(|name| ("pipeline", name));
        let mut request = (self.agent)
            .post(format!("{}/_bulk?filter_path={FILTER}", host.url()))
            .query_pairs(pipeline)
            .header(CONTENT_TYPE, "application/x-ndjson")
            .header(CONTENT_LENGTH, body.len());
        if self.is_compressing {
            request = request.header(CONTENT_ENCODING, "gzip");
        }
        if asks_first {
            request = request.header(EXPECT, "100-continue");
        }
        let request = self.prepare(request, host.has_alternative);
        let mut response = request.send(SendBody::from_reader(&mut Watched::new(body, receipt)))?;

        let retry_after = response.headers().get(RETRY_AFTER);
        let seconds = retry_after.and_then(|value| value.to_str().ok()?.parse().ok());
        let mut answer = Answer {
            status: response.status().as_u16(),
            retry_after: Duration::from_secs(seconds.unwrap_or(0)),
            body: Vec::new(),
        };
        let reader = response.body_mut().with_config().limit(max_answer_bytes);
        match Watched::new(reader.reader(), receipt).read_to_end(&mut answer.body) {
            Err(error) if answer.status == 200 => Err(error.into()),
            // A refusal's status says enough.
            _ => Ok(answer),
        }
    }

    fn prepare<B>(&self, mut request: RequestBuilder<B>, is_impatient: bool) -> RequestBuilder<B> {
        if let Some(authorization) = &self.authorization {
            request = request.header(AUTHORIZATION, authorization);
        }
        if !is_impatient {
            return request;
        }
        (request.config())
            .timeout_connect(Some(self.short_patience.min(CONNECT_WITH_ALTERNATIVE)))
            .timeout_per_read(Some(self.short_patience))
            .timeout_per_write(Some(self.short_patience))
            .build()
    }
}

fn gzip(request: &Request) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), request.compression);
    encoder.write_all(request.body)?;
    encoder.finish()
}

fn is_hang_up(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    [
        BrokenPipe,
        ConnectionAborted,
        ConnectionReset,
        UnexpectedEof,
    ]
    .contains(&error.kind())
}

/// A body whose progress keeps a receipt alive.
struct Watched<'a, R> {
    body: R,
    receipt: &'a Receipt,
    unreported_bytes: usize,
}

impl<'a, R> Watched<'a, R> {
    fn new(body: R, receipt: &'a Receipt) -> Self {
        Self {
            body,
            receipt,
            unreported_bytes: 0,
        }
    }
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.body.read(buffer)?;
        self.unreported_bytes += count;
        if self.unreported_bytes >= PROGRESS_BYTES {
            self.unreported_bytes = 0;
            self.receipt.keep_alive();
        }
        Ok(count)
    }
}
