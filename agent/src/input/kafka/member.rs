//! One client's life in the group: subscribing, rebalances and leaving.

use std::time::{Duration, Instant};

use rdkafka::TopicPartitionList;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};

use super::Lasting;
use super::client::{Client, Name, Rebalance};
use super::errand::Errand;
use super::flow::{Flow, Polled};
use super::health::{Concern, Health, is_of_connection};
use super::offsets::Bookkeeper;
use super::partition::Partition;
use super::queries::Doubt;
use super::topics::Catalogue;

/// How long a partition that is being given up waits for its verdicts. The next owner reads again
/// what has none by then.
const VERDICT_PATIENCE: Duration = Duration::from_secs(3);
/// The same, with the commit of what was accepted.
const HANDOVER_PATIENCE: Duration = Duration::from_secs(6);
/// How often the topics are looked at while something is wrong.
const TROUBLED_REFRESH: Duration = Duration::from_secs(2);
/// Brokers repeat few errors, so one of fetching stands until this long after it was last heard.
const FETCH_ERROR_LASTS: Duration = Duration::from_secs(35);

pub struct Member {
    client: Client,
    input: String,
    flow: Flow,
    books: Bookkeeper,
    health: Health,
    surveying: Errand<KafkaResult<Catalogue>>,
    catalogue: Option<Catalogue>,
    subscription: Vec<String>,
    has_joined: bool,
    fetch_failed_at: Option<Instant>,
    /// The revocation that the group is waiting for, and since when.
    revoked: Option<(Vec<Name>, Instant)>,
    leaving_since: Option<Instant>,
    has_left: bool,
}

impl Member {
    pub fn new(client: Client, lasting: &Lasting) -> Self {
        Self {
            client,
            input: lasting.surroundings.status().name.clone(),
            flow: Flow::new(),
            books: Bookkeeper::default(),
            health: Health::default(),
            surveying: Errand::default(),
            catalogue: None,
            subscription: Vec::new(),
            has_joined: false,
            fetch_failed_at: None,
            revoked: None,
            leaving_since: None,
            has_left: false,
        }
    }

    /// Takes no more records. It has left once what it took is settled.
    pub fn leave(&mut self) {
        if self.leaving_since.is_none() {
            self.leaving_since = Some(Instant::now());
            self.flow.partitions.iter_mut().for_each(Partition::leave);
        }
    }

    pub fn has_left(&self) -> bool {
        self.has_left
    }

    pub fn close(mut self) {
        if self.revoked.is_some() {
            // If this fails, the group finds out by itself.
            let _ = self.flow.stop_fetching(&self.client.consumer, |_| true);
        }
        self.client.close();
    }

    /// Returns whether there is more to do at once.
    pub fn turn(&mut self, lasting: &mut Lasting) -> bool {
        let is_busy = self.try_turn(lasting).unwrap_or_else(|error| {
            // Nothing more is known of what this client fetches, so a new one takes its place.
            self.health
                .note::<()>(Concern::Group, &self.client, Err(error));
            self.has_left = true;
            true
        });
        let unusable = lasting.registry_credentials.current().err();
        let unusable = unusable.map(|failure| failure.to_string());
        self.health.set(Concern::Credentials, unusable);
        (self.health).show(&self.flow, self.has_joined, lasting.surroundings.status());
        is_busy || self.has_left
    }

    fn try_turn(&mut self, lasting: &mut Lasting) -> KafkaResult<bool> {
        let polled = self.flow.poll(&self.client.consumer, &lasting.pool);
        match &polled {
            Polled::Failed(error) => self.hear_error(error)?,
            Polled::Dry => self.books.cross_gaps(&self.client, &mut self.flow, lasting),
            Polled::NoRoom | Polled::More => {}
        }
        let has_submitted = self.flow.advance(lasting);
        (self.books).hear_commit(&self.client, &mut self.flow, &mut self.health);
        self.rebalance(lasting)?;
        self.survey(lasting)?;

        let (client, flow, health) = (&self.client, &mut self.flow, &mut self.health);
        self.books.locate(client, flow, health, lasting);
        self.books.watch_ends(client, flow, health);
        (self.books).commit(client, flow, health, lasting.once.is_some());
        flow.steer(&client.consumer)?;
        if let Some((once, catalogue)) = lasting.once.as_mut().zip(self.catalogue.as_ref()) {
            once.follow(client, catalogue, self.has_joined.then_some(flow), health);
        }
        if (self
            .fetch_failed_at
            .take_if(|at| at.elapsed() >= FETCH_ERROR_LASTS))
        .is_some()
        {
            health.set(Concern::Fetching, None);
        }
        if let Some(since) = self.leaving_since {
            // When the agent stops, it is the pipeline that ends the tickets.
            let since = Some(since).filter(|_| !lasting.is_stopping());
            self.has_left = self.has_settled(since, |_| true);
        }
        Ok(match polled {
            Polled::More | Polled::Failed(_) => true,
            Polled::NoRoom => has_submitted,
            Polled::Dry => false,
        })
    }

    fn hear_error(&mut self, error: &KafkaError) -> KafkaResult<()> {
        let concern = match error.rdkafka_error_code() {
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => {
                return Err(error.clone());
            }
            Some(Code::Fatal) => return Err(error.clone()),
            Some(Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation) => {
                return self.flow.doubt_positions(&self.client.consumer);
            }
            // A survey puts these better, and sees when they are over.
            Some(code) if is_of_connection(code) => {
                if self.catalogue.is_none() {
                    (self.health).note::<()>(Concern::Cluster, &self.client, Err(error.clone()));
                } else if self.health.is_well() {
                    self.surveying.hurry();
                }
                return Ok(());
            }
            Some(Code::UnknownTopicOrPartition | Code::UnknownTopic | Code::UnknownPartition) => {
                self.surveying.hurry();
                return Ok(());
            }
            Some(Code::GroupAuthorizationFailed | Code::PollExceeded) => Concern::Group,
            _ if !self.has_joined => Concern::Group,
            _ => {
                self.fetch_failed_at = Some(Instant::now());
                Concern::Fetching
            }
        };
        (self.health).note::<()>(concern, &self.client, Err(error.clone()));
        Ok(())
    }

    fn survey(&mut self, lasting: &mut Lasting) -> KafkaResult<()> {
        if let Some(outcome) = self.surveying.take_answer()
            && let Some(catalogue) = self.health.note(Concern::Cluster, &self.client, outcome)
        {
            self.client.access.clear_trouble();
            self.health.set(Concern::Topics, catalogue.problem.clone());
            if catalogue.topics.is_empty() {
                // With nothing to subscribe to, it cannot be seen whether other problems are over.
                self.health.set(Concern::Cluster, catalogue.problem.clone());
            }
            lasting.topics.note(&catalogue);
            self.catalogue = Some(catalogue);
        }
        let mut refresh = lasting.topics.refresh;
        if !self.health.is_well() {
            refresh = refresh.min(TROUBLED_REFRESH);
        }
        if self.surveying.has_rested(refresh) {
            let (client, selection) = (self.client.clone(), lasting.topics.selection.clone());
            self.surveying.start(move || selection.survey(&client));
        }
        if let Some(catalogue) = &self.catalogue
            && !catalogue.topics.is_empty()
            && !catalogue.topics.keys().eq(&self.subscription)
            && lasting.once.as_ref().is_none_or(|once| once.has_goals())
            && self.revoked.is_none()
        {
            self.subscription = catalogue.topics.keys().cloned().collect();
            let names: Vec<_> = self.subscription.iter().map(String::as_str).collect();
            self.client.consumer.subscribe(&names)?;
        }
        Ok(())
    }

    fn rebalance(&mut self, lasting: &Lasting) -> KafkaResult<()> {
        while self.end_revocation()? {
            match self.client.next_rebalance() {
                Some(Rebalance::Assigned(names)) => self.take_on(names, lasting)?,
                Some(Rebalance::Revoked(mut names)) => {
                    names.sort();
                    for name in &names {
                        self.flow.get(name).map(Partition::leave);
                    }
                    self.revoked = Some((names, Instant::now()));
                }
                None => break,
            }
        }
        Ok(())
    }

    fn take_on(&mut self, names: Vec<Name>, lasting: &Lasting) -> KafkaResult<()> {
        // Each partition is assigned by itself, once it is known where it starts.
        (self.client.consumer).incremental_assign(&TopicPartitionList::new())?;
        self.has_joined = true;
        self.health.set(Concern::Group, None);
        if names.is_empty() || self.leaving_since.is_some() {
            return Ok(());
        }
        tracing::info!(
            "input {}: was assigned {} partitions",
            self.input,
            names.len()
        );
        self.books.start_afresh();
        for name in names {
            let doubt = match lasting.topics.is_recent(&name) {
                true => Doubt::Created,
                false => Doubt::Assigned,
            };
            let goal = (lasting.once.as_ref()).map_or(i64::MAX, |once| once.goal(&name));
            self.flow.add(Partition::new(name, doubt, goal));
        }
        Ok(())
    }

    /// Returns whether the group is no longer waiting for partitions to be given up.
    fn end_revocation(&mut self) -> KafkaResult<bool> {
        let Some((names, since)) = self.revoked.take() else {
            return Ok(true);
        };
        let is_revoked = |partition: &Partition| names.binary_search(&partition.name).is_ok();
        // Lost partitions may be another member's already, so nothing is committed for them.
        let is_lost = self.client.consumer.assignment_lost();
        if !is_lost && !self.has_settled(Some(since), is_revoked) {
            self.revoked = Some((names, since));
            return Ok(false);
        }
        let how = if is_lost { "lost" } else { "gave up" };
        tracing::info!("input {}: {how} {} partitions", self.input, names.len());
        self.flow.stop_fetching(&self.client.consumer, is_revoked)?;
        self.flow
            .partitions
            .retain(|partition| !is_revoked(partition));
        self.has_joined &= !is_lost;
        self.books.start_afresh();
        Ok(true)
    }

    /// Whether these leaving partitions have their verdicts and their commit, or have had their
    /// time for them.
    fn has_settled(
        &mut self,
        since: Option<Instant>,
        is_meant: impl Fn(&Partition) -> bool,
    ) -> bool {
        let waited = since.map_or(Duration::ZERO, |since| since.elapsed());
        let mut is_settled = !self.books.is_committing();
        for partition in self.flow.partitions.iter_mut().filter(|p| is_meant(p)) {
            if waited >= VERDICT_PATIENCE {
                partition.abandon_tickets();
            }
            is_settled &= !partition.awaits_verdicts() && partition.uncommitted().is_none();
        }
        is_settled || waited >= HANDOVER_PATIENCE
    }
}
