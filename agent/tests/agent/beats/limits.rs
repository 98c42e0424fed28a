//! Senders that are foreign, broken, too large, idle or slow.

use std::io::Write;

use super::*;

/// Bytes, the metric's reason, and the log's words.
fn refusals() -> Vec<(Vec<u8>, &'static str, &'static str)> {
    let in_window = |count, frames: &[u8]| [&opening(count), frames].concat();
    let mut bad_checksum = window(0..1);
    *bad_checksum.last_mut().unwrap() ^= 1;
    let (one, zlib) = (events(1, 0..1), &compressed(&events(1, 0..1))[6..]);
    let resized = |length: usize| {
        let frame = [&header("2C", &[length as u32]), zlib, b"?"].concat();
        in_window(1, &frame)
    };
    let bomb = [event(1, &" ".repeat(600)), event(2, &" ".repeat(600))].concat();
    let (foreign, size, bad) = ("other_protocol", "frame_too_large", "malformed");
    vec![
        (header("1W", &[1]), foreign, "Lumberjack v1"),
        (b"POST /_bulk HTTP/1.1\r\n".into(), foreign, "HTTP"),
        (b"\x16\x03\x01".into(), foreign, "TLS to a plain port"),
        (b"20".into(), foreign, "does not speak"),
        (opening(11), "window_too_large", "maxWindowEvents is 10"),
        (
            in_window(1, &header("2J", &[1, u32::MAX])),
            size,
            "maxFrameSize is 1024",
        ),
        (in_window(1, &header("2C", &[1025])), size, "1025 bytes"),
        (in_window(2, &compressed(&bomb)), size, "inflates to over"),
        (
            in_window(1, &compressed(&compressed(&one))),
            bad,
            "inside another",
        ),
        (bad_checksum, bad, "intact zlib"),
        (resized(zlib.len() - 1), bad, "intact zlib"),
        (resized(zlib.len() + 1), bad, "intact zlib"),
        (in_window(1, &compressed(&one[..12])), bad, "mid-event"),
        (
            in_window(1, &compressed(&events(1, 0..2))),
            bad,
            "no window",
        ),
        (one.clone(), bad, "no window"),
        (in_window(1, &opening(1)), bad, "window inside"),
        (in_window(2, &one.repeat(2)), bad, "do not rise"),
        (in_window(1, b"2D"), bad, "unknown type"),
    ]
}

#[test]
fn each_refusal_is_named_and_counted_and_spools_nothing() {
    // The log repeats no reason so soon, so each case has an agent of its own.
    let (sandbox, address) = listening("maxWindowEvents: 10, maxFrameSize: 1Ki", "", "");
    for (bytes, reason, words) in refusals() {
        let agent = sandbox.start();
        let mut sender = Sender::connect(&address);
        sender.send(&bytes);
        sender.expect_close();
        wait_until(words, || agent.log().contains(words));
        let metrics = [&closed(reason), SPOOLED, BUFFER].map(|name| agent.metric(name));
        assert_eq!(metrics, [1.0, 0.0, 0.0], "{words}");
    }
}

#[test]
fn windows_before_a_refused_one_are_still_acknowledged() {
    let (sandbox, address) = listening("maxWindowEvents: 10", "", "");
    let _agent = sandbox.start();
    let mut sender = Sender::connect(&address);
    sender.send(&[window(0..10), window(10..21)].concat());
    assert_eq!(sender.ack(), 10);
    sender.expect_close();
    sandbox.wait_for_messages(&numbered(0..10));
}

#[test]
fn idle_and_dripping_senders_are_hung_up_on() {
    let (sandbox, address) = listening("timeout: 1s", "", "");
    let agent = sandbox.start();
    let [mut silent, mut stuck, mut dripping] = [(); 3].map(|()| Sender::connect(&address));
    stuck.send(b"2W");
    dripping.send(&[opening(1), header("2J", &[1, 100_000])].concat());
    wait_until("the drip is cut off", || dripping.0.write(b" ").is_err());
    silent.expect_close();
    stuck.expect_close();
    let metrics = [&closed("idle"), &closed("slow"), BUFFER].map(|name| agent.metric(name));
    assert_eq!(metrics, [2.0, 1.0, 0.0]);
}

#[test]
fn an_idle_connection_gives_its_place_to_a_waiting_one() {
    let (sandbox, address) = listening("timeout: 1h, maxConnections: 1", "", "");
    let _agent = sandbox.start();
    let [mut idle, mut sender] = [(); 2].map(|()| Sender::connect(&address));
    sender.send(&window(0..1));
    assert_eq!(sender.ack(), 1);
    idle.expect_close();
}

#[test]
fn stalled_windows_fill_the_buffer_and_then_give_way() {
    let (sandbox, address) = listening("timeout: 1h", "", "");
    let agent = sandbox.start();
    let stall = |_| {
        let mut sender = Sender::connect(&address);
        sender.send(&[opening(1), header("2J", &[1, 8 << 20])].concat());
        sender
    };
    let _stalled: Vec<_> = (0..100).map(stall).collect();
    agent.wait_for_metric(BUFFER, 20 << 20);
    let mut sender = Sender::connect(&address);
    sender.send(&window(0..1));
    assert_eq!(sender.ack(), 1);
    assert!(agent.metric(&closed("slow")) > 0.0);
}

#[test]
fn large_events_that_together_exceed_the_buffer_take_turns() {
    let (sandbox, address) = listening("", "", "");
    let agent = sandbox.start();
    let bytes = window_of(&[&"x".repeat(7 << 20)]);
    let (start, rest) = bytes.split_at(300 << 10);
    let mut senders = [(); 3].map(|()| Sender::connect(&address));
    senders.iter_mut().for_each(|sender| sender.send(start));
    agent.wait_for_metric(BUFFER, 3 * (320 << 10) + 2 * (7 << 20));
    std::thread::scope(|scope| {
        for mut sender in senders {
            scope.spawn(move || {
                sender.send(rest);
                assert_eq!(sender.ack(), 1);
            });
        }
    });
    assert_eq!(agent.metric(SPOOLED), 3.0);
}

#[test]
fn a_sender_that_never_reads_is_hung_up_on() {
    let (sandbox, address) = listening("", "", "");
    let agent = sandbox.start();
    let (mut sender, windows) = (Sender::connect(&address), opening(0).repeat(10_000));
    while sender.0.write_all(&windows).is_ok() {}
    assert_eq!(agent.metric(&closed("acks_unread")), 1.0);
}
