//! A million lines through kubelet's rotation, while the agents are killed and kept down.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use serde_json::json;
use spoolship_e2e::kafka::Offsets;
use spoolship_e2e::lab::{Lab, NODES};
use spoolship_e2e::pod_logs;
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::workload::{self, Writer, stream_of};

use super::ledger::Ledger;
use super::shipper::{Shipper, check_fields};

const LINES: u64 = 1_000_000;
const ROTATION_BYTES: usize = 1 << 20;
/// A line takes about 78 bytes of log on average, so this many fill a file, but not by much.
const LINES_PER_ROTATION: u64 = 14_500;
/// Kubelet deletes a file only after four more have filled. A writer that stays less than 4 MiB
/// ahead of Kafka thus loses nothing unread, however slow the machine is.
const LINES_PER_ROUND: u64 = 35_000;

/// Each 1,000th is split by the runtime inside a character, on either stream.
fn line(number: u64) -> String {
    let padding = if number.is_multiple_of(1000) { 6000 } else { 2 };
    format!("{number} {} {}", stream_of(number), "€".repeat(padding))
}

struct Flood<'a> {
    shipper: Shipper<'a>,
    writers: Vec<Writer>,
    ledger: Ledger,
    offsets: Offsets,
    /// For each writer, the stamps of all the rotated files that have been seen.
    stamps: Vec<BTreeSet<String>>,
}

pub fn a_million_lines_survive_kills(lab: &Lab) -> Result<()> {
    let mut flood = Flood::start(lab)?;
    let start = Instant::now();
    let report = |what: String| println!("  {:3}s  {what}", start.elapsed().as_secs());
    println!();

    flood.round(false)?;
    flood.round(true)?;
    let resumed = flood
        .stay_down_for_three_rotations()
        .context("keeping the agents down")?;
    report(format!(
        "the agents were down for three rotations; {resumed}"
    ));
    // Kubelet makes a pod's second restart wait for 10 seconds, and its third for 20.
    flood.round(true)?;
    flood.round(true)?;
    while flood.written() < LINES {
        flood.round(false)?;
    }

    flood.shipper.settle()?;
    flood.catch_up()?;
    flood.ledger.check_ids_differ()?;
    flood.check_origins()?;
    let Ledger {
        events,
        long_events,
        resends,
        ..
    } = flood.ledger;
    ensure!(
        events == LINES && long_events > 0,
        "{events} events, {long_events} long"
    );
    let rotations: usize = flood.stamps.iter().map(BTreeSet::len).sum();
    report(format!(
        "{events} lines arrived, {long_events} of them over 16 KiB, through {rotations} rotations; \
         {resends} resent under their id; no loss or gap counted"
    ));
    flood.shipper.finish(&[workload::NAMESPACE])
}

impl<'a> Flood<'a> {
    fn start(lab: &'a Lab) -> Result<Self> {
        let inputs = json!([{"name": "pods", "containers": {
            "namespaces": {"include": [workload::NAMESPACE]},
            "containerNames": {"include": ["flood-*"]},
        }}]);
        let shipper = Shipper::start(lab, "flood", inputs)?;
        let mut writers = Vec::new();
        for node in NODES {
            let name = format!("on-{node}");
            writers.extend(workload::start_pod(
                lab,
                &name,
                node,
                &["flood-a", "flood-b"],
            )?);
        }
        writers.iter_mut().for_each(|writer| writer.line = line);
        Ok(Self {
            shipper,
            stamps: vec![BTreeSet::new(); writers.len()],
            writers,
            ledger: Ledger::new(line),
            offsets: Offsets::new(),
        })
    }

    fn written(&self) -> u64 {
        self.writers.iter().map(|writer| writer.written).sum()
    }

    /// Each writer logs up to `count` lines, slowly enough that kubelet rotates under its hands.
    fn write(
        &mut self,
        count: u64,
        meanwhile: impl FnOnce(&Shipper<'_>) -> Result<()>,
    ) -> Result<()> {
        let (lab, share) = (self.shipper.lab, LINES / self.writers.len() as u64);
        thread::scope(|scope| {
            let threads = self.writers.iter_mut().map(|writer| {
                let end = share.min(writer.written + count);
                scope.spawn(move || {
                    writer.write_while(lab, |written| {
                        if written.is_multiple_of(100) {
                            sleep(Duration::from_millis(10));
                        }
                        written < end
                    })
                })
            });
            let threads: Vec<_> = threads.collect();
            meanwhile(&self.shipper)?;
            let mut threads = threads.into_iter();
            threads.try_for_each(|thread| thread.join().ok().context("a writer panicked")?)
        })
    }

    /// With `kill`, the agents die as soon as the round's lines are flowing into Kafka.
    fn round(&mut self, kill: bool) -> Result<()> {
        let agents = self.shipper.agents()?;
        let before = self.shipper.kafka.count(self.shipper.name)?;
        self.write(LINES_PER_ROUND, |shipper| {
            if !kill {
                return Ok(());
            }
            let arrived = || Ok::<_, anyhow::Error>(shipper.kafka.count(shipper.name)? - before);
            wait_for("lines to flow", || {
                (arrived()? > 5000).then_some(()).context("few do")
            })?;
            shipper.signal(&agents, "KILL")?;
            println!(
                "        both agents killed, {} lines into a round",
                arrived()?
            );
            Ok(())
        })?;
        self.catch_up()?;
        if kill {
            self.shipper.wait_for_restart(&agents)?;
        }
        Ok(())
    }

    /// Waits until the ledger has every line that was written. A bad record fails at once.
    fn catch_up(&mut self) -> Result<()> {
        let written = self.written();
        wait_for("every line to arrive", || {
            let Self {
                shipper,
                ledger,
                offsets,
                ..
            } = self;
            if let Err(error) = shipper
                .kafka
                .scan(shipper.name, offsets, |r| ledger.enter(r))
            {
                return Ok(Err(error));
            }
            ensure!(
                ledger.events == written,
                "{} of {written} have",
                ledger.events
            );
            Ok(Ok(()))
        })??;
        self.count_rotations().map(drop)
    }

    /// How often each writer's log has been rotated so far.
    fn count_rotations(&mut self) -> Result<Vec<usize>> {
        for (writer, stamps) in self.writers.iter().zip(&mut self.stamps) {
            for file in pod_logs::entries(&pod_logs::folder(self.shipper.lab, &writer.container))? {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                stamps.extend(name.split('.').nth(2).map(String::from));
            }
        }
        Ok(self.stamps.iter().map(BTreeSet::len).collect())
    }

    /// Says where the agents had to resume.
    fn stay_down_for_three_rotations(&mut self) -> Result<String> {
        let lab = self.shipper.lab;
        let folders = self
            .writers
            .iter()
            .map(|w| pod_logs::folder(lab, &w.container));
        let folders: Vec<_> = folders.collect();
        // With every line delivered, an agent's position is the end of the live file.
        let live_files = || {
            let live = folders.iter().map(|folder| fs::read(folder.join("0.log")));
            let live = live.collect::<Result<Vec<_>, _>>()?;
            let full = live.iter().any(|log| log.len() >= ROTATION_BYTES);
            ensure!(!full, "kubelet has one to rotate");
            Ok(live)
        };
        let read_parts = wait_for("each live file to be partly full", || {
            live_files()?;
            self.write(3000, |_| Ok(()))?;
            self.catch_up()?;
            let live = live_files()?;
            ensure!(live.iter().all(|log| !log.is_empty()), "one is empty");
            Ok(live)
        })?;

        let downtime = self.shipper.keep_down()?;
        let before = self.count_rotations()?;
        for rotations in 1..=3 {
            self.write(LINES_PER_ROTATION, |_| Ok(()))?;
            wait_for("kubelet to rotate every log", || {
                let now = self.count_rotations()?;
                let done = before
                    .iter()
                    .zip(&now)
                    .all(|(old, new)| *new >= old + rotations);
                ensure!(done, "the rotations went from {before:?} to {now:?}");
                Ok(())
            })?;
        }
        let mut places = Vec::new();
        for (folder, read) in folders.iter().zip(read_parts) {
            let size = wait_for("a gzip", || size_of_gzip_that_continues(folder, &read))?;
            places.push(format!("{} of {size}", read.len()));
        }
        drop(downtime);
        self.catch_up()?;
        Ok(format!(
            "they resumed in gzips at bytes {}",
            places.join(", ")
        ))
    }

    fn check_origins(&self) -> Result<()> {
        let mut origins = self.ledger.origins()?;
        for Writer { container, ids, .. } in &self.writers {
            let origin = origins.remove(&format!("{}/{}", container.pod, container.name));
            let fields = json!({
                "/container/id": ids[&0],
                "/kubernetes/labels/tier": "web",
                "/log/file/path": format!("/var/log/pods/{}/0.log", container.folder()),
            });
            check_fields(origin.as_slice(), &fields)?;
        }
        Ok(())
    }
}

/// Fails unless the file that once held just `read` has grown, and is now nothing but a gzip.
fn size_of_gzip_that_continues(folder: &Path, read: &[u8]) -> Result<usize> {
    let mut gzips = pod_logs::entries(folder)?;
    gzips.retain(|file| file.extension().is_some_and(|e| e == "gz"));
    for gzip in &gzips {
        let mut text = Vec::new();
        GzDecoder::new(File::open(gzip)?).read_to_end(&mut text)?;
        if text.starts_with(read) && text.len() > read.len() && !gzip.with_extension("").exists() {
            return Ok(text.len());
        }
    }
    anyhow::bail!("none of {gzips:?} continues what was read")
}
