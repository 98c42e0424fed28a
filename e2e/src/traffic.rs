//! A seeded log workload, laid out and rotated as kubelet and a container runtime would.
//!
//! Lines are numbered from 0 across all pods, and each message holds its number. See [`Arrivals`].

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::{SignedDuration, Timestamp};

mod arrivals;
mod messages;

pub use arrivals::{Arrivals, Count};
use messages::Format;

/// The lines that go to a file in one write, at most.
const LINES_PER_WRITE: u64 = 1000;
/// kubelet's default `containerLogMaxFiles`, which counts the live file.
const MAX_FILES: usize = 5;
/// The lines' own clock starts here, so that a seed always gives the same bytes.
const EPOCH: Timestamp = Timestamp::constant(1_767_323_045, 0);
const APPS: [(&str, &str, Format); 5] = [
    ("shop", "cart", Format::Json),
    ("edge", "gateway", Format::Access),
    ("billing", "invoices", Format::Java),
    ("shop", "search", Format::Json),
    ("edge", "storefront", Format::Access),
];

pub struct Traffic {
    root: PathBuf,
    rng: Rng,
    pods: Vec<Pod>,
    pods_created: usize,
    next_writer: usize,
    lines: u64,
    bytes: u64,
}

struct Pod {
    /// The container's folder.
    folder: PathBuf,
    format: Format,
    file: File,
    file_bytes: u64,
    clock: Timestamp,
    /// Oldest first.
    rotated: Vec<PathBuf>,
    rotated_at: Timestamp,
}

impl Traffic {
    /// Creates the empty logs of `pods` pods in `root`, which stands for `/var/log/pods`.
    pub fn create(root: &Path, pods: usize, seed: u64) -> Result<Self> {
        ensure!(pods > 0, "a workload needs at least one file");
        let mut traffic = Self {
            root: root.into(),
            rng: Rng::with_seed(seed),
            pods: Vec::new(),
            pods_created: 0,
            next_writer: 0,
            lines: 0,
            bytes: 0,
        };
        for _ in 0..pods {
            let pod = traffic.new_pod()?;
            traffic.pods.push(pod);
        }
        Ok(traffic)
    }

    /// How many lines have been written, which is also the next line's number.
    pub fn lines(&self) -> u64 {
        self.lines
    }

    /// The size of all that has been written, with the runtime's prefixes.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Writes `lines` more, spread evenly over the pods.
    pub fn write(&mut self, lines: u64) -> Result<()> {
        let share = (lines / self.pods.len() as u64).clamp(1, LINES_PER_WRITE);
        let (end, mut text) = (self.lines + lines, String::new());
        while self.lines < end {
            let numbers = self.lines..end.min(self.lines + share);
            self.lines = numbers.end;
            let pod = &mut self.pods[self.next_writer];
            text.clear();
            for number in numbers {
                pod.clock += SignedDuration::from_nanos(self.rng.i64(1..2_000_000));
                (pod.format).write_record(&mut text, number, pod.clock, &mut self.rng)?;
            }
            pod.file.write_all(text.as_bytes())?;
            pod.file_bytes += text.len() as u64;
            self.bytes += text.len() as u64;
            self.next_writer = (self.next_writer + 1) % self.pods.len();
        }
        Ok(())
    }

    /// Rotates each live file that has at least `bytes`, and returns how many there were.
    pub fn rotate_from(&mut self, bytes: u64) -> Result<usize> {
        let mut rotated = 0;
        for pod in self.pods.iter_mut().filter(|pod| pod.file_bytes >= bytes) {
            pod.rotate()?;
            rotated += 1;
        }
        Ok(rotated)
    }

    /// Ends a pod and starts another. Returns the old pod's folder, which kubelet deletes later.
    pub fn replace_pod(&mut self) -> Result<PathBuf> {
        let (index, new) = (self.rng.usize(..self.pods.len()), self.new_pod()?);
        let old = std::mem::replace(&mut self.pods[index], new);
        Ok(old.folder.parent().context("no pod folder")?.into())
    }

    fn new_pod(&mut self) -> Result<Pod> {
        let (namespace, app, format) = APPS[self.pods_created % APPS.len()];
        self.pods_created += 1;
        let [replicas, pod, uid] = [9, 5, 32].map(|length| {
            let digits = (0..length).map(|_| self.rng.digit(16));
            digits.collect::<String>()
        });
        let uid = [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &uid[part]);
        let name = format!("{namespace}_{app}-{replicas}-{pod}_{}/app", uid.join("-"));
        let folder = self.root.join(name);
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {folder:?}"))?;
        let path = folder.join("0.log");
        Ok(Pod {
            file: File::create_new(&path).with_context(|| format!("cannot create {path:?}"))?,
            folder,
            format,
            file_bytes: 0,
            clock: EPOCH,
            rotated: Vec::new(),
            rotated_at: Timestamp::UNIX_EPOCH,
        })
    }
}

impl Pod {
    /// In kubelet's order: delete the excess, compress what was rotated before, rename, reopen.
    fn rotate(&mut self) -> Result<()> {
        let excess = self.rotated.len().saturating_sub(MAX_FILES - 2);
        self.rotated.drain(..excess).try_for_each(fs::remove_file)?;
        if let Some(plain) = self.rotated.last_mut() {
            *plain = compress(plain)?;
        }
        // The stamp has whole seconds, and must not repeat.
        self.rotated_at = Timestamp::now().max(self.rotated_at + SignedDuration::from_secs(1));
        let live = self.folder.join("0.log");
        let stamp = self.rotated_at.strftime("%Y%m%d-%H%M%S").to_string();
        let rotated = live.with_added_extension(stamp);
        fs::rename(&live, &rotated)?;
        self.rotated.push(rotated);
        (self.file, self.file_bytes) = (File::create_new(live)?, 0);
        Ok(())
    }
}

/// The body of a request to the `http` input: an object for each of these numbers.
pub fn json_lines(numbers: Range<u64>, rng: &mut Rng) -> Result<String> {
    let mut body = String::new();
    for number in numbers {
        Format::Json.write_message(&mut body, number, Timestamp::now(), rng)?;
        body.push('\n');
    }
    Ok(body)
}

fn compress(plain: &Path) -> Result<PathBuf> {
    let [temporary, compressed] = ["tmp", "gz"].map(|end| plain.with_added_extension(end));
    let mut encoder = GzEncoder::new(File::create(&temporary)?, Compression::fast());
    io::copy(&mut File::open(plain)?, &mut encoder)?;
    encoder.finish()?;
    fs::rename(temporary, &compressed)?;
    fs::remove_file(plain)?;
    Ok(compressed)
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use flate2::read::GzDecoder;

    use super::*;
    use crate::pod_logs::entries;

    fn files(root: &Path) -> Result<Vec<PathBuf>> {
        let pods = entries(root)?.into_iter();
        let files = pods.map(|pod| entries(&pod.join("app")));
        Ok(files.collect::<Result<Vec<_>>>()?.concat())
    }

    fn text(root: &Path) -> Result<String> {
        let mut text = String::new();
        for path in files(root)? {
            let mut file = File::open(&path)?;
            match path.extension().is_some_and(|end| end == "gz") {
                true => GzDecoder::new(file).read_to_string(&mut text)?,
                false => file.read_to_string(&mut text)?,
            };
        }
        Ok(text)
    }

    fn generate(seed: u64, lines: u64) -> Result<String> {
        let root = tempfile::tempdir()?;
        let mut traffic = Traffic::create(root.path(), 5, seed)?;
        traffic.write(lines)?;
        let text = text(root.path())?;
        assert_eq!(traffic.bytes(), text.len() as u64);
        Ok(text)
    }

    #[test]
    fn a_seed_fixes_every_byte() -> Result<()> {
        assert_eq!(generate(1, 50)?, generate(1, 50)?);
        assert_ne!(generate(1, 50)?, generate(2, 50)?);
        Ok(())
    }

    #[test]
    fn each_number_is_in_one_message_of_about_191_bytes() -> Result<()> {
        let (mut arrivals, mut message_bytes) = (Arrivals::default(), 0);
        for record in generate(1, 5003)?.lines() {
            let message = record.splitn(4, ' ').nth(3).context("not a CRI record")?;
            if message.starts_with('{') {
                serde_json::from_str::<serde_json::Value>(message)?;
            }
            arrivals.add(message.as_bytes());
            message_bytes += message.len();
        }
        assert_eq!(arrivals.count(5003), Count::default());
        let mean = message_bytes / 5003;
        assert!((188..=194).contains(&mean), "{mean}");
        Ok(())
    }

    #[test]
    fn rotation_keeps_five_files_and_compresses_all_but_the_last_two() -> Result<()> {
        let root = tempfile::tempdir()?;
        let mut traffic = Traffic::create(root.path(), 1, 1)?;
        for _ in 0..6 {
            assert_eq!(traffic.rotate_from(1)?, 0);
            traffic.write(10)?;
            assert_eq!(traffic.rotate_from(1)?, 1);
        }
        let is_compressed = |path: &PathBuf| path.extension().is_some_and(|end| end == "gz");
        let compressed: Vec<_> = files(root.path())?.iter().map(is_compressed).collect();
        assert_eq!(compressed, [false, true, true, true, false]);
        assert_eq!(text(root.path())?.lines().count(), 40);
        Ok(())
    }
}
