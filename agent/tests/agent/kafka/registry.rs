//! A loopback schema registry that answers as a test tells it to.

use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::bulk_server::{Request, read_head, write_head};

/// In place of a status: the request gets no answer.
pub const SILENCE: &str = "";

#[derive(Default)]
struct State {
    answers: HashMap<String, (&'static str, Value)>,
    /// Takes the place of every answer.
    trouble: Option<&'static str>,
    authorization: Option<&'static str>,
    /// Each with its body.
    requests: Vec<(Request, Value)>,
}

pub struct Registry {
    pub url: String,
    address: String,
    state: Arc<Mutex<State>>,
}

impl Registry {
    /// What it is not told about is unknown to it.
    pub fn start(tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let url = format!("http{}://{address}", if tls.is_some() { "s" } else { "" });
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::downgrade(&state);
        thread::spawn(move || {
            for (socket, state) in listener
                .incoming()
                .map_while(|it| Some((it.ok()?, shared.upgrade()?)))
            {
                let session = tls.clone().map(|tls| ServerConnection::new(tls).unwrap());
                thread::spawn(move || match session {
                    Some(session) => serve(StreamOwned::new(session, socket), &state),
                    None => serve(socket, &state),
                });
            }
        });
        Self {
            url,
            address,
            state,
        }
    }

    pub fn answer(&self, target: &str, status: &'static str, body: Value) {
        let mut state = self.state.lock().unwrap();
        state.answers.insert(target.into(), (status, body));
    }

    pub fn store(&self, target: &str, id: u32, schema: &str) {
        self.answer(target, "200 OK", json!({"id": id, "schema": schema}));
    }

    pub fn set_trouble(&self, status: Option<&'static str>) {
        self.state.lock().unwrap().trouble = status;
    }

    pub fn require(&self, authorization: &'static str) {
        self.state.lock().unwrap().authorization = Some(authorization);
    }

    /// The body of each request for this target.
    pub fn requests(&self, target: &str) -> Vec<Value> {
        let state = self.state.lock().unwrap();
        let matching = state.requests.iter().filter(|(it, _)| it.target == target);
        matching.map(|(_, body)| body.clone()).collect()
    }
}

impl Drop for Registry {
    /// The listener ends at the first connection that finds the state gone.
    fn drop(&mut self) {
        self.state = Arc::default();
        let _ = TcpStream::connect(&self.address);
    }
}

fn serve(stream: impl Read + Write, state: &Mutex<State>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let Some(request) = read_head(&mut stream)? else {
        return Ok(());
    };
    let mut body = vec![0; request.header("content-length").parse().unwrap_or(0)];
    stream.read_exact(&mut body)?;
    let (status, answer) = state.lock().unwrap().answer(request, &body);
    if status == SILENCE {
        return io::copy(&mut stream, &mut io::sink()).map(drop);
    }
    let answer = answer.to_string();
    write_head(stream.get_mut(), status, answer.len())?;
    stream.get_mut().write_all(answer.as_bytes())
}

impl State {
    fn answer(&mut self, request: Request, body: &[u8]) -> (&'static str, Value) {
        let is_denied =
            (self.authorization).is_some_and(|it| it != request.header("authorization"));
        let code = if request.target.starts_with("/schemas") {
            40403
        } else {
            40401
        };
        let answer = match (self.trouble, self.answers.get(&request.target)) {
            (Some(status), _) => (status, json!("a proxy's page")),
            _ if is_denied => ("401 Unauthorized", json!({"error_code": 401})),
            (None, Some(answer)) => answer.clone(),
            (None, None) => ("404 Not Found", json!({"error_code": code})),
        };
        (self.requests).push((request, serde_json::from_slice(body).unwrap_or_default()));
        answer
    }
}
