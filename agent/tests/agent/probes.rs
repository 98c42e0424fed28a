//! Other clients cannot keep kubelet's probes waiting.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use crate::harness::*;

#[test]
fn idle_connections_make_way_for_a_probe_and_take_few_descriptors() {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    let agent = sandbox.start();
    let address = agent.address.strip_prefix("http://").unwrap();
    let connect = |number| {
        let mut stream = TcpStream::connect(address).unwrap();
        if number % 2 == 0 {
            stream.write_all(b"GET /healthz HT").unwrap();
        }
        stream.set_nonblocking(true).unwrap();
        stream
    };
    let mut idle: Vec<_> = (0..100).map(connect).collect();
    assert_eq!(agent.get("/healthz").unwrap(), "ok\n");

    // Had the probe waited for their timeout, all of the first 64 would be closed.
    let is_open = |stream: &mut TcpStream| {
        let read = stream.read(&mut [0]);
        read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    };
    let open: Vec<_> = idle.iter_mut().map(is_open).collect();
    assert_eq!(open, [vec![false; 37], vec![true; 63]].concat());
}
