//! The globs of `files` inputs.

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct GlobError(#[from] globset::Error);

/// Compiles globs in which `*` and `?` stay within one folder and `**` crosses folders.
pub fn compile_globs<S: AsRef<str>>(
    patterns: impl IntoIterator<Item = S>,
) -> Result<GlobSet, GlobError> {
    let mut set = GlobSetBuilder::new();
    for pattern in patterns {
        set.add(
            GlobBuilder::new(pattern.as_ref())
                .literal_separator(true)
                .build()?,
        );
    }
    Ok(set.build()?)
}

/// The deepest folder that holds every match of a glob: `/var/log` for `/var/log/*/a.log`, and
/// `.` for `*.log`.
pub fn fixed_folder(glob: &str) -> &str {
    let literal = glob
        .split(['*', '?', '[', '{', '\\'])
        .next()
        .unwrap_or(glob);
    match literal.rsplit_once('/') {
        None => ".",
        Some(("", _)) => "/",
        Some((folder, _)) => folder,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fixed_folder_ends_before_the_first_wildcard() {
        for (glob, folder) in [
            ("/var/log/audit/*.log", "/var/log/audit"),
            ("/var/log/app-*/x.log", "/var/log"),
            ("/var/log/{a,b/c}/x.log", "/var/log"),
            ("/var/log/**", "/var/log"),
            ("/var/log/syslog", "/var/log"),
            ("/*.log", "/"),
            ("logs/é?.log", "logs"),
            ("*.log", "."),
        ] {
            assert_eq!(fixed_folder(glob), folder, "{glob}");
        }
    }

    #[test]
    fn only_a_double_star_crosses_folders() {
        let globs = compile_globs(["/a/*.log", "/b/**/*.log"]).unwrap();
        assert!(globs.is_match("/a/x.log"));
        assert!(!globs.is_match("/a/sub/x.log"));
        assert!(globs.is_match("/b/x.log"));
        assert!(globs.is_match("/b/sub/sub/x.log"));
    }
}
