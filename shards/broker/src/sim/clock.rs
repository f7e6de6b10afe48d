//! A wall clock that runs with virtual time, and steps.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use rmq_sim::World;

/// How many steps back the clock had made at some moment.
pub type Era = usize;

pub struct WallClock {
    world: Rc<World>,
    /// What it would have shown when virtual time began.
    start: Cell<Duration>,
    /// What it showed before and after each step back.
    steps_ms: RefCell<Vec<(i64, i64)>>,
}

impl WallClock {
    pub fn new(world: Rc<World>) -> Self {
        let start = Duration::from_millis(1_800_000_000_000 + world.number(..1 << 32));
        Self { world, start: start.into(), steps_ms: RefCell::default() }
    }

    pub fn now(&self) -> Duration {
        self.start.get() + self.world.now()
    }

    pub fn now_ms(&self) -> i64 {
        self.now().as_millis() as i64
    }

    pub fn step(&self, by_ms: i64) {
        self.world.trace(format_args!("the clock steps from {} by {by_ms}", self.now_ms()));
        let by = Duration::from_millis(by_ms.unsigned_abs());
        if by_ms < 0 {
            self.steps_ms.borrow_mut().push((self.now_ms(), self.now_ms() + by_ms));
        }
        self.start.update(|start| if by_ms < 0 { start - by } else { start + by });
    }

    pub fn era(&self) -> Era {
        self.steps_ms.borrow().len()
    }

    /// The latest time that it had shown before a step back, from `era` on.
    pub fn past_peak_ms(&self, era: Era) -> i64 {
        self.steps_ms.borrow()[era..].iter().map(|step| step.0).max().unwrap_or(0)
    }

    /// The latest time that it has shown from `era` on.
    pub fn peak_ms(&self, era: Era) -> i64 {
        self.past_peak_ms(era).max(self.now_ms())
    }

    /// The earliest time that it has stepped back to from `era` on.
    pub fn trough_ms(&self, era: Era) -> i64 {
        self.steps_ms.borrow()[era..].iter().map(|step| step.1).min().unwrap_or(i64::MAX)
    }
}
