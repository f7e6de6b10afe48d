//! The timers that are next, which is all of them that memory holds.

use std::collections::BTreeMap;

use super::TimerId;

pub struct Window {
    /// With the lengths of their records.
    timers: BTreeMap<TimerId, u32>,
    count_max: usize,
    /// Every waiting timer before this is here.
    complete_before: TimerId,
    /// Timers before this are taken in. It is past `complete_before` while the rest are being read from the disk.
    open_before: TimerId,
}

impl Window {
    pub fn new(count_max: usize) -> Self {
        let start = TimerId::first_at(0);
        Self { timers: BTreeMap::new(), count_max, complete_before: start, open_before: start }
    }

    pub fn complete_before(&self) -> TimerId {
        self.complete_before
    }

    /// Whether it has room enough to be worth a pass over the disk.
    pub fn is_low(&self) -> bool {
        self.timers.len() <= self.count_max / 2
    }

    /// Offer every new timer. If the window is full, its last one leaves, and will be read again.
    pub fn offer(&mut self, timer: TimerId, length: u32) {
        if timer < self.open_before {
            self.timers.insert(timer, length);
        }
        if self.timers.len() > self.count_max
            && let Some((last, _)) = self.timers.pop_last()
        {
            (self.open_before, self.complete_before) = (last, self.complete_before.min(last));
        }
    }

    /// Then offer every stored timer from [`Self::complete_before`] up to `end_ms`, and call [`Self::finish_loading`].
    pub fn begin_loading(&mut self, end_ms: i64) {
        self.open_before = TimerId::first_at(end_ms).max(self.complete_before);
    }

    /// For a load that failed. What it had offered would count as room that is taken.
    pub fn abandon_loading(&mut self) {
        self.timers.split_off(&self.complete_before);
        self.open_before = self.complete_before;
    }

    pub fn finish_loading(&mut self) {
        self.complete_before = self.open_before;
    }

    /// In order, with no timer missing between them.
    pub fn next(&self) -> impl Iterator<Item = (TimerId, u32)> {
        self.timers.range(..self.complete_before).map(|(&timer, &length)| (timer, length))
    }

    /// No timer waits that is due before this.
    pub fn earliest_ms(&self) -> i64 {
        self.next().next().map_or(self.complete_before, |(timer, _)| timer).due_ms
    }

    pub fn remove(&mut self, timer: TimerId) {
        self.timers.remove(&timer);
    }
}

#[test]
fn a_small_window_gives_every_timer_once_and_in_order() {
    use std::collections::BTreeSet;

    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut window, mut waiting) = (Window::new(random.usize(1..12)), BTreeSet::new());
        // The stored timers that the load in progress has yet to offer.
        let mut loading: Option<Vec<TimerId>> = None;
        for position in 1.. {
            match (random.u8(..4), &mut loading) {
                (0, _) if position < 500 => {
                    let timer = TimerId { due_ms: random.i64(0..100), position, topic: 0 };
                    waiting.insert(timer);
                    window.offer(timer, 0);
                }
                (1, Some(_)) if random.u8(..100) == 0 => (loading = None, window.abandon_loading()).1,
                (1 | 2, Some(rest)) => match rest.pop() {
                    Some(timer) => window.offer(timer, 0),
                    None => (loading = None, window.finish_loading()).1,
                },
                (1, None) if window.is_low() => {
                    let from = window.complete_before();
                    window.begin_loading(from.due_ms + random.i64(1..40));
                    let mut stored = Vec::from_iter(waiting.range(from..).copied());
                    random.shuffle(&mut stored);
                    loading = Some(stored);
                }
                _ => {
                    let next = window.next().next();
                    if let Some((timer, _)) = next {
                        assert_eq!(waiting.pop_first(), Some(timer), "seed {seed}");
                        window.remove(timer);
                    }
                }
            }
            assert!(position < 1_000_000, "seed {seed} is stuck");
            if position >= 500 && waiting.is_empty() {
                break;
            }
        }
    }
}
