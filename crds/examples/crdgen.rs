//! Writes the CRD into the chart.

use std::error::Error;

const CRD_FILE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/../charts/spoolship/files/crd.yaml"
);

fn main() -> Result<(), Box<dyn Error>> {
    std::fs::write(CRD_FILE, spoolship_crds::crd_yaml()?)?;
    Ok(())
}
