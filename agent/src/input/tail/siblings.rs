//! How the files of a `files` input are related: by their names, and by their text.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::context::{Context, Probe};
use super::handle::Stat;
use super::log_file::hash_before;

/// `app.log.1`, `app.log.old` and `app-20260102.log` are named after `app.log`.
pub fn is_named_after(copy: &Path, original: &Path) -> bool {
    let [copy_bytes, original_bytes] = [copy, original].map(|path| path.as_os_str().as_bytes());
    let name_at = memchr::memrchr(b'/', original_bytes).map_or(0, |slash| slash + 1);
    let extension_at = memchr::memrchr(b'.', original_bytes).filter(|dot| *dot > name_at);
    let rest =
        copy_bytes.strip_prefix(&original_bytes[..extension_at.unwrap_or(original_bytes.len())]);
    matches!(rest, Some([b'.' | b'-', rest @ ..]) if !rest.contains(&b'/'))
        && copy_bytes != original_bytes
}

/// `app.log` for `app.log.2`, `app.log-20260102` and `app.log.2026-01-02`.
pub fn rotated_from(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?;
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || matches!(c, '.' | '-' | '_'));
    let suffix = &name[stem.len()..];
    let is_rotated =
        suffix.starts_with(['.', '-']) && suffix.ends_with(|c: char| c.is_ascii_digit());
    (is_rotated && !stem.is_empty()).then(|| path.with_file_name(stem))
}

/// Whether the file at `original` begins with the probed file's text, judged by its two ends.
pub fn is_prefix_of(probe: &mut Probe, original: &Path, context: &mut Context) -> bool {
    let stat = Stat::at(original).ok().flatten();
    let Some(Ok(Some(mut original))) = stat.map(|stat| context.probe(original, stat, false)) else {
        return false;
    };
    let size = probe.stat.size;
    let ends = [&mut original.handle, &mut probe.handle]
        .map(|handle| hash_before(handle, size).ok().flatten());
    original.head.starts_with(&probe.head) && ends[0].is_some() && ends[0] == ends[1]
}
