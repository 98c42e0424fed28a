//! Where a replay sends what, with and without a running agent.

use super::*;

#[test]
fn goes_to_the_rejecting_output_alone_under_the_same_ids() {
    for is_online in [false, true] {
        let sandbox = Sandbox::with_letters(BOTH_GIVE_UP, 5000);
        let agent = is_online.then(|| sandbox.start_with_store());
        let letters = sandbox.letters(0, "list --output out");
        let report = &sandbox.letters(0, "replay --output out")[0];
        assert_eq!([&report["matched"], &report["delivered"]], [5000, 5000]);
        let events: Vec<_> = letters.iter().map(|l| l["event"].clone()).collect();
        assert!(sandbox.events() == events);
        assert!(!sandbox.path("out/copy.ndjson").exists());
        assert!(sandbox.letters(0, "list --output out").is_empty());
        assert_eq!(sandbox.letters(0, "list").len(), 5000);
        assert!(agent.is_none_or(|agent| agent.metric(HELD) == 5000.0));
    }
}

#[test]
fn uses_todays_processors_and_leaves_what_they_filter_out() {
    let sandbox = Sandbox::with_letters(GIVES_UP, 3);
    let before = sandbox.letters(0, "list");
    sandbox.configure(FILES, GIVES_UP, "processors: [{redakt: {}}]");
    assert!(sandbox.letters_error(2, "replay").contains("redakt"));
    let processors = "processors: [{drop: {}, when: {all: [{field: message, equals: line 1}]}}, \
                      {addFields: {fields: {fixed: 'yes'}}}]";
    sandbox.configure(FILES, GIVES_UP, processors);
    // From another folder, where the manifest's relative paths mean something else.
    let mut command = sandbox.command("dead-letters replay --data-dir ../data");
    let output = command.current_dir(sandbox.path("logs")).output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}", stderr(&output));
    assert!(report.contains("2 of 3 dead letters; 1 stays,"), "{report}");
    assert_eq!(sandbox.messages(), ["line 0", "line 2"]);
    assert_eq!(sandbox.events()[0]["fixed"], "yes");
    assert_eq!(sandbox.letters(0, "list"), before[1..2]);
}

#[test]
fn a_letter_that_is_rejected_again_stays_as_it_was() {
    let sandbox = Sandbox::with_letters(GIVES_UP, 3);
    let before = sandbox.letters(0, "list");
    // The Text codec rejects an event without a message before it looks for the broker.
    let outputs = "[{name: out, processors: [{removeFields: {fields: [message]}}], \
                   kafka: {brokers: ['127.0.0.1:PORT'], topic: t, codec: Text}}]";
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port().to_string();
    sandbox.configure(FILES, &outputs.replace("PORT", &port), "");
    let report = &sandbox.letters(1, "replay")[0];
    assert_eq!([&report["rejected"], &report["delivered"]], [3, 0]);
    assert_eq!(sandbox.letters(0, "list"), before);
}

#[test]
fn letters_of_a_removed_output_need_another() {
    let sandbox = Sandbox::with_letters(GIVES_UP, 3);
    let events = sandbox.dead_events();
    sandbox.configure(FILES, "[{name: screen, stdout: {}}]", "");
    assert!(
        sandbox
            .letters_error(1, "replay")
            .contains("--output out --to OUTPUT")
    );
    // Standard output has the events, and not the report.
    assert_eq!(
        sandbox.letters(0, "replay --output out --to screen"),
        events
    );
    assert!(sandbox.dead_events().is_empty());
}

#[test]
fn falls_back_on_the_copy_of_the_manifest() {
    let sandbox = Sandbox::with_letters(GIVES_UP, 2);
    let manifest = fs::read_to_string(sandbox.path("pipeline.yaml")).unwrap();
    let another = manifest.replace("name: test", "name: another");
    sandbox.write("pipeline.yaml", another.replace("events.ndjson", "wrong"));
    sandbox.letters(0, "replay");
    assert_eq!(sandbox.messages(), numbered(0..2));
    sandbox.remove("data/last-run.json");
    assert!(sandbox.letters_error(2, "replay").contains("--manifest"));
}

#[test]
fn times_out_with_the_outputs_error_and_keeps_the_letters() {
    let sandbox = Sandbox::rejecting(GIVES_UP, "", 3);
    sandbox.run_once();
    let before = sandbox.letters(0, "list");
    // Longer than giveUpAfter, which does not apply.
    let error = sandbox.letters_error(1, "replay --timeout 2s");
    let last_line = error.lines().last().unwrap();
    assert!(last_line.contains("took nothing for 2s") && last_line.contains("out/events.ndjson"));
    sandbox.mend_output();
    sandbox.run_once();
    assert_eq!(sandbox.letters(0, "list"), before);
}

#[test]
fn reaches_an_agent_whose_data_folder_has_a_long_path() {
    let sandbox = Sandbox::rejecting(GIVES_UP, "", 3);
    let data = format!("--data-dir {}", "long/".repeat(40));
    let run = format!("run pipeline.yaml --listen 127.0.0.1:0 {data}");
    let agent = sandbox.start_with(sandbox.command(&run));
    agent.wait_for_metric(HELD, 3);
    sandbox.mend_output();
    sandbox.expect_exit(0, &format!("dead-letters replay {data}"));
    assert_eq!(sandbox.messages(), numbered(0..3));
}
