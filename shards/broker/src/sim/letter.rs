//! One message as its producer and its readers know it, and what must hold for it at all times.

use std::rc::Rc;

use super::claim::{Claim, Moment};
use super::clock::{Era, WallClock};

/// A copy has the body of its original, and so its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub id: u32,
    /// How often it was sent back.
    pub retry_count: i32,
    /// Its checks ran out, and were resumed.
    pub is_resumed: bool,
}

impl Key {
    pub fn original(id: u32) -> Self {
        Self { id, retry_count: 0, is_resumed: false }
    }

    pub fn unique_key(self) -> String {
        format!("{:08}", self.id)
    }

    pub fn tag(self) -> &'static str {
        if self.id.is_multiple_of(3) { "B" } else { "A" }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub topic: Rc<str>,
    pub queue: i32,
}

#[derive(Debug)]
pub struct Letter {
    pub address: Address,
    pub stored: Claim,
    /// Of the send.
    pub era: Era,
    /// Of its delivery or, for a half message, its first check.
    pub not_before_ms: i64,
    /// The broker has yet to read its clock for it, so a step back moves `not_before_ms`.
    pub is_untimed: bool,
    /// As the answer to its send, or a check, said.
    pub position: Option<u64>,
    /// When a reader first saw it in its queue.
    pub delivered: Option<Moment>,
    pub wait: Wait,
}

#[derive(Debug)]
pub enum Wait {
    None,
    Timer(Timer),
    Half(Half),
}

#[derive(Debug)]
pub struct Timer {
    pub due_by_ms: i64,
    /// No timer that is due after this may come before it.
    pub leads_from_ms: i64,
    pub handle: Option<String>,
    pub recall: Claim,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Half {
    pub immunity_ms: i64,
    /// From its first check until they run out.
    pub checks_ms: i64,
    pub commit: Claim,
    pub rollback: Claim,
    /// When a reader first saw a copy among the undecided, and where.
    pub set_aside: Option<(Moment, u64)>,
    pub was_resumed: bool,
    /// A copy proves nothing: it may be that of an earlier round of checks, or of a verdict that a power loss took.
    pub may_have_stray_copy: bool,
    /// It may have been given up, and the copy lost with another shard's unsynced tail.
    pub may_have_lost_copy: bool,
}

impl Timer {
    /// Nothing bounds its time until its send is answered.
    pub fn new() -> Self {
        Self { due_by_ms: i64::MAX, leads_from_ms: i64::MAX, handle: None, recall: Claim::default() }
    }
}

impl Letter {
    pub fn timer(&mut self) -> &mut Timer {
        let Wait::Timer(timer) = &mut self.wait else { panic!("not a timer") };
        timer
    }

    pub fn half(&mut self) -> &mut Half {
        let Wait::Half(half) = &mut self.wait else { panic!("not a half message") };
        half
    }

    pub fn may_be_due(&self, clock: &WallClock) -> bool {
        clock.peak_ms(self.era) >= self.not_before_ms
    }

    pub fn may_be_abandoned(&self, clock: &WallClock) -> bool {
        let Wait::Half(half) = &self.wait else { return false };
        // Each check is timed from the one before, by a clock that may have stepped back in between.
        let checks_ms = if clock.era() == self.era { half.checks_ms } else { 0 };
        clock.peak_ms(self.era) >= self.not_before_ms + checks_ms
    }

    /// Whether it must be in its queue, once the broker has caught up with `now_ms`.
    pub fn is_owed(&self, now_ms: i64) -> bool {
        match &self.wait {
            Wait::None => self.stored.is_certain(),
            Wait::Timer(timer) => {
                self.stored.is_certain() && !timer.recall.is_possible() && timer.due_by_ms <= now_ms
            }
            Wait::Half(half) => half.commit.is_certain(),
        }
    }

    /// Whether it is a half message of which nothing has come that could have ended its wait.
    pub fn is_undecided(&self) -> bool {
        let Wait::Half(half) = &self.wait else { return false };
        self.stored.is_certain()
            && self.delivered.is_none()
            && half.set_aside.is_none()
            && !half.rollback.is_possible()
            && !half.may_have_lost_copy
    }

    pub fn broken_promise(&self) -> Option<&'static str> {
        let is_delivered = self.delivered.is_some();
        match &self.wait {
            _ if is_delivered && !self.stored.is_possible() => Some("a refused message was delivered"),
            Wait::Timer(timer) if is_delivered && timer.recall.is_certain() => {
                Some("a timer was both recalled and delivered")
            }
            Wait::Half(half) if is_delivered && !half.commit.is_possible() => {
                Some("a half message was delivered without a commit")
            }
            Wait::Half(half) => {
                let is_abandoned = half.set_aside.is_some() && !half.may_have_stray_copy;
                let ends =
                    [is_delivered || half.commit.is_certain(), half.rollback.is_certain(), is_abandoned];
                (ends.iter().filter(|&&end| end).count() > 1).then_some("a transaction ended in two ways")
            }
            _ => None,
        }
    }

    /// What was answered or seen from this moment on may have been lost.
    pub fn doubt(&mut self, from: Moment, clock: &WallClock) {
        let may_be_abandoned = self.may_be_abandoned(clock);
        self.stored.doubt(from);
        self.delivered.take_if(|at| *at >= from);
        match &mut self.wait {
            Wait::None => {}
            Wait::Timer(timer) => timer.recall.doubt(from),
            Wait::Half(half) => {
                half.commit.doubt(from);
                half.rollback.doubt(from);
                half.set_aside.take_if(|(at, _)| *at >= from);
                // The two logs lose their tails apart.
                let is_open =
                    half.set_aside.is_none() && !half.commit.is_certain() && !half.rollback.is_certain();
                half.may_have_stray_copy |= may_be_abandoned && is_open;
                half.may_have_lost_copy |= may_be_abandoned && is_open;
            }
        }
    }
}
