//! The thread that gives sends to the producers in order, and settles them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use spoolship_crds::KafkaOutput;

use super::clients::{Clients, Lane};
use super::health::Health;
use super::job::Job;
use super::judge::{Judge, explain_fatal};
use super::prober::{Prober, Question};
use super::producer::Producer;
use super::router::Router;
use super::shape::Shape;
use super::topics::Finding;
use crate::monitoring::OutputStatus;

const BUSY_UPKEEP_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
/// How long an outdated producer that gets no answers is waited for.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);
const LONE_PRODUCER_LINGERS: Duration = Duration::from_secs(60);

pub enum Event {
    /// The sender is dropped once the job has gone as far as it can for now.
    Send(Box<Job>, Sender<()>),
    Answered,
    Probed(Option<Box<str>>, Finding),
    Abandon,
    Stop,
}

pub struct Worker {
    shape: Arc<Shape>,
    clients: Clients,
    prober: Prober,
    router: Router,
    health: Health,
    jobs: VecDeque<Job>,
    last_ticket: u64,
    /// Set from a failure until the driver starts over. Sends are handed back meanwhile.
    is_halted: bool,
    /// Set when the producers are to be replaced, as soon as they have nothing in flight.
    is_outdated: bool,
    answered_at: Instant,
    lone_flight_at: Instant,
}

impl Worker {
    pub fn new(
        spec: &KafkaOutput,
        shape: Arc<Shape>,
        status: Arc<OutputStatus>,
        events: Sender<Event>,
    ) -> Self {
        let clients = Clients::new(spec, events.clone());
        Self {
            shape,
            prober: Prober::new(clients.settings.clone(), events),
            clients,
            router: Router::new(spec),
            health: Health::new(status),
            jobs: VecDeque::new(),
            last_ticket: 0,
            is_halted: false,
            is_outdated: false,
            answered_at: Instant::now(),
            lone_flight_at: Instant::now(),
        }
    }

    pub fn run(mut self, inbox: &Receiver<Event>) {
        self.upkeep();
        let mut upkept_at = Instant::now();
        loop {
            let interval = match self.jobs.is_empty() {
                true => IDLE_UPKEEP_INTERVAL,
                false => BUSY_UPKEEP_INTERVAL,
            };
            let mut handover = None;
            match inbox.recv_timeout(interval.saturating_sub(upkept_at.elapsed())) {
                Ok(Event::Send(job, done)) => {
                    handover = Some(done);
                    self.accept(*job);
                }
                Ok(Event::Probed(topic, finding)) => self.note_finding(topic, finding),
                Ok(Event::Abandon) => self.abandon(),
                Ok(Event::Stop) => return,
                Ok(Event::Answered) | Err(_) => {}
            }
            if upkept_at.elapsed() >= interval {
                self.upkeep();
                upkept_at = Instant::now();
            }
            self.collect();
            while self.dispatch() {
                self.collect();
            }
            drop(handover);
        }
    }

    fn accept(&mut self, job: Job) {
        // Tickets rise until the driver has heard of a failure and has all its answers.
        let ticket = job.receipt.ticket();
        if ticket <= std::mem::replace(&mut self.last_ticket, ticket) && self.jobs.is_empty() {
            self.start_over();
        }
        if self.jobs.is_empty() {
            self.health.note_activity();
        }
        // Asking now lets the lookups of the whole window overlap with sending.
        let (shape, now, mut last) = (self.shape.clone(), Instant::now(), None);
        let records = job
            .records
            .iter()
            .take_while(|_| shape.has_topic_template());
        for topic in records.filter_map(|record| shape.own_topic(&record)) {
            if last.replace(topic) != Some(topic) && self.router.topics.note_use(topic, now) {
                self.ask(Some(topic.into()), true);
            }
        }
        self.jobs.push_back(job);
    }

    fn start_over(&mut self) {
        self.is_halted = false;
        let batch_size = &mut self.router.batch_size;
        let has_shrunk = batch_size.shrink(Instant::now());
        if has_shrunk {
            self.health.warn_of_batch_size(batch_size.bytes());
        }
        for lane in [Lane::Batched, Lane::Alone] {
            let is_dead = |producer: &Producer| producer.client().fatal_error().is_some();
            if self.clients.get(lane).is_some_and(is_dead) || (has_shrunk && lane == Lane::Batched)
            {
                self.clients.close(lane);
            }
        }
        self.clients.each().for_each(Producer::forgive);
    }

    fn abandon(&mut self) {
        self.jobs.clear();
        self.clients.close_all();
        self.is_halted = false;
        // New producers meet it again if it lasts.
        self.forget_trouble();
    }

    fn forget_trouble(&mut self) {
        if let Ok(access) = self.clients.cluster.access() {
            access.clear_trouble();
        }
    }

    fn ask(&mut self, topic: Option<Box<str>>, is_urgent: bool) {
        match self.clients.cluster.access() {
            Ok(access) => self.prober.ask(Question {
                topic,
                is_urgent,
                access,
            }),
            Err(_) => self.note_finding(topic, Finding::NoAnswer),
        }
    }

    fn note_finding(&mut self, topic: Option<Box<str>>, finding: Finding) {
        if let Some(topic) = topic {
            return (self.router.topics).note_finding(&topic, finding, Instant::now());
        }
        let access = self.clients.cluster.access().ok();
        let is_reachable = matches!(finding, Finding::Exists);
        (self.health).end_check(is_reachable, access.as_deref(), !self.jobs.is_empty());
    }

    fn is_quiet(&self) -> bool {
        self.jobs.iter().all(|job| job.flight.is_none())
    }

    /// Starts the next flight, if it may go now.
    fn dispatch(&mut self) -> bool {
        let Some(next) = self.jobs.iter().position(Job::has_unsent) else {
            return false;
        };
        let is_quiet = self.is_quiet();
        if self.is_halted
            || self.jobs[next].flight.is_some()
            || self.jobs.iter().take(next).any(Job::holds_up_others)
            || (self.is_outdated && !is_quiet)
        {
            return false;
        }
        if std::mem::take(&mut self.is_outdated) {
            self.clients.close_all();
        }
        let (job, now) = (&mut self.jobs[next], Instant::now());
        let lane = job.next_lane(&self.router, &self.shape, now);
        // It is opened even for a record that waits, so that a missing Secret fails the send.
        let batch_bytes = self.router.batch_size.bytes();
        match (
            self.clients
                .open(lane.unwrap_or(Lane::Batched), batch_bytes),
            lane,
        ) {
            (Err(failure), _) => {
                job.receipt.retry(job.next..job.records.count(), &failure);
                job.has_failed = true;
            }
            (Ok(_), None) => return false,
            (Ok(_), Some(Lane::Alone)) if !is_quiet => return false,
            (Ok(producer), Some(lane)) => {
                job.take_off((lane, producer), &self.router, &self.shape, now);
                if lane == Lane::Alone {
                    self.lone_flight_at = now;
                }
            }
        }
        if is_quiet {
            self.answered_at = now;
        }
        true
    }

    /// Takes the producers' answers, and settles the sends that need no more.
    fn collect(&mut self) {
        for job in &mut self.jobs {
            let producer = job.flight.and_then(|lane| self.clients.get(lane));
            if let Some(failures) = producer.and_then(|p| p.take_answer(job.receipt.ticket())) {
                job.land(failures, &mut self.router, &self.shape);
                self.answered_at = Instant::now();
            }
        }
        let batched = self.clients.get(Lane::Batched);
        if batched.is_some_and(Producer::has_failed) || self.jobs.iter().any(|job| job.has_failed) {
            self.halt();
        }
        let is_over =
            |job: &Job, is_halted| job.flight.is_none() && (is_halted || !job.has_unsent());
        while let Some(index) = self
            .jobs
            .iter()
            .position(|job| is_over(job, self.is_halted))
            && let Some(job) = self.jobs.remove(index)
        {
            self.settle(job);
        }
    }

    fn halt(&mut self) {
        if !std::mem::replace(&mut self.is_halted, true) {
            self.purge_behind_failure();
        }
    }

    fn purge_behind_failure(&self) {
        if self.clients.must_purge_after_failure() {
            self.clients.each().for_each(Producer::purge_queue);
        }
    }

    fn settle(&mut self, mut job: Job) {
        if job.refusals.len() < job.next as usize {
            self.router.doubt.note_delivery();
            self.health.note_delivery();
            self.health.count_by_topic(&mut job, &self.shape);
            self.forget_trouble();
        }
        if !job.refusals.is_empty() {
            let fatal = self.clients.fatal_error();
            let mut judge = Judge {
                router: &mut self.router,
                shape: &self.shape,
                fatal: fatal.and_then(|error| explain_fatal(error, &self.shape)),
                now: Instant::now(),
            };
            judge.judge(&mut job);
        }
        if job.has_unsent() {
            job.receipt.resend(job.next..job.records.count());
        }
        if job.has_failed {
            self.halt();
        }
        self.health.note_activity();
        job.receipt.complete();
    }

    fn upkeep(&mut self) {
        let now = Instant::now();
        self.is_outdated |= self.clients.cluster.has_rotated();
        self.is_outdated |= !self.is_halted && self.router.batch_size.grow(now);
        // The sends that wait have named their topics already.
        let named_at = self.jobs.front().map_or(now, |job| job.made_at);
        self.is_outdated |= self.router.topics.forget_unused(named_at);
        self.router.suspects.expire(now);
        for (topic, is_urgent) in self.router.topics.take_due(now) {
            self.ask(Some(topic), is_urgent);
        }
        if self.is_quiet() {
            self.renew_producers();
        } else {
            self.free_stuck_records();
        }
        let Ok(access) = self.clients.cluster.access() else {
            return;
        };
        if !self.jobs.is_empty() {
            self.health.explain_stall(&access);
        } else if self.health.begin_check(&access) {
            self.ask(None, false);
        }
    }

    fn renew_producers(&mut self) {
        if std::mem::take(&mut self.is_outdated) {
            self.clients.close_all();
        }
        if self.lone_flight_at.elapsed() >= LONE_PRODUCER_LINGERS && self.jobs.is_empty() {
            self.clients.close(Lane::Alone);
        }
        // Connecting now shows a wrong address before the first event does.
        let batch_bytes = self.router.batch_size.bytes();
        if let Err(failure) = self.clients.open(Lane::Batched, batch_bytes) {
            self.health.report(failure);
        }
    }

    fn free_stuck_records(&mut self) {
        let is_stuck = self.answered_at.elapsed() >= DRAIN_PATIENCE;
        if self.is_halted {
            // A request that fails puts its records back into the queue.
            self.purge_behind_failure();
        }
        if is_stuck && self.is_outdated {
            self.clients.each().for_each(Producer::purge_queue);
        }
    }
}
