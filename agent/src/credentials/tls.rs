//! TLS clients and servers, from the certificates that a manifest names.

use std::sync::Arc;

use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use spoolship_crds::{CertificateSource, ClientTls, SecretSource, ServerTls};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::{read, unusable};
use crate::output::{Failure, Fault};

#[expect(
    deprecated,
    reason = "the post-quantum provider needs a second C library"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// A certificate chain, and the key that is known to belong to it.
pub struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    pub key: PrivateKeyDer<'static>,
    key_pem: Vec<u8>,
}

impl Identity {
    pub fn load(certificate: &CertificateSource, key: &SecretSource) -> Result<Self, Failure> {
        let (chain, location) = (certificates(certificate)?, key.location());
        let key_pem = read(location)?;
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&key_pem)
            .map_err(|_| unusable(location, "it holds no unencrypted private key in PEM"))?;
        CertifiedKey::from_der(chain.clone(), key.clone_key(), &provider()).map_err(|error| {
            let certificate = certificate.location();
            unusable(
                location,
                format!("it does not go with {certificate}: {error}"),
            )
        })?;
        Ok(Self {
            chain,
            key,
            key_pem,
        })
    }
}

pub fn certificates(source: &CertificateSource) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let pem = read(source.location())?;
    let certificates: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
    let certificates = certificates.ok().filter(|found| !found.is_empty());
    certificates.ok_or_else(|| unusable(source.location(), "it holds no certificate in PEM"))
}

fn identity(tls: &ClientTls) -> Result<Option<Identity>, Failure> {
    let sources = tls.certificate.as_ref().zip(tls.key.as_ref());
    let identity = sources.map(|(certificate, key)| Identity::load(certificate, key));
    identity.transpose()
}

pub fn authorities(tls: &ClientTls) -> Result<Vec<CertificateDer<'static>>, Failure> {
    match &tls.ca {
        Some(source) => certificates(source),
        None => Ok(rustls_native_certs::load_native_certs().certs),
    }
}

pub fn client_config(tls: &ClientTls) -> Result<Arc<ClientConfig>, Failure> {
    let failed = |error| Failure::new(Fault::Tls, format!("cannot set up TLS: {error}"));
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities(tls)?);
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(failed)?
        .with_root_certificates(roots);
    Ok(Arc::new(match identity(tls)? {
        Some(own) => (builder.with_client_auth_cert(own.chain, own.key)).map_err(failed)?,
        None => builder.with_no_client_auth(),
    }))
}

/// The same for an HTTP client.
pub fn http_config(tls: &ClientTls) -> Result<TlsConfig, Failure> {
    let convert = |certificates: &[CertificateDer<'_>]| -> Vec<Certificate<'static>> {
        let each = certificates.iter();
        each.map(|der| Certificate::from_der(der).to_owned())
            .collect()
    };
    let mut config = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::new_with_certs(&convert(&authorities(tls)?)));
    if let Some(own) = identity(tls)? {
        let key = PrivateKey::from_pem(&own.key_pem)
            .map_err(|_| Failure::new(Fault::Tls, "cannot set up TLS: unknown kind of key"))?;
        config = config.client_cert(Some(ClientCert::new_with_certs(&convert(&own.chain), key)));
    }
    Ok(config.build())
}

pub fn server_config(tls: &ServerTls) -> Result<Arc<ServerConfig>, Failure> {
    let failed = |error| Failure::new(Fault::Tls, format!("cannot set up TLS: {error}"));
    let own = Identity::load(&tls.certificate, &tls.key)?;
    let verifier = match &tls.client_ca {
        Some(source) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(source)?);
            let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider());
            (verifier.build()).map_err(|error| unusable(source.location(), error))?
        }
        None => WebPkiClientVerifier::no_client_auth(),
    };
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(failed)?
        .with_client_cert_verifier(verifier)
        .with_single_cert(own.chain, own.key);
    config.map(Arc::new).map_err(failed)
}
