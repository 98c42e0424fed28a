//! Passwords, keys and certificates: read from files when needed, and again when they change.

pub mod tls;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use spoolship_crds::{Location, SecretSource};
use xxhash_rust::xxh3::xxh3_128;

use crate::output::{Failure, Fault};

/// A Secret can hold no more.
const MAX_BYTES: u64 = 1 << 20;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

fn read_path(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for its writer.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?
        .take(MAX_BYTES + 1)
        .read_to_end(&mut bytes)?;
    match bytes.len() as u64 {
        0 => Err(io::Error::other("it is empty")),
        1..=MAX_BYTES => Ok(bytes),
        _ => Err(io::Error::other("it is larger than 1 MiB")),
    }
}

fn unusable(location: Location<'_>, why: impl std::fmt::Display) -> Failure {
    Failure::new(Fault::Secret, format!("cannot use {location}: {why}"))
}

pub fn read(location: Location<'_>) -> Result<Vec<u8>, Failure> {
    read_path(&location.path()).map_err(|error| match (error.kind(), location) {
        (io::ErrorKind::NotFound, Location::File(_)) => unusable(
            location,
            "it does not exist; create it, or correct the path",
        ),
        (io::ErrorKind::NotFound, _) => unusable(
            location,
            "it does not exist; create it in the operator's namespace",
        ),
        (io::ErrorKind::PermissionDenied, _) => {
            unusable(location, format!("{error}; let the agent's user read it"))
        }
        _ => unusable(location, error),
    })
}

/// A password or a token, without the line ending that editors and `echo` add.
pub fn read_line(source: &SecretSource) -> Result<String, Failure> {
    let location = source.location();
    let text = String::from_utf8(read(location)?);
    let text = text.map_err(|_| unusable(location, "it is not UTF-8"))?;
    match text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n'])
    {
        "" => Err(unusable(location, "it is empty")),
        line if line.contains(['\r', '\n', '\0']) => {
            Err(unusable(location, "it must be one line of text"))
        }
        line => Ok(line.to_owned()),
    }
}

/// Notices when any of some files appears, vanishes or changes.
pub struct Rotation {
    files: Vec<(PathBuf, Option<u128>)>,
    checked_at: Instant,
}

fn digest(path: &Path) -> Option<u128> {
    read_path(path).ok().map(|bytes| xxh3_128(&bytes))
}

impl Rotation {
    /// Make it before the files are first read, so that no change goes unnoticed.
    pub fn new<'a>(locations: impl IntoIterator<Item = Location<'a>>) -> Self {
        let paths = locations.into_iter().map(Location::path);
        Self {
            files: paths.map(|path| (path.clone(), digest(&path))).collect(),
            checked_at: Instant::now(),
        }
    }

    /// True once for each change. It looks at most once a second, so it is cheap to call.
    pub fn has_changed(&mut self) -> bool {
        if self.files.is_empty() || self.checked_at.elapsed() < CHECK_INTERVAL {
            return false;
        }
        self.checked_at = Instant::now();
        let mut has_changed = false;
        for (path, known) in &mut self.files {
            let now = digest(path);
            has_changed |= std::mem::replace(known, now) != now;
        }
        has_changed
    }
}

/// A value that is made from files, and made again when they change.
pub struct Rotating<T> {
    rotation: Rotation,
    load: Box<dyn Fn() -> Result<T, Failure> + Send>,
    value: Result<T, Failure>,
}

impl<T: Clone> Rotating<T> {
    pub fn new<'a>(
        locations: impl IntoIterator<Item = Location<'a>>,
        load: impl Fn() -> Result<T, Failure> + Send + 'static,
    ) -> Self {
        Self {
            rotation: Rotation::new(locations),
            value: load(),
            load: Box::new(load),
        }
    }

    /// An old value does not outlive its files, since it may have been withdrawn.
    pub fn current(&mut self) -> Result<T, Failure> {
        if self.rotation.has_changed() {
            self.value = (self.load)();
        }
        self.value.clone()
    }
}
