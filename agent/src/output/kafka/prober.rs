//! Asks the cluster about topics, on a thread and a client of its own. A client never frees a
//! topic's handle and asks about a missing one every second, so this one is short-lived.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::Duration;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::judge::obstacle;
use super::producer::{Producer, Settings};
use super::topics::Finding;
use super::worker::Event;
use crate::kafka::Access;
use crate::pipeline::spawn;

const PATIENCE: Duration = Duration::from_secs(10);
const CLOSE_WHEN_IDLE_FOR: Duration = Duration::from_millis(900);
const MAX_QUESTIONS_PER_CLIENT: usize = 1024;

pub struct Question {
    /// Without one, only whether the cluster answers.
    pub topic: Option<Box<str>>,
    pub is_urgent: bool,
    pub access: Arc<Access>,
}

pub struct Prober {
    settings: Settings,
    events: Sender<Event>,
    questions: Option<Sender<Question>>,
}

impl Prober {
    pub fn new(settings: Settings, events: Sender<Event>) -> Self {
        Self {
            settings,
            events,
            questions: None,
        }
    }

    /// Every question gets an [`Event::Probed`].
    pub fn ask(&mut self, question: Question) {
        if self.questions.is_none() {
            let (questions, inbox) = mpsc::channel();
            let session = Session {
                settings: self.settings.clone(),
                events: self.events.clone(),
                client: None,
                asked: 0,
            };
            let thread = spawn("kafka-probe", move || session.run(&inbox));
            self.questions = thread.ok().map(|_| questions);
        }
        // Neither fails while the worker runs.
        match &self.questions {
            Some(questions) => drop(questions.send(question)),
            None => drop((self.events).send(Event::Probed(question.topic, Finding::NoAnswer))),
        }
    }
}

struct Session {
    settings: Settings,
    events: Sender<Event>,
    client: Option<(Producer, Arc<Access>)>,
    asked: usize,
}

impl Session {
    fn run(mut self, inbox: &Receiver<Question>) {
        // Urgent questions, and the others.
        let mut queues = [VecDeque::new(), VecDeque::new()];
        loop {
            let question = match inbox.try_recv() {
                Ok(question) => Some(question),
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => match queues.iter_mut().find_map(VecDeque::pop_front) {
                    Some(next) => {
                        self.answer(next, &mut queues);
                        continue;
                    }
                    None => self.wait(inbox),
                },
            };
            let Some(question) = question else { return };
            queues[usize::from(!question.is_urgent)].push_back(question);
        }
    }

    fn wait(&mut self, inbox: &Receiver<Question>) -> Option<Question> {
        let soon = inbox.recv_timeout(CLOSE_WHEN_IDLE_FOR).ok();
        soon.or_else(|| {
            self.client = None;
            inbox.recv().ok()
        })
    }

    fn answer(&mut self, question: Question, waiting: &mut [VecDeque<Question>]) {
        let finding = self.probe(&question);
        let mut answered = vec![question];
        if finding.is_none() {
            // The others would each wait as long.
            answered.extend(waiting.iter_mut().flat_map(|queue| queue.drain(..)));
        }
        for question in answered {
            let finding = finding.unwrap_or(Finding::NoAnswer);
            // With the worker gone, the inbox closes too.
            let _ = self.events.send(Event::Probed(question.topic, finding));
        }
    }

    fn probe(&mut self, question: &Question) -> Option<Finding> {
        let access = &question.access;
        let is_fit =
            |(_, own): &(_, _)| Arc::ptr_eq(own, access) && self.asked < MAX_QUESTIONS_PER_CLIENT;
        let producer = match self.client.take().filter(is_fit) {
            Some((producer, _)) => producer,
            None => {
                self.asked = 0;
                Producer::new(access, self.settings.clone(), self.events.clone()).ok()?
            }
        };
        self.asked += 1;
        let finding = match &question.topic {
            Some(topic) => look_up(&producer, topic)?,
            None => (producer.client().fetch_cluster_id(PATIENCE)).map(|_| Finding::Exists)?,
        };
        self.client = Some((producer, access.clone()));
        Some(finding)
    }
}

fn look_up(producer: &Producer, topic: &str) -> Option<Finding> {
    let metadata = producer.client().fetch_metadata(Some(topic), PATIENCE);
    let error = metadata.ok()?.topics().first()?.error();
    // Any other error, such as a leader's absence, is one that a producer waits out.
    let obstacle = error.and_then(|error| obstacle(Code::from(error)));
    Some(obstacle.map_or(Finding::Exists, Finding::Blocked))
}
