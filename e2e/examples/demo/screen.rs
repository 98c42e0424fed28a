//! What the user sees: a caption for each scene and a row for each second.

use std::io::{IsTerminal, stdout};
use std::time::Instant;

use crate::agent::Queue;

const EVENTS_PER_BLOCK: u64 = 250;
const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const YELLOW: &str = "33";

pub struct Row {
    pub written: u64,
    pub in_kafka: u64,
    pub queue: Option<Queue>,
}

pub struct Screen {
    start: Instant,
    colour: bool,
    needs_heading: bool,
}

impl Screen {
    pub fn new() -> Self {
        Self {
            start: Instant::now(),
            colour: stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none(),
            needs_heading: true,
        }
    }

    pub fn announce(&mut self, caption: &str) {
        println!("\n{}", self.paint(BOLD, caption));
        self.needs_heading = true;
    }

    pub fn show(&mut self, row: &Row) {
        if std::mem::take(&mut self.needs_heading) {
            let heading = "  time  written  in Kafka  queue depth  oldest event";
            println!("{}", self.paint(DIM, heading));
        }
        let queue = match row.queue {
            Some(Queue { depth, age_seconds }) => {
                let bar = "█".repeat((depth / EVENTS_PER_BLOCK) as usize);
                format!(
                    "{depth:>11}  {age_seconds:>11.1}s  {}",
                    self.paint(YELLOW, &bar)
                )
            }
            None => self.paint(RED, "   no agent"),
        };
        let seconds = self.start.elapsed().as_secs();
        let line = format!(
            "  {seconds:>3}s  {:>7}  {:>8}  {queue}",
            row.written, row.in_kafka
        );
        println!("{}", line.trim_end());
    }

    fn paint(&self, style: &str, text: &str) -> String {
        if self.colour {
            format!("\x1b[{style}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }
}
