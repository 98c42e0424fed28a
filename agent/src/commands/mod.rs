//! One module for each subcommand.

pub mod check;
pub mod dead_letters;
pub mod explain;
pub mod run;
pub mod spool;

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use serde::Serialize;
use spoolship_crds::{MAX_MANIFEST_BYTES, ShipperPipeline, parse_manifest};

use crate::cli::{ReportArgs, ReportFormat};
use crate::error::Error;

fn load_manifest(path: &Path) -> Result<ShipperPipeline, Error> {
    let text = read_text(path).map_err(|source| Error::ReadManifest {
        path: path.into(),
        source,
    })?;
    parse_manifest(&text).map_err(|source| Error::Manifest {
        path: path.into(),
        source,
    })
}

fn read_text(path: &Path) -> io::Result<String> {
    let source: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    // Enough to be over the limit in any encoding, so that the parser refuses it.
    let limit = 2 * MAX_MANIFEST_BYTES as u64 + 4;
    let mut bytes = Vec::new();
    source.take(limit).read_to_end(&mut bytes)?;
    // Like kubectl, follow a byte order mark: PowerShell saves files as UTF-16.
    match encoding_rs::UTF_8.decode(&bytes) {
        (_, encoding, true) if (bytes.len() as u64) < limit => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            format!("it is not valid {}; save it as UTF-8", encoding.name()),
        )),
        (text, ..) => Ok(text.into_owned()),
    }
}

/// Writes a result to standard output.
fn print(text: impl Display) -> Result<(), Error> {
    writeln!(io::stdout(), "{text}").map_err(Error::system("write to standard output"))
}

/// Writes a result as text or as JSON.
fn report(args: &ReportArgs, result: &(impl Serialize + Display)) -> Result<(), Error> {
    match args.format {
        ReportFormat::Text => print(result),
        ReportFormat::Json => print(format_args!("{:#}", serde_json::json!(result))),
    }
}
