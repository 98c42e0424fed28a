//! Progress bars for long commands. They show only where standard error is a terminal.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub fn bytes() -> ProgressBar {
    bar("{wide_bar} {binary_bytes}/{binary_total_bytes}, {eta} left")
}

pub fn events(total: u64) -> ProgressBar {
    let bar = bar("{wide_bar} {human_pos}/{human_len} events, {eta} left");
    bar.set_length(total);
    bar
}

fn bar(template: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::no_length()
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}
