//! A progress bar on standard error, drawn only if that is a terminal.

use indicatif::{ProgressBar, ProgressStyle};

use crate::report::figure;

const STEPS: u64 = 1000;
const REDRAW_NS: u64 = 200_000_000;

pub struct Progress {
    bar: ProgressBar,
    seconds: Option<f64>,
    count: Option<u64>,
    next_draw_ns: u64,
}

impl Progress {
    /// The bar is full at `seconds` or at `count` messages, whichever comes first. With no label there is none.
    pub fn new(label: &str, seconds: Option<f64>, count: Option<u64>) -> Self {
        let style = ProgressStyle::with_template("{prefix} {bar:24} {percent:>3}% {wide_msg}");
        let bar = if label.is_empty() { ProgressBar::hidden() } else { ProgressBar::new(STEPS) };
        let bar = bar.with_style(style.expect("the template is valid"));
        Self { bar: bar.with_prefix(label.to_owned()), seconds, count, next_draw_ns: REDRAW_NS }
    }

    pub fn update(&mut self, now_ns: u64, messages: u64) {
        if now_ns < self.next_draw_ns {
            return;
        }
        self.next_draw_ns = now_ns + REDRAW_NS;
        let elapsed = now_ns as f64 / 1e9;
        let by_time = self.seconds.map_or(0.0, |seconds| elapsed / seconds);
        let by_count = self.count.map_or(0.0, |count| messages as f64 / count as f64);
        self.bar.set_position((by_time.max(by_count).min(1.0) * STEPS as f64) as u64);
        self.bar.set_message(format!("{} a second", figure::number(messages as f64 / elapsed)));
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
