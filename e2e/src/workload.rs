//! Pods that log numbered lines when told to, and nothing otherwise.

use std::collections::BTreeMap;
use std::io::Write;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::kubectl::{container_id, is_ready, text};
use crate::lab::Lab;
use crate::pod_logs::{Container, PodLogs};
use crate::wait::wait_for;

pub const NAMESPACE: &str = "shop";
pub const IMAGE: &str = "localhost/busybox:lab";

/// Copies standard input to the container's own log, each line to the stream that it names.
/// The runtime ends an exec whose own output closes, so descriptors 3 and 4 keep that open.
const RELAY: &str = r#"awk '$2 == "stderr" {print > "/dev/stderr"; next} {print}' \
    3>&1 4>&2 >/proc/1/fd/1 2>/proc/1/fd/2"#;

/// One container, and what it has been told to log.
#[derive(Clone)]
pub struct Writer {
    pub container: Container,
    /// The runtime's id for each restart of the container.
    pub ids: BTreeMap<u32, String>,
    pub written: u64,
    /// The text of each line, by its number. Its second word names its stream.
    pub line: fn(u64) -> String,
}

/// Creates [`NAMESPACE`], and waits until it takes pods.
pub fn create_namespace(lab: &Lab) -> Result<()> {
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}});
    wait_for("the namespace", || {
        // An earlier test's namespace of this name may still be on its way out.
        lab.apply(&namespace.to_string())?;
        let phase = lab.get(&["namespace", NAMESPACE])?["status"]["phase"].take();
        ensure!(phase == "Active", "it is {phase}");
        lab.get(&["serviceaccount/default", "--namespace", NAMESPACE])
    })
    .map(drop)
}

/// Starts a pod, labelled `app.kubernetes.io/name: NAME` and `tier: web`, and waits for it.
pub fn start_pod(lab: &Lab, name: &str, node: &str, containers: &[&str]) -> Result<Vec<Writer>> {
    create_namespace(lab)?;
    let specs = containers.iter();
    let specs: Vec<_> = specs.map(|c| json!({"name": c, "image": IMAGE})).collect();
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "namespace": NAMESPACE,
                     "labels": {"app.kubernetes.io/name": name, "tier": "web"}},
        "spec": {"nodeName": node, "terminationGracePeriodSeconds": 1, "containers": specs},
    });
    wait_for("the pod to be accepted", || lab.apply(&pod.to_string()))?;
    let pod = lab.get(&["pod", name, "--namespace", NAMESPACE])?;
    let mut writers = Vec::new();
    for container in containers {
        let mut writer = Writer {
            container: Container {
                node: node.into(),
                namespace: NAMESPACE.into(),
                pod: name.into(),
                pod_uid: text(&pod, "/metadata/uid")?.into(),
                name: (*container).into(),
            },
            ids: BTreeMap::new(),
            written: 0,
            line: numbered_line,
        };
        writer.wait_for_new_instance(lab)?;
        writers.push(writer);
    }
    Ok(writers)
}

impl Writer {
    /// Waits until the container runs under an id that it has not had before.
    pub fn wait_for_new_instance(&mut self, lab: &Lab) -> Result<()> {
        let Container { pod, name, .. } = &self.container;
        let (restart, id) = wait_for(&format!("{pod}/{name} to start"), || {
            let pod = lab.get(&["pod", pod, "--namespace", NAMESPACE])?;
            let statuses = pod["status"]["containerStatuses"].as_array();
            let status = statuses.and_then(|all| all.iter().find(|s| s["name"] == **name));
            let status = status.context("it has no status")?;
            let restart: u32 = serde_json::from_value(status["restartCount"].clone())?;
            ensure!(
                is_ready(&pod) && !self.ids.contains_key(&restart),
                "{status}"
            );
            Ok((restart, container_id(status)?))
        })?;
        self.ids.insert(restart, id);
        Ok(())
    }

    /// Logs the next `count` lines as fast as it can.
    pub fn write(&mut self, lab: &Lab, count: u64) -> Result<()> {
        let end = self.written + count;
        self.write_while(lab, |written| written < end)
    }

    /// Logs lines for as long as `more`, given how many there have been, says so.
    pub fn write_while(&mut self, lab: &Lab, mut more: impl FnMut(u64) -> bool) -> Result<()> {
        let Container { pod, name, .. } = &self.container;
        let mut relay = lab
            .command("kubectl")
            .args(["exec", "--stdin", pod, "--container", name])
            .args(["--namespace", NAMESPACE, "--", "sh", "-c", RELAY])
            .stdin(Stdio::piped())
            .spawn()?;
        let mut input = relay.stdin.take().context("no pipe to kubectl")?;
        let mut sent = Ok(());
        while sent.is_ok() && more(self.written) {
            self.written += 1;
            let line = (self.line)(self.written) + "\n";
            sent = input.write_all(line.as_bytes());
        }
        drop(input);
        let relayed = relay.wait()?.success() && sent.is_ok();
        ensure!(relayed, "cannot write in {pod}/{name}");
        Ok(())
    }

    /// Fails unless the container's log holds just what was written, in order on each stream.
    pub fn check_logged(&self, logs: &PodLogs) -> Result<()> {
        for stream in ["stdout", "stderr"] {
            let numbers = (1..=self.written).filter(|number| stream_of(*number) == stream);
            let logged = logs.lines(&self.container).filter(|l| l.stream == stream);
            ensure!(
                logged.map(|l| l.message.clone()).eq(numbers.map(self.line)),
                "{stream} of {} is not what was written",
                self.container.folder()
            );
        }
        Ok(())
    }
}

/// Runs `action` while every writer logs about 50 lines a second.
pub fn while_writing<T>(
    lab: &Lab,
    writers: &mut [Writer],
    action: impl FnOnce() -> Result<T>,
) -> Result<T> {
    struct SetOnDrop<'a>(&'a AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let done = AtomicBool::new(false);
    let paced = |_| {
        thread::sleep(Duration::from_millis(20));
        !done.load(Ordering::Relaxed)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = writers
            .iter_mut()
            .map(|writer| scope.spawn(move || writer.write_while(lab, paced)))
            .collect();
        let result = {
            let _stop_even_on_panic = SetOnDrop(&done);
            action()?
        };
        for thread in threads {
            thread.join().ok().context("a writer panicked")??;
        }
        Ok(result)
    })
}

pub fn stream_of(number: u64) -> &'static str {
    if number.is_multiple_of(3) {
        "stderr"
    } else {
        "stdout"
    }
}

/// Text that JSON must escape. One line in 200 is long enough for the runtime to split twice,
/// and is made of three-byte characters so that splits fall inside them. The average is 300 bytes.
pub fn numbered_line(number: u64) -> String {
    let padding = if number.is_multiple_of(200) {
        14_000
    } else {
        20
    };
    let stream = stream_of(number);
    format!(
        "{number} {stream} \"said\"\tC:\\new {}",
        "€".repeat(padding)
    )
}
