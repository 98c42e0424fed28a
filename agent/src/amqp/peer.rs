//! One broker's address, and the words for what goes wrong with it.

use std::fmt::{self, Display};
use std::io::{self, ErrorKind};

use percent_encoding::percent_decode_str;

use super::{Reply, code};
use crate::output::{Failure, Fault};

const PORT: u16 = 5672;
const TLS_PORT: u16 = 5671;

#[derive(Clone)]
pub struct Peer {
    url: String,
    pub(super) uses_tls: bool,
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) vhost: Vec<u8>,
}

impl Display for Peer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.url)
    }
}

impl Peer {
    /// Validation has checked the URL, and that it holds no credentials.
    pub(super) fn new(url: &str) -> Self {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (address, vhost) = rest.split_once('/').unwrap_or((rest, ""));
        let uses_tls = scheme == "amqps";
        let with_port = address.rsplit_once(':');
        let with_port = with_port.and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = with_port.unwrap_or((address, if uses_tls { TLS_PORT } else { PORT }));
        Self {
            url: url.to_owned(),
            uses_tls,
            host: host.trim_matches(['[', ']']).to_owned(),
            port,
            vhost: percent_decode_str(if vhost.is_empty() { "/" } else { vhost }).collect(),
        }
    }

    pub(super) fn tls_failure(&self, error: impl Display) -> Failure {
        let message = format!("TLS with {self} failed: {error}; check tls, and the broker's own");
        Failure::new(Fault::Tls, message)
    }

    pub(super) fn io_failure(&self, error: &io::Error) -> Failure {
        use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        let message = match error.kind() {
            _ if error.get_ref().is_some_and(|e| e.is::<rustls::Error>()) => {
                return self.tls_failure(error);
            }
            UnexpectedEof | ConnectionReset | BrokenPipe => format!(
                "{self} closed the connection without a reason; check its log, and that both sides \
                 or neither use TLS"
            ),
            _ => format!("the connection to {self} failed: {error}"),
        };
        Failure::new(Fault::Connection, message)
    }

    pub fn nonsense(&self) -> Failure {
        let message = format!(
            "{self} does not answer in AMQP 0-9-1; check the port, and that both sides or neither \
             use TLS"
        );
        Failure::new(Fault::Other, message)
    }

    /// The broker has closed the connection, and says why.
    pub fn closed(&self, reply: Reply<'_>) -> Failure {
        let (fault, advice) = match reply.code {
            code::ACCESS_REFUSED if reply.says("EXTERNAL") => {
                (Fault::Denied, "; check tls.certificate")
            }
            code::ACCESS_REFUSED => (Fault::Denied, "; check username and password"),
            code::NOT_ALLOWED if reply.says("not found") => {
                (Fault::Missing, "; create the vhost, or correct the URL")
            }
            code::NOT_ALLOWED => (Fault::Denied, "; check the user's permissions and limits"),
            _ => (Fault::Connection, ""),
        };
        let message = format!("{self} closed the connection: {reply}{advice}");
        Failure::new(fault, message)
    }
}

impl Reply<'_> {
    pub fn says(&self, words: &str) -> bool {
        memchr::memmem::find(self.text, words.as_bytes()).is_some()
    }
}

impl Display for Reply<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = String::from_utf8_lossy(self.text);
        out.write_str(text.trim_end_matches('.'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_gives_host_port_and_vhost() {
        for (url, host, port, vhost) in [
            ("amqp://mq", "mq", 5672, "/"),
            ("amqps://mq/", "mq", 5671, "/"),
            ("amqp://mq:1/%2f", "mq", 1, "/"),
            ("amqp://[::1]/a%2Fb", "::1", 5672, "a/b"),
            ("amqps://[::1]:9/logs", "::1", 9, "logs"),
        ] {
            let peer = Peer::new(url);
            let found = (&*peer.host, peer.port, &*peer.vhost);
            assert_eq!(found, (host, port, vhost.as_bytes()), "{url}");
        }
    }
}
