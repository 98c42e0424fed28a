//! Running a test binary that not every machine can run. Such a binary sets `harness = false`.
//!
//! A skip is never silent: it is printed, added to the file that `SPOOLSHIP_SKIP_LOG` names for
//! the summary of `make test` or `make test-lab`, and under `CI=true` it is a failure.

use std::env;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::LazyLock;
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use libtest_mimic::{Arguments, Trial};
use tempfile::TempDir;

use crate::lab::Lab;
use crate::repository;

/// Something that a suite cannot run without.
#[derive(Clone, Copy, Debug)]
pub enum Need {
    Root,
    /// What `e2e/lab/install.sh lab` installs, the `mkfs` programs among it.
    LabPrograms,
    /// The archive that `make image` writes.
    Image,
    /// The image and the chart of the last release, in the folder that [`released`] names.
    Released,
}

impl Need {
    fn why_unmet(self) -> Option<String> {
        match self {
            Self::Root => (!rustix::process::geteuid().is_root()).then(|| "needs root".into()),
            Self::Image => {
                (!image_archive().exists()).then(|| "needs the image; run `make image`".into())
            }
            Self::Released => (!released().join("image.tar").exists())
                .then(|| "needs the released image; run scripts/released-image.sh".into()),
            Self::LabPrograms => {
                let mut check = Command::new(repository().join("e2e/lab/install.sh"));
                match check.args(["--check", "lab"]).output() {
                    Ok(output) if output.status.success() => None,
                    Ok(output) => {
                        let said = [output.stdout, output.stderr].concat();
                        Some(String::from_utf8_lossy(&said).trim().replace('\n', "; "))
                    }
                    Err(error) => Some(format!("cannot run e2e/lab/install.sh: {error}")),
                }
            }
        }
    }
}

pub fn image_archive() -> PathBuf {
    repository().join("target/image.tar")
}

/// The commit of the last release, and the tag of its image. `scripts/released-image.sh` has it too.
pub const RELEASE: &str = "0bfcbb0";

/// The folder that holds the last release's `image.tar` and `charts/spoolship`.
pub fn released() -> PathBuf {
    let folder = |name| {
        env::var_os(name)
            .filter(|v| !v.is_empty())
            .map(PathBuf::from)
    };
    // This is the default of `e2e/lab/env.sh`.
    let cache = folder("SPOOLSHIP_CACHE").unwrap_or_else(|| {
        let home = folder("HOME").unwrap_or_default();
        let caches = folder("XDG_CACHE_HOME").unwrap_or(home.join(".cache"));
        caches.join("spoolship")
    });
    cache.join(format!("release-{RELEASE}"))
}

/// A test whose error is shown with all its causes.
pub fn trial(name: &str, test: impl FnOnce() -> Result<()> + Send + 'static) -> Trial {
    Trial::test(name, move || {
        test().map_err(|error| format!("{error:#}").into())
    })
}

/// A name and what to run.
pub type Test = (&'static str, fn(&Lab) -> Result<()>);

/// The modules' tests, each run through `within`. They share a lab, which the first to run starts
/// and which goes down when the last is done.
pub fn sharing_lab(
    modules: &[(&str, &'static [Test])],
    start: fn() -> Result<Lab>,
    within: fn(&Lab, &Test) -> Result<()>,
) -> Vec<Trial> {
    let (shared, mut trials) = (Arc::new(OnceLock::new()), Vec::new());
    for &(module, tests) in modules {
        for test @ (name, _) in tests {
            let shared = Arc::clone(&shared);
            trials.push(trial(&format!("{module}::{name}"), move || {
                let lab = shared.get_or_init(start).as_ref();
                within(lab.map_err(|error| anyhow!("{error:#}"))?, test)
            }));
        }
    }
    trials
}

/// Runs `trials` one at a time, in order, or skips them all if a need is unmet.
pub fn run(suite: &str, needs: &[Need], trials: Vec<Trial>) -> ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    let wanted = !arguments.list && trials.iter().any(|trial| !arguments.is_filtered_out(trial));
    let unmet = wanted.then(|| needs.iter().find_map(|need| need.why_unmet()));
    let Some(reason) = unmet.flatten() else {
        return libtest_mimic::run(&arguments, trials).exit_code();
    };

    let skip = format!("{suite} suite: {reason}");
    if env::var("CI").is_ok_and(|value| value == "true") {
        eprintln!("FAILED {skip} (under CI=true a skip is a failure)");
        return ExitCode::FAILURE;
    }
    println!("SKIPPED {skip}");
    if let Err(error) = log_skip(&skip) {
        eprintln!("cannot write to SPOOLSHIP_SKIP_LOG: {error}");
        return ExitCode::FAILURE;
    }
    let ignored = trials.into_iter().map(|t| t.with_ignored_flag(true));
    (arguments.ignored, arguments.include_ignored) = (false, false);
    libtest_mimic::run(&arguments, ignored.collect()).exit_code()
}

fn log_skip(skip: &str) -> std::io::Result<()> {
    match env::var_os("SPOOLSHIP_SKIP_LOG") {
        Some(path) => writeln!(OpenOptions::new().append(true).open(path)?, "{skip}"),
        None => Ok(()),
    }
}

/// The seed fixes when the faults come. What the agent is doing just then is up to the scheduler.
pub fn seeded_rng() -> Result<Rng> {
    static FRESH: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..));
    let seed = match env::var("SPOOLSHIP_SEED") {
        Ok(text) => text.parse().context("SPOOLSHIP_SEED is not a number")?,
        Err(_) => u64::from(*FRESH),
    };
    print!("seed {seed}, ");
    Ok(Rng::with_seed(seed))
}

/// Whether `make soak` asks for the long tests.
pub fn is_soak() -> bool {
    env::var("SPOOLSHIP_SOAK").is_ok_and(|value| value == "1")
}

/// Not in `/tmp`, which may be memory.
pub fn scratch_folder() -> Result<TempDir> {
    let parent = env::var_os("TMPDIR").unwrap_or("/var/tmp".into());
    Ok(TempDir::with_prefix_in("spoolship-scratch-", parent)?)
}
