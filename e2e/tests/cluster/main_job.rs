//! From `helm install` to lines in Kafka, through an outage, crashes and a rollout.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use spoolship_e2e::delivery::{Delivery, container_of, is_agent};
use spoolship_e2e::kafka::Kafka;
use spoolship_e2e::kubectl::text;
use spoolship_e2e::lab::{Lab, NODES, OPERATOR_NAMESPACE};
use spoolship_e2e::pod_logs::{self, PodLogs};
use spoolship_e2e::prometheus::Prometheus;
use spoolship_e2e::wait::wait_for;
use spoolship_e2e::workload::{self, Writer, while_writing};
use spoolship_e2e::{audit, quickstart};

use crate::job::{Job, Outage, PIPELINE, TOPIC};
use crate::{Test, events};

pub const TESTS: &[Test] = &[("the_quickstart_loses_no_line", the_quickstart_loses_no_line)];

const AGENTS: &str = "--selector=spoolship.dev/pipeline=logs";
/// Enough that another partitioner will not agree with Java's by chance.
const PARTITIONS: u32 = 13;
const STEADY_PERIOD: Duration = Duration::from_secs(30);

fn the_quickstart_loses_no_line(lab: &Lab) -> Result<()> {
    let start = Instant::now();
    let report = |what: String| println!("  {:3}s  {what}", start.elapsed().as_secs());
    println!();

    let mut job = Job::install(lab).context("installing")?;
    let before = job.ship().context("shipping")?;
    report(format!("{} lines arrived", before.count()));

    let outage = job.start_outage().context("stopping Kafka")?;
    let depth = job.watch_backlog(&outage).context("watching the backlog")?;
    report(format!(
        "Kafka is down; Prometheus shows all {depth} queued"
    ));

    let depth = job.survive_faults(&outage).context("during the outage")?;
    report(format!(
        "an agent, a node and a pod were hit; {depth} queued"
    ));
    let after = job.end_outage(&outage).context("ending the outage")?;
    report(format!(
        "Kafka is back; {} arrived, {} resent",
        after.count(),
        after.resends
    ));

    job.provoke_resend().context("losing an acknowledgement")?;
    report("a line whose acknowledgement was lost came again under its id".into());

    job.edit_spec().context("editing the spec")?;
    job.delete_daemon_set().context("deleting the DaemonSet")?;
    report("the agents were rolled, and their DaemonSet came back".into());
    job.stay_steady().context("in the steady state")?;
    let end = job.wait_for_delivery()?;
    events::check_partitions(&end, &job.kafka, PARTITIONS)?;
    report(format!(
        "no writes; {} arrived, {} resent",
        end.count(),
        end.resends
    ));

    lab.kubectl(&[
        "delete",
        "shipperpipeline",
        PIPELINE,
        "--cascade=foreground",
    ])?;
    lab.kubectl(&["delete", "namespace", workload::NAMESPACE, "--wait=false"])?;
    Ok(())
}

impl<'a> Job<'a> {
    fn install(lab: &'a Lab) -> Result<Self> {
        let kafka = Kafka::start(lab)?;
        kafka.create_topic(TOPIC, PARTITIONS)?;
        let prometheus = Prometheus::start(lab)?;
        // One pod has logged before there is an agent; the others start under its eyes.
        let mut writers = workload::start_pod(lab, "cart", NODES[0], &["app", "proxy"])?;
        writers[0].write(lab, 250)?;
        quickstart::run(lab)?;
        ensure!(kafka.count(TOPIC)? > 0, "Delivering came too soon");
        lab.wait_until_ready(PIPELINE)?;
        lab.ready_agents(PIPELINE).context("Ready came too soon")?;
        writers.extend(workload::start_pod(lab, "checkout", NODES[0], &["app"])?);
        writers.extend(workload::start_pod(
            lab,
            "search",
            NODES[1],
            &["app", "proxy"],
        )?);
        Ok(Self {
            lab,
            kafka,
            prometheus,
            logs: PodLogs::default(),
            writers,
            departed: Vec::new(),
        })
    }

    fn ship(&mut self) -> Result<Delivery> {
        self.write_everywhere(600)?;
        self.rotate_a_log_on_each_node()?;
        let delivery = self.wait_for_delivery()?;
        events::check_ids_sort(&delivery)?;
        events::check_partitions(&delivery, &self.kafka, PARTITIONS)?;

        // Without these, the checks above would prove less than they seem to.
        for writer in &self.writers {
            for stream in ["stdout", "stderr"] {
                let mut lines = self.logs.lines(&writer.container);
                let split = lines.any(|line| line.stream == stream && line.fragments > 2);
                ensure!(split, "no {stream} line was split");
            }
        }
        let agents = self.logs.containers().filter(|c| is_agent(c));
        let talkative = agents.filter(|agent| self.logs.lines(agent).next().is_some());
        ensure!(talkative.count() == NODES.len(), "an agent logged nothing");
        Ok(delivery)
    }

    fn start_outage(&mut self) -> Result<Outage> {
        self.wait_for_empty_queues()?;
        let delivered = self.wait_for_delivery()?;
        let began = Timestamp::now();
        self.kafka.stop()?;
        self.write_everywhere(300)?;
        self.wait_for_exact_depth(&delivered)?;
        Ok(Outage {
            delivered,
            began,
            spooled: Timestamp::now(),
        })
    }

    fn watch_backlog(&mut self, outage: &Outage) -> Result<usize> {
        let agents = self.lab.ready_agents(PIPELINE)?;
        self.check_age_rises(outage)?;
        self.rotate_a_log_on_each_node()?;
        let depth = self.wait_for_exact_depth(&outage.delivered)?;
        self.check_age_rises(outage)?;
        let restarted = agents.iter().any(|agent| agent.restarts > 0);
        let now = self.lab.ready_agents(PIPELINE)?;
        ensure!(!restarted && now == agents, "the agents restarted: {now:?}");
        self.lab.wait_until_ready(PIPELINE)?;
        Ok(depth)
    }

    fn survive_faults(&mut self, outage: &Outage) -> Result<usize> {
        let lab = self.lab;
        // Its lines are spooled, and from here on the spool has the only copy.
        let checkout = self
            .writers
            .extract_if(.., |w| w.container.pod == "checkout");
        self.departed.extend(checkout);
        lab.kubectl(&[
            "delete",
            "pod",
            "checkout",
            "--namespace",
            workload::NAMESPACE,
        ])?;

        let agent = &lab.ready_agents(PIPELINE)?[0];
        while_writing(lab, &mut self.writers, || {
            lab.kubectl(&[
                "delete",
                "pod",
                &agent.name,
                "--namespace",
                OPERATOR_NAMESPACE,
            ])?;
            wait_for("a new agent", || lab.ready_agents(PIPELINE))
        })?;
        self.wait_for_exact_depth(&outage.delivered)?;

        lab.crash(NODES[1])?;
        lab.boot(NODES[1])?;
        for writer in self
            .writers
            .iter_mut()
            .filter(|w| w.container.node == NODES[1])
        {
            writer.wait_for_new_instance(lab)?;
        }
        wait_for("the agent to start again", || {
            ensure!(lab.ready_agents(PIPELINE)?[1].restarts > 0, "it has not");
            Ok(())
        })?;
        self.write_everywhere(300)?;

        wait_for("kubelet to delete the pod's logs", || {
            let gone = !pod_logs::exists(lab, &self.departed[0].container);
            gone.then_some(()).context("they are still there")
        })?;
        let depth = self.wait_for_exact_depth(&outage.delivered)?;
        self.check_age_rises(outage)?;
        Ok(depth)
    }

    fn end_outage(&mut self, outage: &Outage) -> Result<Delivery> {
        self.kafka.resume()?;
        let delivery = self.wait_for_delivery()?;
        self.wait_for_empty_queues()?;
        // Both agents restarted after `spooled`, so they sent the whole backlog later than that.
        for (container, records) in &delivery.events {
            let earlier = outage.delivered.events.get(container).map_or(0, Vec::len);
            let mut backlog = records.iter().skip(earlier);
            let fresh = backlog.all(|record| record.sent_at > outage.spooled);
            ensure!(fresh, "a record's timestamp is not the time of sending");
        }
        Ok(delivery)
    }

    /// The outage need not cause a duplicate, so this makes sure that there is one to check.
    fn provoke_resend(&mut self) -> Result<()> {
        let lab = self.lab;
        let agent = lab.ready_agents(PIPELINE)?.remove(0);
        let writer = &mut self.writers[0];
        let copies = |writer: &Writer| -> Result<usize> {
            let line = workload::numbered_line(writer.written);
            let mut records = self.kafka.read(TOPIC)?;
            records.retain(|record| {
                record.event["message"] == *line
                    && container_of(record).is_ok_and(|from| from == writer.container)
            });
            Ok(records.len())
        };
        self.kafka.while_muted(|| {
            writer.write(lab, 1)?;
            wait_for("Kafka to take the line", || {
                ensure!(copies(writer)? == 1, "it has not");
                Ok(())
            })?;
            let pod = ["pod", &agent.name, "--namespace", OPERATOR_NAMESPACE];
            lab.kubectl(&[&["delete", "--now"], &pod[..]].concat())
        })?;
        wait_for("the line to be sent again", || {
            ensure!(copies(writer)? > 1, "Kafka has it once");
            Ok(())
        })?;
        ensure!(self.wait_for_delivery()?.resends > 0, "no id came twice");
        Ok(())
    }

    fn edit_spec(&mut self) -> Result<()> {
        let patch = r#"--patch={"spec": {"spool": {"maxSize": "512Mi"}}}"#;
        self.replace_agents(&["patch", "shipperpipeline", PIPELINE, "--type=merge", patch])?;
        wait_for("the new spec to take effect", || {
            for agent in self.lab.ready_agents(PIPELINE)? {
                let query = format!("spoolship_queue_max_size_bytes{{pod='{}'}}", agent.name);
                let capacity = self.prometheus.value(&query)?;
                ensure!(capacity == f64::from(512 << 20), "{query} is {capacity}");
            }
            Ok(())
        })
    }

    fn delete_daemon_set(&mut self) -> Result<()> {
        let lab = self.lab;
        let uid = || -> Result<String> {
            let all = lab.get(&["daemonsets", "--namespace", OPERATOR_NAMESPACE])?;
            Ok(text(&all, "/items/0/metadata/uid")?.into())
        };
        let old = uid()?;
        self.replace_agents(&[
            "delete",
            "daemonsets",
            AGENTS,
            "--namespace",
            OPERATOR_NAMESPACE,
        ])?;
        ensure!(uid()? != old, "the DaemonSet was not deleted");
        Ok(())
    }

    /// Runs a kubectl command that must replace every agent, while the pods keep logging.
    fn replace_agents(&mut self, command: &[&str]) -> Result<()> {
        let lab = self.lab;
        let old = lab.ready_agents(PIPELINE)?;
        while_writing(lab, &mut self.writers, || {
            lab.kubectl(command)?;
            wait_for("new agents", || {
                let new = lab.ready_agents(PIPELINE)?;
                let replaced = old.iter().zip(&new).all(|(old, new)| old.name != new.name);
                ensure!(replaced, "the agents are {new:?}");
                lab.wait_until_ready(PIPELINE)
            })
        })?;
        self.wait_for_delivery().map(drop)
    }

    fn stay_steady(&mut self) -> Result<()> {
        let lab = self.lab;
        self.wait_for_empty_queues()?;
        let earlier = audit::writes(lab)?;
        let sees_operator = earlier.iter().any(|write| write.resource == "daemonsets");
        ensure!(sees_operator, "the audit log misses the operator's writes");
        while_writing(lab, &mut self.writers, || {
            // An annotation changes nothing, but may wake the operator.
            lab.kubectl(&[
                "annotate",
                "shipperpipeline",
                PIPELINE,
                "example.com/seen=yes",
            ])?;
            sleep(STEADY_PERIOD);
            Ok(())
        })?;
        let mut writes = audit::writes(lab)?.split_off(earlier.len());
        writes.retain(|write| write.resource != "shipperpipelines/status");
        ensure!(writes.is_empty(), "there were writes: {writes:#?}");
        Ok(())
    }
}
