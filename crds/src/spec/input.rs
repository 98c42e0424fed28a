use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::schema::{each, formats, rule, rules, text};

const DEFAULT_POD_LOG_ROOT: &str = "/var/log/pods";

/// A source of events: a name and exactly one kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(transform = rule(rules::ONE_INPUT_KIND))]
pub struct Input {
    /// Names the input in metrics and logs.
    #[schemars(transform = text(formats::NAME))]
    pub name: String,
    /// Reads the logs of the node's containers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub containers: Option<ContainersInput>,
    /// Reads lines from files on the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FilesInput>,
}

#[derive(Clone, Copy, Debug)]
pub enum InputKind<'a> {
    Containers(&'a ContainersInput),
    Files(&'a FilesInput),
}

impl Input {
    /// `None` unless exactly one kind is set, which validation ensures.
    pub fn kind(&self) -> Option<InputKind<'_>> {
        match (&self.containers, &self.files) {
            (Some(containers), None) => Some(InputKind::Containers(containers)),
            (None, Some(files)) => Some(InputKind::Files(files)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ContainersInput {
    /// The folder in which kubelet keeps pod logs. Default: /var/log/pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(transform = text(formats::PATH))]
    pub root: Option<String>,
    /// Which namespaces to read. Default: all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespaces: NamespaceFilter,
    /// Also read the logs of Spoolship's agents. Default: false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub include_agent_logs: Option<bool>,
}

impl ContainersInput {
    pub fn root(&self) -> &str {
        self.root.as_deref().unwrap_or(DEFAULT_POD_LOG_ROOT)
    }

    pub fn includes_agent_logs(&self) -> bool {
        self.include_agent_logs.unwrap_or(false)
    }

    pub fn selects_namespace(&self, namespace: &str) -> bool {
        let NamespaceFilter { include, exclude } = &self.namespaces;
        let any = |patterns: &[String]| patterns.iter().any(|p| wildcard_matches(p, namespace));
        include.as_deref().is_none_or(any) && !any(exclude)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespaceFilter {
    /// Namespaces to read, where * stands for any text. Default: all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 128), transform = each(formats::NAMESPACE_PATTERN))]
    pub include: Option<Vec<String>>,
    /// Namespaces to skip even if they are included, where * stands for any text.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), transform = each(formats::NAMESPACE_PATTERN))]
    pub exclude: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FilesInput {
    /// Globs of the files to read, absolute in a cluster. * stays within a folder; ** crosses them.
    #[schemars(length(min = 1, max = 32), transform = each(formats::PATH))]
    pub paths: Vec<String>,
    /// Globs of the files to skip. One without a / is matched against the name, in any folder.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), transform = each(formats::PATH))]
    pub exclude: Vec<String>,
}

impl FilesInput {
    /// The globs of `exclude`, as they are matched against a whole path.
    pub fn exclusions(&self) -> Vec<String> {
        let anywhere = |glob: &String| match glob.contains('/') {
            true => glob.clone(),
            false => format!("**/{glob}"),
        };
        self.exclude.iter().map(anywhere).collect()
    }
}

fn wildcard_matches(pattern: &str, name: &str) -> bool {
    let Some((head, tail)) = pattern.rsplit_once('*') else {
        return pattern == name;
    };
    let mut parts = head.split('*');
    let rest = name
        .strip_suffix(tail)
        .and_then(|rest| rest.strip_prefix(parts.next()?));
    rest.and_then(|rest| parts.try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, name, expected) in [
            ("shop", "shop", true),
            ("shop", "shop-2", false),
            ("*", "shop", true),
            ("kube-*", "kube-system", true),
            ("kube-*", "my-kube-system", false),
            ("*-prod", "shop-prod", true),
            ("a*b*c", "abc", true),
            ("a*b*c", "acb", false),
            ("ab*ba", "aba", false),
            ("a**c", "abc", true),
        ] {
            assert_eq!(
                wildcard_matches(pattern, name),
                expected,
                "{pattern} {name}"
            );
        }
    }

    #[test]
    fn exclusion_beats_inclusion() {
        let mut input = ContainersInput::default();
        assert!(input.selects_namespace("other"));
        input.namespaces.include = Some(vec!["shop-*".into()]);
        input.namespaces.exclude = vec!["*-test".into()];
        assert!(input.selects_namespace("shop-prod"));
        assert!(!input.selects_namespace("shop-test"));
        assert!(!input.selects_namespace("other"));
    }
}
