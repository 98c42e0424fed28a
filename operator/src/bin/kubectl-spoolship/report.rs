//! Reads an agent's `/status`, with rights that give no sight of events.
//!
//! `pods/proxy` is one plain request, but needs a route from the API server to the pod, which a
//! NetworkPolicy may close. `pods/portforward` goes through kubelet, at the price of a connection.

use std::cell::Cell;
use std::pin::pin;
use std::time::Duration;

use futures::AsyncReadExt;
use futures::future::{Either, select};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Portforwarder;
use spoolship_crds::AGENT_METRICS_PORT;
use spoolship_crds::report::AgentReport;
use tokio::io::DuplexStream;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::error::Error;

const PORT: u16 = AGENT_METRICS_PORT as u16;
const MAX_ANSWER_BYTES: usize = 256 << 10;
/// After this the other route is tried too, since a NetworkPolicy drops packets without a word.
const HEAD_START: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
enum Route {
    Proxy,
    Tunnel,
}

pub struct Reports<'a> {
    cluster: &'a Cluster,
    /// The route that worked last comes first.
    routes: Cell<[Route; 2]>,
}

/// A forwarder that is only dropped keeps its connection.
struct Tunnel(Portforwarder);

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl<'a> Reports<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let routes = Cell::new([Route::Proxy, Route::Tunnel]);
        Self { cluster, routes }
    }

    pub async fn of(&self, pod: &str) -> Result<AgentReport, Error> {
        let [usual, other] = self.routes.get();
        let ask = async |routes: [Route; 2]| {
            let answer = timeout(self.cluster.patience, self.ask(routes[0], pod)).await;
            let report = answer.unwrap_or_else(|_| Err(self.cluster.silence()))?;
            self.routes.set(routes);
            Ok(report)
        };
        let (mut first, second) = (pin!(ask([usual, other])), pin!(ask([other, usual])));
        let (early, late) = match timeout(HEAD_START, &mut first).await {
            Ok(answer) => (answer, second),
            Err(_) => match select(first, second).await {
                Either::Left(race) | Either::Right(race) => race,
            },
        };
        match early {
            Ok(report) => Ok(report),
            Err(early) => late.await.map_err(|late| combine(early, late)),
        }
    }

    async fn ask(&self, route: Route, pod: &str) -> Result<AgentReport, Error> {
        let body = match route {
            Route::Proxy => self.by_proxy(pod).await?,
            Route::Tunnel => self.by_tunnel(pod).await?,
        };
        let report = serde_json::from_slice(&body);
        report.map_err(|error| Error::failed("understand the agent's status", &error))
    }

    async fn by_proxy(&self, pod: &str) -> Result<Vec<u8>, Error> {
        let (cluster, mut body) = (self.cluster, Vec::new());
        let pods = format!("/api/v1/namespaces/{}/pods", cluster.namespace);
        let request = Request::get(format!("{pods}/{pod}:{PORT}/proxy/status")).body(Vec::new());
        let request = request.map_err(|error| Error::failed("address the pod", &error))?;
        let answer = cluster.client.request_stream(request);
        let answer = cluster
            .call(&cluster.right("get pods/proxy"), answer)
            .await?;
        let mut answer = pin!(answer.take(MAX_ANSWER_BYTES as u64));
        let read = answer.read_to_end(&mut body).await;
        read.map_err(|error| Error::failed("read the agent's status", &error))?;
        Ok(body)
    }

    async fn by_tunnel(&self, pod: &str) -> Result<Vec<u8>, Error> {
        let (cluster, pods) = (self.cluster, self.cluster.api::<Pod>());
        let right = cluster.right("get and create pods/portforward");
        let mut tunnel = Tunnel(cluster.call(&right, pods.portforward(pod, &[PORT])).await?);
        let stream = tunnel.0.take_stream(PORT);
        let stream = stream.ok_or_else(|| Error::Failed("the port was not forwarded".into()))?;
        let body = get_status(stream).await;
        body.map_err(|error| Error::failed("read the agent's status", &*error))
    }
}

async fn get_status(
    stream: DuplexStream,
) -> Result<Vec<u8>, Box<dyn std::error::Error + Send + Sync>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let request = Request::get("/status").header(header::HOST, "localhost");
    let request = request.body(Empty::<Bytes>::new())?;
    let answer = async move {
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(format!("the answer was {}", response.status()).into());
        }
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES);
        Ok(body.collect().await?.to_bytes().into())
    };
    // A broken connection shows in the answer too.
    tokio::join!(answer, connection).0
}

/// Both routes failed. A refusal stays in the words, since that route might have worked.
fn combine(one: Error, other: Error) -> Error {
    // Whichever failed first, the same two give the same words.
    match (one.clone().min(other.clone()), one.max(other)) {
        (Error::Forbidden { right, .. }, Error::Forbidden { right: or, words }) => {
            let right = format!("{or}, or to {right}");
            Error::Forbidden { right, words }
        }
        (Error::Forbidden { right, .. }, error) => {
            Error::Failed(format!("{error}; another route needs the right to {right}"))
        }
        (one, other) if one == other => one,
        (one, other) => Error::Failed(format!("{one}; {other}")),
    }
}
