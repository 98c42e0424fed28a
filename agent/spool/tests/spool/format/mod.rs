//! The format's document is enough to read a spool: two readers find the same in it.

mod reader;

use std::ops::Range;

use fastrand::Rng;
use spoolship_spool::{Batch, BatchBuilder, Entry, Event, Loss, Options, Spool};

use crate::disk::Image;
use crate::rig::{Rig, line, options};

/// Where the frames of an undamaged segment lie.
pub fn frame_spans(segment: &[u8]) -> Vec<Range<usize>> {
    let span = |start: usize| {
        let header = segment.get(start..start + 88)?;
        Some(start..start + 88 + reader::u32_at(header, 56) + reader::u32_at(header, 64))
    };
    std::iter::successors(span(88), |last| span(last.end)).collect()
}

fn varied_batch(rng: &mut Rng) -> Batch {
    let mut builder = BatchBuilder::new().unwrap();
    for _ in 0..rng.u8(..4) {
        builder.set_source(&line(rng.u64(..2))).unwrap();
        let large = rng.u8(..12) == 0;
        let event = Event {
            text: &line(rng.u64(..)).repeat(if large { 5500 } else { rng.usize(..2) }),
            time_ns: rng.i64(..),
            flags: rng.u64(..),
            attributes: &line(0)[..rng.usize(..3)],
        };
        builder.push(event).unwrap();
    }
    let (key, events) = ([rng.u8(..4)], rng.u64(..999));
    match rng.u8(..4) {
        0 => builder.remove_position(&key).unwrap(),
        1 => builder.record_loss("input", Loss { events, bytes: 7 }),
        _ => builder.set_position(&key, line(events)).unwrap(),
    }
    builder.finish().unwrap()
}

fn backlog(spool: &Spool, output: &str) -> Vec<reader::Event> {
    let mut reader = spool.reader(output).unwrap();
    let mut events = Vec::new();
    while let Some(entry) = reader.read().unwrap() {
        let Entry::Events(frame) = entry else {
            continue;
        };
        for (sequence, (source, event)) in (frame.start.sequence..).zip(frame.events()) {
            events.push(reader::Event {
                id: (frame.run_id, sequence),
                commit_time: frame.commit_time_ns,
                source: frame.sources().nth(source).unwrap().to_vec(),
                flags: event.flags,
                time: event.time_ns,
                attributes: event.attributes.to_vec(),
                text: event.text.to_vec(),
            });
        }
    }
    events
}

/// Returns the number of events that both found.
fn compare(image: Image) -> usize {
    let files = image.names().into_iter();
    let independent = reader::read(&files.map(|n| (n.clone(), image.bytes(&n))).collect());
    let options = Options {
        whole_pipeline: false,
        ..options(&[])
    };
    let spool = Rig::open(image, options).spool;
    let losses = spool.monitor().usage().losses.into_iter();
    let outputs = ["kept", "removed"].into_iter();
    let own = reader::Contents {
        losses: losses.map(|(r, l)| (r, (l.events, l.bytes))).collect(),
        positions: (spool.positions().map(|(k, v)| (k.to_vec(), v.to_vec()))).collect(),
        backlogs: outputs.map(|o| (o.into(), backlog(&spool, o))).collect(),
    };
    assert!(independent == own, "the readers disagree");
    own.backlogs.values().map(Vec::len).sum()
}

fn flip_a_segment_byte(image: &mut Image, rng: &mut Rng) {
    if let Some(name) = rng.choice(image.segments()) {
        image.edit(&name, |bytes| {
            let index = rng.usize(..=bytes.len());
            bytes.iter_mut().skip(index).take(1).for_each(|b| *b ^= 4);
        });
    }
}

#[test]
fn a_reader_that_follows_the_document_agrees_after_power_cuts_and_damage() {
    let mut events = 0;
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        let mut rig = Rig::new(options(&["kept", "removed"]));
        for round in 0..12 {
            if round % 6 == 0 {
                let mut image = rig.close();
                flip_a_segment_byte(&mut image, rng);
                rig = Rig::open(image, options(&["kept", "removed"][..2 - round / 6]));
            }
            let batches = [varied_batch(rng), varied_batch(rng)];
            let (_, images) = (rig.disk).record(|| rig.spool.commit(&batches, rng.i64(..)));
            for mut image in images.into_iter().rev().take(3) {
                image.cut_power(rng);
                if rng.bool() {
                    flip_a_segment_byte(&mut image, rng);
                }
                events += compare(image);
            }
            let mut reader = rig.spool.reader(["kept", "removed"][round % 2]).unwrap();
            match reader.read().unwrap() {
                Some(Entry::Events(frame)) => reader.acknowledge(frame.mark_before(2)),
                Some(Entry::Gap { end }) => reader.acknowledge(end),
                None => {}
            }
            if rng.bool() {
                rig.upkeep();
            }
        }
    }
    assert!(events > 1000, "only {events} events were compared");
}
