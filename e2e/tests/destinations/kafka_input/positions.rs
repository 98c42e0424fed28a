//! Where reading starts, and offsets that hold no record.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use spoolship_e2e::kafka::cluster::Cluster;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::standalone::Standalone;

use super::*;
use crate::Test;

#[rustfmt::skip]
pub const TESTS: &[Test] = &[
    ("a_start_counts_only_without_a_committed_offset", starts),
    ("a_start_at_the_end_outlives_a_kill", end),
    ("a_pattern_takes_new_topics_from_their_beginning", pattern),
    ("transactions_leave_no_aborted_record_and_no_lag", transactions),
    ("an_offset_out_of_range_is_never_a_silent_jump", out_of_range),
];

fn starts(lab: &Lab) -> Result<()> {
    Cluster::start(lab)?.create_topic("in-starts", 2, &[])?;
    let sender = Sender::new("in-starts", 2, &[])?;
    let ago = |minutes| Timestamp::now() - SignedDuration::from_mins(minutes);
    sender.send_at(0..10, Some(ago(20).as_millisecond()))?;
    sender.send_at(10..19, Some(ago(10).as_millisecond()))?;
    let at =
        |partition, offset| json!({"topic": "in-starts", "partition": partition, "offset": offset});
    let cases: [(Value, Vec<u64>); 6] = [
        (json!({"group": "a"}), (0..19).collect()),
        (
            json!({"group": "b", "startTime": ago(15).to_string()}),
            (10..19).collect(),
        ),
        (
            json!({"group": "c", "startTime": ago(5).to_string()}),
            vec![],
        ),
        (
            json!({"group": "d", "startAt": "End", "startOffsets": [at(1, 7)]}),
            vec![15, 17],
        ),
        (
            json!({"group": "e", "startOffsets": [at(0, 9), at(1, 999)]}),
            vec![18],
        ),
        (json!({"group": "c", "startOffsets": [at(0, 0)]}), vec![]),
    ];
    for (settings, expected) in cases {
        Standalone::run(|pipeline| {
            configure(pipeline, input("in-starts", settings.clone()))?;
            run_once(pipeline)?;
            check_numbers(&events(pipeline)?, expected).with_context(|| settings.to_string())
        })?;
    }
    Ok(())
}

fn end(lab: &Lab) -> Result<()> {
    Cluster::start(lab)?.create_topic("in-end", 2, &[])?;
    let sender = Sender::new("in-end", 2, &[])?;
    sender.send(0..10)?;
    Standalone::run(|pipeline| {
        configure(pipeline, input("in-end", json!({"startAt": "End"})))?;
        let agent = pipeline.start()?;
        await_status(&agent, LAG, 0)?;
        drop(agent);
        sender.send(10..20)?;
        run_once(pipeline)?;
        check_numbers(&events(pipeline)?, 10..20)
    })
}

fn pattern(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    let create = |topic: &str, numbers| {
        cluster.create_topic(topic, 1, &[])?;
        let sender = Sender::new(topic, 1, &[])?;
        sender.send(numbers).map(|()| sender)
    };
    let old = create("in-match-1", 100..105)?;
    let near_miss = create("in-match-1x", 200..205)?;
    let properties =
        json!({"topic.metadata.refresh.interval.ms": "1000", "heartbeat.interval.ms": "300"});
    let settings = json!({
        "topics": null, "topicPattern": r"in-match-\d+|_.*", "startAt": "End", "properties": properties,
    });
    Standalone::run(|pipeline| {
        configure(pipeline, input("in-match", settings))?;
        let agent = pipeline.start()?;
        let status = await_status(&agent, LAG, 0)?;
        ensure!(status.number(PARTITIONS)? == 1, "{}", status.0);
        near_miss.send(205..210)?;
        old.send(0..5)?;
        create("in-match-22", 5..10)?;
        await_delivered(&agent, 10)?;
        check_numbers(&events(pipeline)?, 0..10)
    })
}

fn transactions(lab: &Lab) -> Result<()> {
    Cluster::start(lab)?.create_topic("in-transactions", 2, &[])?;
    let sender = Sender::new("in-transactions", 2, &[("transactional.id", "in")])?;
    let producer = &sender.producer;
    producer.init_transactions(TIMEOUT)?;
    let transact = |numbers, commits| -> Result<()> {
        producer.begin_transaction()?;
        sender.send(numbers)?;
        Ok(match commits {
            true => producer.commit_transaction(TIMEOUT),
            false => producer.abort_transaction(TIMEOUT),
        }?)
    };
    transact(0..10, true)?;
    transact(100..110, false)?;
    // A transaction begins only once the markers of the last are written. This one stays open.
    producer.begin_transaction()?;
    sender.send(10..20)?;
    Standalone::run(|pipeline| {
        configure(pipeline, input("in-transactions", json!({})))?;
        run_once(pipeline)?;
        check_numbers(&events(pipeline)?, 0..10)?;
        let agent = pipeline.start()?;
        producer.commit_transaction(TIMEOUT)?;
        await_delivered(&agent, 10)?;
        check_numbers(&events(pipeline)?, 0..20)
    })
}

fn out_of_range(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    cluster.create_topic("in-range", 2, &[])?;
    let sender = Sender::new("in-range", 2, &[])?;
    Standalone::run(|pipeline| {
        configure(pipeline, input("in-range", json!({})))?;
        sender.send(0..4)?;
        run_once(pipeline)?;
        sender.send(4..20)?;
        // Of partition 0, that is the numbers up to 8.
        cluster.delete_records("in-range", 0, 5)?;
        let agent = pipeline.start()?;
        ensure!(await_delivered(&agent, 13)?.lost("expired_unread")? == 3);
        ensure!(
            agent
                .all_it_says()?
                .contains("3 offsets of partition 0 of topic in-range")
        );
        agent.stop()?;
        ensure!(pipeline.spool_status()?.lost("expired_unread")? == 3);
        let kept = (0..20).filter(|number| ![4, 6, 8].contains(number));
        check_numbers(&events(pipeline)?, kept.clone())?;

        // An offset past the end, as a recreated topic leaves it.
        cluster.set_group_offset("in-range", "in-range", 1, 1000)?;
        fs::remove_dir_all(pipeline.path("out"))?;
        run_once(pipeline)?;
        check_numbers(&events(pipeline)?, kept.filter(|number| number % 2 == 1))
    })
}
