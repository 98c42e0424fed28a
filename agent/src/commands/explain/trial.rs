//! Runs a container's latest events through the manifest's filters and processors, and sends nothing.

use std::cell::RefCell;
use std::io;

use prometheus::core::GenericCounter;
use prometheus::{IntCounterVec, Opts};
use spoolship_crds::explain::{
    Destination, OTHER_PLACES, OutputTrial, Tally, Trial, is_valid_topic,
};
use spoolship_crds::{Output, Processor, ProcessorKind, ShipperPipelineSpec};
use spoolship_spool::Frame;

use crate::error::Error;
use crate::input::tail::Sample;
use crate::output::{Layout, Records, TemplateSpec};
use crate::processor::Shaper;

const MAX_PLACES: usize = 8;
const NO_PLACE: &str = "(a field of the template is missing)";

/// Each frame with the indexes of its events that are still on their way.
type Survivors<'a> = Vec<(&'a Frame, Vec<u32>)>;

pub fn run(sample: &Sample, spec: &ShipperPipelineSpec) -> Result<Trial, Error> {
    let (mut trial, mut spooled) = (Trial::default(), Survivors::new());
    for frame in &sample.frames {
        let mut indexes = Vec::new();
        for (index, (_, event)) in (0..).zip(frame.events()) {
            trial.events += 1;
            match sample.objection(event.text, event.time_ns) {
                Some(field) => add(&mut trial.filtered, field, 1),
                None => indexes.push(index),
            }
        }
        spooled.push((frame, indexes));
    }
    for output in &spec.outputs {
        (trial.outputs).push(try_output(spooled.clone(), &spec.processors, output)?);
    }
    Ok(trial)
}

fn try_output(
    mut events: Survivors,
    shared: &[Processor],
    output: &Output,
) -> Result<OutputTrial, Error> {
    let mut trial = OutputTrial {
        name: output.name.clone(),
        ..OutputTrial::default()
    };
    // The chain does not say which step dropped an event, so it is cut short after each that can.
    for (step, shared, output) in chains_to_each_filter(shared, output) {
        let before = count(&events);
        shape(&mut events, shared, &output, "", |_| {})?;
        add(&mut trial.filtered, &step, before - count(&events));
    }
    let destination = Destination::of(output);
    let place = destination.place.map_or("", |(_, name)| name);
    trial.fallback_topic = destination.fallback_topic.map(String::from);
    trial.unparsed = shape(&mut events, shared, output, place, |place| {
        let place = match destination.fallback_topic {
            Some(_) => place.filter(|name| is_valid_topic(name)).unwrap_or(""),
            None => place.unwrap_or(NO_PLACE),
        };
        let has_room = trial.sent.len() < MAX_PLACES || trial.sent.contains_key(place);
        add(
            &mut trial.sent,
            if has_room { place } else { OTHER_PLACES },
            1,
        );
    })?;
    Ok(trial)
}

fn chains_to_each_filter<'a>(
    shared: &'a [Processor],
    output: &Output,
) -> Vec<(String, &'a [Processor], Output)> {
    let drops = |list: &[Processor]| -> Vec<usize> {
        let is_drop = |index: &usize| matches!(list[*index].kind(), Some(ProcessorKind::Drop));
        (0..list.len()).filter(is_drop).collect()
    };
    let cut = |has_condition: bool, processors: usize| Output {
        when: output.when.clone().filter(|_| has_condition),
        processors: output.processors[..processors].to_vec(),
        ..output.clone()
    };
    let mut chains = Vec::new();
    for index in drops(shared) {
        chains.push((
            format!("processors[{index}].drop"),
            &shared[..=index],
            cut(false, 0),
        ));
    }
    chains.push(("output.when".into(), shared, cut(true, 0)));
    for index in drops(&output.processors) {
        chains.push((
            format!("output.processors[{index}].drop"),
            shared,
            cut(true, index + 1),
        ));
    }
    chains
}

/// Keeps the events that pass, and shows `visit` the rendered `template` of each. Returns the
/// processors' failures.
fn shape(
    events: &mut Survivors,
    shared: &[Processor],
    output: &Output,
    template: &str,
    mut visit: impl FnMut(Option<&str>),
) -> Result<Tally, Error> {
    let layout = Layout {
        templates: vec![TemplateSpec::verbatim(template)],
        ..Layout::default()
    };
    let family = IntCounterVec::new(Opts::new("failures", "Failures."), &["processor"])?;
    let counters = RefCell::new(Vec::<(String, GenericCounter<_>)>::new());
    let counter = |label: &str| {
        let counter = family.with_label_values(&[label]);
        counters.borrow_mut().push((label.into(), counter.clone()));
        counter
    };
    let shaper = Shaper::new(shared, output, &layout, counter)
        .map_err(|error| Error::system("set up processors")(io::Error::other(error)))?;
    let mut records = Records::default();
    if let Some(mut shaper) = shaper {
        for (frame, indexes) in events {
            records.clear();
            shaper.encode(*frame, indexes, false, &mut records);
            records.iter().for_each(|record| visit(record.field(0)));
        }
    }
    let mut failures = Tally::new();
    for (label, counter) in counters.take() {
        add(&mut failures, &label, counter.get());
    }
    Ok(failures)
}

fn count(events: &Survivors) -> u64 {
    events.iter().map(|(_, indexes)| indexes.len() as u64).sum()
}

fn add(tally: &mut Tally, key: &str, count: u64) {
    if count > 0 {
        *tally.entry(key.into()).or_default() += count;
    }
}
