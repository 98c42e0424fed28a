//! Writes the results into the pages, between `<!-- bench:NAME -->` and `<!-- /bench -->`.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::contenders::{KCAT, SPOOLSHIP};
use crate::results::{Figure, Results};
use crate::scenarios::SCENARIOS;

mod chart;
mod tables;
mod targets;

pub use targets::targets;

pub const PAGE: &str = "docs/performance.md";
const CHART: &str = "performance.svg";
const OPEN: &str = "<!-- bench:";
const CLOSE: &str = "<!-- /bench -->";
const UNMEASURED: &str = "Not measured yet.\n";

/// Takes the pages from the checkout `source`, and writes them under `root`.
pub fn write(results: &Results, source: &Path, root: &Path) -> Result<()> {
    fs::create_dir_all(root.join("docs"))?;
    for page in [PAGE, "README.md"] {
        let filled = fill(&fs::read_to_string(source.join(page))?, results);
        fs::write(
            root.join(page),
            filled.with_context(|| format!("in {page}"))?,
        )?;
    }
    if let Some(drain) = results.0.get("drain") {
        fs::write(root.join("docs").join(CHART), chart::draw(drain)?)?;
    }
    Ok(())
}

fn fill(mut page: &str, results: &Results) -> Result<String> {
    let mut filled = String::new();
    while let Some((before, rest)) = page.split_once(OPEN) {
        let (name, rest) = rest.split_once(" -->").context("a marker does not end")?;
        let closed = rest
            .split_once(CLOSE)
            .filter(|(old, _)| !old.contains(OPEN));
        (_, page) = closed.with_context(|| format!("section {name} lacks its {CLOSE}"))?;
        let text = section(name, results)?.unwrap_or(UNMEASURED.into());
        filled += &format!("{before}{OPEN}{name} -->\n{text}{CLOSE}");
    }
    Ok(filled + page)
}

fn section(name: &str, results: &Results) -> Result<Option<String>> {
    Ok(match name {
        "headline" => headline(results),
        "setting" => setting(results),
        "targets" => Some(targets(results)),
        "fsync" => tables::fsync(results),
        "chart" => (results.0.contains_key("drain")).then(|| {
            format!("![CPU and memory of each shipper while it drains a backlog]({CHART})\n")
        }),
        scenario => {
            let columns =
                tables::columns(scenario).with_context(|| format!("there is no section {name}"))?;
            results
                .0
                .get(scenario)
                .map(|outcome| tables::of_scenario(outcome, columns))
        }
    })
}

fn headline(results: &Results) -> Option<String> {
    let drain = results.0.get("drain")?;
    let own = |figure| drain.median(SPOOLSHIP.name, figure).map(number);
    let (peer, peer_cpu) = drain.best_peer(Figure::CpuSecondsPerMillion)?;
    Some(format!(
        "With fsync on, Spoolship ships a million lines to Kafka for {} CPU seconds, at {} lines a second\n\
         and in {} MiB. The cheapest other shipper measured ({peer}) needs {} CPU seconds, and kcat\n\
         needs {} to send the finished events.\n",
        own(Figure::CpuSecondsPerMillion)?,
        own(Figure::EventsPerSecond)?,
        own(Figure::PeakMib)?,
        number(peer_cpu),
        number(drain.median(KCAT.name, Figure::CpuSecondsPerMillion)?),
    ))
}

/// A paragraph for each setting, since a partial run may have had another.
fn setting(results: &Results) -> Option<String> {
    let mut groups = Vec::new();
    for (name, _) in SCENARIOS {
        let Some(outcome) = results.0.get(name) else {
            continue;
        };
        let entry = format!("`{name}` ({} s)", outcome.seconds);
        match groups
            .iter_mut()
            .find(|(setting, _)| *setting == &outcome.setting)
        {
            Some((_, entries)) => *entries = format!("{entries}, {entry}"),
            None => groups.push((&outcome.setting, entry)),
        }
    }
    let paragraphs = groups.iter().map(|(setting, entries)| {
        let (date, machine, programs) =
            (&setting.date, &setting.machine, setting.programs.join(", "));
        format!("Measured on {date}, on {machine}.\nPrograms: {programs}.\nScenarios: {entries}.\n")
    });
    paragraphs.reduce(|a, b| format!("{a}\n{b}"))
}

/// Whole from 100 up, with commas; below that, to about three digits.
pub fn number(value: f64) -> String {
    if value.abs() < 100.0 && value.fract() != 0.0 {
        return format!("{value:.*}", if value.abs() < 10.0 { 2 } else { 1 });
    }
    let mut text = format!("{value:.0}");
    let first_digit = usize::from(value < 0.0);
    for place in (first_digit + 1..text.len().saturating_sub(2))
        .rev()
        .step_by(3)
    {
        text.insert(place, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::contenders::PEERS;
    use crate::results::Outcome;

    /// A drain whose runs cost these CPU seconds.
    fn results(runs: &[(&str, f64)]) -> Results {
        let mut drain = Outcome::default();
        for (name, cpu) in runs {
            drain.add(name, [(Figure::CpuSecondsPerMillion, *cpu)].into());
        }
        Results([("drain", drain)].into())
    }

    #[test]
    fn numbers_are_short() {
        let texts = [0.0, 0.256, 13.54, 999.6, 123_456.0, 1_234_567.0].map(number);
        assert_eq!(
            texts,
            ["0", "0.26", "13.5", "1,000", "123,456", "1,234,567"]
        );
    }

    #[test]
    fn only_what_is_between_markers_is_rewritten() -> Result<()> {
        let results = results(&[("a", 3.0), ("a", 9.0), ("a", 1.0)]);
        let page =
            "1\n<!-- bench:drain -->\nold\n<!-- /bench -->\n2\n<!-- bench:idle --><!-- /bench -->3";
        let filled = fill(page, &results)?;
        assert!(filled.starts_with("1\n<!-- bench:drain -->\n") && !filled.contains("old"));
        assert!(filled.contains("| a | 3 (1 to 9) |"), "{filled}");
        assert!(filled.ends_with("2\n<!-- bench:idle -->\nNot measured yet.\n<!-- /bench -->3"));
        assert_eq!(fill(&filled, &results)?, filled);
        assert!(fill(&page.replace("idle", "nap"), &results).is_err());
        assert!(fill(&page.replacen(CLOSE, "", 1), &results).is_err());
        Ok(())
    }

    #[test]
    fn verdicts_hold_medians_against_the_floor_and_the_best_peer() {
        let own = [
            (SPOOLSHIP.name, 9.0),
            (SPOOLSHIP.name, 3.0),
            (SPOOLSHIP.name, 2.0),
        ];
        let others = [
            (KCAT.name, 2.0),
            (PEERS[0].name, 20.0),
            (PEERS[3].name, 10.0),
        ];
        let table = targets(&results(&[own, others].concat()));
        assert!(table.contains("| at most 1.60 | 1.50 | met |"), "{table}");
        assert!(
            table.contains("| at most 0.25 | 0.30 | **missed** by 0.05 |"),
            "{table}"
        );
        assert!(
            table.contains("| at least 50,000 | | not measured |"),
            "{table}"
        );
    }

    #[test]
    fn bars_are_in_proportion() -> Result<()> {
        let svg = chart::draw(&results(&[("a", 1.0), ("b", 4.0)]).0["drain"])?;
        assert!(
            svg.contains(r#"width="55.0""#) && svg.contains(r#"width="220.0""#),
            "{svg}"
        );
        Ok(())
    }

    #[test]
    fn the_pages_show_the_stored_results() -> Result<()> {
        let (checkout, root) = (spoolship_e2e::repository(), tempfile::tempdir()?);
        write(&Results::load(&checkout)?, &checkout, root.path())?;
        for file in [PAGE, "README.md", "docs/performance.svg"] {
            let is_current =
                fs::read(checkout.join(file)).ok() == fs::read(root.path().join(file)).ok();
            assert!(
                is_current,
                "{file} is stale; run `cargo run --bin bench report`"
            );
        }
        Ok(())
    }
}
