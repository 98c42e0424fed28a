//! A bounded number of threads, started when work waits for one.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::{io, thread};

use crate::monitoring::lock;

/// The threads end when this is dropped and their current jobs are done.
pub struct Workers {
    shared: Arc<Shared>,
    max_threads: usize,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    has_news: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    busy_threads: usize,
    is_closed: bool,
}

impl Workers {
    pub fn new(max_threads: usize) -> Self {
        let shared = Arc::default();
        Self {
            shared,
            max_threads,
        }
    }

    /// After this has succeeded, every job will be run.
    pub fn ensure_one(&self) -> io::Result<()> {
        let mut state = lock(&self.shared.state);
        match state.threads {
            0 => self.start_thread(&mut state),
            _ => Ok(()),
        }
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.shared.state);
        state.waiting.push_back(Box::new(job));
        let wanted = state.busy_threads + state.waiting.len();
        if state.threads < wanted.min(self.max_threads) {
            // Failing that, the job waits for one of the threads that there are.
            let _ = self.start_thread(&mut state);
        }
        self.shared.has_news.notify_one();
    }

    pub fn discard_waiting(&self) {
        lock(&self.shared.state).waiting.clear();
    }

    fn start_thread(&self, state: &mut State) -> io::Result<()> {
        let shared = self.shared.clone();
        let builder = thread::Builder::new().name("elasticsearch".into());
        builder.spawn(move || shared.work())?;
        state.threads += 1;
        Ok(())
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        lock(&self.shared.state).is_closed = true;
        self.shared.has_news.notify_all();
    }
}

impl Shared {
    fn work(&self) {
        let mut state = lock(&self.state);
        while !state.is_closed {
            let Some(job) = state.waiting.pop_front() else {
                state = (self.has_news.wait(state)).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.busy_threads += 1;
            drop(state);
            job();
            state = lock(&self.state);
            state.busy_threads -= 1;
        }
    }
}
