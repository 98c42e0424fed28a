//! The command line.

use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use spoolship_crds::explain::parse_pod;
use spoolship_crds::parse_duration;

use crate::connect::Connection;
use crate::error::Error;

/// Shows and handles the backlog of Spoolship's agents.
#[derive(Parser)]
#[command(name = "kubectl-spoolship", bin_name = "kubectl spoolship", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// The namespace in which the agents run [default: found in the cluster]
    #[arg(long, global = true, value_name = "NAMESPACE", value_parser = parse_name)]
    #[arg(env = "SPOOLSHIP_AGENT_NAMESPACE", help_heading = "Connection")]
    pub agent_namespace: Option<String>,
    #[command(flatten)]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show what each node holds for each output
    Status(StatusArgs),
    /// Print undelivered events as JSON lines
    Dump(DumpArgs),
    /// List, replay or discard the events that an output rejected
    DeadLetters(DeadLettersArgs),
    /// Say where a pod's logs are: which pipelines read them, what is filtered and what waits
    Explain(ExplainArgs),
}

#[derive(Args)]
pub struct ExplainArgs {
    /// The pod, which may have been deleted
    #[arg(value_name = "[NAMESPACE/]POD")]
    pod: String,
    /// The pod's namespace [default: the context's]
    #[arg(short, long, value_parser = parse_name)]
    namespace: Option<String>,
    /// Ask this node [default: the pod's, or all if it has been deleted]
    #[arg(long)]
    pub node: Option<String>,
    /// Ask every node, for what earlier pods of this name have left
    #[arg(long, conflicts_with = "node")]
    pub all_nodes: bool,
    /// The form of the report
    #[arg(short = 'o', long, alias = "output", value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Args)]
pub struct StatusArgs {
    /// A ShipperPipeline [default: all of them]
    #[arg(value_parser = parse_name)]
    pub pipeline: Option<String>,
    /// Only this node
    #[arg(long)]
    pub node: Option<String>,
    /// Show it again and again, until interrupted
    #[arg(short, long)]
    pub watch: bool,
    /// With --watch, the pause between two rounds
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "2s",
        requires = "watch"
    )]
    #[arg(value_parser = parse_interval)]
    pub interval: Duration,
    /// The same as --agent-namespace
    #[arg(short, long, value_parser = parse_name)]
    pub namespace: Option<String>,
    /// The form of the report
    #[arg(short = 'o', long, alias = "output", value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Args)]
pub struct DumpArgs {
    /// A ShipperPipeline
    #[arg(value_parser = parse_name)]
    pub pipeline: String,
    /// Only this node
    #[arg(long)]
    pub node: Option<String>,
    /// Only the events of pods in this namespace
    #[arg(short, long, value_parser = parse_name)]
    pub namespace: Option<String>,
    /// Only the events of pods with this name
    #[arg(long, value_name = "NAME", value_parser = parse_name)]
    pub pod: Option<String>,
    /// Only what this output has not acknowledged [default: what any output has not]
    #[arg(long, value_name = "NAME")]
    pub output: Option<String>,
    /// Only events from this time on: 2026-01-02T03:04:05Z, or 15m for that long ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<String>,
    /// Only events before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<String>,
    /// Stop after this many events, of all nodes together
    #[arg(long, visible_alias = "count", value_name = "COUNT")]
    pub limit: Option<usize>,
    /// Events are always JSON; accepted like that of the other reports
    #[arg(short = 'o', value_parser = ["json"], hide = true)]
    pub format: Option<String>,
}

#[derive(Args)]
pub struct DeadLettersArgs {
    /// A ShipperPipeline; it may also follow the command, which by default is list
    #[arg(value_parser = parse_name)]
    pipeline: Option<String>,
    #[command(subcommand)]
    pub verb: Option<Verb>,
    /// Only this node
    #[arg(long, global = true)]
    pub node: Option<String>,
    /// Only the events that this output rejected
    #[arg(long, global = true, value_name = "NAME")]
    pub output: Option<String>,
    /// Only the events rejected for this reason: too_large, mapping, invalid or gave_up
    #[arg(long, global = true)]
    pub reason: Option<String>,
    /// Only the event with this id; may be repeated
    #[arg(long = "id", global = true, value_name = "ID")]
    pub ids: Vec<String>,
    /// Only the events rejected before this time: 2026-01-02T03:04:05Z, or 15m for that long ago
    #[arg(long, global = true, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<String>,
    /// The same as --agent-namespace
    #[arg(short, long, global = true, value_parser = parse_name)]
    pub namespace: Option<String>,
    /// The form of the report
    #[arg(short = 'o', long, global = true, value_enum, default_value_t)]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Show dead letters, each node's oldest first; -o json prints each whole, one a line
    List(ListArgs),
    /// Send dead letters again, and remove those that are delivered; exit 1 if any could not be
    Replay(ReplayArgs),
    /// Discard dead letters for good, after showing what would go and asking
    Purge(PurgeArgs),
}

#[derive(Args)]
pub struct ListArgs {
    /// A ShipperPipeline
    #[arg(value_parser = parse_name)]
    pipeline: Option<String>,
    /// Stop after this many dead letters, of all nodes together
    #[arg(long, value_name = "COUNT")]
    pub limit: Option<usize>,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// A ShipperPipeline
    #[arg(value_parser = parse_name)]
    pipeline: Option<String>,
    /// Send to this output [default: the one that rejected the event]
    #[arg(long, value_name = "OUTPUT")]
    pub to: Option<String>,
    /// Give an output up after this long without progress [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = check_duration)]
    pub timeout: Option<String>,
}

#[derive(Args)]
pub struct PurgeArgs {
    /// A ShipperPipeline
    #[arg(value_parser = parse_name)]
    pipeline: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Only show what would be discarded
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl ExplainArgs {
    /// The namespace and the name.
    pub fn pod(&self, context_namespace: &str) -> Result<(String, String), Error> {
        let (namespace, name) = match (self.pod.split_once('/'), self.namespace.as_deref()) {
            (None, flag) => (flag.unwrap_or(context_namespace), &*self.pod),
            // As `kubectl get -o name` prints it.
            (Some(("pod" | "pods", name)), Some(flag)) => (flag, name),
            (Some((own, _)), Some(flag)) if own != flag => {
                let words = format!("{} is not in {flag}; name one namespace", self.pod);
                return Err(Error::Usage(words));
            }
            (Some(both), _) => both,
        };
        parse_pod(&format!("{namespace}/{name}")).map_err(Error::Usage)
    }
}

impl DeadLettersArgs {
    pub fn pipeline(&self) -> Result<&str, Error> {
        let after_verb = self.verb.as_ref().and_then(|verb| match verb {
            Verb::List(ListArgs { pipeline, .. })
            | Verb::Replay(ReplayArgs { pipeline, .. })
            | Verb::Purge(PurgeArgs { pipeline, .. }) => pipeline.as_deref(),
        });
        self.pipeline.as_deref().xor(after_verb).ok_or_else(|| {
            let form = "kubectl spoolship dead-letters list|replay|purge PIPELINE";
            Error::Usage(format!("name one pipeline: {form}"))
        })
    }
}

/// Names go into addresses and selectors, where other characters have a meaning.
pub fn parse_name(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_name = text.len() <= 253
        && text.starts_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-' || c == '.');
    let advice = "a name has only lower-case letters, digits, '-' and '.'";
    is_name.then(|| text.into()).ok_or_else(|| advice.into())
}

/// Left as text: "15m ago" is for each node's clock to say, which also stamped the events.
fn parse_time(text: &str) -> Result<String, String> {
    let is_time = text.parse::<jiff::Timestamp>().is_ok() || parse_duration(text).is_ok();
    let advice =
        "write a time with its zone, such as 2026-01-02T03:04:05Z, or a duration such as 15m";
    is_time.then(|| text.into()).ok_or_else(|| advice.into())
}

fn check_duration(text: &str) -> Result<String, spoolship_crds::UnitError> {
    parse_duration(text).map(|_| text.into())
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    match parse_duration(text).map_err(|error| error.to_string())? {
        interval if interval < Duration::from_secs(1) => Err("give at least 1s".into()),
        interval => Ok(interval),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dead_letters(words: &str) -> Option<DeadLettersArgs> {
        let line = format!("kubectl-spoolship dead-letters {words}");
        match Cli::try_parse_from(line.split_whitespace()).ok()?.command {
            Command::DeadLetters(args) => Some(args),
            _ => None,
        }
    }

    #[test]
    fn the_verb_and_the_options_may_stand_on_either_side_of_the_pipeline() {
        for words in [
            "purge logs --node a --id 1",
            "logs purge --node a --id 1",
            "logs --node a --id 1 purge",
            "--id 1 purge --node a logs",
        ] {
            let args = dead_letters(words).expect(words);
            assert!(matches!(args.verb, Some(Verb::Purge(_))), "{words}");
            assert_eq!(args.pipeline(), Ok("logs"), "{words}");
            assert_eq!(args.node.as_deref(), Some("a"), "{words}");
            assert_eq!(args.ids, ["1"], "{words}");
        }
    }

    #[test]
    fn a_pod_is_named_in_any_of_kubectls_ways() {
        for (words, namespace) in [
            ("shop/cart", Some("shop")),
            ("cart -n shop", Some("shop")),
            ("-n shop pod/cart", Some("shop")),
            ("shop/cart -n shop", Some("shop")),
            ("cart", Some("usual")),
            ("bank/cart -n shop", None),
            ("shop/../cart", None),
        ] {
            let line = format!("kubectl-spoolship explain {words}");
            let Command::Explain(args) = Cli::parse_from(line.split(' ')).command else {
                panic!("{words}");
            };
            let expected = namespace.map(|namespace| (namespace.into(), "cart".into()));
            assert_eq!(args.pod("usual").ok(), expected, "{words}");
        }
    }

    #[test]
    fn of_two_verbs_the_second_is_the_pipeline() {
        let args = dead_letters("list purge").expect("it parses");
        assert!(matches!(args.verb, Some(Verb::List(_))));
        assert_eq!(args.pipeline(), Ok("purge"));
    }

    #[test]
    fn just_one_plain_name_is_taken() {
        for words in ["", "purge", "a purge b", "list a,b", "list ../a"] {
            let args = dead_letters(words);
            assert!(args.is_none_or(|args| args.pipeline().is_err()), "{words}");
        }
    }
}
