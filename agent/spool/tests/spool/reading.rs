//! How much is read at the start, and how much one frame holds.

use spoolship_spool::{BatchBuilder, Commit, Entry, Error, Event, MAX_ITEM_BYTES, Options};

use crate::rig::{KIB, LINE_BYTES, Rig, options};

const SEGMENT_HEADER_BYTES: u64 = 88;

/// The bytes read, beyond segment headers, until depth and age are known after a kill.
fn read_to_start(segments: u64) -> u64 {
    let options = Options {
        segment_bytes: 24 * KIB,
        ..Options::new(64 << 20, vec!["out".into()])
    };
    let mut rig = Rig::new(options.clone());
    for first in (0..segments * 700).step_by(350) {
        rig.now_ns += 1;
        rig.store(first..first + 350, 350);
        rig.upkeep();
    }
    assert_eq!(rig.disk.image().segments().len() as u64, segments);
    let rig = Rig::open(rig.disk.image(), options);
    let monitor = rig.spool.monitor();
    let backlog = monitor.backlog("out").unwrap();
    assert_eq!(backlog.events, segments * 700);
    assert_eq!(backlog.bytes, segments * 700 * LINE_BYTES);
    assert_eq!(
        monitor.oldest_event_age("out", 1000).unwrap().as_nanos(),
        999
    );
    rig.disk.state().bytes_read - segments * SEGMENT_HEADER_BYTES
}

#[test]
fn a_start_reads_one_header_for_each_segment_and_a_fixed_amount() {
    let (small, large) = (read_to_start(3), read_to_start(100));
    // The last frames compress a little differently.
    assert!(large < small + KIB, "{small} grew to {large}");
}

fn text(text: &[u8]) -> Event<'_> {
    Event {
        text,
        ..Event::default()
    }
}

#[test]
fn a_frame_holds_at_most_256_kib_of_text_or_one_larger_event() {
    let mut sizes = vec![1000; 600];
    sizes.extend([256 << 10, 1, 300 << 10, 0, 200 << 10, 100 << 10]);
    let mut builder = BatchBuilder::new().unwrap();
    for size in &sizes {
        builder.push(text(&vec![b'x'; *size])).unwrap();
    }
    let mut rig = Rig::new(options(&["out"]));
    let outcome = rig.spool.commit(&[builder.finish().unwrap()], 0).unwrap();
    assert_eq!(outcome, Commit::Stored);
    let mut reader = rig.spool.reader("out").unwrap();
    let mut found = Vec::new();
    while let Some(Entry::Events(frame)) = reader.read().unwrap() {
        let lens: Vec<_> = frame.events().map(|(_, e)| e.text.len()).collect();
        assert!(lens.len() == 1 || lens.iter().sum::<usize>() <= 256 << 10);
        found.extend(lens);
    }
    assert_eq!(found, sizes);
}

#[test]
fn an_item_past_the_limit_is_refused_and_the_batch_goes_on() {
    let huge = vec![0; MAX_ITEM_BYTES + 1];
    let mut builder = BatchBuilder::new().unwrap();
    let refusals = [
        builder.push(text(&huge)),
        builder.set_source(&huge),
        builder.set_position(b"", huge),
    ];
    assert!((refusals.iter()).all(|r| matches!(r, Err(Error::TooLarge { .. }))));
    builder.push(text(b"fine")).unwrap();
    assert_eq!(builder.finish().unwrap().event_count(), 1);
}
