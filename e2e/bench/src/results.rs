//! The raw results: a JSON file for each scenario, with the figures of every run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use spoolship_e2e::command::output;

use crate::contenders;
use crate::scenarios::SCENARIOS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Figure {
    CpuSecondsPerMillion,
    Millicores,
    EventsPerSecond,
    PeakMib,
    ResidentMib,
    DeviceBytesPerEvent,
    DeviceShareOfLogs,
    SpoolShareOfLogs,
    SpoolMib,
    MedianDelayMs,
    P99DelayMs,
    SyncsPerSecond,
    MeanSyncMs,
    Written,
    Lost,
    Duplicated,
}

pub type Figures = BTreeMap<Figure, f64>;

/// Where, when and with what a scenario ran.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub date: String,
    pub machine: String,
    pub programs: Vec<String>,
}

impl Setting {
    pub fn find() -> Result<Self> {
        let cpus = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpus
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let scratch = spoolship_e2e::suite::scratch_folder()?;
        let mut findmnt = Command::new("findmnt");
        findmnt.args([
            "--noheadings",
            "--first-only",
            "--output=FSTYPE",
            "--target",
        ]);
        let kernel = rustix::system::uname()
            .release()
            .to_string_lossy()
            .into_owned();
        let kafka = env::var("KAFKA_DIR").context("KAFKA_DIR is not set; run `make bench`")?;
        let mut programs = contenders::versions()?;
        programs.extend(
            kafka
                .rsplit_once('-')
                .map(|(_, version)| format!("Apache Kafka {version}")),
        );
        Ok(Self {
            date: Timestamp::now().strftime("%Y-%m-%d").to_string(),
            machine: format!(
                "{} cores of {}, Linux {}, {}",
                thread::available_parallelism()?,
                model.map_or(env::consts::ARCH, |(_, model)| model),
                kernel.split('-').next().unwrap_or(&kernel),
                output(findmnt.arg(scratch.path()))?.trim(),
            ),
            programs,
        })
    }
}

/// All that one scenario measured.
#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub setting: Setting,
    /// The load, as a sentence.
    pub load: String,
    pub seconds: u64,
    /// In the order in which they ran.
    pub runs: Vec<(String, Figures)>,
}

impl Outcome {
    pub fn new(setting: Setting) -> Self {
        Self {
            setting,
            ..Self::default()
        }
    }

    pub fn add(&mut self, name: &str, mut figures: Figures) {
        figures.retain(|_, value| value.is_finite());
        figures
            .values_mut()
            .for_each(|value| *value = (*value * 1e4).round() / 1e4);
        println!("{name}: {figures:?}");
        self.runs.push((name.into(), figures));
    }

    /// Each once, in the order of their first runs.
    pub fn names(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for (name, _) in &self.runs {
            if !names.contains(&name.as_str()) {
                names.push(name.as_str());
            }
        }
        names
    }

    /// In rising order.
    pub fn values(&self, name: &str, figure: Figure) -> Vec<f64> {
        let runs = self.runs.iter().filter(|(of, _)| of == name);
        let mut values: Vec<_> = runs
            .filter_map(|(_, figures)| figures.get(&figure).copied())
            .collect();
        values.sort_by(f64::total_cmp);
        values
    }

    pub fn median(&self, name: &str, figure: Figure) -> Option<f64> {
        percentile(&self.values(name, figure), 50)
    }

    /// The peer with the lowest median.
    pub fn best_peer(&self, figure: Figure) -> Option<(&'static str, f64)> {
        let peers = contenders::PEERS.iter();
        let medians = peers.filter_map(|peer| Some((peer.name, self.median(peer.name, figure)?)));
        medians.min_by(|a, b| a.1.total_cmp(&b.1))
    }

    pub fn save(&self, root: &Path, scenario: &str) -> Result<()> {
        let path = path(root, scenario);
        fs::create_dir_all(path.parent().context("no folder")?)?;
        Ok(fs::write(path, serde_json::to_string_pretty(self)? + "\n")?)
    }
}

/// The outcomes by scenario. One that has never run is absent.
#[derive(Default)]
pub struct Results(pub BTreeMap<&'static str, Outcome>);

impl Results {
    pub fn load(root: &Path) -> Result<Self> {
        let mut results = Self::default();
        for (scenario, _) in SCENARIOS {
            let path = path(root, scenario);
            if path.exists() {
                let outcome = serde_json::from_slice(&fs::read(&path)?);
                let outcome = outcome.with_context(|| format!("cannot read {path:?}"))?;
                results.0.insert(scenario, outcome);
            }
        }
        Ok(results)
    }

    pub fn median(&self, scenario: &str, name: &str, figure: Figure) -> Option<f64> {
        self.0.get(scenario)?.median(name, figure)
    }

    pub fn best_peer(&self, scenario: &str, figure: Figure) -> Option<f64> {
        Some(self.0.get(scenario)?.best_peer(figure)?.1)
    }
}

fn path(root: &Path, scenario: &str) -> PathBuf {
    root.join(format!("e2e/bench/results/{scenario}.json"))
}

/// The least of the sorted values that this share of them does not exceed.
pub fn percentile(sorted: &[f64], percent: usize) -> Option<f64> {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.checked_sub(1)?).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_one_of_the_values() {
        let values: Vec<_> = (1..=200).map(f64::from).collect();
        assert_eq!(percentile(&values, 99), Some(198.0));
        assert_eq!(percentile(&values[..3], 50), Some(2.0));
        assert_eq!(percentile(&[], 50), None);
    }

    #[test]
    fn saving_one_scenario_keeps_the_others() -> Result<()> {
        let root = tempfile::tempdir()?;
        for (scenario, lost) in [("drain", 1.0), ("idle", 2.0), ("drain", 3.0)] {
            let mut outcome = Outcome::default();
            outcome.add(
                "a",
                [(Figure::Lost, lost), (Figure::MeanSyncMs, f64::NAN)].into(),
            );
            outcome.save(root.path(), scenario)?;
        }
        let results = Results::load(root.path())?;
        let lost =
            ["drain", "idle", "http"].map(|scenario| results.median(scenario, "a", Figure::Lost));
        assert_eq!(lost, [Some(3.0), Some(2.0), None]);
        Ok(())
    }
}
