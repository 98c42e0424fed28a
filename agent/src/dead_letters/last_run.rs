//! What a replay needs to know of the last run, when no agent is there to ask.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};
use spoolship_crds::{ShipperPipeline, parse_manifest};

use crate::error::Error;
use crate::pipeline::Settings;

const NAME: &str = "last-run.json";
const DRAFT_NAME: &str = "last-run.json.new";
pub const FILES: [&str; 2] = [NAME, DRAFT_NAME];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastRun {
    /// `None` if the manifest came from a pipe.
    pub manifest_path: Option<PathBuf>,
    /// Where the manifest's relative paths start.
    pub working_folder: Option<PathBuf>,
    manifest: String,
}

impl LastRun {
    pub fn of(settings: &Settings) -> Self {
        let path = &settings.manifest_path;
        // Such a path means another file to each process.
        let is_own = ["-", "/dev/stdin", "/dev/fd", "/proc"].map(|own| path.starts_with(own));
        let is_text = |path: &PathBuf| path.to_str().is_some();
        Self {
            // Not resolved: a mounted ConfigMap's link leads elsewhere after each update.
            manifest_path: (path::absolute(path).ok())
                .filter(|path| is_text(path) && path.is_file() && !is_own.contains(&true)),
            working_folder: std::env::current_dir().ok().filter(is_text),
            manifest: settings.manifest.to_manifest(),
        }
    }

    pub fn read(data_dir: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(data_dir.join(NAME)).ok()?).ok()
    }

    pub fn manifest(&self) -> Option<ShipperPipeline> {
        parse_manifest(&self.manifest).ok()
    }

    pub fn record(&self, data_dir: &Path) -> Result<(), Error> {
        let (path, draft) = (data_dir.join(NAME), data_dir.join(DRAFT_NAME));
        let write = || -> io::Result<()> {
            let bytes = serde_json::to_vec(self)?;
            if fs::read(&path).is_ok_and(|recorded| recorded == bytes) {
                return Ok(());
            }
            let mut options = OpenOptions::new();
            options.write(true).create(true).truncate(true).mode(0o600);
            let mut file = options.open(&draft)?;
            // A run as root must leave it readable to the folder's owner.
            let _ = fchown(&file, Some(fs::metadata(data_dir)?.uid()), None);
            file.write_all(&bytes)?;
            file.sync_data()?;
            fs::rename(&draft, &path)?;
            fs::File::open(data_dir)?.sync_all()
        };
        write().map_err(|error| {
            let _ = fs::remove_file(&draft);
            // On a full disk, the old record is worth keeping if it leads to today's manifest.
            let leads_here = Self::read(data_dir).is_some_and(|old| {
                self.manifest_path.is_some()
                    && old.manifest_path == self.manifest_path
                    && old.working_folder == self.working_folder
            });
            if !leads_here {
                let _ = fs::remove_file(&path);
            }
            Error::system("record the manifest in the data folder")(error)
        })
    }
}
