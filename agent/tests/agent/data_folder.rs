//! A data folder belongs to one pipeline.

use std::fs;

use crate::harness::*;

const RUN: &str = "run other.yaml --data-dir data --once --timeout 80s";

/// The pipeline `test` has a backlog of ten events, and `other.yaml` is the pipeline `other`.
fn with_backlog() -> Sandbox {
    let sandbox = Sandbox::new(FILES, TO_FILE);
    sandbox.write("logs/a.log", plain(&numbered(0..10)));
    sandbox.spool_backlog(10);
    sandbox.mend_output();
    let manifest = fs::read_to_string(sandbox.path("pipeline.yaml")).unwrap();
    sandbox.write("other.yaml", manifest.replace("name: test", "name: other"));
    sandbox
}

#[test]
fn another_pipeline_is_refused_but_may_drain_the_folder_and_then_reuse_it() {
    let sandbox = with_backlog();
    for command in [RUN, "retire other.yaml --data-dir data"] {
        let said = stderr(&sandbox.expect_exit(2, command));
        let names = r#"data belongs to the pipeline "test", not to "other""#;
        assert!(
            said.contains(names) && said.contains("--data-dir"),
            "{said}"
        );
    }
    assert_eq!(sandbox.messages(), [""; 0]);

    sandbox.expect_exit(0, "drain other.yaml --data-dir data");
    assert_eq!(sandbox.messages(), numbered(0..10));
    sandbox.expect_exit(2, RUN);
    sandbox.expect_exit(0, "spool remove --data-dir data --discard");
    assert!(!sandbox.path("data").exists());
    sandbox.expect_exit(0, RUN);
}

#[test]
fn a_folder_with_no_record_of_its_pipeline_is_adopted() {
    let sandbox = with_backlog();
    sandbox.remove("data/last-run.json");
    sandbox.expect_exit(0, RUN);
    assert_eq!(sandbox.messages(), numbered(0..10));
    sandbox.expect_exit(2, "run pipeline.yaml --data-dir data --once");
}
