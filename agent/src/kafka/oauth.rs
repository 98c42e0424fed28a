//! Tokens for SASL OAUTHBEARER, from OAuth 2's client credentials grant.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rdkafka::client::OAuthToken;
use serde_json::Value;
use spoolship_crds::OAuthClient;

use crate::clock::now_ns;
use crate::credentials::read_line;
use crate::http_client::{self, percent_encode};
use crate::monitoring::lock;
use crate::output::{Failure, Fault};
use crate::pipeline::spawn;

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
/// The thread that asks for a token also reports deliveries, so with a valid one it waits little.
const RENEWAL_PATIENCE: Duration = Duration::from_millis(500);
const MAX_ANSWER_BYTES: u64 = 64 << 10;
const DEFAULT_LIFETIME_SECONDS: f64 = 300.0;
const MAX_LIFETIME_SECONDS: f64 = 86_400.0;
/// The only words of a refusal that are shown, since the rest may quote the request.
const ERROR_CODES: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

/// Shared by clients, so that a new one costs the issuer nothing.
pub struct Tokens {
    issuer: Issuer,
    state: Mutex<State>,
    fetched: Condvar,
}

#[derive(Default)]
struct State {
    token: Option<Token>,
    failure: Option<Failure>,
    is_fetching: bool,
}

struct Token {
    text: String,
    renew_at_ms: i64,
    expires_at_ms: i64,
}

fn now_ms() -> i64 {
    now_ns() / 1_000_000
}

impl State {
    fn valid_token(&self) -> Option<&Token> {
        (self.token.as_ref()).filter(|token| now_ms() < token.expires_at_ms)
    }
}

impl Tokens {
    pub fn new(spec: &OAuthClient) -> Result<Self, Failure> {
        Ok(Self {
            issuer: Issuer::new(spec)?,
            state: Mutex::default(),
            fetched: Condvar::new(),
        })
    }

    /// librdkafka asks when four fifths of a token's time have passed.
    pub fn get(self: &Arc<Self>) -> Result<OAuthToken, Failure> {
        let mut state = lock(&self.state);
        if (state.token.as_ref()).is_none_or(|token| now_ms() >= token.renew_at_ms) {
            if !state.is_fetching {
                let tokens = self.clone();
                state.is_fetching = spawn("kafka-token", move || tokens.renew()).is_ok();
            }
            let patience = (state.valid_token()).map_or(2 * FETCH_TIMEOUT, |_| RENEWAL_PATIENCE);
            let waited = (self.fetched).wait_timeout_while(state, patience, |s| s.is_fetching);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        let token = state.valid_token().map(|token| OAuthToken {
            token: token.text.clone(),
            principal_name: self.issuer.client_id.clone(),
            lifetime_ms: token.expires_at_ms,
        });
        token.ok_or_else(|| {
            let late = || self.issuer.failure(Fault::Timeout, "no answer in time");
            state.failure.clone().unwrap_or_else(late)
        })
    }

    fn renew(&self) {
        let fetched = self.issuer.fetch();
        let mut state = lock(&self.state);
        match fetched {
            Ok(token) => (state.token, state.failure) = (Some(token), None),
            Err(failure) => state.failure = Some(failure),
        }
        state.is_fetching = false;
        self.fetched.notify_all();
    }

    pub fn latest(&self) -> Option<String> {
        (lock(&self.state).token.as_ref()).map(|token| token.text.clone())
    }

    /// Kafka has refused a token, so the next client gets a new one.
    pub fn note_refused(&self) {
        if let Some(token) = &mut lock(&self.state).token {
            token.renew_at_ms = 0;
        }
    }
}

struct Issuer {
    agent: ureq::Agent,
    url: String,
    client_id: String,
    authorization: String,
    form: String,
}

impl Issuer {
    fn new(spec: &OAuthClient) -> Result<Self, Failure> {
        let (id, secret) = (&spec.client_id, read_line(&spec.client_secret)?);
        let scope = (spec.scope.as_ref()).map(|scope| format!("&scope={}", percent_encode(scope)));
        Ok(Self {
            agent: http_client::agent(spec.tls.as_ref(), FETCH_TIMEOUT)?,
            url: spec.token_url.clone(),
            client_id: id.clone(),
            authorization: http_client::basic_authorization(
                &percent_encode(id),
                &percent_encode(&secret),
            ),
            form: format!("grant_type=client_credentials{}", scope.unwrap_or_default()),
        })
    }

    fn failure(&self, fault: Fault, why: &str) -> Failure {
        let message = format!("cannot get an OAuth token from {}: {why}", self.url);
        Failure::new(fault, message)
    }

    fn fetch(&self) -> Result<Token, Failure> {
        let asked_at_ms = now_ms();
        let (status, body) = self.post().map_err(|error| {
            let Failure { fault, message } = http_client::failure(&self.url, &error);
            Failure::new(fault, format!("cannot get an OAuth token from {message}"))
        })?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (fault, advice) = match status {
            200 => match parse_token(&answer, asked_at_ms) {
                Some(token) => return Ok(token),
                None => (Fault::Other, "no usable access_token; check tokenUrl"),
            },
            300..400 => (Fault::Other, "redirects are not followed; correct tokenUrl"),
            400 | 401 | 403 => (Fault::Denied, "check clientId, clientSecret and scope"),
            429 => (Fault::Throttled, "the issuer is busy"),
            500.. => (Fault::Unavailable, "check the issuer"),
            _ => (Fault::Other, "check tokenUrl"),
        };
        let code = ERROR_CODES.iter().find(|code| answer["error"] == **code);
        let code = code.map(|code| format!(" ({code})")).unwrap_or_default();
        Err(self.failure(fault, &format!("status {status}{code}; {advice}")))
    }

    fn post(&self) -> Result<(u16, Vec<u8>), ureq::Error> {
        let request = self.agent.post(&self.url).config();
        let mut response = (request.timeout_global(Some(FETCH_TIMEOUT)).build())
            .header("Authorization", &self.authorization)
            .header("Accept", "application/json")
            .header("Connection", "close")
            .content_type("application/x-www-form-urlencoded")
            .send(&self.form)?;
        let body = http_client::read_body(&mut response, MAX_ANSWER_BYTES)?;
        Ok((response.status().as_u16(), body))
    }
}

fn parse_token(answer: &Value, asked_at_ms: i64) -> Option<Token> {
    let text = answer["access_token"].as_str()?;
    // Control characters separate the parts of a SASL message.
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return None;
    }
    let stated = &answer["expires_in"];
    let seconds = (stated.as_f64())
        .or_else(|| stated.as_str()?.parse().ok())
        .or_else(|| Some(jwt_expiry_seconds(text)? - asked_at_ms as f64 / 1000.0))
        .unwrap_or(DEFAULT_LIFETIME_SECONDS);
    let lifetime_ms = (seconds.min(MAX_LIFETIME_SECONDS) * 1000.0) as i64;
    (lifetime_ms > 0).then(|| Token {
        text: text.to_owned(),
        renew_at_ms: asked_at_ms + lifetime_ms / 2,
        expires_at_ms: asked_at_ms + lifetime_ms,
    })
}

fn jwt_expiry_seconds(token: &str) -> Option<f64> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lifetime_ms(answer: Value) -> Option<i64> {
        parse_token(&answer, 1_000_000).map(|token| token.expires_at_ms - 1_000_000)
    }

    #[test]
    fn a_lifetime_comes_from_the_answer_or_else_from_the_token() {
        let jwt = format!("e30.{}.", URL_SAFE_NO_PAD.encode(r#"{"exp":1090}"#));
        for (token, stated, expected) in [
            (&*jwt, json!(60), 60_000),
            (&*jwt, json!("60"), 60_000),
            (&*jwt, json!(1e300), 86_400_000),
            (&*jwt, Value::Null, 90_000),
            ("opaque", Value::Null, 300_000),
        ] {
            let answer = json!({"access_token": token, "expires_in": stated});
            assert_eq!(lifetime_ms(answer), Some(expected), "{token} {stated}");
        }
    }

    #[test]
    fn an_unusable_token_is_refused() {
        for answer in [
            json!([]),
            json!({"access_token": ""}),
            json!({"access_token": "a\u{1}b"}),
            json!({"access_token": "a", "expires_in": -1e300}),
        ] {
            assert_eq!(lifetime_ms(answer), None);
        }
    }
}
