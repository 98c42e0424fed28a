//! The client of a Confluent-style schema registry.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use spoolship_crds::SchemaRegistry;
use spoolship_crds::avro::Schema;
use ureq::RequestBuilder;

use crate::credentials::{self, Rotating};
use crate::http_client;
use crate::output::{Failure, Fault};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// For a schema and its references together.
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_SCHEMA_BYTES: usize = 1 << 20;
const MAX_REFERENCES: usize = 100;
/// An answer quotes its schema, with escapes.
const MAX_ANSWER_BYTES: u64 = 4 << 20;
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";

/// The registry's own codes, which tell its 404 from a proxy's.
const NO_SUBJECT: u64 = 40401;
const NO_VERSION: u64 = 40402;
const NO_SCHEMA: u64 = 40403;

pub enum Error {
    /// The registry itself says that it does not have what was asked for.
    Absent,
    /// It has a schema, which is of no use for this reason.
    Unusable(String),
    Failed(Failure),
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

pub struct Fetched {
    pub schema: Schema,
    /// Of its text and that of its references.
    pub size_bytes: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct Reference {
    subject: String,
    version: i32,
}

#[derive(Deserialize)]
struct Identified {
    id: u32,
}

#[derive(Deserialize)]
struct Version {
    id: u32,
    #[serde(flatten)]
    stored: Stored,
}

/// A schema's references, while they are gathered.
struct Gathered {
    seen: Vec<Reference>,
    /// Each after those that it uses.
    texts: Vec<String>,
    size_bytes: usize,
    began_at: Instant,
}

pub struct Registry {
    url: String,
    client: Rotating<Client>,
}

impl Registry {
    pub fn new(spec: &SchemaRegistry) -> Self {
        let own = spec.clone();
        Self {
            url: spec.url.clone(),
            client: Rotating::new(spec.locations(), move || Client::new(&own)),
        }
    }

    pub fn failure(&self, fault: Fault, words: &str) -> Failure {
        Failure::new(fault, format!("schema registry {}: {words}", self.url))
    }

    pub fn by_id(&mut self, id: u32) -> Result<Fetched, Error> {
        let stored = self.ask(&format!("schemas/ids/{id}"), None, &[NO_SCHEMA])?;
        self.complete(stored)
    }

    pub fn latest(&mut self, subject: &str) -> Result<(u32, Fetched), Error> {
        let path = format!("{}/versions/latest", subject_path(subject));
        let Version { id, stored } = self.ask(&path, None, &[NO_SUBJECT, NO_VERSION])?;
        Ok((id, self.complete(stored)?))
    }

    pub fn id_of(&mut self, subject: &str, schema: &str) -> Result<u32, Error> {
        let answer = self.ask(
            &subject_path(subject),
            Some(schema),
            &[NO_SUBJECT, NO_SCHEMA],
        );
        answer.map(|Identified { id }| id)
    }

    pub fn register(&mut self, subject: &str, schema: &str) -> Result<u32, Error> {
        let path = format!("{}/versions", subject_path(subject));
        (self.ask(&path, Some(schema), &[])).map(|Identified { id }| id)
    }

    fn complete(&mut self, stored: Stored) -> Result<Fetched, Error> {
        let mut all = Gathered {
            seen: Vec::new(),
            texts: Vec::new(),
            size_bytes: 0,
            began_at: Instant::now(),
        };
        let text = self.gather(stored, &mut all)?;
        let schema = Schema::parse(&text, &all.texts);
        Ok(Fetched {
            schema: schema.map_err(|error| Error::Unusable(error.to_string()))?,
            size_bytes: all.size_bytes,
        })
    }

    /// Fetches what the schema refers to, and returns its own text.
    fn gather(&mut self, stored: Stored, all: &mut Gathered) -> Result<String, Error> {
        if let Some(kind) = stored.schema_type.filter(|kind| kind != "AVRO") {
            return Err(Error::Unusable(format!("its type is {kind:.20}, not AVRO")));
        }
        all.size_bytes += stored.schema.len();
        if all.size_bytes > MAX_SCHEMA_BYTES {
            return Err(Error::Unusable("it is larger than 1 MiB".into()));
        }
        for reference in stored.references.into_iter().flatten() {
            if all.seen.contains(&reference) {
                continue;
            }
            if all.seen.len() == MAX_REFERENCES {
                let why = format!("it has more than {MAX_REFERENCES} references");
                return Err(Error::Unusable(why));
            }
            if all.began_at.elapsed() > FETCH_TIMEOUT {
                let words = "a schema's references took too long; check the registry";
                return Err(self.failure(Fault::Timeout, words).into());
            }
            let stored = self.referred_to(&reference)?;
            all.seen.push(reference);
            let text = self.gather(stored, all)?;
            all.texts.push(text);
        }
        Ok(stored.schema)
    }

    fn referred_to(&mut self, Reference { subject, version }: &Reference) -> Result<Stored, Error> {
        // Old records still need a version that has been deleted softly.
        let path = format!("{}/versions/{version}?deleted=true", subject_path(subject));
        match self.ask(&path, None, &[NO_SUBJECT, NO_VERSION]) {
            Err(Error::Absent) => Err(Error::Unusable(format!(
                "it refers to version {version} of subject {subject:.100}, which does not exist"
            ))),
            answer => answer,
        }
    }

    /// Posts `schema`, if there is one. `absent` are the codes that give [`Error::Absent`].
    fn ask<T: DeserializeOwned>(
        &mut self,
        path: &str,
        schema: Option<&str>,
        absent: &[u64],
    ) -> Result<T, Error> {
        let client = self.client.current()?;
        let url = format!("{}/{path}", self.url.trim_end_matches('/'));
        let (status, body) = client.exchange(&url, schema).map_err(|error| {
            let Failure { fault, message } = http_client::failure(&self.url, &error);
            Failure::new(fault, format!("schema registry {message}"))
        })?;
        if status == 200
            && let Ok(answer) = serde_json::from_slice(&body)
        {
            return Ok(answer);
        }
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let code = answer["error_code"].as_u64();
        if status == 404 && code.is_some_and(|code| absent.contains(&code)) {
            return Err(Error::Absent);
        }
        // The registry's own message is left out, since a proxy's may quote credentials.
        let (fault, advice) = explain(status);
        let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
        let words = format!("status {status}{code} for /{path:.200}; {advice}");
        Err(self.failure(fault, &words).into())
    }
}

fn explain(status: u16) -> (Fault, &'static str) {
    match status {
        300..=399 => (Fault::Other, "redirects are not followed; correct the url"),
        401 => (Fault::Denied, "check avro.registry.basicAuth"),
        403 => (
            Fault::Denied,
            "check avro.registry.basicAuth, and the user's rights",
        ),
        409 => (
            Fault::Other,
            "avro.schema is not compatible with the subject's earlier versions; change it, or the \
             subject's compatibility level",
        ),
        422 => (
            Fault::Other,
            "the registry calls avro.schema or the subject invalid, or is read-only",
        ),
        429 => (Fault::Throttled, "the registry is busy"),
        500.. => (Fault::Unavailable, "check the registry"),
        _ => (
            Fault::Other,
            "that is not a schema registry's answer; check the url",
        ),
    }
}

fn subject_path(subject: &str) -> String {
    format!("subjects/{}", http_client::percent_encode(subject))
}

/// With the credentials as they were when it was made.
#[derive(Clone)]
struct Client {
    agent: ureq::Agent,
    authorization: Option<String>,
}

impl Client {
    fn new(spec: &SchemaRegistry) -> Result<Self, Failure> {
        let authorization = spec.basic_auth.as_ref().map(|auth| {
            let password = credentials::read_line(&auth.password)?;
            Ok(http_client::basic_authorization(&auth.username, &password))
        });
        Ok(Self {
            authorization: authorization.transpose()?,
            agent: http_client::agent(spec.tls.as_ref(), REQUEST_TIMEOUT)?,
        })
    }

    fn exchange(&self, url: &str, schema: Option<&str>) -> Result<(u16, Vec<u8>), ureq::Error> {
        let mut response = match schema {
            None => self.prepare(self.agent.get(url)).call()?,
            Some(schema) => (self.prepare(self.agent.post(url)).content_type(MEDIA_TYPE))
                .send(json!({ "schema": schema }).to_string())?,
        };
        let body = http_client::read_body(&mut response, MAX_ANSWER_BYTES)?;
        Ok((response.status().as_u16(), body))
    }

    fn prepare<B>(&self, mut request: RequestBuilder<B>) -> RequestBuilder<B> {
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        // Requests are rare, so a kept connection would mostly be a stale one.
        let request = request.header("Connection", "close");
        let request = request.header("Accept", format!("{MEDIA_TYPE}, application/json"));
        (request.config().timeout_global(Some(REQUEST_TIMEOUT))).build()
    }
}
