//! `--attached`: ties a command to a caller at the far end of `kubectl exec`. The runtime neither
//! signals a command whose caller has gone, nor tells the caller that a node has died.

use std::io::{self, Write};
use std::time::Duration;
use std::{process, thread};

use crate::error::Error;
use crate::pipeline::spawn;

const HEARTBEAT: Duration = Duration::from_millis(500);

pub fn start() -> Result<(), Error> {
    spawn("attached-input", || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        // The agent cancels a replay whose client has gone.
        process::exit(1);
    })?;
    spawn("heartbeat", || {
        thread::sleep(HEARTBEAT);
        while io::stderr().write_all(b"\n").is_ok() {
            thread::sleep(HEARTBEAT);
        }
    })?;
    Ok(())
}
