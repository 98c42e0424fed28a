//! Log files laid out and written as kubelet and a container runtime would.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

pub const PODS: [&str; 4] = ["cart", "checkout", "search", "payments"];

/// The pods take turns: line N is written by pod N modulo their number.
pub struct Pods {
    files: Vec<File>,
    written: u64,
}

impl Pods {
    pub fn create(root: &Path) -> Result<Self> {
        let mut files = Vec::new();
        for (index, pod) in PODS.iter().enumerate() {
            let folder = root.join(format!(
                "shop_{pod}_00000000-0000-4000-8000-{index:012}/app"
            ));
            fs::create_dir_all(&folder)?;
            files.push(File::create(folder.join("0.log"))?);
        }
        Ok(Self { files, written: 0 })
    }

    pub fn log(&mut self, count: u64) -> Result<()> {
        for _ in 0..count {
            let record = format!("{} stdout F {}\n", Timestamp::now(), message(self.written));
            self.files[author(self.written)].write_all(record.as_bytes())?;
            self.written += 1;
        }
        Ok(())
    }

    pub fn written(&self) -> u64 {
        self.written
    }

    /// What one pod has logged, in order.
    pub fn lines(&self, pod: &str) -> impl Iterator<Item = String> {
        let own = (0..self.written).filter(move |number| PODS[author(*number)] == pod);
        own.map(message)
    }
}

fn author(number: u64) -> usize {
    number as usize % PODS.len()
}

fn message(number: u64) -> String {
    format!("GET /orders/{number} 200")
}
