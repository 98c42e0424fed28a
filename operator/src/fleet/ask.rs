//! Asks one agent for its `/status`. The answer is input, and is bounded like any other.

use std::error::Error;
use std::net::SocketAddr;
use std::time::Duration;

use http_body_util::{BodyExt, Empty};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use spoolship_crds::report::AgentReport;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::status::shorten;

const PATIENCE: Duration = Duration::from_secs(3);
/// Only a few answers at a time may grow past this.
const USUAL_ANSWER_BYTES: usize = 16 << 10;
const MAX_ANSWER_BYTES: usize = 256 << 10;
const MAX_ENTRIES: usize = 64;
const MAX_NAME_BYTES: usize = 64;
const MAX_TEXT_BYTES: usize = 400;
const MAX_LOST_SOURCES: usize = 10;

static LARGE_ANSWERS: Semaphore = Semaphore::const_new(16);

type Failure = Box<dyn Error + Send + Sync>;

pub async fn ask(pipeline: &str, address: SocketAddr) -> Result<AgentReport, String> {
    let answer = timeout(PATIENCE, fetch(address)).await;
    let answer = answer.unwrap_or_else(|_| Err(format!("no answer in {PATIENCE:?}").into()));
    match answer {
        // The address may have passed to another pod.
        Ok(report) if report.pipeline != pipeline => {
            Err("an agent of another pipeline answered".into())
        }
        Ok(report) => trimmed(report),
        Err(error) => Err(plain(&error.to_string())),
    }
}

async fn fetch(address: SocketAddr) -> Result<AgentReport, Failure> {
    let stream = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = http1::Builder::new()
        .max_buf_size(USUAL_ANSWER_BYTES)
        .handshake(stream)
        .await?;
    let request = Request::get("/status")
        .header(header::HOST, address.to_string())
        .body(Empty::<Bytes>::new())?;
    let answer = async move {
        let response = sender.send_request(request).await?;
        if !response.status().is_success() {
            return Err(format!("the answer was {}", response.status()).into());
        }
        read(response.into_body()).await
    };
    // A broken connection shows in the answer too.
    tokio::join!(answer, connection).0
}

async fn read(mut body: Incoming) -> Result<AgentReport, Failure> {
    let (mut text, mut permit) = (Vec::new(), None);
    while let Some(frame) = body.frame().await {
        let data = frame?.into_data().unwrap_or_default();
        let length = text.len() + data.len();
        if length > MAX_ANSWER_BYTES {
            return Err(format!("the answer is over {} KiB", MAX_ANSWER_BYTES >> 10).into());
        }
        if length > USUAL_ANSWER_BYTES && permit.is_none() {
            permit = Some(LARGE_ANSWERS.acquire().await?);
        }
        text.extend_from_slice(&data);
    }
    serde_json::from_slice(&text)
        .map_err(|error| format!("the answer is no status: {error}").into())
}

/// One of these is kept for every agent.
fn trimmed(mut report: AgentReport) -> Result<AgentReport, String> {
    let letters = report.dead_letters.iter().flat_map(|d| d.events.keys());
    let fits = fit(report.outputs.iter().map(|output| &output.name))
        && fit(report.inputs.iter().map(|input| &input.name))
        && fit(report.lost.keys())
        && fit(letters);
    if !fits {
        return Err("the answer has too many or too long names".into());
    }
    let outputs = report.outputs.iter_mut().map(|o| &mut o.last_error);
    let inputs = report.inputs.iter_mut().map(|i| &mut i.last_error);
    for text in outputs.chain(inputs).chain([&mut report.spool.blocked]) {
        *text = text.as_deref().map(plain);
    }
    report.lost_sources.truncate(MAX_LOST_SOURCES);
    report.lost_sources.shrink_to_fit();
    for source in &mut report.lost_sources {
        source.name = plain(&source.name);
    }
    // Only the plugin shows these, and it asks the agents itself.
    for input in &mut report.inputs {
        input.lagging = Vec::new();
    }
    for output in &mut report.outputs {
        output.parse_failures.clear();
        output.fallback = None;
        output.topics.clear();
    }
    Ok(report)
}

fn fit<'a>(names: impl Iterator<Item = &'a String>) -> bool {
    names.enumerate().all(|(index, name)| {
        index < MAX_ENTRIES && name.len() <= MAX_NAME_BYTES && !name.contains(char::is_control)
    })
}

/// Short, and safe to print on a terminal.
fn plain(text: &str) -> String {
    shorten(text, MAX_TEXT_BYTES).replace(char::is_control, " ")
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use spoolship_crds::report::OutputReport;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    async fn answered(body: String) -> Result<AgentReport, String> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(async move {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            let answer = format!("HTTP/1.1 200 OK\r\n\r\n{body}");
            let _ = stream.write_all(answer.as_bytes()).await;
        });
        ask("logs", address).await
    }

    fn report(pipeline: &str, outputs: usize, error: &str) -> String {
        let output = OutputReport {
            last_error: Some(error.into()),
            ..OutputReport::default()
        };
        let (pipeline, outputs) = (pipeline.into(), vec![output; outputs]);
        serde_json::to_string(&AgentReport {
            pipeline,
            outputs,
            ..AgentReport::default()
        })
        .unwrap()
    }

    #[tokio::test]
    async fn an_agents_text_is_cut_short_and_made_plain() {
        let report = answered(report("logs", 1, &"\x1b[2J".repeat(9000))).await;
        let error = report.unwrap().outputs.remove(0).last_error.unwrap();
        assert!(error.len() <= MAX_TEXT_BYTES && error.starts_with(" [2J [2J"));
    }

    #[tokio::test]
    async fn lost_sources_are_bounded_and_what_only_the_plugin_shows_is_not_kept() {
        let long = "\x1b[2J".repeat(200);
        let mut answer: serde_json::Value = serde_json::from_str(&report("logs", 1, "")).unwrap();
        answer["lostSources"] = vec![json!({"name": long, "bytes": 1}); 50].into();
        let lagging = json!([{"name": long, "bytes": 1, "cause": "RateLimit"}]);
        answer["inputs"] = json!([{"name": "in", "lagBytes": 1, "lagging": lagging}]);
        let output = &mut answer["outputs"][0];
        output["parseFailures"] = json!({&long: 1});
        output["fallback"] = json!({"topic": long, "events": 1, "lastCause": long});
        output["topics"] = json!({&long: {"events": 1}});

        let mut report = answered(answer.to_string()).await.unwrap();
        let sources = std::mem::take(&mut report.lost_sources);
        assert_eq!(sources.len(), MAX_LOST_SOURCES);
        for name in sources.iter().map(|source| &source.name) {
            assert!(name.len() <= MAX_TEXT_BYTES && name.starts_with(" [2J [2J"));
        }
        assert!(!json!(report).to_string().contains("[2J"));
    }

    #[tokio::test]
    async fn what_is_not_this_pipelines_status_is_no_answer() {
        for (body, words) in [
            ("{}".into(), "no status"),
            (report("other", 1, ""), "another pipeline"),
            (report("logs", 65, ""), "too many"),
            (" ".repeat(1 << 20), "over 256 KiB"),
        ] {
            let error = answered(body).await.unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
