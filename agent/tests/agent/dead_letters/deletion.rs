//! Letters whose files are deleted.

use super::*;

const LOST: &str = "spoolship_lost_events_total dead_letter_damaged";

fn delete_segments(sandbox: &Sandbox) {
    for entry in fs::read_dir(sandbox.path("data/dead-letters")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension() == Some("letters1".as_ref()) {
            fs::remove_file(path).unwrap();
        }
    }
}

fn delete_folder(sandbox: &Sandbox) {
    sandbox.rename("data/dead-letters", "doomed");
    sandbox.remove("doomed");
}

fn stored_loss(sandbox: &Sandbox) -> Value {
    sandbox.spool_report(0, "status")["lost"]["dead_letter_damaged"].take()
}

#[test]
fn letters_deleted_while_no_agent_runs_are_counted_once() {
    for delete in [delete_segments, delete_folder] {
        let sandbox = Sandbox::with_letters(GIVES_UP, 10);
        delete(&sandbox);
        for is_first_start in [true, false] {
            assert_eq!(stored_loss(&sandbox), json!({"events": 10, "bytes": 60}));
            let said = stderr(&sandbox.run_once());
            assert_eq!(said.contains("lost 10 dead letters"), is_first_start);
        }
    }
}

#[test]
fn letters_deleted_under_a_running_agent_are_counted_once() {
    for delete in [delete_segments, delete_folder] {
        let sandbox = Sandbox::with_letters(GIVES_UP, 10);
        let agent = sandbox.start_with_store();
        delete(&sandbox);
        agent.wait_for_metric(LOST, 10);
        assert_eq!(agent.metric(HELD), 0.0);
        drop(agent);
        sandbox.run_once();
        assert_eq!(stored_loss(&sandbox)["events"], 10);
    }
}
