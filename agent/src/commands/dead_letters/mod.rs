//! `spoolship dead-letters`.

mod list;
mod offline;
mod plan;

use std::io::{self, IsTerminal};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;
use spoolship_crds::printable;
use spoolship_spool::LocalDisk;
use spoolship_spool::letters::Browser;

use super::{print, report};
use crate::cli::{DeadLettersCommand, PurgeArgs, ReplayArgs, ReportFormat};
use crate::dead_letters::socket::{self, Answer, Request};
use crate::dead_letters::{self, Filter, count_in_words, replay};
use crate::error::Error;
use crate::pipeline::spool_folder;
use plan::Plan;

/// For whoever holds the lock to let go of it, or to begin listening.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub fn run(command: &DeadLettersCommand) -> Result<(), Error> {
    match command {
        DeadLettersCommand::List(args) => list::list(args),
        DeadLettersCommand::Replay(args) => replay(args),
        DeadLettersCommand::Purge(args) => purge(args),
    }
}

/// The way to the letters.
enum Access {
    Agent(UnixStream),
    Lock(LocalDisk),
    /// No agent has made a store in this data folder.
    Nothing,
}

/// A mistyped folder must not pass for one without letters.
fn has_store(data_dir: &Path) -> Result<bool, Error> {
    match LocalDisk::existing(&dead_letters::folder(data_dir)) {
        Err(spoolship_spool::Error::NoSpool { .. }) => {
            Ok(LocalDisk::existing(&spool_folder(data_dir)).map(|_| false)?)
        }
        result => Ok(result.map(|_| true)?),
    }
}

/// Reads the store without its lock. `None` if there is none.
fn browse(data_dir: &Path) -> Result<Option<Browser>, Error> {
    if !has_store(data_dir)? {
        return Ok(None);
    }
    let disk = LocalDisk::existing(&dead_letters::folder(data_dir))?;
    Ok(Some(Browser::new(Arc::new(disk))?))
}

fn access(data_dir: &Path) -> Result<Access, Error> {
    if !has_store(data_dir)? {
        return Ok(Access::Nothing);
    }
    // An offline replay changes the working folder.
    let folder = std::path::absolute(dead_letters::folder(data_dir));
    let folder = folder.map_err(Error::system("find the data folder"))?;
    let deadline = Instant::now() + LOCK_PATIENCE;
    loop {
        if let Some(stream) = socket::connect(&folder).map_err(Error::system("reach the agent"))? {
            return Ok(Access::Agent(stream));
        } else if Instant::now() >= deadline {
            return Err(Error::Incomplete(format!(
                "{} is held by another command, or by an agent that could not make its socket; \
                 try again when that has ended",
                folder.display()
            )));
        }
        match LocalDisk::lock(&folder) {
            Err(spoolship_spool::Error::Locked { .. }) => {}
            result => return Ok(Access::Lock(result?)),
        }
    }
}

fn ask(stream: &UnixStream, request: &Request) -> Result<Answer, Error> {
    // An agent that turns the request down unread has answered all the same.
    let _ = socket::send(stream, request);
    match (socket::receive(stream), request) {
        (Ok(Answer::Refused(message)), _) => Err(Error::Usage(message)),
        (Ok(Answer::Failed(message)), _) => Err(Error::Incomplete(message)),
        (Ok(answer), _) => Ok(answer),
        (Err(_), Request::Purge(_)) => Err(Error::Incomplete(
            "the agent ended before it answered; run the purge again".into(),
        )),
        (Err(_), Request::Replay(_)) => Err(Error::Incomplete(
            "the agent ended before it answered; its next start resumes a replay that had begun"
                .into(),
        )),
    }
}

fn unexpected_answer() -> Error {
    Error::Incomplete("the agent's answer does not fit the request".into())
}

fn purge(args: &PurgeArgs) -> Result<(), Error> {
    let (data_dir, filter) = (&args.data.data_dir, &args.filter);
    filter.check_ids()?;
    if args.dry_run {
        return report(&args.report, &Plan::make(data_dir, filter)?);
    }
    let asks = *filter == Filter::default() && !args.all && io::stdin().is_terminal();
    if asks && has_store(data_dir)? {
        confirm("Discard every dead letter, for good?")?;
    }
    if let Some(most) = args.at_most
        && let matched = Plan::make(data_dir, filter)?.matched
        && matched > most
    {
        return Err(Error::Incomplete(format!(
            "nothing was purged: {matched} dead letters match by now, not {most}"
        )));
    }
    let purged = match access(data_dir)? {
        Access::Nothing => 0,
        Access::Lock(disk) => offline::purge(disk, data_dir, filter)?,
        Access::Agent(stream) => match ask(&stream, &Request::Purge(filter.clone()))? {
            Answer::Purged(count) => count,
            _ => return Err(unexpected_answer()),
        },
    };
    match args.report.format {
        ReportFormat::Text => print(format_args!("Purged {}", count_in_words(purged))),
        ReportFormat::Json => print(json!({ "purged": purged })),
    }
}

fn confirm(question: &str) -> Result<(), Error> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    (io::stdin().read_line(&mut answer)).map_err(Error::system("read the answer"))?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::Incomplete("nothing was purged".into())),
    }
}

fn replay(args: &ReplayArgs) -> Result<(), Error> {
    args.filter.check_ids()?;
    let request = replay::Request {
        filter: args.filter.clone(),
        to: args.to.clone(),
        timeout: args.timeout,
    };
    let (report, printed_events) = match access(&args.data.data_dir)? {
        Access::Nothing => Default::default(),
        Access::Lock(disk) => offline::replay(disk, args, request)?,
        Access::Agent(_) if args.manifest.is_some() => {
            return Err(Error::Usage(
                "an agent is running, and replays under its own manifest; leave out --manifest, \
                 or stop the agent"
                    .into(),
            ));
        }
        Access::Agent(stream) => match ask(&stream, &Request::Replay(request))? {
            Answer::Replayed(report) => (report, false),
            _ => return Err(unexpected_answer()),
        },
    };
    let text = match args.report.format {
        ReportFormat::Text => report.to_string(),
        ReportFormat::Json => json!(report).to_string(),
    };
    match printed_events {
        true => eprintln!("{text}"),
        false => print(text)?,
    }
    let rejected =
        (report.last_rejection.iter()).map(|why| format!("the last rejection was {why}"));
    let problems: Vec<_> = report.problems.iter().cloned().chain(rejected).collect();
    match problems.is_empty() {
        true => Ok(()),
        false => Err(Error::Incomplete(printable(
            &problems.join("; "),
            usize::MAX,
        ))),
    }
}
