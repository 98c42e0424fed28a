//! Certificates and SASL mechanisms as librdkafka's settings.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rdkafka::ClientConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use spoolship_crds::{ClientTls, SaslMechanism};

use crate::credentials::tls::{Identity, authorities};
use crate::output::{Failure, Fault};

const PEM_LINE_BYTES: usize = 48;

pub fn protocol(has_tls: bool, has_sasl: bool) -> &'static str {
    match (has_tls, has_sasl) {
        (false, false) => "plaintext",
        (true, false) => "ssl",
        (false, true) => "sasl_plaintext",
        (true, true) => "sasl_ssl",
    }
}

pub fn mechanism(mechanism: SaslMechanism) -> &'static str {
    match mechanism {
        SaslMechanism::Plain => "PLAIN",
        SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
        SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
        SaslMechanism::OAuthBearer => "OAUTHBEARER",
    }
}

/// OpenSSL is given the authorities too, since where it would look depends on who built it.
pub fn configure_tls(tls: &ClientTls, config: &mut ClientConfig) -> Result<(), Failure> {
    let authorities = authorities(tls)?;
    if authorities.is_empty() {
        let message = "this machine has no public certificate authorities; set tls.ca";
        return Err(Failure::new(Fault::Tls, message));
    }
    config
        .set("ssl.ca.pem", certificates_pem(&authorities))
        .set("ssl.endpoint.identification.algorithm", "https");
    if let Some((certificate, key)) = tls.certificate.as_ref().zip(tls.key.as_ref()) {
        let own = Identity::load(certificate, key)?;
        let label = match own.key {
            PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
            PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
            _ => "PRIVATE KEY",
        };
        config
            .set("ssl.certificate.pem", certificates_pem(&own.chain))
            .set("ssl.key.pem", pem(label, own.key.secret_der()));
    }
    Ok(())
}

fn certificates_pem(certificates: &[CertificateDer<'_>]) -> String {
    let each = certificates.iter();
    each.map(|der| pem("CERTIFICATE", der)).collect()
}

fn pem(label: &str, der: &[u8]) -> String {
    let lines = der.chunks(PEM_LINE_BYTES);
    let body: String = lines.map(|line| STANDARD.encode(line) + "\n").collect();
    format!("-----BEGIN {label}-----\n{body}-----END {label}-----\n")
}
