//! The real agent on real file systems: power cuts, full and failing disks, and bounds on space.
//!
//! `SPOOLSHIP_SOAK=1` runs more and larger rounds. See docs/development.md.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Result;
use libtest_mimic::Trial;
use spoolship_e2e::suite::{self, Need, is_soak, scratch_folder, seeded_rng, trial};

use volume::{BTRFS, EXT3, EXT4, FileSystem, XFS};

mod dead_letters;
mod failing_disk;
mod file_output;
mod files;
mod full_disk;
mod kills;
mod large_backlog;
mod pipeline;
mod power_cuts;
mod space;
mod unusable_folder;
mod volume;

const MIB: u64 = 1 << 20;
/// The most text that a frame holds.
const FRAME_BYTES: u64 = 256 << 10;
const IN_NAMESPACE: &str = "SPOOLSHIP_DISKS_IN_NAMESPACE";

/// A test under its path, or with `on each` one for every file system.
macro_rules! tests {
    (on each: $($test:path),* $(,)?) => {
        [$(on_each(stringify!($test), $test)),*].into_iter().flatten().collect::<Vec<_>>()
    };
    ($($test:path),* $(,)?) => {
        vec![$(trial(stringify!($test), $test)),*]
    };
}

fn on_each(name: &str, test: fn(FileSystem) -> Result<()>) -> [Trial; 4] {
    [EXT3, EXT4, XFS, BTRFS]
        .map(|kind| trial(&format!("{name}::{}", kind.name), move || test(kind)))
}

fn main() -> ExitCode {
    if let Err(error) = enter_mount_namespace() {
        eprintln!("cannot enter a mount namespace: {error}");
        return ExitCode::FAILURE;
    }
    let mut without_mounts = tests![kills::leave_every_line_in_the_spool_once,];
    if is_soak() {
        without_mounts.extend(tests![large_backlog::starts_fast_in_little_memory]);
    }
    let mut with_mounts = tests![on each:
        power_cuts::while_delivering,
        power_cuts::with_the_output_down,
        file_output::power_cuts,
        full_disk::filled_by_the_spool,
        full_disk::filled_by_a_stranger,
        dead_letters::through_power_cuts,
        dead_letters::on_a_full_disk,
        space::max_size_with_block,
        space::max_size_with_drop_oldest,
        space::max_size_with_drop_newest,
        space::min_free_space,
        space::page_cache,
        failing_disk::failed_sync,
        unusable_folder::on_a_read_only_mount,
    ];
    with_mounts.extend(tests![
        failing_disk::unreadable_block,
        unusable_folder::under_a_file,
        unusable_folder::without_permission,
    ]);
    let outcomes = [
        suite::run("disks", &[], without_mounts),
        suite::run("disks", &[Need::Root, Need::LabPrograms], with_mounts),
    ];
    let failure = outcomes.into_iter().find(|code| *code != ExitCode::SUCCESS);
    failure.unwrap_or(ExitCode::SUCCESS)
}

/// Starts this program anew with mounts of its own, which end with it however it ends.
fn enter_mount_namespace() -> std::io::Result<()> {
    if env::var_os(IN_NAMESPACE).is_some() || !rustix::process::geteuid().is_root() {
        return Ok(());
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--mount", "--propagation=private"]);
    unshare
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1));
    Err(unshare.env(IN_NAMESPACE, "1").exec())
}
