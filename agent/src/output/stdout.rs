//! Writes events to standard output, one JSON object a line.

use std::io;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::{Failure, Fault, Output, Receipt, Records};

#[derive(Default)]
pub struct Stdout {
    /// Whether a failed write has left a line unfinished.
    mid_line: bool,
}

impl Stdout {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let stdout = io::stdout();
        while !bytes.is_empty() {
            match rustix::io::write(&stdout, bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => {
                    self.mid_line = bytes[written - 1] != b'\n';
                    bytes = &bytes[written..];
                }
                // Whoever started the agent may have made the pipe non-blocking.
                Err(Errno::AGAIN) => drop(poll(&mut [PollFd::new(&stdout, PollFlags::OUT)], None)),
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }
}

impl Output for Stdout {
    fn send(&mut self, records: &Records, receipt: Receipt) {
        // A replay of dead letters prints from another thread.
        let _whole_lines = io::stdout().lock();
        let ending: &[u8] = if self.mid_line { b"\n" } else { b"" };
        if let Err(error) = self
            .write(ending)
            .and_then(|()| self.write(records.lines()))
        {
            let message = format!("cannot write to standard output: {error}");
            let failure = Failure::new(Fault::Unavailable, message);
            if error.kind() == io::ErrorKind::BrokenPipe {
                return receipt.close(failure);
            }
            return receipt.retry_all(&failure);
        }
        receipt.complete();
    }
}
