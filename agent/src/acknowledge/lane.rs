//! Commits senders' parcels in groups, on the spool's thread.
//!
//! They have a lane of their own beside the files', because a full spool treats them differently:
//! a sender still has its events, so they wait or are refused, and are never dropped.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Thread;
use std::time::Instant;

use spoolship_crds::Acknowledge;
use spoolship_spool::{Batch, Spool};
use tokio::sync::Semaphore;

use super::{Inlet, Reply, Tracker, Verdict, WhenFull};
use crate::clock::steady_ns;
use crate::committer::Blockage;
use crate::monitoring::{Board, lock};

/// A larger group could be refused where each of its parcels would fit.
const GROUP_BYTES: u64 = 1 << 20;

pub(super) struct Request {
    pub input: usize,
    pub batch: Batch,
    pub mode: Acknowledge,
    pub when_full: WhenFull,
    pub reply: Reply,
}

#[derive(Default)]
struct Waiting {
    requests: VecDeque<Request>,
    blockage: Option<Arc<str>>,
    is_closed: bool,
}

/// What the inlets share with the lane.
#[derive(Default)]
pub(super) struct Door {
    waiting: Mutex<Waiting>,
    committer: OnceLock<Thread>,
}

impl Door {
    pub fn push(&self, request: Request) {
        let mut waiting = lock(&self.waiting);
        if !waiting.is_closed {
            waiting.requests.push_back(request);
        }
        drop(waiting);
        self.committer.get().inspect(|thread| thread.unpark());
    }

    pub fn blockage(&self) -> Option<Arc<str>> {
        lock(&self.waiting).blockage.clone()
    }

    /// The oldest requests whose senders still listen.
    fn take_group(&self) -> Vec<Request> {
        let (mut waiting, mut group, mut bytes) = (lock(&self.waiting), Vec::new(), 0);
        while let Some(request) = waiting.requests.pop_front() {
            if request.reply.sender.is_closed() {
                continue;
            }
            bytes += request.batch.stored_bytes();
            if bytes > GROUP_BYTES && !group.is_empty() {
                waiting.requests.push_front(request);
                break;
            }
            group.push(request);
        }
        group
    }

    /// Puts a group back, and turns away all that will not wait.
    fn block(&self, group: Vec<Request>, reason: &Arc<str>) {
        let mut waiting = lock(&self.waiting);
        waiting.blockage = Some(reason.clone());
        let later = std::mem::take(&mut waiting.requests);
        for request in group.into_iter().chain(later) {
            match request.when_full {
                WhenFull::Wait => waiting.requests.push_back(request),
                WhenFull::Refuse => request.reply.send(Verdict::Refused(reason.clone())),
            }
        }
    }
}

pub struct SenderLane {
    door: Arc<Door>,
    tracker: Arc<Tracker>,
    board: Arc<Board>,
    /// While blocked: when to try again, and the size of the group that did not fit.
    blocked: Option<(Instant, u64)>,
}

impl SenderLane {
    pub fn new(tracker: Arc<Tracker>, board: Arc<Board>) -> Self {
        Self {
            door: Arc::default(),
            tracker,
            board,
            blocked: None,
        }
    }

    /// For the input at this index of the manifest.
    pub fn inlet(&self, input: usize, limit_bytes: usize) -> Inlet {
        let room = Arc::new(Semaphore::new(limit_bytes));
        self.board.inputs[input].watch_room(room.clone());
        Inlet::new(input, room, self.door.clone())
    }

    /// To be called on the thread that calls [`Self::commit`], which submissions then wake.
    pub fn attach(&self) {
        self.door.committer.get_or_init(std::thread::current);
    }

    /// When [`Self::commit`] has something to do, if it has.
    pub fn due_at(&self) -> Option<Instant> {
        let has_requests = !lock(&self.door.waiting).requests.is_empty();
        (self.blocked.map(|(at, _)| at)).or(has_requests.then(Instant::now))
    }

    pub fn blockage(&self) -> Option<Arc<str>> {
        self.door.blockage()
    }

    /// Commits one group. Returns whether there are new events.
    pub fn commit(&mut self, spool: &mut Spool) -> bool {
        if self.blocked.is_some_and(|(at, _)| Instant::now() < at) {
            return false;
        }
        let group = self.door.take_group();
        if group.is_empty() {
            // Senders are being turned away at the door, so only a look shows that there is room.
            if let Some((_, bytes)) = self.blocked {
                // A large parcel that has gone must not keep out the small ones that would fit.
                let bytes = bytes.min(GROUP_BYTES);
                self.take_note(Blockage::of(spool.find_room(bytes)), Vec::new(), bytes);
            }
            return false;
        }
        self.tracker
            .clone()
            .follow(|| self.commit_group(spool, group));
        self.blocked.is_none()
    }

    /// Returns the parcels that now await delivery.
    fn commit_group(
        &mut self,
        spool: &mut Spool,
        mut group: Vec<Request>,
    ) -> Vec<(Range<u64>, Reply)> {
        let batches = group.iter_mut().map(|r| std::mem::take(&mut r.batch));
        let batches: Vec<_> = batches.collect();
        let bytes = batches.iter().map(Batch::stored_bytes).sum();
        let blockage = Blockage::of(spool.commit_without_dropping(&batches, steady_ns()));
        for (request, batch) in group.iter_mut().zip(batches) {
            request.batch = batch;
        }
        let stored = self.take_note(blockage, group, bytes);
        let events: u64 = stored.iter().map(|r| r.batch.event_count()).sum();
        let mut end = spool.end().sequence - events;
        let unanswered = stored.into_iter().filter_map(|request| {
            let count = request.batch.event_count();
            self.board.inputs[request.input].events.inc_by(count);
            end += count;
            if request.mode == Acknowledge::Delivered && count > 0 {
                return Some((end - count..end, request.reply));
            }
            let rejected = Vec::new();
            request.reply.send(Verdict::Accepted { rejected });
            None
        });
        unanswered.collect()
    }

    /// Gives the group back if nothing blocked it.
    fn take_note(
        &mut self,
        blockage: Option<Blockage>,
        group: Vec<Request>,
        bytes: u64,
    ) -> Vec<Request> {
        self.blocked = blockage.as_ref().map(|blockage| (blockage.retry_at, bytes));
        match blockage {
            Some(blockage) => {
                self.door.block(group, &blockage.reason);
                Vec::new()
            }
            None => {
                lock(&self.door.waiting).blockage = None;
                group
            }
        }
    }
}

/// Every open ticket ends without a verdict.
impl Drop for SenderLane {
    fn drop(&mut self) {
        *lock(&self.door.waiting) = Waiting {
            is_closed: true,
            ..Waiting::default()
        };
        self.tracker.close();
    }
}
