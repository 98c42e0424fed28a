//! One batch on its way: split as far as it must be, and taken to the next host when one fails.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use flate2::Compression;

use super::answer::Answer;
use super::bulk::Bulk;
use super::client::{Client, Request};
use super::hosts::{Hosts, Lease};
use super::items::{Item, Verdict};
use crate::output::{Failure, Fault, Receipt};

pub struct Upload {
    bulk: Bulk,
    receipt: Receipt,
    client: Arc<Client>,
    /// The documents before this one have their outcomes.
    next: usize,
}

/// A host gave no results for a request.
struct Setback {
    failure: Failure,
    retry_after: Duration,
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self {
            failure,
            retry_after: Duration::ZERO,
        }
    }
}

fn items_of(answer: &Answer, host: &Lease, documents: usize) -> Result<Vec<Item>, Setback> {
    let items = answer.items(host.url(), documents);
    items.map_err(|failure| Setback {
        failure,
        retry_after: answer.retry_after,
    })
}

impl Upload {
    pub fn new(bulk: Bulk, receipt: Receipt, client: Arc<Client>) -> Self {
        Self {
            bulk,
            receipt,
            client,
            next: 0,
        }
    }

    pub fn run(mut self, hosts: &Arc<Hosts>) {
        let result = self.try_hosts(hosts);
        // The error of an interrupted request would hide the timeout that caused it.
        if self.client.is_abandoned() {
            return;
        }
        if let Err(failure) = result {
            let rest = (self.next..self.bulk.count()).map(|document| self.bulk.record(document));
            self.receipt.retry(rest, &failure);
        }
        self.receipt.complete();
    }

    fn try_hosts(&mut self, hosts: &Arc<Hosts>) -> Result<(), Failure> {
        let mut host = hosts.healthy(&[]).map_or_else(|| hosts.last_resort(), Ok)?;
        let (mut tried, mut refusal) = (Vec::new(), None);
        while let Err(mut setback) = self.send_rest(&host) {
            if self.client.is_abandoned() {
                setback.failure.fault = Fault::Timeout;
                host.set_aside(&setback.failure, Duration::ZERO);
                return Err(setback.failure);
            }
            host.set_aside(&setback.failure, setback.retry_after);
            tried.push(host.number);
            // What a live host said is more use than the silence of a dead one.
            if !matches!(setback.failure.fault, Fault::Connection | Fault::Timeout) {
                refusal = Some(setback.failure.clone());
            }
            let Some(next) = hosts.healthy(&tried) else {
                return Err(refusal.unwrap_or(setback.failure));
            };
            host = next;
            self.receipt.keep_alive();
        }
        Ok(())
    }

    /// Halves a request that is refused whole, until the document at fault is alone.
    fn send_rest(&mut self, host: &Lease) -> Result<(), Setback> {
        let mut max_bytes = host.max_request_bytes();
        // Where the runs end that are still to be sent, the nearest last.
        let mut ends = vec![self.bulk.count()];
        let mut probed_for = None;
        while let Some(&end) = ends.last() {
            if self.next == end {
                ends.pop();
                continue;
            }
            let run = self.bulk.fitting(self.next..end, max_bytes);
            let bytes = self.bulk.body(&run).len();
            let answer = self.post(host, self.bulk.body(&run), run.len(), Compression::fast())?;
            if !answer.may_blame_a_document() {
                let items = items_of(&answer, host, run.len())?;
                self.settle(&run, &items);
            } else if run.len() > 1 {
                match answer.status {
                    413 => max_bytes = bytes / 2,
                    _ => ends.push(run.start + run.len() / 2),
                }
                continue;
            } else if probed_for.replace(run.start) != Some(run.start) {
                // The host may have begun to refuse everything since its last answer.
                let probe = self.bulk.probe(run.start);
                items_of(&self.post(host, &probe, 1, Compression::none())?, host, 1)?;
                // Or it may have been mended just before the probe.
                continue;
            } else {
                (self.receipt).reject(self.bulk.record(run.start), answer.rejection(bytes));
            }
            self.next = run.end;
            host.note_success();
            host.limit_request_bytes(max_bytes);
        }
        Ok(())
    }

    fn post(
        &self,
        host: &Lease,
        body: &[u8],
        documents: usize,
        compression: Compression,
    ) -> Result<Answer, Failure> {
        let request = Request {
            body,
            documents,
            compression,
        };
        let answer = self.client.post(host, &request, &self.receipt)?;
        self.receipt.keep_alive();
        Ok(answer)
    }

    fn settle(&mut self, run: &Range<usize>, items: &[Item]) {
        let (bulk, results) = (&self.bulk, || run.clone().zip(items));
        let working_indices = || {
            let created = results().filter(|(_, item)| item.is_created());
            (created.map(|(document, _)| bulk.index_key(document))).collect::<HashSet<_>>()
        };
        let (mut working, mut failure, mut is_in_doubt) = (None, None, false);
        for (document, item) in results() {
            let index_works =
                || (working.get_or_insert_with(working_indices)).contains(bulk.index_key(document));
            match item.verdict(index_works) {
                Verdict::Delivered => {}
                Verdict::Rejected(rejection) => {
                    self.receipt.reject(bulk.record(document), rejection);
                }
                Verdict::Retry(fault, advice) => {
                    failure.take_if(|earlier: &mut Failure| earlier.fault != fault);
                    let describe = || item.failure(&self.client.index, fault, advice);
                    (self.receipt).retry(
                        [bulk.record(document)],
                        failure.get_or_insert_with(describe),
                    );
                    is_in_doubt |= fault == Fault::Other;
                }
            }
        }
        if is_in_doubt {
            self.receipt.ask_for_company();
        }
    }
}
