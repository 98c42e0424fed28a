//! Chooses each record's topic and lane.

use std::time::Instant;

use spoolship_crds::KafkaOutput;

use super::clients::Lane;
use super::isolation::{BatchSize, Doubt, Suspects};
use super::shape::Shape;
use super::topics::{Obstacle, Route, Topics};
use crate::output::Record;

/// All that the output has learnt from refusals.
pub struct Router {
    pub topics: Topics,
    pub batch_size: BatchSize,
    pub suspects: Suspects,
    pub doubt: Doubt,
}

#[derive(Clone, Copy)]
pub struct Way<'a> {
    pub topic: &'a str,
    pub lane: Lane,
    pub is_test: bool,
    /// Set if the topic is the fallback.
    pub obstacle: Option<Obstacle>,
}

impl Router {
    pub fn new(spec: &KafkaOutput) -> Self {
        let now = Instant::now();
        Self {
            topics: Topics::new(now),
            batch_size: BatchSize::of(spec, now),
            suspects: Suspects::default(),
            doubt: Doubt::default(),
        }
    }

    /// `None` until the cluster has said whether the record's topic exists.
    pub fn way<'a>(&self, record: &Record<'a>, shape: &'a Shape, now: Instant) -> Option<Way<'a>> {
        let (topic, route) = match shape.own_topic(record) {
            Some(name) => (name, self.topics.route(name, now)),
            None if shape.has_topic_template() => ("", Route::Fallback(Obstacle::Invalid)),
            None => (shape.fixed_topic.as_str(), Route::Own),
        };
        let (topic, obstacle) = match route {
            Route::Undecided => return None,
            Route::Fallback(why) => (shape.fixed_topic.as_str(), Some(why)),
            Route::Own | Route::Test => (topic, None),
        };
        let is_test = route == Route::Test;
        let is_alone = is_test
            || shape.size_bytes(record) > self.batch_size.largest_record_bytes()
            || self.suspects.includes(record.id);
        Some(Way {
            topic,
            lane: if is_alone { Lane::Alone } else { Lane::Batched },
            is_test,
            obstacle,
        })
    }
}
