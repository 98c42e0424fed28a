//! `spoolship check`.

use serde_json::{Value, json};
use spoolship_crds::ManifestError;

use super::{load_manifest, print};
use crate::cli::{CheckArgs, ReportFormat};
use crate::error::Error;

pub fn check(args: &CheckArgs) -> Result<(), Error> {
    let result = load_manifest(&args.file);
    match (args.report.format, &result) {
        (ReportFormat::Json, _) => {
            let problems = result.as_ref().err().map_or(Vec::new(), problems);
            print(json!({"valid": result.is_ok(), "problems": problems}))?;
        }
        (ReportFormat::Text, Ok(_)) => print(format_args!("{} is valid", args.file.display()))?,
        (ReportFormat::Text, Err(_)) => {}
    }
    result.map(drop)
}

fn problems(error: &Error) -> Vec<Value> {
    match error {
        Error::Manifest {
            source: ManifestError::Invalid(problems),
            ..
        } => (problems.0.iter())
            .map(|problem| json!({"field": problem.path, "message": problem.message}))
            .collect(),
        error => vec![json!({"field": null, "message": error.to_string()})],
    }
}
