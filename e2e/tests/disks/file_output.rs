//! Power cuts under the file output. The spool is on a sound disk and keeps its cursor, so a line
//! that was acknowledged and not synced stays missing.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spoolship_e2e::lines::Tally;
use spoolship_e2e::standalone::Standalone;

use crate::volume::{FileSystem, Volume};
use crate::{MIB, is_soak, seeded_rng};

pub fn power_cuts(kind: FileSystem) -> Result<()> {
    let (volume, mut rng) = (Volume::new(kind)?, seeded_rng()?);
    let folder = volume.path().join("new/folders");
    Standalone::run(|pipeline| {
        let file = json!({"path": folder.join("events.ndjson"), "maxSize": "300Ki"});
        let outputs = json!([{"name": "copy", "file": file}]);
        pipeline.configure(json!({"outputs": outputs, "spool": {"flushInterval": "1ms"}}))?;
        let mut log = pipeline.log("app")?;
        for cut in 0..if is_soak() { 30 } else { 3 } {
            let acknowledged = log.under_load(MIB, || {
                let mut agent = pipeline.start()?;
                agent.wait_until("a delivery", |status| Ok(status.delivered(0)? > 0))?;
                volume.cut_power(|| {
                    sleep(Duration::from_millis(rng.u64(..700)));
                    let delivered = agent.status()?.delivered(0)?;
                    agent.kill().map(|()| delivered)
                })
            })?;
            volume.reboot()?;
            let whole_lines = count_newlines(&folder)?;
            ensure!(
                whole_lines >= acknowledged,
                "cut {cut} left {whole_lines} of {acknowledged}"
            );
        }
        log.append_lines(1)?;
        pipeline.spoolship(&["run", "pipeline.yaml", "--once", "--timeout=1m"])?;
        let mut tally = log.tally();
        let files = read_series(&folder)?;
        ensure!(files.len() > 1, "nothing was rotated");
        files
            .iter()
            .try_for_each(|file| add_lines(file, &mut tally))?;
        print!(
            "{} lines in {} files, {} resent: ",
            log.lines,
            files.len(),
            tally.resends
        );
        tally.check_has_first(log.lines)
    })
}

/// The rotated files, oldest first, and then the current one.
fn read_series(folder: &Path) -> Result<Vec<Vec<u8>>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort_by_key(|path| (path.ends_with("events.ndjson"), path.clone()));
    paths.iter().map(|path| Ok(fs::read(path)?)).collect()
}

fn count_newlines(folder: &Path) -> Result<u64> {
    let bytes = read_series(folder)?.concat();
    Ok(bytes.iter().filter(|byte| **byte == b'\n').count() as u64)
}

fn add_lines(file: &[u8], tally: &mut Tally) -> Result<()> {
    ensure!(file.ends_with(b"\n"), "a file ends in a torn line");
    for line in file.split_inclusive(|byte| *byte == b'\n') {
        tally.add(&serde_json::from_slice(line).context("a torn line")?)?;
    }
    Ok(())
}
