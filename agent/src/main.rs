//! `spoolship`: reads logs, spools them to disk, and delivers them.

mod acknowledge;
mod amqp;
mod attached;
mod avro;
mod cli;
mod clock;
mod commands;
mod committer;
mod credentials;
mod dead_letters;
mod delivery;
mod error;
mod event;
mod heap;
mod http_client;
mod input;
mod kafka;
mod logging;
mod lumberjack;
mod monitoring;
mod output;
mod pipeline;
mod pods;
mod processor;
mod progress;

use clap::Parser;

use cli::{Cli, Command};

fn main() {
    heap::configure();
    let cli = Cli::parse();
    logging::init();
    // A restart recovers everything, while an agent with a dead thread would only look alive.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report_panic(panic);
        std::process::abort();
    }));

    if cli.attached
        && let Err(error) = attached::start()
    {
        tracing::warn!("the command may outlive its caller: {error}");
    }
    let result = match cli.command {
        Command::Run(args) => commands::run::run(&args),
        Command::Check(args) => commands::check::check(&args),
        Command::Drain(args) => commands::run::drain(&args),
        Command::Explain(args) => commands::explain::explain(&args),
        Command::Retire(args) => commands::run::retire(args),
        Command::DeadLetters(command) => commands::dead_letters::run(&command),
        Command::Spool(command) => commands::spool::run(&command),
    };
    let code = result.map_or_else(
        |error| {
            logging::print_error(&error);
            error.exit_code()
        },
        |()| 0,
    );
    logging::flush();
    // Exits without waiting for threads, since an output may be stuck in a write.
    std::process::exit(code);
}
