//! Where inputs' and outputs' passwords, keys and certificates come from.

use super::Problems;
use crate::schema::rules::{self, Rule};
use crate::{
    CertificateSource, ClientTls, Input, Output, Sasl, SaslMechanism, SecretSource, ServerTls,
};

pub fn check(output: &Output, path: &str, problems: &mut Problems) {
    Review::new(problems, true).output(output, path);
}

pub fn check_input(input: &Input, path: &str, problems: &mut Problems) {
    Review::new(problems, true).input(input, path);
}

pub fn refuse_files(output: &Output, path: &str, problems: &mut Problems) {
    report_files(problems, |review| review.output(output, path));
}

pub fn refuse_input_files(input: &Input, path: &str, problems: &mut Problems) {
    report_files(problems, |review| review.input(input, path));
}

/// Reports nothing but the sources that are files.
fn report_files(problems: &mut Problems, visit: impl FnOnce(&mut Review<'_>)) {
    let mut found = Problems::default();
    visit(&mut Review::new(&mut found, false));
    let files = found.0.into_iter();
    (problems.0).extend(files.filter(|problem| problem.message == rules::NO_FILE_SOURCE.message));
}

struct Review<'a> {
    problems: &'a mut Problems,
    allows_files: bool,
}

impl<'a> Review<'a> {
    fn new(problems: &'a mut Problems, allows_files: bool) -> Self {
        Self {
            problems,
            allows_files,
        }
    }

    fn require(&mut self, holds: bool, path: &str, rule: Rule) {
        self.problems.require(holds, path, rule);
    }

    fn amqp(&mut self, access: &crate::AmqpAccess, path: &str) {
        self.secret(access.password.as_ref(), &format!("{path}.password"));
        self.tls(access.tls.as_ref(), path);
    }

    fn input(&mut self, input: &Input, path: &str) {
        if let Some(amqp) = &input.amqp {
            self.amqp(&amqp.access, &format!("{path}.amqp"));
        }
        if let Some(beats) = &input.beats {
            self.server_tls(beats.tls.as_ref(), &format!("{path}.beats"));
        }
        if let Some(kafka) = &input.kafka {
            let path = format!("{path}.kafka");
            self.tls(kafka.tls.as_ref(), &path);
            if let Some(sasl) = &kafka.sasl {
                self.sasl(sasl, &format!("{path}.sasl"));
            }
            self.avro(kafka.avro.as_ref(), &path);
        }
        if let Some(http) = &input.http {
            let path = format!("{path}.http");
            self.secret(http.bearer_token.as_ref(), &format!("{path}.bearerToken"));
            self.server_tls(http.tls.as_ref(), &path);
        }
    }

    fn server_tls(&mut self, tls: Option<&ServerTls>, owner: &str) {
        let Some(tls) = tls else { return };
        self.certificates(Some(&tls.certificate), &format!("{owner}.tls.certificate"));
        self.secret(Some(&tls.key), &format!("{owner}.tls.key"));
        self.certificates(tls.client_ca.as_ref(), &format!("{owner}.tls.clientCa"));
    }

    fn output(&mut self, output: &Output, path: &str) {
        if let Some(kafka) = &output.kafka {
            self.tls(kafka.tls.as_ref(), &format!("{path}.kafka"));
            if let Some(sasl) = &kafka.sasl {
                self.sasl(sasl, &format!("{path}.kafka.sasl"));
            }
            self.avro(kafka.avro.as_ref(), &format!("{path}.kafka"));
        }
        if let Some(search) = &output.elasticsearch {
            let path = format!("{path}.elasticsearch");
            let password = search.basic_auth.as_ref().map(|auth| &auth.password);
            let has_one = password.is_none() || search.api_key.is_none();
            self.require(has_one, &path, rules::ONE_HTTP_AUTH);
            self.secret(password, &format!("{path}.basicAuth.password"));
            self.secret(search.api_key.as_ref(), &format!("{path}.apiKey"));
            let is_plain = search.urls.iter().any(|url| url.starts_with("http:"));
            self.require(search.tls.is_none() || !is_plain, &path, rules::SEARCH_TLS);
            self.tls(search.tls.as_ref(), &path);
        }
        if let Some(amqp) = &output.amqp {
            self.amqp(&amqp.access, &format!("{path}.amqp"));
        }
        if let Some(logstash) = &output.logstash {
            self.tls(logstash.tls.as_ref(), &format!("{path}.logstash"));
        }
    }

    fn sasl(&mut self, sasl: &Sasl, path: &str) {
        let set = (
            sasl.username.is_some(),
            sasl.password.is_some(),
            sasl.oauth.is_some(),
        );
        if sasl.mechanism == SaslMechanism::OAuthBearer {
            self.require(set == (false, false, true), path, rules::OAUTH_FIELDS);
        } else {
            self.require(set == (true, true, false), path, rules::PASSWORD_FIELDS);
        }
        self.secret(sasl.password.as_ref(), &format!("{path}.password"));
        let Some(oauth) = &sasl.oauth else { return };
        let path = format!("{path}.oauth");
        self.secret(Some(&oauth.client_secret), &format!("{path}.clientSecret"));
        let is_plain = oauth.token_url.starts_with("http:");
        self.require(oauth.tls.is_none() || !is_plain, &path, rules::TOKEN_TLS);
        self.tls(oauth.tls.as_ref(), &path);
    }

    pub fn avro(&mut self, avro: Option<&crate::AvroCodec>, owner: &str) {
        let Some(registry) = avro.and_then(|avro| avro.registry.as_ref()) else {
            return;
        };
        let path = format!("{owner}.avro.registry");
        let password = registry.basic_auth.as_ref().map(|auth| &auth.password);
        self.secret(password, &format!("{path}.basicAuth.password"));
        let is_plain = registry.url.starts_with("http:");
        self.require(
            registry.tls.is_none() || !is_plain,
            &path,
            rules::REGISTRY_TLS,
        );
        self.tls(registry.tls.as_ref(), &path);
    }

    fn tls(&mut self, tls: Option<&ClientTls>, owner: &str) {
        let Some(tls) = tls else { return };
        let path = format!("{owner}.tls");
        let is_paired = tls.certificate.is_some() == tls.key.is_some();
        self.require(is_paired, &path, rules::CERTIFICATE_AND_KEY);
        self.certificates(tls.ca.as_ref(), &format!("{path}.ca"));
        self.certificates(tls.certificate.as_ref(), &format!("{path}.certificate"));
        self.secret(tls.key.as_ref(), &format!("{path}.key"));
    }

    fn secret(&mut self, source: Option<&SecretSource>, path: &str) {
        let Some(source) = source else { return };
        let has_one = source.secret_key_ref.is_some() != source.file.is_some();
        self.require(has_one, path, rules::ONE_SECRET_SOURCE);
        let is_allowed = self.allows_files || source.file.is_none();
        self.require(is_allowed, path, rules::NO_FILE_SOURCE);
    }

    fn certificates(&mut self, source: Option<&CertificateSource>, path: &str) {
        let Some(source) = source else { return };
        let objects = (source.secret_key_ref.iter()).chain(&source.config_map_key_ref);
        let has_one = objects.count() + source.file.iter().count() == 1;
        self.require(has_one, path, rules::ONE_CERTIFICATE_SOURCE);
        let is_allowed = self.allows_files || source.file.is_none();
        self.require(is_allowed, path, rules::NO_FILE_SOURCE);
    }
}
