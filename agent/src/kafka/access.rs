//! One reading of the credentials, and what the clients that use it have run into.

use std::error::Error;
use std::sync::{Arc, Mutex};

use rdkafka::client::OAuthToken;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};
use spoolship_crds::{ClientTls, Sasl};

use super::oauth::Tokens;
use super::security;
use super::trouble::{Trouble, explain};
use crate::credentials::read_line;
use crate::monitoring::lock;
use crate::output::{Failure, Fault};

/// Blanking a shorter password would give it away wherever it is also an ordinary word.
const MIN_BLANKED_BYTES: usize = 10;

pub struct Access {
    config: ClientConfig,
    tokens: Option<Arc<Tokens>>,
    trouble: Mutex<Trouble>,
}

impl Access {
    pub(super) fn load(
        brokers: &str,
        tls: Option<&ClientTls>,
        sasl: Option<&Sasl>,
    ) -> Result<Self, Failure> {
        let mut config = ClientConfig::new();
        let protocol = security::protocol(tls.is_some(), sasl.is_some());
        config
            .set("bootstrap.servers", brokers)
            .set("security.protocol", protocol)
            .set("client.id", "spoolship")
            // Notices a broker that vanished without closing its connections.
            .set("socket.keepalive.enable", "true")
            .set("enable.metrics.push", "false");
        if let Some(tls) = tls {
            security::configure_tls(tls, &mut config)?;
        }
        let mut tokens = None;
        if let Some(sasl) = sasl {
            config.set("sasl.mechanisms", security::mechanism(sasl.mechanism));
            if let Some((username, password)) = sasl.username.as_ref().zip(sasl.password.as_ref()) {
                config
                    .set("sasl.username", username)
                    .set("sasl.password", read_line(password)?);
            }
            tokens = sasl.oauth.as_ref().map(Tokens::new).transpose()?;
        }
        Ok(Self {
            config,
            tokens: tokens.map(Arc::new),
            trouble: Mutex::default(),
        })
    }

    /// Makes a client, without waiting for the network. Of two equal settings the later counts.
    pub fn connect<T: Send + Sync, Client: FromClientConfigAndContext<Context<T>>>(
        self: &Arc<Self>,
        settings: impl IntoIterator<Item = (String, String)>,
        own: T,
    ) -> Result<Client, Failure> {
        let mut config = self.config.clone();
        config.extend(settings);
        let access = self.clone();
        let client = config.create_with_context(Context { access, own });
        client.map_err(|error| {
            let why = match error {
                // Its own text has the value in it.
                KafkaError::ClientConfig(_, _, key, _) => format!("{key} is refused"),
                error => self.blank(&error.to_string()),
            };
            Failure::new(Fault::Other, format!("cannot start a Kafka client: {why}"))
        })
    }

    /// The latest error of any connection. Others may be working.
    pub fn trouble(&self) -> Option<Failure> {
        lock(&self.trouble).latest()
    }

    pub fn clear_trouble(&self) {
        *lock(&self.trouble) = Trouble::default();
    }

    /// librdkafka quotes brokers, which may quote what they were sent.
    fn blank(&self, text: &str) -> String {
        let token = self.tokens.as_ref().and_then(|tokens| tokens.latest());
        let secrets = [self.config.get("sasl.password"), token.as_deref()];
        let secrets = secrets.into_iter().flatten();
        secrets
            .filter(|secret| secret.len() >= MIN_BLANKED_BYTES)
            .fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

/// Answers the calls that every kind of client gets. `own` is for those of its kind.
pub struct Context<T> {
    access: Arc<Access>,
    pub own: T,
}

impl<T: Send + Sync> ClientContext for Context<T> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka {facility}: {:?}", self.access.blank(message));
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let access = &self.access;
        let Some(failure) = explain(error.rdkafka_error_code(), &access.blank(reason)) else {
            return;
        };
        if let (Fault::Denied, Some(tokens)) = (failure.fault, &access.tokens) {
            tokens.note_refused();
        }
        lock(&access.trouble).note(failure);
    }

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let tokens = self.access.tokens.as_ref().ok_or("no issuer is set")?;
        let note = |failure: &Failure| lock(&self.access.trouble).note(failure.clone());
        Ok(tokens.get().inspect_err(note)?)
    }
}
