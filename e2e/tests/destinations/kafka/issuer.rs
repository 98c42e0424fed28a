//! An OAuth 2 token endpoint on loopback. Its tokens are unsigned, which the lab's brokers accept.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::json;

pub const CLIENT: &str = "oauth-client";
pub const SECRET: &str = "oauth-client-secret";
pub const SCOPE: &str = "logs";
const LIFETIME_SECONDS: i64 = 4;

/// Serves until the process ends.
pub struct Issuer {
    pub url: String,
    tokens: Arc<Mutex<Vec<String>>>,
}

impl Issuer {
    pub fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}/token", listener.local_addr()?);
        let tokens = Arc::default();
        let issued = Arc::clone(&tokens);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                // The agent may hang up, and reports the rest.
                let _ = answer(&stream, &issued);
            }
        });
        Ok(Self { url, tokens })
    }

    /// All that it has issued.
    pub fn tokens(&self) -> Vec<String> {
        (self.tokens.lock().unwrap_or_else(PoisonError::into_inner)).clone()
    }
}

fn answer(mut stream: &TcpStream, tokens: &Mutex<Vec<String>>) -> Result<()> {
    let (status, body) = if is_authorized(stream)? {
        let token = new_token();
        (tokens.lock().unwrap_or_else(PoisonError::into_inner)).push(token.clone());
        let grant =
            json!({"access_token": token, "token_type": "Bearer", "expires_in": LIFETIME_SECONDS});
        ("200 OK", grant.to_string())
    } else {
        (
            "401 Unauthorized",
            json!({"error": "invalid_client"}).to_string(),
        )
    };
    let head = format!(
        "Content-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    Ok(write!(
        stream,
        "HTTP/1.1 {status}\r\n{head}\r\nConnection: close\r\n\r\n{body}"
    )?)
}

fn is_authorized(stream: &TcpStream) -> Result<bool> {
    let basic = format!("Basic {}", STANDARD.encode(format!("{CLIENT}:{SECRET}")));
    let (mut request, mut length, mut has_credentials) = (BufReader::new(stream), 0, false);
    for line in request.by_ref().lines() {
        let line = line?;
        match line
            .split_once(": ")
            .map(|(name, value)| (name.to_lowercase(), value))
        {
            Some((name, value)) if name == "content-length" => length = value.parse()?,
            Some((name, value)) if name == "authorization" => has_credentials = value == basic,
            None if line.is_empty() => break,
            _ => {}
        }
    }
    let mut form = String::new();
    request.take(length).read_to_string(&mut form)?;
    let has = |pair: &str| form.split('&').any(|found| found == pair);
    Ok(has_credentials && has("grant_type=client_credentials") && has(&format!("scope={SCOPE}")))
}

fn new_token() -> String {
    let now = Timestamp::now().as_millisecond() as f64 / 1000.0;
    let claims = json!({"sub": CLIENT, "iat": now, "exp": now + LIFETIME_SECONDS as f64});
    let [head, claims] =
        [json!({"alg": "none"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{head}.{claims}.")
}
