//! Whether an agent's memory and descriptors grow. The first quarter of the run only warms it up.

use anyhow::Result;
use spoolship_e2e::usage::Usage;

/// Over 20 minutes, this is under 4 bytes a line or 8 KiB a pod.
const MEMORY_SLACK_KIB: u64 = 4 << 10;
/// How many files are open is partly chance. Ten minutes bring 600 pods and more rotations.
const DESCRIPTOR_SLACK: u64 = 20;

/// By quarter of the run.
#[derive(Default)]
pub struct Samples {
    resident_kib: [Vec<u64>; 4],
    descriptors: [Vec<u64>; 4],
}

impl Samples {
    pub fn take(&mut self, quarter: u32, usage: Usage) -> Result<()> {
        self.resident_kib[quarter as usize].push(usage.resident_bytes()? >> 10);
        self.descriptors[quarter as usize].push(usage.descriptors()? as u64);
        Ok(())
    }

    /// Prints the medians, and names what grew.
    pub fn growth(&self, name: &str) -> Vec<String> {
        let mut grown = Vec::new();
        for (what, samples, slack) in [
            ("resident KiB", &self.resident_kib, MEMORY_SLACK_KIB),
            ("descriptors", &self.descriptors, DESCRIPTOR_SLACK),
        ] {
            let medians = samples.clone().map(|mut quarter| {
                quarter.sort_unstable();
                quarter[quarter.len() / 2]
            });
            println!("  {name}: {what} by quarter {medians:?}");
            if medians[3] > medians[1] + slack {
                grown.push(format!("{name}: {what} grew, {medians:?}"));
            }
        }
        grown
    }
}
