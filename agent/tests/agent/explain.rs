//! `spoolship explain`, which the kubectl plugin runs in an agent's pod.

use serde_json::{Value, json};

use crate::harness::*;

const INPUTS: &str = "[{name: in, containers: {root: pods, excludeLines: [DEBUG], \
                      containerNames: {exclude: [proxy]}}}]";
const PROCESSORS: &str = "processors: [{parseJson: {}}, \
                          {drop: {}, when: {all: [{field: json.level, equals: trace}]}}]";
const OUTPUTS: &str = "[{name: out, file: {path: 'out/%{json.level}.ndjson'}}, \
                       {name: alarms, when: {all: [{field: json.level, equals: error}]}, \
                        file: {path: alarms.ndjson}}]";

fn explain(sandbox: &Sandbox, pod: &str) -> Value {
    let arguments = format!("explain pipeline.yaml {pod} --data-dir data");
    serde_json::from_slice(&sandbox.expect_exit(0, &arguments).stdout).unwrap()
}

fn log_of(lines: &[(&str, usize)]) -> String {
    let lines = lines
        .iter()
        .flat_map(|(text, count)| std::iter::repeat_n(*text, *count));
    let stamped = lines
        .enumerate()
        .map(|(at, text)| cri_line(at, "stdout F", text));
    stamped.collect()
}

#[test]
fn it_says_how_far_a_pod_is_read_what_is_filtered_and_what_waits() {
    let sandbox = Sandbox::new(INPUTS, OUTPUTS);
    sandbox.configure(INPUTS, OUTPUTS, PROCESSORS);
    let log = log_of(&[
        (r#"{"level":"info"}"#, 7),
        ("DEBUG noise", 5),
        (r#"{"level":"trace"}"#, 3),
        (r#"{"level":"error"}"#, 2),
        ("", 1),
    ]);
    sandbox.write(&format!("{APP}/0.log"), &log);
    sandbox.write("pods/shop_cart-0_uid1/proxy/0.log", cri(0..3));
    sandbox.write(
        "pods/shop_cart-01_uid2/app/0.log",
        log_of(&[(r#"{"level":"info"}"#, 4)]),
    );
    sandbox.break_output();
    let agent = sandbox.start();
    agent.wait_for_metric("spoolship_queue_depth_events output=\"out\"", 16);
    agent.wait_for_metric("spoolship_queue_depth_events output=\"alarms\"", 0);
    agent.interrupt_twice();
    let unread = cri_line(99, "stdout F", "not JSON");
    sandbox.append(&format!("{APP}/0.log"), &unread);

    let trace = explain(&sandbox, "shop/cart-0");
    let [app, proxy] = &trace["containers"].as_array().unwrap()[..] else {
        panic!("{trace}");
    };
    let file = json!({"name": "0.log", "readBytes": log.len(), "sizeBytes": log.len() + unread.len(), "isDeleted": false});
    assert_eq!(
        (&app["input"], &app["files"]),
        (&json!("in"), &json!([file]))
    );
    let expected = json!({
        "events": 19,
        "filtered": {"excludeLines": 5, "keepEmptyLines": 1},
        "outputs": [
            {"name": "out", "filtered": {"processors[1].drop": 3}, "unparsed": {"processors[0].parseJson": 1},
             "sent": {"out/info.ndjson": 7, "out/error.ndjson": 2, "(a field of the template is missing)": 1}},
            {"name": "alarms", "filtered": {"processors[1].drop": 3, "output.when": 8}, "unparsed": {},
             "sent": {"alarms.ndjson": 2}},
        ],
    });
    assert_eq!(app["trial"], expected);
    let passed_over = [
        &proxy["input"],
        &proxy["trial"],
        &proxy["files"][0]["readBytes"],
    ];
    assert_eq!(passed_over, [&Value::Null; 3]);
    let queued = |trace: &Value| [0, 1].map(|at| trace["outputs"][at]["queuedEvents"].clone());
    assert_eq!(queued(&trace), [0, 12]);
    assert!(trace["outputs"][1]["oldestEventAgeSeconds"].is_u64());

    sandbox.remove("pods/shop_cart-0_uid1");
    let deleted = explain(&sandbox, "shop/cart-0");
    assert_eq!(deleted["containers"][0]["files"][0]["isDeleted"], true);
    assert_eq!(queued(&deleted), [0, 12]);
    let stranger = explain(&sandbox, "shop/cart");
    assert_eq!(
        (&stranger["containers"], queued(&stranger)),
        (&json!([]), [0, 0].map(Value::from))
    );
}

#[test]
fn a_plain_file_with_a_name_like_a_pods_folder_is_not_the_pods() {
    let inputs = "[{name: in, files: {paths: ['logs/*.log', 'pods/*/*/*.log']}}]";
    let outputs = "[{name: out, giveUpAfter: 1s, file: {path: out/events.ndjson}}]";
    let sandbox = Sandbox::new(inputs, outputs);
    sandbox.write(&format!("{APP}/0.log"), cri(0..3));
    sandbox.write("logs/shop_cart-0_report.log", cri(10..15));
    sandbox.break_output();
    sandbox.run_once();
    let trace = explain(&sandbox, "shop/cart-0");
    assert_eq!(trace["outputs"][0]["deadLetters"], 3);
}

#[test]
fn it_counts_a_pods_dead_letters_and_refuses_what_is_no_pods_name() {
    let outputs = "[{name: out, giveUpAfter: 1s, file: {path: out/events.ndjson}}]";
    let sandbox = Sandbox::new(CONTAINERS, outputs);
    sandbox.write(&format!("{APP}/0.log"), cri(0..3));
    sandbox.write("pods/bank_cart-0_uid2/app/0.log", cri(0..5));
    sandbox.break_output();
    sandbox.run_once();
    let output = &explain(&sandbox, "shop/cart-0")["outputs"][0];
    assert_eq!([&output["deadLetters"], &output["queuedEvents"]], [3, 0]);
    assert!(
        output["lastRejection"]
            .as_str()
            .unwrap()
            .starts_with("gave_up: ")
    );

    for name in ["cart-0", "shop/", "shop/cart_0", "shop/../x"] {
        let refusal =
            sandbox.expect_exit(2, &format!("explain pipeline.yaml {name} --data-dir data"));
        assert!(stderr(&refusal).contains("write NAMESPACE/POD"));
    }
}
