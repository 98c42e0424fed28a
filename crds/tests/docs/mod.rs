//! The docs against the programs. What needs Helm or a server is in the cluster suite.

mod blocks;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use blocks::Kind;
use regex::Regex;
use serde_json::json;
use spoolship_crds::parse_manifest;

use crate::in_repository;

#[test]
fn every_pipeline_is_valid_and_no_yaml_is_unplaced() {
    let blocks = blocks::all();
    for source in ["docs/pipeline.md", "docs/inputs/", "examples/", "charts/"] {
        let mut places = blocks.iter().map(|block| &block.place);
        assert!(places.any(|p| p.starts_with(source)), "none in {source}");
    }
    let mut faults = Vec::new();
    for block in blocks {
        let fault = match block.kind {
            Kind::Unknown => Some("no test knows what this is".into()),
            Kind::LocalPipeline => parse_manifest(&block.text).err().map(|e| e.to_string()),
            Kind::Pipeline => match parse_manifest(&block.text) {
                Ok(pipeline) => pipeline.validate_in_cluster().err().map(|e| e.to_string()),
                Err(error) => Some(error.to_string()),
            },
            Kind::Object | Kind::ChartValues | Kind::ScrapeConfigs => None,
        };
        faults.extend(fault.map(|fault| format!("{}: {fault}", block.place)));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn wrong_yaml_does_not_slip_through() {
    for page in [
        "```yaml\nspool: {maxSize: 1}\n```",
        "1. Step\n   ```yaml\n   output.kafka: {}\n   ```",
        "```yaml\n[broken\n```",
        "```\napiVersion: v1\nkind: Pod\n```",
        "cat <<'EOF'\nmultiline: {preset: Cobol}\nEOF",
    ] {
        let (kind, text) = blocks::place(&blocks::embedded(page)[0].1, &json!({}));
        let is_refused = kind == Kind::Pipeline && parse_manifest(&text).is_err();
        assert!(kind == Kind::Unknown || is_refused, "{page}");
    }
}

/// Reads the sources, because a scrape leaves out every metric that has no series yet.
#[test]
fn the_metrics_page_has_just_the_programs_metrics() {
    let mut made = names(&metric_sources("agent/src"), r#""(spoolship_\w+)","#);
    // The operator's registry adds the prefix. A name is followed by its help, perhaps after labels.
    let with_help = r#""([a-z_]+)",\s*(?:&?\[[^\]]*\],\s*)?"[A-Z0-9][^"]* [^"]*\.""#;
    let operator = names(&metric_sources("operator/src"), with_help);
    made.extend(operator.iter().map(|n| format!("spoolship_operator_{n}")));
    let page = fs::read_to_string(in_repository("docs/metrics.md")).expect("the page");
    let listed = names(&page, r"(?m)^\| `(spoolship_\w+)");
    let unlisted: Vec<_> = made.difference(&listed).collect();
    let unmade: Vec<_> = listed.difference(&made).collect();
    assert!(
        unlisted.is_empty() && unmade.is_empty(),
        "docs/metrics.md lacks {unlisted:?}, and no program has its {unmade:?}"
    );
}

fn names(text: &str, pattern: &str) -> BTreeSet<String> {
    let pattern = Regex::new(pattern).expect("a pattern");
    pattern.captures_iter(text).map(|c| c[1].into()).collect()
}

fn metric_sources(folder: impl AsRef<Path>) -> String {
    let mut sources = String::new();
    for entry in fs::read_dir(in_repository("").join(folder)).expect("a folder") {
        let path = entry.expect("an entry").path();
        match fs::read_to_string(&path) {
            Ok(source) if source.contains("prometheus::") => {
                sources.extend(source.split("#[cfg(test)]\nmod tests {").next());
            }
            Ok(_) => {}
            Err(_) => sources += &metric_sources(path),
        }
    }
    sources
}
