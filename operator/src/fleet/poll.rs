//! Asks every agent for its `/status`, in rounds.

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::body::Bytes;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use spoolship_crds::AGENT_METRICS_PORT;
use spoolship_crds::report::AgentReport;
use tokio::net::TcpStream;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::{Fleet, Member, Phase, Reading, Role};

const ROUND: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(3);
/// 5,000 silent agents then take 30 seconds.
const CONCURRENT_QUESTIONS: usize = 500;
const MAX_ANSWER_BYTES: usize = 256 << 10;

/// Never returns.
pub async fn poll_agents(fleet: &Fleet) {
    let mut rounds = interval(ROUND);
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        rounds.tick().await;
        stream::iter(fleet.serving_pods())
            .for_each_concurrent(CONCURRENT_QUESTIONS, async |(pod, address)| {
                let answer = match timeout(PATIENCE, ask(&pod, address)).await {
                    Ok(answer) => answer.map_err(|error| error.to_string()),
                    Err(_) => Err(format!("no answer in {PATIENCE:?}")),
                };
                fleet.record(&pod, answer);
            })
            .await;
    }
}

async fn ask(
    pod: &Member,
    address: SocketAddr,
) -> Result<AgentReport, Box<dyn Error + Send + Sync>> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
    let request = Request::get("/status")
        .header(header::HOST, address.to_string())
        .body(Empty::<Bytes>::new())?;
    let answer = async move {
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(format!("the answer was {}", response.status()).into());
        }
        let body = Limited::new(response.into_body(), MAX_ANSWER_BYTES);
        Ok::<_, Box<dyn Error + Send + Sync>>(body.collect().await?.to_bytes())
    };
    // A broken connection shows in the answer too.
    let (answer, _) = tokio::join!(answer, connection);
    let report: AgentReport = serde_json::from_slice(&answer?)?;
    // The address may have passed to another pod.
    if report.pipeline != pod.pipeline {
        return Err("an agent of another pipeline answered".into());
    }
    Ok(report)
}

impl Fleet {
    fn serving_pods(&self) -> Vec<(Arc<Member>, SocketAddr)> {
        let state = self.state();
        let pods = state.agents.values().flatten().map(|(_, agent)| &agent.pod);
        pods.filter(|pod| pod.role != Role::Remove && pod.phase == Phase::Running)
            .filter_map(|pod| {
                Some((
                    pod.clone(),
                    (pod.address?, AGENT_METRICS_PORT as u16).into(),
                ))
            })
            .collect()
    }

    fn record(&self, pod: &Member, answer: Result<AgentReport, String>) {
        let mut state = self.state();
        let agents = state.agents.get_mut(&pod.pipeline);
        let agent = agents.and_then(|agents| agents.get_mut(&pod.name));
        let Some(agent) = agent.filter(|agent| agent.pod.uid == pod.uid) else {
            return;
        };
        agent.failure = answer.as_ref().err().map(|words| words.as_str().into());
        if let Ok(report) = answer {
            agent.reading = Some(Reading {
                report: report.into(),
                at: Timestamp::now(),
            });
        }
    }
}
