//! The image's `spoolship check` gives each manifest its verdict, and `hostPath` cannot change.
//!
//! The suite `api_servers` has the API server's verdicts.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use spoolship_e2e::command::output;
use spoolship_e2e::kubectl::text;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::{quickstart, suite};

use crate::Test;
use cases::Judge;

#[path = "../../../crds/tests/cases/mod.rs"]
mod cases;

pub const TESTS: &[Test] = &[
    ("check_gives_each_verdict", check_gives_each_verdict),
    (
        "host_path_is_stored_and_immutable",
        host_path_is_stored_and_immutable,
    ),
];

fn check_gives_each_verdict(_: &Lab) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let agent = unpack_agent(folder.path())?;
    let file = folder.path().join("manifest.yaml");
    let mut mismatches = Vec::new();
    for case in cases::all() {
        fs::write(&file, case.manifest())?;
        let result = Command::new(&agent).arg("check").arg(&file).output()?;
        let said = String::from_utf8([result.stdout, result.stderr].concat())?;
        ensure!(
            matches!(result.status.code(), Some(0 | 2)),
            "{}: {said}",
            result.status
        );
        let refusal = (!result.status.success()).then_some(&*said);
        mismatches.extend(case.mismatch(Judge::Check, refusal));
    }
    ensure!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    Ok(())
}

/// The `spoolship` that the image holds.
pub fn unpack_agent(folder: &Path) -> Result<PathBuf> {
    let unpack = |archive| {
        output(
            Command::new("tar")
                .arg("-xf")
                .arg(archive)
                .current_dir(folder),
        )
    };
    unpack(suite::image_archive())?;
    let manifest: Value = serde_json::from_slice(&fs::read(folder.join("manifest.json"))?)?;
    for layer in manifest[0]["Layers"]
        .as_array()
        .context("the image has no layers")?
    {
        unpack(text(layer, "")?.into())?;
    }
    Ok(folder.join("usr/local/bin/spoolship"))
}

fn host_path_is_stored_and_immutable(lab: &Lab) -> Result<()> {
    quickstart::install_chart(lab)?;
    let create = |name: &str, spool: &str| {
        lab.apply(&format!(
            "
            apiVersion: spoolship.dev/v1
            kind: ShipperPipeline
            metadata: {{name: {name}}}
            spec:
              inputs: [{{name: pods, containers: {{}}}}]
              outputs: [{{name: screen, stdout: {{}}}}]
              agent: {{nodeSelector: {{absent: label}}}}
              {spool}"
        ))
    };
    let patch = |name, patch| {
        lab.kubectl(&[
            "patch",
            "shipperpipeline",
            name,
            "--type=merge",
            "--patch",
            patch,
        ])
    };
    create("usual", "")?;
    create("moved", "spool: {hostPath: /var/lib/elsewhere}")?;
    let spool = lab.get(&["shipperpipeline", "usual"])?["spec"]["spool"].take();
    ensure!(
        spool == serde_json::json!({"hostPath": "/var/lib/spoolship"}),
        "stored {spool}"
    );

    for (name, change) in [
        ("usual", "spec: {spool: {hostPath: /var/lib/elsewhere}}"),
        ("moved", "spec: {spool: {hostPath: /var/lib/spoolship}}"),
        ("moved", "spec: {spool: {hostPath: null}}"),
        ("moved", "spec: {spool: null}"),
    ] {
        let error = patch(name, change)
            .err()
            .with_context(|| format!("{name} took {change}"))?;
        let error = error.to_string();
        ensure!(
            error.contains("spec.spool.hostPath") && error.contains("immutable"),
            "{error}"
        );
    }
    patch("moved", "spec: {spool: {maxSize: 2Gi}}")?;
    patch("usual", "spec: {spool: null}")?;
    lab.kubectl(&[
        "delete",
        "shipperpipeline",
        "usual",
        "moved",
        "--cascade=foreground",
    ])
    .map(drop)
}
