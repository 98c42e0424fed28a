//! A batch as the body of a bulk request, any run of whose documents is a valid body too.

use std::ops::Range;

use spoolship_crds::is_template;

use super::index;
use crate::event::json::{write_id, write_text};
use crate::output::{Receipt, Records};

const ACTION_BYTES: usize = 96;
/// A size limit below this refuses ordinary events, and so is no event's fault.
const PROBE_BYTES: usize = 4096;

pub struct Bulk {
    body: Vec<u8>,
    documents: Vec<Document>,
}

struct Document {
    /// Its place in the receipt.
    record: u32,
    /// The action line and the source line.
    lines: Range<usize>,
    /// Where the part of the action line ends that is the same for all of an index's documents.
    id_at: usize,
}

fn action_start(index: &str) -> Vec<u8> {
    let mut start = br#"{"create":{"_index":"#.to_vec();
    write_text(&mut start, index);
    start.extend_from_slice(br#","_id":""#);
    start
}

impl Bulk {
    /// Leaves out and rejects the records for which `index` gives no valid name.
    pub fn new(records: &Records, index: &str, receipt: &mut Receipt) -> Self {
        let count = records.count() as usize;
        let mut body = Vec::with_capacity(records.size_bytes() + count * ACTION_BYTES);
        let mut documents = Vec::with_capacity(count);
        let is_template = is_template(index);
        // Neighbours mostly share their index.
        let (mut rendered, mut start) = (None, Ok(action_start(index)));
        for (number, record) in (0..).zip(records.iter()) {
            if is_template && rendered.replace(record.field(0)) != Some(record.field(0)) {
                start = index::name(index, record.field(0)).map(|name| action_start(&name));
            }
            let begin = body.len();
            match &start {
                Ok(start) => body.extend_from_slice(start),
                Err(rejection) => {
                    receipt.reject(number, rejection.clone());
                    continue;
                }
            }
            let id_at = body.len();
            write_id(&mut body, record.id);
            body.extend_from_slice(b"\"}}\n");
            body.extend_from_slice(record.value);
            body.push(b'\n');
            documents.push(Document {
                record: number,
                lines: begin..body.len(),
                id_at,
            });
        }
        Self { body, documents }
    }

    pub fn count(&self) -> usize {
        self.documents.len()
    }

    pub fn record(&self, document: usize) -> u32 {
        self.documents[document].record
    }

    /// Equal for the documents of one index.
    pub fn index_key(&self, document: usize) -> &[u8] {
        let document = &self.documents[document];
        &self.body[document.lines.start..document.id_at]
    }

    pub fn body(&self, run: &Range<usize>) -> &[u8] {
        &self.body[self.documents[run.start].lines.start..self.documents[run.end - 1].lines.end]
    }

    /// The longest start of `run` within `max_bytes`, but at least one document.
    pub fn fitting(&self, run: Range<usize>, max_bytes: usize) -> Range<usize> {
        let documents = &self.documents[run.clone()];
        let begin = documents[0].lines.start;
        let count = documents.partition_point(|document| document.lines.end - begin <= max_bytes);
        run.start..run.start + count.max(1)
    }

    /// A request like this document's, but with an array for its source, which no index stores.
    pub fn probe(&self, document: usize) -> Vec<u8> {
        let mut body = self.index_key(document).to_vec();
        body.extend_from_slice(b"spoolship-probe\"}}\n[");
        body.resize(body.len() + PROBE_BYTES, b' ');
        body.extend_from_slice(b"]\n");
        body
    }
}
