//! Whole manifests: the table of cases, the examples, the docs and the generated CRD.

mod cases;
mod docs;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use cases::Judge;
use spoolship_crds::{
    Compression, InputKind, MAX_MANIFEST_BYTES, ManifestError, OutputKind, Partitioning, crd_yaml,
    parse_manifest,
};

const MINIMAL: &str = include_str!("../../examples/kafka.yaml");

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

#[test]
fn every_case_gets_its_verdict() {
    let mut mismatches = Vec::new();
    for case in cases::all() {
        let parsed = parse_manifest(&case.manifest()).map_err(|error| error.to_string());
        mismatches.extend(case.mismatch(Judge::Check, parsed.as_ref().err().map(String::as_str)));
        if let Ok(pipeline) = parsed {
            let refusal = pipeline
                .validate_in_cluster()
                .err()
                .map(|problems| problems.to_string());
            mismatches.extend(case.mismatch(Judge::Operator, refusal.as_deref()));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

#[test]
fn every_problem_is_reported_once() {
    let manifest = "
        apiVersion: spoolship.dev/v1
        kind: ShipperPipeline
        metadata: {name: logs}
        spec:
          inputs: [{name: a, files: {paths: ['[']}}, 7]
          outputs: [{name: b, kafka: {brokers: k, topic: a b, acks: 1}}, {stdout: {}}]
          spool: {maxSize: 1Ki, flushInterval: 5}";
    let Err(ManifestError::Invalid(problems)) = parse_manifest(manifest) else {
        panic!("the manifest should be invalid");
    };
    let mut paths: Vec<_> = problems.0.iter().map(|problem| &problem.path).collect();
    paths.sort();
    let expected = [
        "spec.inputs[0].files.paths[0]",
        "spec.inputs[1]",
        "spec.outputs[0].kafka.acks",
        "spec.outputs[0].kafka.brokers",
        "spec.outputs[0].kafka.topic",
        "spec.outputs[1].name",
        "spec.spool.flushInterval",
        "spec.spool.maxSize",
    ];
    assert_eq!(paths, expected);
}

#[test]
fn accessors_apply_the_defaults() {
    let spec = parse_manifest(MINIMAL).unwrap().spec;
    let (Some(InputKind::Containers(containers)), Some(OutputKind::Kafka(kafka))) =
        (spec.inputs[0].kind(), spec.outputs[0].kind())
    else {
        panic!("wrong kinds in {spec:?}");
    };
    assert_eq!(containers.root(), "/var/log/pods");
    assert!(!containers.includes_agent_logs());
    assert_eq!(kafka.partitioning(), Partitioning::BySource);
    assert_eq!(kafka.compression(), Compression::Lz4);
    assert_eq!(spec.spool.host_path, "/var/lib/spoolship");
    assert_eq!(spec.spool.max_size_bytes(), 1 << 30);
    assert_eq!(spec.spool.flush_interval(), Duration::from_millis(100));
    assert_eq!(spec.agent.grace_period(), Duration::from_secs(30));
}

#[test]
fn accessors_prefer_what_is_written() {
    let spec = parse_manifest(include_str!("../../examples/full.yaml"))
        .unwrap()
        .spec;
    assert_eq!(spec.spool.max_size_bytes(), 8 << 30);
    assert_eq!(spec.spool.flush_interval(), Duration::from_millis(250));
    assert_eq!(spec.agent.grace_period(), Duration::from_secs(60));
}

#[test]
fn inputs_have_defaults_and_prefer_what_is_written() {
    let containers = |fields: &str| {
        let manifest = MINIMAL.replace("containers: {}", &format!("containers: {{{fields}}}"));
        let mut spec = parse_manifest(&manifest).unwrap().spec;
        spec.inputs.remove(0).containers.unwrap()
    };
    let plain = containers("multiline: {preset: Go}");
    let multiline = plain.lines.multiline.as_ref().unwrap();
    assert_eq!(multiline.timeout(), Duration::from_secs(1));
    assert_eq!(multiline.max_size_bytes(), 512 << 10);
    assert_eq!(plain.lines.max_line_bytes(), 512 << 10);
    assert_eq!(plain.lines.max_deleted_bytes(), 256 << 20);
    assert!(plain.selects_container("app") && !plain.attaches_annotation("team"));

    let chosen = containers(
        "since: '1970-01-01T01:00:01.5+01:00', rateLimit: {bytesPerSecond: 2Ki}, maxLineSize: 4096, \
         annotations: ['a.io/*'], containerNames: {exclude: ['istio-*']}",
    );
    assert_eq!(chosen.since_ns(), Some(1_500_000_000));
    assert_eq!(chosen.lines.max_line_bytes(), 4096);
    assert!(chosen.attaches_annotation("a.io/team") && !chosen.selects_container("istio-proxy"));
    assert_eq!(chosen.rate_limit.unwrap().burst_bytes(), 2048);
}

#[test]
fn text_survives_writing_and_reading() {
    let mut pipeline = parse_manifest(MINIMAL).unwrap();
    let texts = [
        "no",
        "0644",
        "1_0",
        "~",
        "a: b # c",
        "\"'\\\n\t",
        " \u{7f}\u{85} \u{2028} \u{feff}\u{ffff}é🪵",
    ];
    let annotations = texts
        .iter()
        .enumerate()
        .map(|(key, text)| (key.to_string(), text.to_string()));
    pipeline.spec.agent.pod_annotations = annotations.collect();
    assert_eq!(parse_manifest(&pipeline.to_manifest()).unwrap(), pipeline);
}

#[test]
fn what_is_no_pipeline_is_refused_in_few_words() {
    let oversize = format!("{MINIMAL}#{}", "x".repeat(MAX_MANIFEST_BYTES));
    assert!(matches!(
        parse_manifest(&oversize),
        Err(ManifestError::TooLarge)
    ));
    for other in [
        "text",
        "[1]",
        "{apiVersion: v1, kind: Pod, spec: {containers: []}}",
    ] {
        let expected = "apiVersion: must be spoolship.dev/v1\nkind: must be ShipperPipeline";
        assert_eq!(parse_manifest(other).unwrap_err().to_string(), expected);
    }
}

#[test]
fn every_example_is_valid_where_it_is_meant_to_run() {
    let examples: Vec<_> = fs::read_dir(in_repository("examples")).unwrap().collect();
    assert!(!examples.is_empty());
    for example in examples {
        let path = example.unwrap().path();
        let pipeline = parse_manifest(&fs::read_to_string(&path).unwrap()).unwrap();
        assert_eq!(
            pipeline.validate_in_cluster().is_ok(),
            !path.ends_with("local.yaml"),
            "{path:?}"
        );
    }
}

#[test]
fn kubectl_apply_can_record_the_crd() {
    let crd: serde_json::Value = serde_yaml::from_str(&crd_yaml().unwrap()).unwrap();
    // Go writes these as \u escapes.
    let json = crd.to_string().replace(['&', '<', '>'], "\\u0000");
    assert!(json.len() < MAX_MANIFEST_BYTES, "{} bytes", json.len());
}

#[test]
fn no_refusal_repeats_a_credential() {
    let manifest = "
        apiVersion: spoolship.dev/v1
        kind: ShipperPipeline
        metadata: {name: logs}
        spec:
          inputs: [{name: a, containers: {}}]
          outputs:
            - {name: a, kafka: {brokers: ['u:hunter2@k:1'], topic: t, properties: {sasl.password: hunter2}}}
            - {name: b, elasticsearch: {urls: ['https://u:hunter2@s'], index: i, apiKey: hunter2}}";
    let refusal = parse_manifest(manifest).unwrap_err().to_string();
    assert_eq!(refusal.lines().count(), 4, "{refusal}");
    assert!(!refusal.contains("hunter2"), "{refusal}");
}

#[test]
fn the_charts_crd_is_up_to_date() {
    let committed = fs::read_to_string(in_repository("charts/spoolship/files/crd.yaml")).unwrap();
    assert!(
        committed == crd_yaml().unwrap(),
        "the CRD is stale: run `make generate`"
    );
}
