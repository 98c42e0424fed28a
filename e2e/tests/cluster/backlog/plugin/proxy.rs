//! The plugin behind a proxy.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use anyhow::{Result, ensure};
use spoolship_e2e::lab::{HUB, Lab};
use spoolship_e2e::plugin::{Outcome, program};

pub fn it_is_used_unless_no_proxy_says_otherwise(lab: &Lab) -> Result<()> {
    let server = &*format!("{HUB}:443");
    let (tunnels, has_ended) = (AtomicUsize::new(0), AtomicBool::new(false));
    lab.on_network(|| {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let tunnels_of_a_dump = |exceptions: &str| {
            let mut command = lab.command("env");
            command.arg(format!("HTTPS_PROXY={address}"));
            command.arg(format!("NO_PROXY={exceptions}"));
            command.arg(program()?).args(["dump", "seen", "--limit=1"]);
            let events = Outcome::of(&mut command, "")?.expect(0, &[])?;
            ensure!(events.json_lines()?.len() == 1);
            Ok(tunnels.swap(0, Ordering::SeqCst))
        };
        thread::scope(|scope| {
            scope.spawn(|| {
                let clients = listener.incoming().flatten();
                for client in clients.take_while(|_| !has_ended.load(Ordering::SeqCst)) {
                    scope.spawn(|| tunnel(client, server, &tunnels));
                }
            });
            let counts = [server, ",other.test,"].map(tunnels_of_a_dump);
            has_ended.store(true, Ordering::SeqCst);
            TcpStream::connect(address)?;
            let [direct, proxied] = counts;
            let (direct, proxied) = (direct?, proxied?);
            ensure!(direct == 0 && proxied > 0, "{direct} and {proxied} tunnels");
            Ok(())
        })
    })
}

/// Leads to the lab's API server, and nowhere else.
fn tunnel(client: TcpStream, server: &str, tunnels: &AtomicUsize) -> io::Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
    if head.first() != Some(&format!("CONNECT {server} HTTP/1.1")) {
        return Ok(());
    }
    let upstream = TcpStream::connect(server)?;
    tunnels.fetch_add(1, Ordering::SeqCst);
    (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    thread::scope(|scope| {
        for (mut from, mut to) in [(&client, &upstream), (&upstream, &client)] {
            scope.spawn(move || {
                // However one side ends, the other follows.
                let _ = io::copy(&mut from, &mut to);
                to.shutdown(Shutdown::Both)
            });
        }
    });
    Ok(())
}
