//! Writes events to standard output, one JSON object a line.

use std::io::{self, Write};

use super::{Output, Receipt, Records};

pub struct Stdout;

impl Output for Stdout {
    fn send(&mut self, records: &Records, mut receipt: Receipt) {
        let mut stdout = io::stdout().lock();
        if let Err(error) = stdout
            .write_all(records.lines())
            .and_then(|()| stdout.flush())
        {
            let reason = format!("cannot write to standard output: {error}");
            if error.kind() == io::ErrorKind::BrokenPipe {
                return receipt.close(reason);
            }
            receipt.fail(0..records.count(), || reason);
        }
        receipt.complete();
    }
}
