//! Decides when each agent is asked. Each has its own turn, so a silent one holds up no other.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use spoolship_crds::AGENT_METRICS_PORT;
use spoolship_crds::report::AgentReport;
use tokio::time::{MissedTickBehavior, interval};

use super::ask::ask;
use super::{Fleet, Member, Reading};

const TICK: Duration = Duration::from_millis(250);
const PERIOD_PER_AGENT: Duration = Duration::from_millis(3);
const MIN_PERIOD: Duration = Duration::from_secs(5);
const MAX_PERIOD: Duration = Duration::from_secs(15);
/// One lost packet does not make an agent unreachable.
const SECOND_TRY: Duration = Duration::from_secs(1);
/// Well within the usual limit of 1,024 descriptors.
const MAX_QUESTIONS: usize = 500;
/// Of those, how many may go to agents that did not answer last time.
const MAX_DOUBTFUL_QUESTIONS: usize = 300;
/// The watches and reconciles share the thread.
const MAX_NEW_QUESTIONS_A_TICK: usize = 250;

struct Turn {
    pod: Arc<Member>,
    due: Instant,
    misses: u32,
    is_being_asked: bool,
}

/// By the pod's UID.
#[derive(Default)]
struct Schedule(HashMap<String, Turn>);

/// Never returns.
pub async fn poll_agents(fleet: &Fleet) {
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut schedule, mut questions) = (Schedule::default(), FuturesUnordered::new());
    loop {
        tokio::select! {
            _ = ticks.tick() => {
                fleet.send_announcements();
                schedule.follow(&fleet.serving_pods(), Instant::now());
                questions.extend(schedule.take_due(Instant::now()).into_iter().map(question));
            }
            Some((pod, answer)) = questions.next() => {
                if schedule.is_conclusive(&pod, answer.is_ok(), Instant::now()) {
                    fleet.record(&pod, answer);
                }
            }
        }
    }
}

async fn question(pod: Arc<Member>) -> (Arc<Member>, Result<AgentReport, String>) {
    let answer = match pod.address {
        Some(ip) => {
            ask(
                &pod.pipeline,
                SocketAddr::new(ip, AGENT_METRICS_PORT as u16),
            )
            .await
        }
        None => Err("the pod has no address".into()),
    };
    (pod, answer)
}

impl Schedule {
    fn follow(&mut self, pods: &[Arc<Member>], now: Instant) {
        let mut before = std::mem::replace(&mut self.0, HashMap::with_capacity(pods.len()));
        for pod in pods {
            let (uid, mut turn) = before.remove_entry(&pod.uid).unwrap_or_else(|| {
                let turn = Turn {
                    pod: pod.clone(),
                    due: now,
                    misses: 0,
                    is_being_asked: false,
                };
                (pod.uid.clone(), turn)
            });
            if pod.is_ready && !turn.pod.is_ready {
                (turn.due, turn.misses) = (now, 0);
            }
            turn.pod = pod.clone();
            self.0.insert(uid, turn);
        }
    }

    /// Those that answered last time go first, and then those that have waited longest.
    fn take_due(&mut self, now: Instant) -> Vec<Arc<Member>> {
        let open = || self.0.values().filter(|turn| turn.is_being_asked);
        let room = MAX_QUESTIONS.saturating_sub(open().count());
        let mut doubtful = open().filter(|turn| turn.misses > 0).count();
        let is_due = |turn: &&mut Turn| !turn.is_being_asked && turn.due <= now;
        let mut due: Vec<_> = self.0.values_mut().filter(is_due).collect();
        due.sort_unstable_by_key(|turn| (turn.misses > 0, turn.due));
        let mut pods = Vec::new();
        for turn in due.into_iter().take(room.min(MAX_NEW_QUESTIONS_A_TICK)) {
            doubtful += usize::from(turn.misses > 0);
            if turn.misses > 0 && doubtful > MAX_DOUBTFUL_QUESTIONS {
                break;
            }
            turn.is_being_asked = true;
            pods.push(turn.pod.clone());
        }
        pods
    }

    /// Sets the agent's next turn. A first miss is not conclusive.
    fn is_conclusive(&mut self, pod: &Member, has_answered: bool, now: Instant) -> bool {
        let period = (PERIOD_PER_AGENT * self.0.len() as u32).clamp(MIN_PERIOD, MAX_PERIOD);
        let Some(turn) = self.0.get_mut(&pod.uid) else {
            return false;
        };
        turn.is_being_asked = false;
        turn.misses = if has_answered {
            0
        } else {
            turn.misses.saturating_add(1)
        };
        turn.due = now + if turn.misses == 1 { SECOND_TRY } else { period };
        turn.misses != 1
    }
}

impl Fleet {
    fn serving_pods(&self) -> Vec<Arc<Member>> {
        let state = self.state();
        let pods = state.agents.values().flatten().map(|(_, agent)| &agent.pod);
        pods.filter(|pod| pod.is_serving()).cloned().collect()
    }

    fn record(&self, pod: &Member, answer: Result<AgentReport, String>) {
        let mut state = self.state();
        let agents = state.agents.get_mut(&pod.pipeline);
        let agent = agents.and_then(|agents| agents.get_mut(&pod.name));
        let Some(agent) = agent.filter(|agent| agent.pod.uid == pod.uid) else {
            return;
        };
        agent.failure = answer.as_ref().err().map(|words| words.as_str().into());
        if let Ok(report) = answer {
            agent.reading = (!report.waiting).then(|| Reading {
                report: report.into(),
                at: Timestamp::now(),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::tests::member;

    #[test]
    fn silent_agents_leave_room_for_one_that_has_just_become_ready() {
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        let starting = |n: usize| Member {
            is_ready: false,
            ..member(&n.to_string())
        };
        let mut pods: Vec<_> = (0..2000).map(|n| Arc::new(starting(n))).collect();
        schedule.follow(&pods, now);
        let asked = |schedule: &mut Schedule, at| -> Vec<_> {
            (0..10).flat_map(|_| schedule.take_due(at)).collect()
        };
        assert_eq!(asked(&mut schedule, now).len(), MAX_QUESTIONS);
        for pod in &pods {
            assert!(!schedule.is_conclusive(pod, false, now));
            assert!(schedule.is_conclusive(pod, false, now));
        }
        let later = now + MAX_PERIOD;
        assert_eq!(asked(&mut schedule, later).len(), MAX_DOUBTFUL_QUESTIONS);

        let waiting = (0..2000)
            .find(|n| !schedule.0[&n.to_string()].is_being_asked)
            .unwrap();
        pods[waiting] = member(&waiting.to_string()).into();
        schedule.follow(&pods, now);
        assert_eq!(asked(&mut schedule, later), [pods[waiting].clone()]);
    }
}
