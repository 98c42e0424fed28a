//! Answers `/status` on every simulated pod's address. One agent in 100 is silent, one answers
//! garbage, and one is slow.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

/// Routed to the hub itself.
pub const NETWORK: &str = "10.128.0.0/16";
const FIRST: u32 = Ipv4Addr::new(10, 128, 0, 1).to_bits();

/// The events that each agent says it has queued.
pub static DEPTH: AtomicU64 = AtomicU64::new(1);

pub fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(FIRST + number)
}

pub fn answers(number: u32) -> bool {
    !matches!(number % 100, 1 | 2)
}

/// Must be called on the hub's network.
pub fn serve() -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 9598))?;
    // Real agents have a queue each, and the usual 128 would drop the operator's bursts.
    socket2::SockRef::from(&listener).listen(4096)?;
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(|| answer(stream));
        }
    });
    Ok(())
}

fn answer(mut stream: TcpStream) -> Result<()> {
    let IpAddr::V4(own) = stream.local_addr()?.ip() else {
        return Ok(());
    };
    let _request = stream.read(&mut [0; 1024])?;
    let body = match own.to_bits().wrapping_sub(FIRST) % 100 {
        1 => return Ok(stream.read_to_end(&mut Vec::new()).map(drop)?),
        2 => "[".repeat(1 << 20),
        3 => {
            thread::sleep(Duration::from_secs(1));
            report()
        }
        _ => report(),
    };
    let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len());
    Ok(stream.write_all((head + &body).as_bytes())?)
}

fn report() -> String {
    let depth = DEPTH.load(Ordering::Relaxed);
    let outputs = ["kafka", "archive"].map(|name| json!({
        "name": name, "required": true, "depthEvents": depth, "depthBytes": depth * 300,
        "oldestEventAgeSeconds": 90.5, "deliveredEvents": 1000, "lastError": "no broker answers; ".repeat(10),
    }));
    let report = json!({
        "pipeline": "logs", "outputs": outputs, "gaps": 0,
        "spool": {"diskBytes": 1 << 20, "capacityBytes": 1 << 30, "unreadableSegments": 0},
        "deadLetters": {"events": {"kafka": 0, "archive": 0}},
        "inputs": [{"name": "pods", "lagBytes": 0}],
        "lost": {"damaged": {"events": 0, "bytes": 0}, "drop_oldest": {"events": 0, "bytes": 0}},
        "fieldsThatTheOperatorSkips": "x".repeat(1500),
    });
    report.to_string()
}
