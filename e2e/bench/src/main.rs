//! The benchmark. docs/performance.md has the method, and the results that this writes.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::traffic::Traffic;
use spoolship_e2e::{agent, repository};

use results::{Outcome, Results};
use rig::{Rig, SEED, Size};
use scenarios::{SCENARIOS, Scenario};

mod contenders;
mod link;
mod report;
mod results;
mod rig;
mod scenarios;
mod shipper;
mod topic;

/// Measures Spoolship beside other shippers, and writes docs/performance.md. Run it by `make bench`.
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Arguments {
    /// Run only the scenarios whose names hold one of these words. The others keep their results.
    only: Vec<String>,
    /// Try the benchmark out: small runs, reported in target/bench and not in docs.
    #[arg(long)]
    quick: bool,
    #[command(subcommand)]
    command: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Write the workload's log files, laid out as in /var/log/pods.
    Workload {
        folder: PathBuf,
        #[arg(long, default_value_t = 1_000_000)]
        lines: u64,
        #[arg(long, default_value_t = 20)]
        files: usize,
        #[arg(long, default_value_t = SEED)]
        seed: u64,
    },
    /// Write the tables and the chart again from the stored results.
    Report,
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let outcome = match arguments.command {
        Some(Action::Workload {
            folder,
            lines,
            files,
            seed,
        }) => Traffic::create(&folder, files, seed).and_then(|mut traffic| traffic.write(lines)),
        Some(Action::Report) => publish(&repository()),
        None => benchmark(&arguments.only, arguments.quick),
    };
    if let Err(error) = &outcome {
        eprintln!("bench: {error:#}");
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

fn benchmark(words: &[String], is_quick: bool) -> Result<()> {
    let scenarios = pick(words)?;
    let (size, root) = match is_quick {
        true => (Size::QUICK, repository().join("target/bench")),
        false => (Size::FULL, repository()),
    };
    // The agent is built first, since Cargo may need the machine's own network.
    agent::program()?;
    let lab = Lab::start_bare()?;
    let mut failed = Vec::new();
    lab.on_network(|| {
        let rig = Rig::new(&lab, size)?;
        for scenario in scenarios {
            rig::check_not_interrupted()?;
            // One failure must not cost the other scenarios' results.
            if let Err(error) = measure(&rig, scenario, &root) {
                eprintln!("{} FAILED: {error:#}", scenario.0);
                failed.push(scenario.0);
            }
        }
        Ok(())
    })?;
    publish(&root)?;
    let failed = failed.join(", ");
    ensure!(
        failed.is_empty(),
        "failed, and keep their old results: {failed}"
    );
    Ok(())
}

fn pick(words: &[String]) -> Result<Vec<&'static Scenario>> {
    let names = SCENARIOS.map(|(name, _)| name);
    for word in words {
        let is_known = names.iter().any(|name| name.contains(word));
        ensure!(
            is_known,
            "no scenario is named `{word}`; there are {}",
            names.join(", ")
        );
    }
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    Ok(SCENARIOS
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .collect())
}

fn measure(rig: &Rig<'_>, (name, run): &Scenario, root: &Path) -> Result<()> {
    println!("\n== {name}");
    let start = Instant::now();
    let mut outcome = Outcome::new(rig.setting.clone());
    run(rig, &mut outcome)?;
    outcome.seconds = start.elapsed().as_secs();
    println!("{name} took {} s", outcome.seconds);
    outcome.save(root, name)
}

fn publish(root: &Path) -> Result<()> {
    let results = Results::load(root)?;
    report::write(&results, &repository(), root)?;
    println!("\n{}", report::targets(&results));
    println!("Wrote {}", root.join(report::PAGE).display());
    Ok(())
}
