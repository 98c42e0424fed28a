//! What a sender hears while its events cannot be spooled or delivered.

use super::*;

const UNACKNOWLEDGED: &str = "spoolship_input_unacknowledged_bytes";
const DELIVERED: &str = "acknowledge: Delivered";

/// Text that hardly compresses.
fn noise(rng: &mut fastrand::Rng, bytes: usize) -> String {
    (0..bytes).map(|_| rng.alphanumeric()).collect()
}

#[test]
fn keepalives_come_until_delivery_and_outlast_the_timeout() {
    let shared = "acknowledge: Delivered, maxUnacknowledged: 64Ki";
    let (sandbox, address) = listening("timeout: 1s", shared, "");
    sandbox.break_output();
    let agent = sandbox.start();
    let mut first = Sender::connect(&address);
    first.send(&window(0..3000));
    first.expect_keepalives();
    // This one waits for the bound, and not for delivery.
    let mut second = Sender::connect(&address);
    second.send(&window(3000..3100));
    second.expect_keepalives();
    assert!((1.0..3000.0).contains(&agent.metric(SPOOLED)));
    // Nothing reads its connection, so only the keepalives can find that it has gone.
    let (held_bytes, mut leaver) = (agent.metric(BUFFER), Sender::connect(&address));
    leaver.send(&window(4000..4100));
    leaver.expect_keepalives();
    assert!(agent.metric(BUFFER) > held_bytes);
    drop(leaver);
    agent.wait_for_metric(BUFFER, held_bytes as usize);
    sandbox.mend_output();
    first.await_ack(3000);
    second.await_ack(100);
    assert_eq!(sandbox.events().len(), 3100);
}

#[test]
fn a_full_spool_gives_keepalives_and_forgets_a_sender_that_leaves() {
    let spool = "spool: {maxSize: 8Mi, minFreeSpace: 0, whenFull: DropNewest}";
    let (sandbox, address) = listening("", "", spool);
    sandbox.break_output();
    let agent = sandbox.start();
    let text = noise(&mut fastrand::Rng::with_seed(1), 200_000);
    let filler = window_of(&[&format!(r#"{{"message":"{text}"}}"#)]);
    let (mut sender, mut sent) = (Sender::connect(&address), 0);
    let is_blocked = || agent.metric("spoolship_queue_blocked_seconds_total") > 0.0;
    'filling: loop {
        sender.send(&filler);
        sent += 1;
        while sender.any_ack().unwrap() == 0 {
            if is_blocked() {
                break 'filling;
            }
        }
    }
    let waiting_bytes = agent.metric(UNACKNOWLEDGED);
    let mut leaver = Sender::connect(&address);
    leaver.send(&window(0..5));
    leaver.expect_keepalives();
    assert!(agent.metric(UNACKNOWLEDGED) > waiting_bytes);
    leaver.0.shutdown(std::net::Shutdown::Write).unwrap();
    leaver.expect_close();

    sandbox.mend_output();
    assert_eq!(sender.ack(), 1);
    sender.send(&window(5..6));
    assert_eq!(sender.ack(), 1);
    let mut expected = vec![text; sent];
    expected.extend(numbered(5..6));
    agent.wait_for_metric("spoolship_output_delivered_events_total", sent + 1);
    assert!(sandbox.messages() == expected);
}

#[test]
fn a_stopping_agent_acknowledges_nothing_that_is_undelivered() {
    let (sandbox, address) = listening("", DELIVERED, "");
    sandbox.break_output();
    let agent = sandbox.start();
    let mut sender = Sender::connect(&address);
    sender.send(&window(0..5));
    agent.wait_for_metric(SPOOLED, 5);
    agent.interrupt_twice();
    sender.expect_close();
}

#[test]
fn what_the_spool_discards_is_never_acknowledged() {
    let (sandbox, address) = listening("", "", "");
    let beats = input(&address, "", DELIVERED);
    let inputs = format!("[{beats}, {{name: logs, files: {{paths: ['logs/*.log']}}}}]");
    let spool = "spool: {maxSize: 8Mi, minFreeSpace: 0, whenFull: DropOldest}";
    sandbox.configure(&inputs, TO_FILE, spool);
    sandbox.break_output();
    // More than the output reads ahead, so that it never holds the sender's events.
    sandbox.write("logs/a.log", plain(&["x".repeat(100_000)]).repeat(120));
    let agent = sandbox.start();
    agent.wait_for_metric(SPOOLED, 120);
    let mut sender = Sender::connect(&address);
    sender.send(&window(0..5));
    agent.wait_for_metric(SPOOLED, 125);
    let mut rng = fastrand::Rng::with_seed(1);
    let lines: Vec<_> = (0..140).map(|_| noise(&mut rng, 100_000)).collect();
    sandbox.append("logs/a.log", plain(&lines));
    agent.wait_for_metric(SPOOLED, 265);
    sandbox.mend_output();
    sender.expect_close();
    assert_eq!(agent.metric(&closed("discarded")), 1.0);
}
