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

    /// For each segment of the path, whether an event has a say in it.
    fn segments_from_events(&self) -> Vec<bool> {
        let texts = self.template.iter().flatten().map(|part| match part {
            TemplatePart::Literal(text) | TemplatePart::Date(text) => text.as_str(),
            TemplatePart::Field { .. } => "\0",
        });
        let shape: String = texts.collect();
        shape.split('/').map(|text| text.contains('\0')).collect()
    }

    /// Set if the event's own text names a folder where a file must be, or the other way round.
    fn rejection(&self, path: &str, error: &io::Error) -> Option<Rejection> {
        let (path, what) = match error.kind() {
            io::ErrorKind::IsADirectory => (path, "a folder"),
            io::ErrorKind::NotADirectory => {
                let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
                let is_other = |f: &&str| name::shorten(f).metadata().is_ok_and(|m| !m.is_dir());
                (folders.find(is_other)?, "not a folder")
            }
            _ => return None,
        };
        let is_from_event = *self.segments_from_events().get(path.matches('/').count())?;
        is_from_event.then(|| Rejection::new(Reason::Invalid, &format!("{path} is {what}")))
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
            if let Some(rejection) = self.rejection(path, &stop.error) {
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
