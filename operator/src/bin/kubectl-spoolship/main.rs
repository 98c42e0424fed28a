//! `kubectl spoolship`: looks into the agents' spools, under the user's own credentials.

mod agents;
mod cli;
mod cluster;
mod connect;
mod dead_letters;
mod dump;
mod error;
mod exec;
mod explain;
mod fan_out;
mod proxy;
mod report;
mod spec_problem;
mod status;
mod text;
mod troubles;

use clap::Parser;

use cli::{Cli, Command};
use cluster::Cluster;
use error::Error;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let code = match run(Cli::parse()).await {
        // The reader, such as `head`, has all that it wants.
        Ok(()) | Err(Error::ClosedPipe) => 0,
        Err(error) => {
            error.print();
            error.exit_code()
        }
    };
    // Exits without waiting for a thread that may be stuck in a write.
    std::process::exit(code);
}

async fn run(cli: Cli) -> Result<(), Error> {
    let open = async |namespace: &Option<String>| {
        let namespace = namespace.as_ref().or(cli.agent_namespace.as_ref());
        Cluster::open(&cli.connection, namespace).await
    };
    match &cli.command {
        Command::Status(args) => status::run(&open(&args.namespace).await?, args).await,
        Command::Dump(args) => dump::run(&open(&None).await?, args).await,
        Command::Explain(args) => explain::run(&open(&None).await?, args).await,
        Command::DeadLetters(args) => {
            let pipeline = args.pipeline()?;
            dead_letters::run(&open(&args.namespace).await?, pipeline, args).await
        }
    }
}
