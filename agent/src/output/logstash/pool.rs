//! Decides which host gets a window, which are set aside, and when a send has failed.
//!
//! Only a connected host is given windows, so one that cannot be reached delays nothing.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

use super::link::{Break, Cause};
use super::window::Window;
use crate::logging::Throttle;
use crate::output::Failure;

const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

pub struct Pool {
    state: Mutex<State>,
    /// One for each host's thread, which polls it together with its socket.
    alarms: Vec<OwnedFd>,
}

#[derive(Default)]
struct State {
    hosts: Vec<Host>,
    /// Windows that no host has, oldest first.
    waiting: VecDeque<Window>,
    /// The host that wins a tie.
    turn: usize,
    /// An event to test a server with: the last one acknowledged, or until then any.
    witness: Arc<[u8]>,
    is_witness_proven: bool,
    next_ticket: u64,
    has_just_failed: bool,
    is_closed: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Down,
    Connecting,
    Up,
    /// Its thread has yet to drop its windows and its connection.
    Abandoned,
}

#[derive(Default)]
struct Host {
    phase: Phase,
    inbox: Vec<Window>,
    /// Its windows, those in the inbox included.
    load: usize,
    /// Set from a failure until it next acknowledges something.
    aside: Option<Aside>,
    warnings: Throttle,
}

struct Aside {
    until: Instant,
    rest: Duration,
    /// It took windows and said nothing, which costs time to find out again.
    was_silent: bool,
}

/// What a host's thread is to do.
pub enum Order {
    Wait,
    Connect,
    /// Send these windows too. The event is the witness.
    Carry(Vec<Window>, Arc<[u8]>),
    Exit,
}

impl Host {
    fn was_silent(&self) -> bool {
        self.aside.as_ref().is_some_and(|aside| aside.was_silent)
    }

    fn is_promising(&self) -> bool {
        self.aside.is_none() || (self.phase == Phase::Up && !self.was_silent())
    }

    fn set_aside(&mut self, was_silent: bool) {
        let rest = (self.aside.as_ref()).map_or(FIRST_REST, |aside| aside.rest * 2);
        let rest = rest.min(LONGEST_REST);
        self.aside = Some(Aside {
            until: Instant::now() + rest.mul_f64(0.5 + fastrand::f64() / 2.0),
            rest,
            was_silent,
        });
    }

    /// Returns those of its thread's windows, and of its inbox, that are still waited for.
    fn take_down(&mut self, mut windows: VecDeque<Window>) -> VecDeque<Window> {
        windows.extend(self.inbox.drain(..));
        windows.retain(|window| self.phase != Phase::Abandoned && window.ticket().is_some());
        (self.phase, self.load) = (Phase::Down, 0);
        windows
    }

    fn give(&mut self, window: Window) {
        self.inbox.push(window);
        self.load += 1;
    }
}

impl State {
    fn has_alternative_to(&self, index: usize) -> bool {
        let mut hosts = self.hosts.iter().enumerate();
        hosts.any(|(other, host)| other != index && host.is_promising())
    }

    /// Has hosts connect. If all are set aside, `delivery` has done the waiting.
    fn call_hosts(&mut self) {
        let is_desperate = !self.hosts.iter().any(Host::is_promising);
        for host in &mut self.hosts {
            let is_due = (host.aside.as_ref()).is_none_or(|aside| aside.until <= Instant::now());
            if host.phase == Phase::Down && (is_due || is_desperate) {
                host.phase = Phase::Connecting;
            }
        }
    }

    /// The connected host with the fewest windows. One that was silent is the last resort.
    fn choose_host(&self) -> Option<usize> {
        let is_desperate = !self.hosts.iter().any(Host::is_promising);
        let count = self.hosts.len();
        let in_turn = (0..count).map(|offset| (self.turn + offset) % count);
        let usable = in_turn.filter(|index| {
            let host = &self.hosts[*index];
            host.phase == Phase::Up && (is_desperate || !host.was_silent())
        });
        usable.min_by_key(|index| self.hosts[*index].load)
    }

    fn assign(&mut self) {
        while let Some(index) = self.choose_host()
            && let Some(window) = self.waiting.pop_front()
        {
            self.hosts[index].give(window);
            self.turn = index + 1;
        }
    }

    fn probe_silent_hosts(&mut self) {
        let is_needed = self.is_witness_proven && self.hosts.iter().any(Host::is_promising);
        for host in &mut self.hosts {
            if is_needed && host.phase == Phase::Up && host.was_silent() && host.load == 0 {
                host.give(Window::probe(&self.witness));
            }
        }
    }

    fn put_back(&mut self, windows: impl IntoIterator<Item = Window>) {
        self.waiting.extend(windows);
        self.waiting.make_contiguous().sort_by_key(Window::ticket);
    }

    fn fail_waiting(&mut self, failure: &Failure) {
        self.has_just_failed |= !self.waiting.is_empty();
        (self.waiting.drain(..)).for_each(|window| window.fail(failure));
    }
}

impl Pool {
    pub fn new(hosts: usize) -> io::Result<Self> {
        let alarm = |_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        Ok(Self {
            alarms: (0..hosts).map(alarm).collect::<Result<_, _>>()?,
            state: Mutex::new(State {
                hosts: (0..hosts).map(|_| Host::default()).collect(),
                ..State::default()
            }),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes a change, hands out what waits, and wakes the hosts that have something to do.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.lock();
        change(&mut state);
        state.assign();
        for (host, alarm) in state.hosts.iter().zip(&self.alarms) {
            let has_order = matches!(host.phase, Phase::Connecting | Phase::Abandoned);
            if has_order || !host.inbox.is_empty() || state.is_closed {
                // It fails only if it is already ringing.
                let _ = rustix::io::write(alarm, &1u64.to_ne_bytes());
            }
        }
    }

    pub fn submit(&self, window: Window) {
        self.update(|state| {
            let after = window.ticket().map_or(0, |ticket| ticket + 1);
            let is_new = after > state.next_ticket;
            state.next_ticket = state.next_ticket.max(after);
            // It may have been made before the failure was heard of, and would overtake the
            // retries. Dropped, it comes again behind them.
            if std::mem::take(&mut state.has_just_failed) && is_new {
                return;
            }
            if !state.is_witness_proven {
                match window.random_event() {
                    Some(event) => state.witness = event,
                    None if is_new => state.witness = window.only_event(),
                    None => {}
                }
            }
            state.waiting.push_back(window);
            state.call_hosts();
            state.probe_silent_hosts();
        });
    }

    pub fn abandon(&self) {
        self.update(|state| {
            state.waiting.clear();
            for host in state.hosts.iter_mut().filter(|host| host.load > 0) {
                host.inbox.clear();
                (host.phase, host.load) = (Phase::Abandoned, 0);
                host.set_aside(true);
            }
        });
    }

    pub fn close(&self) {
        self.update(|state| state.is_closed = true);
    }

    pub fn alarm(&self, index: usize) -> &OwnedFd {
        &self.alarms[index]
    }

    /// Anything but `Carry` ends the host's connection, and the windows that it had.
    pub fn order_for(&self, index: usize) -> Order {
        let _ = rustix::io::read(&self.alarms[index], &mut [0; 8]);
        let mut state = self.lock();
        match state.hosts[index].phase {
            _ if state.is_closed => Order::Exit,
            Phase::Down => Order::Wait,
            Phase::Connecting => Order::Connect,
            Phase::Up => {
                let windows = std::mem::take(&mut state.hosts[index].inbox);
                Order::Carry(windows, state.witness.clone())
            }
            Phase::Abandoned => {
                drop(state);
                self.note_closed(index, VecDeque::new());
                Order::Wait
            }
        }
    }

    pub fn note_connected(&self, index: usize) {
        self.update(|state| state.hosts[index].phase = Phase::Up);
    }

    /// The connection has ended with nothing in flight, which is no fault.
    pub fn note_closed(&self, index: usize, mut unsent: VecDeque<Window>) {
        self.update(|state| {
            let host = &mut state.hosts[index];
            unsent.iter_mut().for_each(|window| window.land(false));
            let unsent = host.take_down(unsent);
            state.put_back(unsent);
            if !state.waiting.is_empty() {
                state.call_hosts();
            }
        });
    }

    pub fn note_taken(&self, index: usize, event: &[u8]) {
        let mut state = self.lock();
        (state.witness, state.is_witness_proven) = (event.into(), true);
        state.hosts[index].aside = None;
    }

    pub fn note_settled(&self, index: usize) {
        let host = &mut self.lock().hosts[index];
        host.load = host.load.saturating_sub(1);
    }

    /// Whether it would help to take this window from its host.
    pub fn can_move(&self, index: usize, window: &Window) -> bool {
        window.moves < self.alarms.len() && self.lock().has_alternative_to(index)
    }

    /// The host could not connect, or its connection has broken with these windows on it.
    pub fn note_broken(&self, index: usize, windows: VecDeque<Window>, broken: &Break) {
        self.update(|state| {
            let has_alternative = state.has_alternative_to(index);
            let host = &mut state.hosts[index];
            let was_connecting = host.phase == Phase::Connecting;
            let mut windows = host.take_down(windows);
            host.set_aside(broken.cause == Cause::Silence);
            if has_alternative {
                let failure = &broken.failure;
                (host.warnings).warn(format_args!("{failure}; using the other hosts"));
            }
            let is_evidence =
                broken.cause == Cause::Close && windows.front_mut().is_some_and(Window::note_close);
            for (position, window) in windows.iter_mut().enumerate() {
                window.land(is_evidence && position == 0);
            }
            let goes_on = windows.front_mut().is_none_or(|oldest| {
                oldest.moves += usize::from(!is_evidence);
                is_evidence || (has_alternative && oldest.moves <= self.alarms.len())
            });
            if goes_on && broken.cause == Cause::Silence {
                windows.iter().for_each(Window::keep_alive);
            }
            state.put_back(windows);
            // After a failed connect only others are called, or this would spin.
            if goes_on && !state.waiting.is_empty() && (has_alternative || !was_connecting) {
                state.call_hosts();
            }
            if !goes_on || state.hosts.iter().all(|host| host.phase == Phase::Down) {
                state.fail_waiting(&broken.failure);
            }
        });
    }
}
