//! A loopback server that answers bulk requests as a test tells it to.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use flate2::read::GzDecoder;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};

use crate::harness::parse_lines;

#[derive(Clone, Default)]
pub struct Request {
    pub target: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    /// Of the uncompressed body.
    pub bytes: usize,
    pub documents: Vec<Document>,
}

#[derive(Clone)]
pub struct Document {
    pub index: String,
    pub id: String,
    pub source: Value,
}

impl Request {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }
}

impl Document {
    pub fn message(&self) -> &str {
        self.source["message"].as_str().unwrap_or_default()
    }
}

pub enum Reply {
    /// Stores the documents, except those for which the function gives a result.
    Items(fn(&Document) -> Option<Value>),
    /// Stores them, and takes this long over each KiB of a padded answer.
    Slowly(Duration),
    /// The status, perhaps followed by lines of headers, and the body.
    Raw(&'static str, String),
    Silence,
}

pub const ACCEPT: Reply = Reply::Items(|_| None);

pub fn refuse(status: &'static str) -> Reply {
    Reply::Raw(status, String::new())
}

pub fn error_item(status: u16, kind: &str, reason: &str) -> Value {
    json!({"status": status, "error": {"type": kind, "reason": reason}})
}

type Script = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

struct State {
    script: Mutex<Script>,
    requests: Mutex<Vec<Request>>,
    stored: Mutex<Vec<Document>>,
    hang_up_above_bytes: AtomicUsize,
    connections: AtomicUsize,
    is_closed: AtomicBool,
}

pub struct BulkServer {
    pub url: String,
    address: String,
    state: Arc<State>,
}

impl BulkServer {
    pub fn new(script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(None, Arc::new(script))
    }

    pub fn with_tls(tls: Arc<ServerConfig>) -> Self {
        Self::start(Some(tls), Arc::new(|_| ACCEPT))
    }

    fn start(tls: Option<Arc<ServerConfig>>, script: Script) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let url = format!("http{}://{address}", if tls.is_some() { "s" } else { "" });
        let state = Arc::new(State {
            script: Mutex::new(script),
            requests: Mutex::default(),
            stored: Mutex::default(),
            hang_up_above_bytes: usize::MAX.into(),
            connections: 0.into(),
            is_closed: false.into(),
        });
        let shared = state.clone();
        thread::spawn(move || {
            let sockets = listener.incoming().map(Result::unwrap);
            for socket in sockets.take_while(|_| !shared.is_closed.load(SeqCst)) {
                let (state, tls) = (shared.clone(), tls.clone());
                thread::spawn(move || state.serve_socket(socket, tls));
            }
        });
        Self {
            url,
            address,
            state,
        }
    }

    pub fn answer(&self, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) {
        *self.state.script.lock().unwrap() = Arc::new(script);
    }

    /// Like a proxy that sends its 413 and closes, without reading the body.
    pub fn hang_up_above(&self, bytes: usize) {
        self.state.hang_up_above_bytes.store(bytes, SeqCst);
    }

    /// The bulk requests so far.
    pub fn requests(&self) -> Vec<Request> {
        self.state.requests.lock().unwrap().clone()
    }

    pub fn stored(&self) -> Vec<Document> {
        self.state.stored.lock().unwrap().clone()
    }

    pub fn messages(&self) -> Vec<String> {
        let stored = self.state.stored.lock().unwrap();
        stored.iter().map(|d| d.message().to_owned()).collect()
    }

    pub fn open_connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }
}

impl Drop for BulkServer {
    fn drop(&mut self) {
        self.state.is_closed.store(true, SeqCst);
        let _ = TcpStream::connect(&self.address);
    }
}

impl State {
    fn serve_socket(&self, socket: TcpStream, tls: Option<Arc<ServerConfig>>) {
        socket.set_nodelay(true).unwrap();
        self.connections.fetch_add(1, SeqCst);
        // Clients hang up, and fail their handshakes, on purpose.
        let _ = match tls.map(|tls| ServerConnection::new(tls).unwrap()) {
            Some(session) => self.serve(BufReader::new(StreamOwned::new(session, socket))),
            None => self.serve(BufReader::new(socket)),
        };
        self.connections.fetch_sub(1, SeqCst);
    }

    fn serve(&self, mut stream: BufReader<impl Read + Write>) -> io::Result<()> {
        while let Some(mut request) = read_head(&mut stream)? {
            let length = request.header("content-length").parse().unwrap_or(0);
            if length > self.hang_up_above_bytes.load(SeqCst) {
                return write_head(stream.get_mut(), "413 Too Large\r\nConnection: close", 0);
            }
            let mut body = vec![0; length];
            stream.read_exact(&mut body)?;
            if length > 0 {
                read_documents(&mut request, body);
                self.requests.lock().unwrap().push(request.clone());
            }
            let script = self.script.lock().unwrap().clone();
            let (status, body, pause) = match script(&request) {
                Reply::Silence => return io::copy(&mut stream, &mut io::sink()).map(drop),
                _ if length == 0 => ("200 OK", String::new(), Duration::ZERO),
                Reply::Raw(status, body) => (status, body, Duration::ZERO),
                Reply::Items(judge) => ("200 OK", self.store(&request, judge), Duration::ZERO),
                Reply::Slowly(pause) => {
                    let padded = self.store(&request, |_| None) + &" ".repeat(40 << 10);
                    ("200 OK", padded, pause)
                }
            };
            write_head(stream.get_mut(), status, body.len())?;
            for piece in body.as_bytes().chunks(1024) {
                thread::sleep(pause);
                stream.get_mut().write_all(piece)?;
            }
        }
        Ok(())
    }

    fn store(&self, request: &Request, judge: fn(&Document) -> Option<Value>) -> String {
        let mut stored = self.stored.lock().unwrap();
        let mut create = |document: &Document| {
            if !document.source.is_object() {
                error_item(400, "mapper_parsing_exception", "failed to parse")
            } else if stored.iter().any(|other| other.id == document.id) {
                error_item(409, "version_conflict_engine_exception", "it exists")
            } else {
                stored.push(document.clone());
                json!({"status": 201})
            }
        };
        let documents = request.documents.iter();
        let items = documents.map(|d| json!({"create": judge(d).unwrap_or_else(|| create(d))}));
        json!({"items": items.collect::<Vec<_>>()}).to_string()
    }
}

pub fn read_head(stream: &mut impl BufRead) -> io::Result<Option<Request>> {
    let mut lines = stream.lines();
    let Some(first) = lines.next().transpose()? else {
        return Ok(None);
    };
    let mut request = Request {
        target: first.split(' ').nth(1).unwrap().to_owned(),
        ..Request::default()
    };
    for line in lines {
        match line?.split_once(": ") {
            Some((name, value)) => request.headers.insert(name.to_lowercase(), value.into()),
            None => break,
        };
    }
    Ok(Some(request))
}

fn read_documents(request: &mut Request, mut body: Vec<u8>) {
    if request.header("content-encoding") == "gzip" {
        let packed = std::mem::take(&mut body);
        GzDecoder::new(&packed[..]).read_to_end(&mut body).unwrap();
    }
    assert!(body.ends_with(b"\n"));
    request.bytes = body.len();
    let document = |lines: &[Value]| Document {
        index: lines[0]["create"]["_index"].as_str().unwrap().to_owned(),
        id: lines[0]["create"]["_id"].as_str().unwrap().to_owned(),
        source: lines[1].clone(),
    };
    request.documents = parse_lines(&body).chunks(2).map(document).collect();
}

pub fn write_head(stream: &mut impl Write, status: &str, length: usize) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(head.as_bytes())
}
