//! How a command reaches a running agent: one line of JSON each way, over a Unix socket.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Filter, replay};
use crate::error::Error;

const NAME: &str = "socket";
const MAX_LINE_BYTES: u64 = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    Purge(Filter),
    Replay(replay::Request),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    Purged(u64),
    Replayed(replay::Report),
    /// The request is at fault.
    Refused(String),
    Failed(String),
}

impl From<Error> for Answer {
    fn from(error: Error) -> Self {
        match error {
            Error::Usage(message) => Self::Refused(message),
            error => Self::Failed(error.to_string()),
        }
    }
}

/// An address holds 107 bytes, so a longer path is reached through the folder's descriptor.
fn at_address<T>(folder: &Path, act: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    match act(&folder.join(NAME)) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            let folder = File::open(folder)?;
            act(format!("/proc/self/fd/{}/{NAME}", folder.as_raw_fd()).as_ref())
        }
        result => result,
    }
}

/// The caller holds the folder's lock, so a socket that is there is a dead agent's.
pub fn listen(folder: &Path) -> io::Result<UnixListener> {
    remove(folder);
    // Until its mode is set, the folder's keeps others out.
    let listener = at_address(folder, |address| UnixListener::bind(address))?;
    fs::set_permissions(folder.join(NAME), Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub fn remove(folder: &Path) {
    let _ = fs::remove_file(folder.join(NAME));
}

/// `None` if no agent is listening.
pub fn connect(folder: &Path) -> io::Result<Option<UnixStream>> {
    use io::ErrorKind::{ConnectionRefused, NotFound};
    match at_address(folder, |address| UnixStream::connect(address)) {
        Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => Ok(None),
        result => result.map(Some),
    }
}

pub fn send(mut stream: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line)
}

pub fn receive<T: DeserializeOwned>(stream: &UnixStream) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(stream.take(MAX_LINE_BYTES)).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

pub fn has_hung_up(stream: &UnixStream) -> bool {
    // A hang-up is reported whatever is asked for.
    let mut stream = [PollFd::new(stream, PollFlags::empty())];
    poll(&mut stream, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}
