//! Files that are never read, whatever glob or link leads to them.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use spoolship_crds::{AGENT_CONFIG_DIR, AGENT_SECRETS_DIR};

use super::handle::FileId;
use crate::pipeline::{Settings, spool_folder};

const PRIVATE_FOLDERS: [&str; 6] = [
    "/var/run/secrets",
    "/run/secrets",
    "/proc",
    "/sys",
    AGENT_CONFIG_DIR,
    AGENT_SECRETS_DIR,
];

/// A device and an inode, which stay the same through another mount of the same folder.
type Node = (u64, u64);

pub struct Guard {
    spool: Option<Node>,
    private_folders: Vec<PathBuf>,
    output_paths: Vec<PathBuf>,
    standard_streams: Vec<Node>,
}

fn node_at(path: &Path) -> Option<Node> {
    fs::metadata(path).ok().map(|m| (m.dev(), m.ino()))
}

fn node_of(descriptor: BorrowedFd<'_>) -> Option<Node> {
    let metadata = File::from(descriptor.try_clone_to_owned().ok()?)
        .metadata()
        .ok()?;
    Some((metadata.dev(), metadata.ino()))
}

impl Guard {
    pub fn new(settings: &Settings) -> Self {
        let outputs = &settings.manifest.spec.outputs;
        let files = outputs.iter().filter_map(|output| output.file.as_ref());
        let real = |path: &str| fs::canonicalize(path).unwrap_or_else(|_| path.into());
        Self {
            spool: node_at(&spool_folder(&settings.data_dir)),
            private_folders: PRIVATE_FOLDERS.map(real).to_vec(),
            output_paths: files.map(|file| PathBuf::from(&file.path)).collect(),
            standard_streams: [node_of(io::stdout().as_fd()), node_of(io::stderr().as_fd())]
                .into_iter()
                .flatten()
                .collect(),
        }
    }

    /// Why the file may not be read, if so.
    pub fn forbids(&self, real_path: &Path, id: FileId) -> Option<&'static str> {
        let node = (id.device, id.inode);
        let is_output = self.standard_streams.contains(&node)
            || self
                .output_paths
                .iter()
                .any(|path| node_at(path) == Some(node));
        if self
            .private_folders
            .iter()
            .any(|f| real_path.starts_with(f))
        {
            Some("it leads to the agent's private files")
        } else if self.spool.is_some() && real_path.parent().and_then(node_at) == self.spool {
            Some("it is part of the agent's spool")
        } else if is_output {
            Some("the agent itself writes it, so reading it would never end")
        } else {
            None
        }
    }
}
