//! A scratch folder with a manifest, and agents that run in it.

use std::collections::HashMap;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use flate2::write::GzEncoder;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub const FILES: &str = "[{name: in, files: {paths: ['logs/*.log']}}]";
pub const CONTAINERS: &str = "[{name: in, containers: {root: pods}}]";
pub const TO_FILE: &str = "[{name: out, file: {path: out/events.ndjson}}]";
pub const APP: &str = "pods/shop_cart-0_uid1/app";

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn numbered(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("line {number}")).collect()
}

pub fn plain(lines: &[String]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// One line of a container's log, `micros` into a fixed minute.
pub fn cri_line(micros: usize, stream_and_tag: &str, text: &str) -> String {
    let (second, micros) = (micros / 1_000_000, micros % 1_000_000);
    format!("2026-01-02T03:04:{second:02}.{micros:06}Z {stream_and_tag} {text}\n")
}

/// A container's log of numbered lines, each a microsecond after the last.
pub fn cri(numbers: Range<usize>) -> String {
    numbers
        .map(|n| cri_line(n, "stdout F", &format!("line {n}")))
        .collect()
}

pub fn gzip(text: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

pub fn parse_lines(text: &[u8]) -> Vec<Value> {
    let lines = text
        .split_inclusive(|byte| *byte == b'\n')
        .filter(|line| line.ends_with(b"\n"));
    lines
        .map(|line| serde_json::from_slice(line).unwrap())
        .collect()
}

pub fn messages(events: &[Value]) -> Vec<String> {
    events
        .iter()
        .map(|event| event["message"].as_str().unwrap().to_owned())
        .collect()
}

/// Drops resends, which must be the same event under the same id.
pub fn first_arrivals(events: Vec<Value>) -> Vec<Value> {
    let mut seen = HashMap::new();
    let is_first = |event: &Value| {
        let earlier = seen.insert(event["event"]["id"].to_string(), event.clone());
        assert!(
            earlier.as_ref().is_none_or(|earlier| earlier == event),
            "{earlier:?} {event}"
        );
        earlier.is_none()
    };
    events.into_iter().filter(is_first).collect()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new(inputs: &str, outputs: &str) -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        sandbox.configure(inputs, outputs, "");
        sandbox
    }

    /// `more` is one further line of the spec.
    pub fn configure(&self, inputs: &str, outputs: &str, more: &str) {
        // The machine's own free space must not decide a test.
        let spool = if more.starts_with("spool:") {
            ""
        } else {
            "spool: {minFreeSpace: 0}"
        };
        let manifest = format!(
            "apiVersion: spoolship.dev/v1\nkind: ShipperPipeline\nmetadata: {{name: test}}\n\
             spec:\n  inputs: {inputs}\n  outputs: {outputs}\n  {spool}\n  {more}\n"
        );
        self.write("pipeline.yaml", manifest);
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(relative)
    }

    fn open(&self, relative: &str, options: &mut OpenOptions) -> File {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        options.create(true).open(path).unwrap()
    }

    pub fn write(&self, relative: &str, bytes: impl AsRef<[u8]>) {
        let mut file = self.open(relative, OpenOptions::new().write(true).truncate(true));
        file.write_all(bytes.as_ref()).unwrap();
    }

    pub fn append(&self, relative: &str, bytes: impl AsRef<[u8]>) {
        let mut file = self.open(relative, OpenOptions::new().append(true));
        file.write_all(bytes.as_ref()).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, relative: &str) {
        let path = self.path(relative);
        fs::remove_file(&path)
            .or_else(|_| fs::remove_dir_all(&path))
            .unwrap();
    }

    /// Makes [`TO_FILE`] fail, by putting a file where its folder should be.
    pub fn break_output(&self) {
        self.write("out", "");
    }

    pub fn mend_output(&self) {
        self.remove("out");
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_spoolship"));
        command
            .args(arguments.split(' '))
            .current_dir(self.0.path())
            .stdin(Stdio::null());
        command
            .env_remove("RUST_LOG")
            .env_remove("SPOOLSHIP_NODE_NAME");
        command
    }

    #[track_caller]
    pub fn expect_exit(&self, code: i32, arguments: &str) -> Output {
        let output = self.command(arguments).output().unwrap();
        assert_eq!(
            output.status.code(),
            Some(code),
            "{arguments}: {}",
            stderr(&output)
        );
        output
    }

    #[track_caller]
    pub fn run_once(&self) -> Output {
        self.expect_exit(0, "run pipeline.yaml --data-dir data --once --timeout 80s")
    }

    /// Shows that a later run finds nothing to send again.
    #[track_caller]
    pub fn run_once_after(&self, agent: Agent) {
        agent.terminate();
        self.run_once();
    }

    /// Runs `spoolship spool ARGUMENTS` and parses its report.
    #[track_caller]
    pub fn spool_report(&self, code: i32, arguments: &str) -> Value {
        let output = self.expect_exit(code, &format!("spool {arguments} --data-dir data -o json"));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    /// What [`TO_FILE`] has been given.
    pub fn events(&self) -> Vec<Value> {
        parse_lines(&fs::read(self.path("out/events.ndjson")).unwrap_or_default())
    }

    pub fn messages(&self) -> Vec<String> {
        messages(&self.events())
    }

    #[track_caller]
    pub fn wait_for_messages(&self, expected: &[impl AsRef<str>]) {
        let lines = || fs::read(self.path("out/events.ndjson")).unwrap_or_default();
        let count = || memchr::memchr_iter(b'\n', &lines()).count();
        wait_until("the events have arrived", || count() >= expected.len());
        let expected: Vec<_> = expected.iter().map(AsRef::as_ref).collect();
        assert_eq!(self.messages(), expected);
    }

    pub fn start(&self) -> Agent {
        self.start_with(self.command(Agent::ARGUMENTS))
    }

    pub fn start_with(&self, command: Command) -> Agent {
        self.start_until(command, "agent.stderr", " is running")
    }

    /// Starts an agent that logs to the file `log`, and waits until it has said `words`.
    pub fn start_until(&self, mut command: Command, log: &str, words: &str) -> Agent {
        let log = self.path(log);
        let child = command
            .stdout(Stdio::null())
            .stderr(File::create(&log).unwrap());
        let mut agent = Agent {
            child: child.spawn().unwrap(),
            address: String::new(),
            log,
        };
        wait_until("the agent is running", || {
            assert!(agent.child.try_wait().unwrap().is_none(), "{}", agent.log());
            agent.log().contains(words)
        });
        let log = agent.log();
        let (_, rest) = log.split_once("serving metrics on ").unwrap();
        agent.address = rest.split_once("/metrics").unwrap().0.to_owned();
        agent
    }

    /// Spools what the files hold and delivers none of it, leaving the output broken.
    pub fn spool_backlog(&self, depth: usize) {
        self.break_output();
        let agent = self.start();
        agent.wait_for_metric("spoolship_queue_depth_events", depth);
        agent.interrupt_twice();
    }
}

fn sum_of_series(text: &str, selector: &str) -> Option<f64> {
    let (name, labels) = selector.split_once(' ').unwrap_or((selector, ""));
    text.lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix('{'))
        .filter(|series| series.contains(labels))
        .map(|series| series.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .reduce(|a, b| a + b)
}

/// Killed when dropped.
pub struct Agent {
    child: Child,
    pub address: String,
    log: PathBuf,
}

impl Agent {
    pub const ARGUMENTS: &str = "run pipeline.yaml --data-dir data --listen 127.0.0.1:0";

    pub fn open_files(&self) -> Vec<String> {
        // A process that has exited has none, and its folder may not be listed.
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.child.id()));
        let targets = descriptors
            .into_iter()
            .flatten()
            .filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
        targets.map(|path| path.display().to_string()).collect()
    }

    /// Of the living threads whose names start so.
    pub fn cpu_time(&self, name: &str) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let stats = threads.flat_map(|thread| fs::read_to_string(thread?.path().join("stat")));
        let hundredths = stats.filter_map(|stat| {
            let (_, fields) = stat.split_once(&format!("({name}"))?.1.rsplit_once(')')?;
            let user_and_system = fields.split_whitespace().skip(11).take(2);
            Some(
                user_and_system
                    .map(|ticks| ticks.parse::<u32>().unwrap())
                    .sum::<u32>(),
            )
        });
        Duration::from_millis(10) * hundredths.reduce(|a, b| a + b).unwrap()
    }

    pub fn peak_resident_bytes(&self) -> u64 {
        self.memory_bytes("VmHWM:")
    }

    /// Resident, and not of mapped files.
    pub fn anonymous_bytes(&self) -> u64 {
        self.memory_bytes("RssAnon:")
    }

    fn memory_bytes(&self, label: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix(label));
        let kib = size.unwrap().trim_end_matches("kB").trim();
        kib.parse::<u64>().unwrap() << 10
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn get(&self, path: &str) -> Result<String, ureq::Error> {
        let client = ureq::Agent::config_builder()
            .proxy(None)
            .build()
            .new_agent();
        client
            .get(format!("{}{path}", self.address))
            .call()?
            .body_mut()
            .read_to_string()
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.get("/status").unwrap()).unwrap()
    }

    /// The sum of the series that `selector` names: a metric, then any text that labels must hold.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> f64 {
        let text = self.get("/metrics").unwrap();
        sum_of_series(&text, selector).unwrap_or_else(|| panic!("no {selector} in {text}"))
    }

    /// Some series appear only once their thread has started.
    #[track_caller]
    pub fn wait_for_metric(&self, selector: &str, value: usize) {
        wait_until(&format!("{selector} is {value}"), || {
            sum_of_series(&self.get("/metrics").unwrap(), selector) == Some(value as f64)
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub fn expect_exit(mut self, code: i32) -> String {
        wait_until("the agent has exited", || {
            self.child.try_wait().unwrap().is_some()
        });
        assert_eq!(
            self.child.wait().unwrap().code(),
            Some(code),
            "{}",
            self.log()
        );
        self.log()
    }

    /// Returns its log.
    #[track_caller]
    pub fn terminate(self) -> String {
        self.signal(Signal::TERM);
        self.expect_exit(0)
    }

    /// Stops it without waiting for its outputs, and returns its log.
    #[track_caller]
    pub fn interrupt_twice(self) -> String {
        self.signal(Signal::TERM);
        wait_until("the agent is stopping", || self.log().contains("stopping"));
        self.signal(Signal::INT);
        self.expect_exit(0)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", fs::read_to_string(&self.log).unwrap_or_default());
        }
    }
}
