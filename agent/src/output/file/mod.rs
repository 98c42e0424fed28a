//! Appends events to files, one JSON object a line, and syncs them before acknowledging.

mod name;
mod repair;
mod rotation;
mod writer;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use spoolship_crds::{FileOutput, TemplatePart, parse_template};

use super::{Failure, Fault, Layout, Output, Reason, Receipt, Records, Rejection, TemplateSpec};
use writer::Writer;

pub struct File {
    path: String,
    /// `None` for a path that is no template.
    template: Option<Vec<TemplatePart>>,
    writer: Writer,
}

/// The records that go to one file.
#[derive(Default)]
struct Group {
    indexes: Vec<u32>,
    lines: Vec<u8>,
}

impl File {
    pub fn new(spec: &FileOutput) -> Self {
        let parts = parse_template(&spec.path).unwrap_or_default();
        let (path, template) = match parts.as_slice() {
            [] => (spec.path.clone(), None),
            [TemplatePart::Literal(text)] => (text.clone(), None),
            _ => (spec.path.clone(), Some(parts)),
        };
        let max_files = spec.max_files.map(|most| most as usize);
        Self {
            path,
            template,
            writer: Writer::new(spec.max_size_bytes(), max_files),
        }
    }

    /// Whether an event has a say in the path's last segment.
    fn events_name_the_file(&self) -> bool {
        let from_the_end = self.template.iter().flatten().rev();
        from_the_end
            .take_while(|part| !matches!(part, TemplatePart::Literal(text) if text.contains('/')))
            .any(|part| matches!(part, TemplatePart::Field { .. }))
    }

    /// It names the template, since the path that it gave is an event's text.
    fn failure(&self, error: &io::Error) -> Failure {
        let message = format!("cannot write {}: {error}", self.path);
        Failure::new(Fault::Unavailable, message)
    }

    fn send_by_template(&mut self, records: &Records, receipt: &mut Receipt) {
        let mut groups = BTreeMap::<&str, Group>::new();
        for (index, record) in (0..).zip(records.iter()) {
            let Some(path) = record.field(0) else {
                let detail = format!("a field of the path {} is missing or too long", self.path);
                receipt.reject(index, Rejection::new(Reason::Invalid, &detail));
                continue;
            };
            let group = groups.entry(path).or_default();
            group.indexes.push(index);
            group.lines.extend_from_slice(record.value);
            group.lines.push(b'\n');
        }
        for (path, Group { indexes, lines }) in groups {
            let Err(stop) = self.writer.append(&name::shorten(path), &lines) else {
                continue;
            };
            let unwritten = indexes.into_iter().skip(stop.lines_written);
            if stop.error.kind() == io::ErrorKind::IsADirectory && self.events_name_the_file() {
                let rejection = Rejection::new(Reason::Invalid, &format!("{path} is a folder"));
                unwritten.for_each(|index| receipt.reject(index, rejection.clone()));
            } else {
                receipt.retry(unwritten, &self.failure(&stop.error));
            }
        }
    }
}

impl Output for File {
    fn layout(&self) -> Layout {
        let template = self.template.as_ref().map(|_| TemplateSpec {
            text: self.path.clone(),
            escape: name::escape,
        });
        Layout {
            templates: template.into_iter().collect(),
            ..Layout::default()
        }
    }

    fn send(&mut self, records: &Records, mut receipt: Receipt) {
        if self.template.is_some() {
            self.send_by_template(records, &mut receipt);
        } else if let Err(stop) = self.writer.append(Path::new(&self.path), records.lines()) {
            let unwritten = stop.lines_written as u32..records.count();
            receipt.retry(unwritten, &self.failure(&stop.error));
        }
        receipt.complete();
    }
}
