//! Which input reads a path: the first that matches it.

use std::path::{Path, PathBuf};

use globset::GlobSet;
use spoolship_crds::{
    AGENT_CONTAINER_NAME, ContainersInput, EXCLUDE_ANNOTATION, FilesInput, Input, InputKind,
    LabelSelector, NAMESPACE_ENV, compile_globs, fixed_folder,
};

use crate::error::Error;
use crate::input::tail::container::{Container, LogName};

use crate::pods::Labels;

/// `**` stops here, which also ends a loop of mounts.
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Choice {
    pub input: usize,
    /// Whether its selector still waits for labels.
    pub undecided: bool,
}

impl From<usize> for Choice {
    fn from(input: usize) -> Self {
        let undecided = false;
        Self { input, undecided }
    }
}

pub struct ContainersRule {
    pub root: PathBuf,
    real_root: PathBuf,
    spec: ContainersInput,
}

pub struct FilesRule {
    /// The folders to walk, and how deep.
    pub walks: Vec<(PathBuf, usize)>,
    include: GlobSet,
    exclude: GlobSet,
    /// The folders on the way to a match. `None` if a glob cannot be cut at its slashes.
    folders: Option<GlobSet>,
}

pub struct Selection {
    /// Each rule with the index of its input.
    pub containers: Vec<(usize, ContainersRule)>,
    pub files: Vec<(usize, FilesRule)>,
    pub is_in_cluster: bool,
    /// In a cluster, a container elsewhere cannot hide by taking the agent's name.
    agent_namespace: Option<String>,
}

impl Selection {
    pub fn new(inputs: &[Input]) -> Result<Self, Error> {
        let here = std::env::current_dir().map_err(Error::system("find the current folder"))?;
        let mut selection = Self {
            containers: Vec::new(),
            files: Vec::new(),
            is_in_cluster: crate::input::node_name().is_some(),
            agent_namespace: std::env::var(NAMESPACE_ENV).ok(),
        };
        for (index, input) in inputs.iter().enumerate() {
            match input.kind() {
                Some(InputKind::Containers(spec)) => {
                    let root: PathBuf = here.join(spec.root()).components().collect();
                    let real_root = root.canonicalize().unwrap_or_else(|_| root.clone());
                    let spec = spec.clone();
                    selection.containers.push((
                        index,
                        ContainersRule {
                            root,
                            real_root,
                            spec,
                        },
                    ));
                }
                Some(InputKind::Files(spec)) => {
                    selection.files.push((index, FilesRule::new(spec, &here)?))
                }
                _ => {}
            }
        }
        Ok(selection)
    }

    /// The inputs that a container's path allows, in order. Its labels may rule more out.
    fn candidates(
        &self,
        folder: &Path,
        container: &Container,
    ) -> impl Iterator<Item = (usize, &ContainersInput)> {
        let glob = self.glob_input(&folder.join("0.log")).unwrap_or(usize::MAX);
        let is_agent = container.name == AGENT_CONTAINER_NAME
            && (self.agent_namespace.as_ref()).is_none_or(|own| *own == container.namespace);
        let rules = self.containers.iter().filter(move |(input, rule)| {
            *input < glob
                && folder.ancestors().nth(2) == Some(&rule.root)
                && rule.spec.selects_namespace(&container.namespace)
                && rule.spec.selects_container(&container.name)
                && (!is_agent || rule.spec.includes_agent_logs())
        });
        rules.map(|(input, rule)| (*input, &rule.spec))
    }

    pub fn may_read_container(&self, folder: &Path) -> bool {
        Container::at(folder).is_some_and(|c| self.candidates(folder, &c).next().is_some())
    }

    /// The first input that may read some container of the pod with this folder.
    pub fn input_of_pod(&self, folder: &Path) -> Option<usize> {
        let (namespace, ..) = Container::pod_at(folder)?;
        let reads = |rule: &ContainersRule| {
            folder.parent() == Some(&rule.root) && rule.spec.selects_namespace(namespace)
        };
        let (input, _) = self.containers.iter().find(|(_, rule)| reads(rule))?;
        Some(*input)
    }

    pub fn choose_for_container(&self, folder: &Path, container: &Container) -> Option<Choice> {
        if container
            .annotation(EXCLUDE_ANNOTATION)
            .is_some_and(|v| v.eq_ignore_ascii_case("true"))
        {
            return None;
        }
        self.candidates(folder, container)
            .find_map(|(input, spec)| {
                let verdicts = [
                    verdict(
                        spec.pod_selector.as_ref(),
                        container.info.as_ref().map(|info| &info.labels),
                    ),
                    verdict(
                        spec.namespaces.selector.as_ref(),
                        container.namespace_labels(),
                    ),
                ];
                let undecided = verdicts.contains(&None);
                (!verdicts.contains(&Some(false))).then_some(Choice { input, undecided })
            })
    }

    pub fn glob_input(&self, path: &Path) -> Option<usize> {
        self.files
            .iter()
            .find(|(_, rule)| rule.matches(path))
            .map(|(input, _)| *input)
    }

    pub fn may_lead_to_matches(&self, folder: &Path) -> bool {
        let mut rules = self.files.iter();
        rules.any(|(_, rule)| rule.may_lead_to_matches(folder))
    }

    pub fn excludes(&self, input: Option<usize>, path: &Path) -> bool {
        self.files
            .iter()
            .any(|(index, rule)| Some(*index) == input && rule.exclude.is_match(path))
    }

    /// Whether a `containers` input reads the file that a glob has led to.
    pub fn is_read_as_container(&self, real_path: &Path) -> bool {
        let is_log = real_path
            .file_name()
            .is_some_and(|name| LogName::parse(name.as_ref()).is_some());
        let Some(folder) = real_path.parent().filter(|_| is_log) else {
            return false;
        };
        self.containers.iter().any(|(_, rule)| {
            let within = folder.strip_prefix(&rule.real_root);
            within.is_ok_and(|within| self.may_read_container(&rule.root.join(within)))
        })
    }
}

/// `None` if it depends on labels that are not known.
fn verdict(selector: Option<&LabelSelector>, labels: Option<&Labels>) -> Option<bool> {
    match selector.filter(|selector| !selector.is_empty()) {
        None => Some(true),
        Some(selector) => labels.map(|labels| selector.matches(labels)),
    }
}

impl FilesRule {
    fn new(spec: &FilesInput, here: &Path) -> Result<Self, Error> {
        let escaped_here = globset::escape(&here.to_string_lossy());
        // Joining and collecting drops `.` and doubled slashes, which no walked path has.
        let absolute = |base: &Path, glob: &str| base.join(glob).components().collect::<PathBuf>();
        let pattern = |glob: &String| {
            absolute(escaped_here.as_ref(), glob)
                .to_string_lossy()
                .into_owned()
        };
        let walks = spec.paths.iter().map(|glob| {
            let folder = absolute(here, fixed_folder(glob));
            let depth = match glob.contains("**") {
                true => MAX_DEPTH,
                false => absolute(here, glob).components().count() - folder.components().count(),
            };
            (folder, depth)
        });
        let exclusions = spec
            .exclusions()
            .into_iter()
            .map(|glob| match glob.starts_with("**") {
                true => glob,
                false => pattern(&glob),
            });
        let patterns: Vec<_> = spec.paths.iter().map(pattern).collect();
        let folders = patterns.iter().flat_map(|pattern| {
            // A glob that ends in `**` also matches in the folders that it matches.
            let own_name = usize::from(!pattern.ends_with("**"));
            let folders = Path::new(pattern).ancestors().skip(own_name);
            folders.map(Path::to_string_lossy)
        });
        Ok(Self {
            folders: compile_globs(folders).ok(),
            walks: walks.collect(),
            include: compile_globs(&patterns)?,
            exclude: compile_globs(exclusions)?,
        })
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.include.is_match(path) && !self.exclude.is_match(path)
    }

    pub fn may_lead_to_matches(&self, folder: &Path) -> bool {
        self.folders.as_ref().is_none_or(|it| it.is_match(folder))
    }

    /// Whether matches may be in the folder, and `exclude` does not name all that is in it.
    pub fn wants_folder(&self, folder: &Path) -> bool {
        self.may_lead_to_matches(folder) && !self.exclude.is_match(folder.join("*"))
    }
}
