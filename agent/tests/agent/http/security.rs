//! Bearer tokens, TLS and client certificates.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::*;
use crate::certificates::Authority;

impl Server {
    fn wait_for_error(&self, words: &str) {
        wait_until(words, || {
            let error = self.agent.status()["inputs"][0]["lastError"].take();
            error
                .as_str()
                .map_or(words.is_empty(), |e| !words.is_empty() && e.contains(words))
        });
    }

    fn install(&self, own: &Authority, clients: &Authority) {
        let issued = own.issue("agent");
        self.sandbox.write("tls.crt", issued.certificate);
        self.sandbox.write("tls.key", issued.key);
        self.sandbox.write("ca.crt", clients.pem());
    }

    /// Trusts `server`, and shows a certificate from `client`.
    fn post_with_tls(&self, server: &Authority, client: Option<&Authority>) -> io::Result<Answer> {
        let parse = |pem: String| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(parse(server.pem())).unwrap();
        #[expect(deprecated, reason = "the agent is built with this provider only")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let config = ClientConfig::builder_with_provider(provider);
        let config = config.with_safe_default_protocol_versions().unwrap();
        let config = config.with_root_certificates(roots);
        let config = match client.map(|authority| authority.issue("sender")) {
            Some(own) => {
                let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).unwrap();
                (config.with_client_auth_cert(vec![parse(own.certificate)], key)).unwrap()
            }
            None => config.with_no_client_auth(),
        };
        let tls = ClientConnection::new(config.into(), "agent".try_into().unwrap()).unwrap();
        let stream = StreamOwned::new(tls, connect(self.address));
        Client(BufReader::new(stream)).ask(request("", "a"))
    }
}

#[test]
fn a_token_is_needed_before_the_body_and_can_be_rotated() {
    let server = Setup {
        http: "bearerToken: {file: token}",
        ..Setup::default()
    }
    .start();
    let with = |value: &str| server.post(&format!("Authorization: {value}\r\n"), "a");
    server.wait_for_error("file token: it does not exist");
    server.post("", "a").expect(503, "bearer token");
    with("Bearer ").expect(503, "bearer token");

    server.sandbox.write("token", "hunter2\n");
    server.wait_for_error("");
    with("bearer  hunter2").expect_accepted(1);
    for wrong in [
        "Bearer hunter",
        "Bearer hunter22",
        "Bearer Hunter2",
        "Basic hunter2",
        "Bearer",
    ] {
        with(wrong).expect(401, "token");
    }
    let unsent = server.ask(head("/v1/events", "", 1 << 20));
    unsent.expect(401, "Authorization: Bearer");
    assert!(unsent.head.contains("www-authenticate: Bearer"));
    assert_eq!(server.spooled(), 1);

    server.sandbox.write("token", "hunter3");
    wait_until("the new token works", || {
        with("Bearer hunter3").status == 200
    });
    with("Bearer hunter2").expect(401, "wrong");
    server.sandbox.remove("token");
    wait_until("it is withdrawn", || with("Bearer hunter3").status == 503);
    let said = server.agent.log() + &server.agent.get("/status").unwrap();
    assert!(!said.contains("hunter"), "{said}");
}

#[test]
fn tls_waits_for_its_files_demands_a_certificate_and_follows_rotation() {
    let http =
        "tls: {certificate: {file: tls.crt}, key: {file: tls.key}, clientCa: {file: ca.crt}}";
    let server = Setup {
        http,
        ..Setup::default()
    }
    .start();
    let (old, new) = (Authority::new("old"), Authority::new("new"));
    let is_served = |own, client| {
        server
            .post_with_tls(own, client)
            .is_ok_and(|a| a.status == 200)
    };
    let is_served_in_the_clear = || server.connect().ask(request("", "a")).is_ok();
    server.wait_for_error("tls.crt");
    assert!(!is_served_in_the_clear());
    server.sandbox.write("a.log", "other inputs work\n");
    server.sandbox.wait_for_messages(&["other inputs work"]);

    server.install(&old, &old);
    server.wait_for_error("");
    let mut silent = server.connect();
    assert!(is_served(&old, Some(&old)));
    assert!(!is_served(&old, None) && !is_served(&old, Some(&new)) && !is_served_in_the_clear());
    wait_until("the log says why", || {
        server.agent.log().contains("no TLS with 127.")
    });

    server.install(&new, &new);
    wait_until("the new files are used", || is_served(&new, Some(&new)));
    assert!(!is_served(&new, Some(&old)));

    server.sandbox.remove("ca.crt");
    server.wait_for_error("ca.crt");
    assert!(!is_served(&new, None) && !is_served(&new, Some(&new)));
    assert_eq!(server.requests("accepted"), 2);
    silent.expect_closed();
}
