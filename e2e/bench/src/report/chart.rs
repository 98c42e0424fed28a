//! The drain's CPU and memory as bars. The chart brings its own background, light or dark.

use std::fmt::{self, Write};

use super::number;
use super::tables::heading;
use crate::contenders::{ON_TMPFS, SPOOLSHIP};
use crate::results::{Figure, Outcome};

const PANELS: [Figure; 2] = [Figure::CpuSecondsPerMillion, Figure::PeakMib];
const NAMES_WIDTH: usize = 240;
const PANEL_WIDTH: usize = 280;
const LONGEST_BAR: f64 = 220.0;
const ROW_HEIGHT: usize = 28;
const STYLE: &str = "text{font:14px sans-serif;fill:#1f2328}.title{font-weight:bold}\
    .paper{fill:#fff}.own{fill:#0969da}.other{fill:#8c959f}\
    @media(prefers-color-scheme:dark){text{fill:#e6edf3}.paper{fill:#0d1117}.own{fill:#4493f8}}";

pub fn draw(drain: &Outcome) -> Result<String, fmt::Error> {
    let mut names = drain.names();
    names.retain(|name| *name != ON_TMPFS.name);
    let (width, height) = (
        NAMES_WIDTH + PANELS.len() * PANEL_WIDTH,
        (names.len() + 2) * ROW_HEIGHT,
    );
    let baseline = |row: usize| (row + 2) * ROW_HEIGHT;
    let mut svg = String::new();
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">"#
    )?;
    writeln!(
        svg,
        "<title>Draining a backlog; shorter is better</title><style>{STYLE}</style>"
    )?;
    writeln!(
        svg,
        r#"<rect class="paper" width="100%" height="100%" rx="6"/>"#
    )?;
    for (row, name) in names.iter().enumerate() {
        let (x, y) = (NAMES_WIDTH - 12, baseline(row));
        writeln!(
            svg,
            r#"<text x="{x}" y="{y}" text-anchor="end">{name}</text>"#
        )?;
    }
    for (panel, figure) in PANELS.into_iter().enumerate() {
        let x = NAMES_WIDTH + panel * PANEL_WIDTH;
        writeln!(
            svg,
            r#"<text class="title" x="{x}" y="{ROW_HEIGHT}">{}</text>"#,
            heading(figure)
        )?;
        let values = names.iter().map(|name| drain.median(name, figure));
        let most = values.clone().flatten().fold(f64::MIN_POSITIVE, f64::max);
        for (row, (name, value)) in names.iter().zip(values).enumerate() {
            let Some(value) = value else { continue };
            let class = if name.starts_with(SPOOLSHIP.name) {
                "own"
            } else {
                "other"
            };
            let (y, length) = (baseline(row), value / most * LONGEST_BAR);
            writeln!(
                svg,
                r#"<rect class="{class}" x="{x}" y="{}" width="{length:.1}" height="18"/>"#,
                y - 14
            )?;
            writeln!(
                svg,
                r#"<text x="{:.1}" y="{y}">{}</text>"#,
                x as f64 + length + 6.0,
                number(value)
            )?;
        }
    }
    Ok(svg + "</svg>\n")
}
