//! The three brokers of `e2e/lab/kafka-cluster.sh`, for threads on the hub's network.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::Mutex;

use anyhow::{Context, Result, anyhow, ensure};
use rdkafka::consumer::Consumer;
use rdkafka::message::OwnedMessage;

use super::{Offsets, TIMEOUT, consumer, scan_topic};
use crate::lab::{HUB, Lab};
use crate::pki;
use crate::wait::wait_for;

const SCRIPT: &str = "kafka-cluster.sh";

/// One JVM for all tests. It ends with the lab.
static ADMIN: Mutex<Option<Child>> = Mutex::new(None);

#[derive(Clone, Copy)]
pub enum Listener {
    Plaintext = 92,
    MutualTls = 94,
    SaslTls = 95,
    SaslPlaintext = 96,
}

impl Listener {
    pub fn brokers(self) -> [String; 3] {
        [1, 2, 3].map(|broker| format!("{HUB}:2{broker}0{}", self as u8))
    }
}

/// The brokers are slow to start, so they stay up for later tests and go down with the lab.
pub struct Cluster<'a>(&'a Lab);

impl<'a> Cluster<'a> {
    /// Starts the brokers that are down.
    pub fn start(lab: &'a Lab) -> Result<Self> {
        lab.script(SCRIPT, &["start"])?;
        Ok(Self(lab))
    }

    pub fn kill(&self, broker: i32) -> Result<()> {
        let killed = self.0.script(SCRIPT, &["kill", &broker.to_string()]);
        killed.map(drop)
    }

    pub fn ca_file(&self) -> PathBuf {
        pki::authority_file(self.0, "kafka")
    }

    /// Returns once each partition has a leader and each broker knows of the topic, and so of every
    /// earlier grant. `settings` are of the form `K=V`.
    pub fn create_topic(&self, name: &str, partitions: usize, settings: &[&str]) -> Result<Topic> {
        self.administer(&[&["create", name, &partitions.to_string()], settings].concat())?;
        let mut topic = Topic {
            name: name.into(),
            offsets: Offsets::new(),
            records: Vec::new(),
        };
        wait_for("the topic's leaders", || topic.fetch())?;
        for broker in Listener::Plaintext.brokers() {
            wait_for("each broker to know the topic", || leader(&broker, name, 0))?;
        }
        Ok(topic)
    }

    pub fn configure_topic(&self, name: &str, setting: &str) -> Result<()> {
        self.administer(&["set", name, setting])
    }

    /// `operation` is such as `describe` or `write`. The brokers learn of it a moment later.
    pub fn allow(&self, user: &str, topic: &str, operation: &str) -> Result<()> {
        self.administer(&["allow", user, topic, operation])
    }

    pub fn allow_group(&self, user: &str, group: &str) -> Result<()> {
        self.administer(&["allow-group", user, group, "read"])
    }

    /// Does what retention would.
    pub fn delete_records(&self, topic: &str, partition: i32, before: i64) -> Result<()> {
        let (partition, before) = (partition.to_string(), before.to_string());
        self.administer(&["delete-records", topic, &partition, &before])
    }

    /// Waits until the group has no members.
    pub fn set_group_offset(
        &self,
        group: &str,
        topic: &str,
        partition: i32,
        at: i64,
    ) -> Result<()> {
        let (partition, at) = (partition.to_string(), at.to_string());
        wait_for("the group to be empty", || {
            self.administer(&["set-offset", topic, &partition, &at, group])
        })
    }

    /// Where the Java client's producer puts each key. It sends a record for each.
    pub fn java_partitions(&self, topic: &str, keys: &[&str]) -> Result<Vec<i32>> {
        let printed = (self.0).script(SCRIPT, &[&["partitions", topic], keys].concat())?;
        printed.lines().map(|line| Ok(line.parse()?)).collect()
    }

    /// The file in which a broker keeps the start of a partition.
    pub fn first_segment(&self, broker: i32, topic: &str, partition: i32) -> PathBuf {
        let file = format!("kafka{broker}/data/{topic}-{partition}/{:020}.log", 0);
        self.0.folder().join(file)
    }

    fn administer(&self, words: &[&str]) -> Result<()> {
        let mut admin = ADMIN.lock().map_err(|_| anyhow!("a test panicked"))?;
        let admin = match &mut *admin {
            Some(admin) => admin,
            none => {
                let mut command = self.0.script_command(SCRIPT);
                let command = command.arg("admin").stdin(Stdio::piped());
                none.insert(command.stdout(Stdio::piped()).spawn()?)
            }
        };
        let (request, mut answer) = (words.join(" "), String::new());
        writeln!(admin.stdin.as_mut().context("no pipe")?, "{request}")?;
        BufReader::new(admin.stdout.as_mut().context("no pipe")?).read_line(&mut answer)?;
        ensure!(answer == "ok\n", "`{request}` gave: {answer}");
        Ok(())
    }
}

pub struct Topic {
    pub name: String,
    offsets: Offsets,
    /// What has been fetched, in order within each partition.
    pub records: Vec<OwnedMessage>,
}

impl Topic {
    /// Adds what has come since the last call. It may fail during an election, and be repeated.
    pub fn fetch(&mut self) -> Result<()> {
        let brokers = Listener::Plaintext.brokers().join(",");
        scan_topic(&brokers, &self.name, &mut self.offsets, |record| {
            self.records.push(record.detach());
            Ok(())
        })
    }

    pub fn leader(&self, partition: i32) -> Result<i32> {
        let brokers = Listener::Plaintext.brokers().join(",");
        leader(&brokers, &self.name, partition)
    }
}

fn leader(brokers: &str, topic: &str, partition: i32) -> Result<i32> {
    let consumer = consumer(brokers)?;
    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT)?;
    let mut partitions = metadata.topics().iter().flat_map(|t| t.partitions());
    let found = partitions.find(|found| found.id() == partition);
    Ok(found.context("no such partition")?.leader())
}
