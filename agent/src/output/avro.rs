//! Encodes events as Avro on their way to another output, which sees only those that fit.

use std::collections::VecDeque;

use super::{Layout, Output, Reason, Receipt, Records, Rejection};
use crate::avro::{Encoder, SchemaWatch, WriterSchema};

pub struct Avro<O> {
    inner: O,
    schema: SchemaWatch,
    encoder: Encoder,
    /// The sends that came before the registry's first answer.
    waiting: VecDeque<(Records, Receipt)>,
}

impl<O: Output> Avro<O> {
    pub fn new(inner: O, schema: SchemaWatch) -> Self {
        Self {
            inner,
            schema,
            encoder: Encoder::default(),
            waiting: VecDeque::new(),
        }
    }

    fn pass_on(&mut self, schema: &WriterSchema, events: &Records, mut receipt: Receipt) {
        let (records, misfits) = events.recode(|event, out| {
            let written = schema.write(&mut self.encoder, event, out);
            written.map_err(|detail| Rejection::new(Reason::Mapping, &detail))
        });
        receipt.leave_out(misfits);
        match records.count() {
            0 => receipt.complete(),
            _ => self.inner.send(&records, receipt),
        }
    }

    fn release_waiting(&mut self) {
        let Some(schema) = self.schema.current() else {
            return;
        };
        while let Some((events, receipt)) = self.waiting.pop_front() {
            match &schema {
                Ok(schema) => self.pass_on(schema, &events, receipt),
                Err(failure) => receipt.retry_all(failure),
            }
        }
    }
}

impl<O: Output> Output for Avro<O> {
    fn layout(&self) -> Layout {
        self.inner.layout()
    }

    fn default_in_flight(&self) -> usize {
        self.inner.default_in_flight()
    }

    fn send(&mut self, events: &Records, receipt: Receipt) {
        match self.schema.current() {
            Some(Ok(schema)) if self.waiting.is_empty() => self.pass_on(&schema, events, receipt),
            _ => {
                self.waiting.push_back((events.clone(), receipt));
                self.release_waiting();
            }
        }
    }

    fn tend(&mut self) {
        self.release_waiting();
        self.inner.tend();
    }

    fn abandon(&mut self) {
        self.waiting.clear();
        self.inner.abandon();
    }
}
