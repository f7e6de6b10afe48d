use std::cell::Cell;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(10);
const BURST: u32 = 5;

/// Keeps a warning that clients can provoke from flooding the log, whose writes block.
#[derive(Default)]
pub struct Throttle(Cell<Option<(Instant, u32)>>);

impl Throttle {
    /// True five times in ten seconds at most.
    pub fn allows(&self) -> bool {
        let now = Instant::now();
        let (since, count) = self.0.get().filter(|&(since, _)| now - since < INTERVAL).unwrap_or((now, 0));
        self.0.set(Some((since, count.saturating_add(1))));
        count < BURST
    }
}
