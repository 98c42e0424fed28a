//! What the positions and the disk say of one pod's containers. It works beside a running tailer.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Instant;

use prost::Message;
use spoolship_crds::explain::{ContainerTrace, FileTrace};
use spoolship_crds::{Input, MULTILINE_ANNOTATION};
use spoolship_spool::{BatchBuilder, Frame};

use super::container::{Container, LogName};
use super::context::InputRules;
use super::discovery::Selection;
use super::handle::Stat;
use super::position::{FilePosition, Part, SourceKey};
use super::text::{Assembler, Charset, LineReader, Rest, RuntimeParser, Sink, TextRules};
use crate::clock::now_ns;
use crate::error::Error;
use crate::input::host_name;

/// The command runs within the agent's memory limit.
const SAMPLE_BYTES: u64 = 1 << 20;

pub struct Inquiry {
    folder: PathBuf,
    container: Container,
    positions: Vec<FilePosition>,
    input: Option<Input>,
}

/// A container's latest events, as they would be spooled if nothing were filtered.
pub struct Sample {
    pub frames: Vec<Frame>,
    rules: TextRules,
}

impl Sample {
    /// The input's field that keeps this event out of the spool.
    pub fn objection(&self, text: &[u8], time_ns: i64) -> Option<&'static str> {
        self.rules.objection(text, time_ns)
    }
}

impl Inquiry {
    /// One for each of the pod's containers that has a log folder or a position.
    pub fn into_pod<'a>(
        (namespace, pod): (&str, &str),
        inputs: &[Input],
        positions: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Result<Vec<Self>, Error> {
        let selection = Selection::new(inputs)?;
        let begin = |folder: PathBuf| {
            let container =
                Container::at(&folder).filter(|c| c.namespace == namespace && c.pod == pod)?;
            let inquiry = Self {
                folder: folder.clone(),
                container,
                positions: Vec::new(),
                input: None,
            };
            Some((folder, inquiry))
        };
        let stored = positions.filter_map(|(key, value)| match SourceKey::decode(key)? {
            (SourceKey::Container(folder), part) => Some((folder, part, value)),
            (SourceKey::Path(_), _) => None,
        });
        let stored: Vec<_> = stored.collect();
        let roots = selection.containers.iter().map(|(_, rule)| &rule.root);
        let on_disk = roots
            .flat_map(|root| entries(root))
            .flat_map(|pod| entries(&pod));
        let folders = on_disk.chain(stored.iter().map(|(folder, ..)| folder.clone()));
        let mut found: BTreeMap<_, _> = folders.filter_map(begin).collect();
        for (folder, part, value) in stored {
            match (found.get_mut(&folder), part) {
                (Some(it), Part::File(_)) => it.positions.extend(FilePosition::decode(value)),
                (Some(it), Part::Pod) => it.container.info = serde_json::from_slice(value).ok(),
                _ => {}
            }
        }
        for it in found.values_mut() {
            let choice = selection.choose_for_container(&it.folder, &it.container);
            it.input = (choice.filter(|choice| !choice.undecided)).map(|c| inputs[c.input].clone());
        }
        Ok(found.into_values().collect())
    }

    pub fn trace(&self) -> ContainerTrace {
        ContainerTrace {
            name: self.container.name.clone(),
            folder: self.folder.to_string_lossy().into_owned(),
            input: self.input.as_ref().map(|input| input.name.clone()),
            files: self.files(),
            trial: None,
        }
    }

    /// Positions are matched by inode, since a file may have been rotated after its last commit.
    fn files(&self) -> Vec<FileTrace> {
        let mut unmatched: Vec<_> = self.positions.iter().collect();
        let mut files = Vec::new();
        for log in self.logs() {
            let at = unmatched.iter().position(|p| p.inode == log.stat.id.inode);
            let position = at.map(|at| unmatched.remove(at));
            files.push(FileTrace {
                read_bytes: position.map(|position| position.offset),
                size_bytes: position
                    .filter(|_| log.is_gzipped)
                    .map_or(log.stat.size, |p| p.size),
                name: log.name,
                is_deleted: false,
            });
        }
        let deleted = unmatched.into_iter().map(|position| FileTrace {
            name: position.path().to_string_lossy().into_owned(),
            read_bytes: Some(position.offset),
            size_bytes: position.size,
            is_deleted: true,
        });
        deleted.chain(files).collect()
    }

    /// Oldest first. Links are left out, since the agent's guard is not here to judge them.
    fn logs(&self) -> Vec<Log> {
        let logs = entries(&self.folder).filter_map(|path| {
            let name = path.file_name()?.to_str()?;
            let parsed = LogName::parse(name.as_ref()).filter(|_| !path.is_symlink())?;
            Some(Log {
                restart: parsed.restart,
                is_live: parsed.stamp.is_none(),
                name: name.to_owned(),
                is_gzipped: parsed.gzipped,
                stat: Stat::at(&path).ok()??,
            })
        });
        let mut logs: Vec<_> = logs.collect();
        logs.sort_by_key(|log| (log.restart, log.is_live, log.name.clone()));
        logs
    }

    /// `None` if no input reads the container, or it has no lines in a plain file.
    pub fn sample(&self) -> Result<Option<Sample>, Error> {
        let has_text = |log: &Log| !log.is_gzipped && log.stat.size > 0;
        let input = self.input.as_ref();
        let (Some(input), Some(spec), Some(log)) = (
            input,
            input.and_then(|input| input.containers.as_ref()),
            self.logs().into_iter().rfind(has_text),
        ) else {
            return Ok(None);
        };
        let text = match read_end(&self.folder.join(&log.name), log.stat.size) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(Error::system("read a log file"))?,
        };
        let rules = InputRules::new(input)?.rules;
        let wish = self.container.annotation(MULTILINE_ANNOTATION);
        let rules =
            (wish.and_then(|wish| rules.as_wished(wish))).unwrap_or_else(|| (*rules).clone());
        let origin = (self.container).origin(&self.folder, log.restart, &host_name(), spec);
        let mut builder = BatchBuilder::new()?;
        builder.set_source(&serde_json::to_vec(&origin).unwrap_or_default())?;
        assemble(&text, &rules.without_filters(), &mut builder)?;
        let frames = builder.finish()?.preview();
        Ok(Some(Sample { frames, rules }))
    }
}

struct Log {
    restart: u32,
    is_live: bool,
    name: String,
    is_gzipped: bool,
    stat: Stat,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// Begins with a whole line.
fn read_end(path: &Path, size: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut text) = (File::open(path)?, Vec::new());
    let start = file.seek(SeekFrom::Start(size.saturating_sub(SAMPLE_BYTES)))?;
    file.take(SAMPLE_BYTES).read_to_end(&mut text)?;
    if start > 0 {
        text.drain(..memchr::memchr(b'\n', &text).map_or(text.len(), |at| at + 1));
    }
    Ok(text)
}

fn assemble(
    text: &[u8],
    rules: &TextRules,
    builder: &mut BatchBuilder,
) -> spoolship_spool::Result<()> {
    let mut lines = LineReader {
        parser: Some(RuntimeParser::default()),
        charset: Charset::UTF_8,
        now_ns: now_ns(),
        mid_line: None,
        last_time_ns: 0,
        skip_through_ns: None,
    };
    let mut sink = Sink {
        builder,
        rules,
        now: Instant::now(),
        spooled: 0,
        filtered: 0,
    };
    let mut assembler = Assembler::default();
    lines.read(text, true, Rest::Wait, &mut assembler, &mut sink)?;
    assembler.flush(&mut sink)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use spoolship_crds::explain::{Subject, Verdict};
    use spoolship_crds::{AGENT_CONTAINER_NAME, EXCLUDE_ANNOTATION};

    use super::*;
    use crate::pods::{ContainerInfo, Labels};

    fn random_input(rng: &mut fastrand::Rng, name: &str) -> Input {
        let team = json!({"matchLabels": {"team": "a"}});
        let choices = [
            json!({"containers": {}}),
            json!({"containers": {"includeAgentLogs": true, "podSelector": {}}}),
            json!({"containers": {"namespaces": {"include": ["sh*"]}}}),
            json!({"containers": {"namespaces": {"exclude": ["shop"], "selector": team}}}),
            json!({"containers": {"podSelector": team}}),
            json!({"containers": {"containerNames": {"exclude": ["app"]}}}),
            json!({"files": {"paths": ["/var/log/pods/shop_*/*/*.log"], "exclude": ["**/proxy/*"]}}),
            json!({"http": {"port": 8080}}),
        ];
        let mut input = rng.choice(choices).unwrap();
        input["name"] = name.into();
        serde_json::from_value(input).unwrap()
    }

    #[test]
    fn the_explanation_names_the_input_that_the_agent_chooses() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut kinds = std::collections::HashSet::new();
        for _ in 0..1000 {
            let inputs = ["one", "two", "three"].map(|name| random_input(&mut rng, name));
            let namespace = rng.choice(["shop", "bank"]).unwrap();
            let name = rng.choice(["app", "proxy", AGENT_CONTAINER_NAME]).unwrap();
            let mut some_of = |keys: &[&str], values: [&str; 2]| -> Labels {
                let pairs = keys
                    .iter()
                    .filter_map(|key| Some((*key, *values.get(rng.usize(..4))?)));
                pairs
                    .map(|(key, value)| (key.into(), value.into()))
                    .collect()
            };
            let own = format!("{EXCLUDE_ANNOTATION}.app");
            let info = ContainerInfo {
                labels: some_of(&["team"], ["a", "b"]),
                annotations: some_of(&[EXCLUDE_ANNOTATION, &own], [" True", "false"]),
                namespace_labels: Some(some_of(&["team"], ["a", "b"])).filter(|l| !l.is_empty()),
                ..ContainerInfo::default()
            };
            let folder = PathBuf::from(format!("/var/log/pods/{namespace}_pod_uid/{name}"));
            let subject = Subject {
                namespace,
                name,
                folder: &folder,
                labels: &info.labels,
                annotations: &info.annotations,
                namespace_labels: info.namespace_labels.as_ref(),
                is_in_agents_namespace: true,
            };
            let verdict = subject.verdict(&inputs);
            kinds.insert(std::mem::discriminant(&verdict));

            let selection = Selection::new(&inputs).unwrap();
            let mut container = Container::at(&folder).unwrap();
            container.info = Some(info.clone());
            let named = |index: usize| inputs[index].name.clone();
            let as_files = selection.glob_input(&folder.join("0.log"));
            let as_files = as_files.filter(|_| !selection.may_read_container(&folder));
            let expected = match selection.choose_for_container(&folder, &container) {
                Some(choice) if choice.undecided => Some(Verdict::Unknown(named(choice.input))),
                Some(choice) => Some(Verdict::Read(named(choice.input))),
                None => as_files.map(|input| Verdict::ReadAsFiles(named(input))),
            };
            let said = Some(verdict).filter(|v| !matches!(v, Verdict::PassedOver(_)));
            assert_eq!(said, expected, "{folder:?} {info:?} {}", json!(inputs));
        }
        assert_eq!(kinds.len(), 4);
    }
}
