//! Writes events to standard output, one JSON object a line.

use std::io;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::{Output, Receipt, Records};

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
    fn send(&mut self, records: &Records, mut receipt: Receipt) {
        let ending: &[u8] = if self.mid_line { b"\n" } else { b"" };
        if let Err(error) = self
            .write(ending)
            .and_then(|()| self.write(records.lines()))
        {
            let reason = format!("cannot write to standard output: {error}");
            if error.kind() == io::ErrorKind::BrokenPipe {
                return receipt.close(reason);
            }
            receipt.fail(0..records.count(), || Some(reason));
        }
        receipt.complete();
    }
}
