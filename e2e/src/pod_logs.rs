//! What the pods' log files hold, read from the nodes' disks with none of the agent's code.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use jiff::Timestamp;

use crate::lab::{Lab, NODES};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Container {
    pub node: String,
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    pub name: String,
}

impl Container {
    /// The container's folder, relative to `/var/log/pods`.
    pub fn folder(&self) -> String {
        let (namespace, pod, uid) = (&self.namespace, &self.pod, &self.pod_uid);
        format!("{namespace}_{pod}_{uid}/{}", self.name)
    }
}

/// A whole line, with its fragments joined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// The N of `N.log`.
    pub restart: u32,
    /// When the runtime logged the first fragment.
    pub time: Timestamp,
    pub stream: String,
    pub message: String,
    pub fragments: usize,
}

/// Every line seen in any container's log. It keeps what kubelet has deleted since.
#[derive(Default)]
pub struct PodLogs(BTreeMap<Container, BTreeMap<u32, Vec<Line>>>);

impl PodLogs {
    /// Reads the nodes' disks again. Fails if kubelet moved a file meanwhile; then try again.
    pub fn refresh(&mut self, lab: &Lab) -> Result<()> {
        for node in NODES {
            for pod in entries(&pods_folder(lab, node))? {
                for folder in entries(&pod)? {
                    let container = container_at(node, &pod, &folder)?;
                    for (restart, lines) in read_container(&folder)? {
                        self.remember(container.clone(), restart, lines)?;
                    }
                }
            }
        }
        Ok(())
    }

    pub(crate) fn remember(
        &mut self,
        container: Container,
        restart: u32,
        lines: Vec<Line>,
    ) -> Result<()> {
        let folder = container.folder();
        let restarts = self.0.entry(container).or_default();
        let known = restarts.entry(restart).or_default();
        ensure!(lines.starts_with(known), "{folder} has lost old lines");
        *known = lines;
        Ok(())
    }

    pub fn containers(&self) -> impl Iterator<Item = &Container> {
        self.0.keys()
    }

    /// The container's lines, in the order in which they ended, across its restarts.
    pub fn lines(&self, container: &Container) -> impl Iterator<Item = &Line> + use<'_> {
        let restarts = self.0.get(container).into_iter();
        restarts.flat_map(|restarts| restarts.values().flatten())
    }
}

/// How many files kubelet has rotated out of the container's log.
pub fn rotations(lab: &Lab, container: &Container) -> Result<usize> {
    let files = entries(&folder(lab, container))?;
    let rotated = |file: &&PathBuf| file.extension().is_some_and(|e| e != "log" && e != "tmp");
    Ok(files.iter().filter(rotated).count())
}

/// The container's log folder, as this machine sees it.
pub fn folder(lab: &Lab, container: &Container) -> PathBuf {
    pods_folder(lab, &container.node).join(container.folder())
}

/// Whether the container's log folder is still on its node.
pub fn exists(lab: &Lab, container: &Container) -> bool {
    folder(lab, container).exists()
}

fn pods_folder(lab: &Lab, node: &str) -> PathBuf {
    lab.folder().join(node).join("log/pods")
}

/// The folder's entries, sorted.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let listing = fs::read_dir(folder).with_context(|| format!("cannot list {folder:?}"))?;
    let paths = listing.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

fn file_name(path: &Path) -> Result<&str> {
    let name = path.file_name().and_then(|name| name.to_str());
    name.with_context(|| format!("odd path {path:?}"))
}

fn container_at(node: &str, pod_folder: &Path, folder: &Path) -> Result<Container> {
    let parts: Vec<_> = file_name(pod_folder)?.split('_').collect();
    let [namespace, pod, pod_uid] = parts[..] else {
        bail!("{pod_folder:?} is not a pod's folder");
    };
    Ok(Container {
        node: node.into(),
        namespace: namespace.into(),
        pod: pod.into(),
        pod_uid: pod_uid.into(),
        name: file_name(folder)?.into(),
    })
}

fn read_container(folder: &Path) -> Result<Vec<(u32, Vec<Line>)>> {
    let listed = entries(folder)?;
    // Rotated files sort by their stamp, and the live file comes after them.
    let mut files = listed.clone();
    files.sort_by_key(|file| file.extension().is_some_and(|e| e == "log"));
    let mut logs = BTreeMap::<u32, Vec<u8>>::new();
    for file in files {
        let name = file_name(&file)?;
        let compressing = name.ends_with(".tmp") || file.with_added_extension("gz").exists();
        ensure!(!compressing, "kubelet is compressing {file:?}");
        let restart = name.split('.').next().unwrap_or(name).parse()?;
        let (log, bytes) = (logs.entry(restart).or_default(), fs::read(&file)?);
        if name.ends_with(".gz") {
            GzDecoder::new(&bytes[..]).read_to_end(log)?;
        } else {
            log.extend(bytes);
        }
    }
    ensure!(entries(folder)? == listed, "kubelet is rotating {folder:?}");
    let parsed = |(restart, log): (u32, Vec<u8>)| Ok((restart, parse_cri(restart, &log)?));
    logs.into_iter().map(parsed).collect()
}

fn parse_cri(restart: u32, log: &[u8]) -> Result<Vec<Line>> {
    let mut lines = Vec::new();
    let mut open = BTreeMap::<&[u8], (&[u8], Vec<&[u8]>)>::new();
    let records = log.split_inclusive(|byte| *byte == b'\n');
    for record in records.filter_map(|record| record.strip_suffix(b"\n")) {
        let fields: Vec<_> = record.splitn(4, |byte| *byte == b' ').collect();
        let [time, stream, tag, content] = fields[..] else {
            bail!("not a CRI record: {}", String::from_utf8_lossy(record));
        };
        let (first_time, mut fragments) = open.remove(stream).unwrap_or((time, Vec::new()));
        fragments.push(content);
        if tag == b"P" {
            open.insert(stream, (first_time, fragments));
            continue;
        }
        lines.push(Line {
            restart,
            time: str::from_utf8(first_time)?.parse()?,
            stream: str::from_utf8(stream)?.into(),
            message: String::from_utf8_lossy(&fragments.concat()).into_owned(),
            fragments: fragments.len(),
        });
    }
    Ok(lines)
}
