//! What each follower holds of one log, and so how far that log may commit.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener};
use rmq_engine::member::Member;
use rmq_store::{Disk, Machine, Position, Store};

/// A store, whatever its machine.
trait Log {
    fn written(&self) -> Position;
    fn commit_point(&self) -> Position;
    fn limit_commit(&self, limit: Position);
}

impl<D: Disk, M: Machine> Log for Store<D, M> {
    fn written(&self) -> Position {
        self.written()
    }

    fn commit_point(&self) -> Position {
        self.commit_point()
    }

    fn limit_commit(&self, limit: Position) {
        self.limit_commit(limit);
    }
}

/// How a linked follower is doing, on one log or on all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub member: Member,
    pub address: SocketAddr,
    pub is_learner: bool,
    /// It has all that the master had written this long ago. `None` until that has been seen once.
    pub lag: Option<Duration>,
    pub lag_bytes: u64,
    /// It is counted, and has all that this master or any before it may have committed.
    pub is_complete: bool,
}

impl Standing {
    /// The followers that are linked on every log, each as it does on its worst.
    pub fn over_all(logs: &[Vec<Self>]) -> Vec<Self> {
        let with_log = |all: Self, log: &Vec<Self>| {
            let one = log.iter().find(|one| one.member == all.member)?;
            Some(Self {
                lag: all.lag.zip(one.lag).map(|(all, one)| all.max(one)),
                lag_bytes: all.lag_bytes + one.lag_bytes,
                is_complete: all.is_complete && one.is_complete,
                ..all
            })
        };
        let Some((first, rest)) = logs.split_first() else { return Vec::new() };
        first.iter().filter_map(|&standing| rest.iter().try_fold(standing, with_log)).collect()
    }
}

struct Follower {
    member: Member,
    address: SocketAddr,
    is_learner: bool,
    /// Tells a link from the one that it replaced.
    link: u64,
    held: Position,
    /// How far the master had written, and when.
    probe: Option<(Position, Instant)>,
    level_at: Option<Instant>,
}

pub struct Tally {
    log: Rc<dyn Log>,
    /// The log's end when it was opened.
    inherited_end: Position,
    followers: RefCell<Vec<Follower>>,
    /// Those whom a commit waits for. `None` while nothing may commit.
    counted: RefCell<Option<Vec<Member>>>,
    next_link: Cell<u64>,
    /// Links of any kind, copies of files among them.
    pub(crate) call_count: Cell<usize>,
    moved: Event,
    /// The log has waited too long for followers that it cannot do without.
    pub is_stalled: Cell<bool>,
}

impl Tally {
    pub fn new<D: Disk, M: Machine>(store: Rc<Store<D, M>>) -> Self {
        Self {
            inherited_end: store.appended(),
            log: store,
            followers: RefCell::default(),
            counted: RefCell::default(),
            next_link: Cell::new(0),
            call_count: Cell::new(0),
            moved: Event::new(),
            is_stalled: Cell::new(false),
        }
    }

    /// From now on a record commits only when all of `followers` hold it; with `None`, never.
    pub fn count(&self, followers: Option<Vec<Member>>) {
        self.counted.replace(followers);
        self.recount();
    }

    /// How many followers hold all before `end`.
    pub fn holder_count(&self, end: Position) -> usize {
        self.followers.borrow().iter().filter(|follower| follower.held >= end && !follower.is_learner).count()
    }

    /// Ends when every linked follower has all that is written.
    pub async fn level(&self) {
        while self.followers.borrow().iter().any(|follower| follower.held < self.log.written()) {
            self.moved().await;
        }
    }

    fn moved(&self) -> EventListener {
        self.moved.listen()
    }

    /// A lag is known only as finely as this is called.
    pub fn standings(&self, now: Instant) -> Vec<Standing> {
        let (written, counted) = (self.log.written(), self.counted.borrow());
        let complete_from = self.log.commit_point().max(self.inherited_end);
        let standing = |follower: &mut Follower| {
            if follower.held >= written {
                (follower.probe, follower.level_at) = (None, Some(now));
            } else if follower.probe.is_none_or(|(position, _)| follower.held >= position) {
                let passed = follower.probe.replace((written, now));
                follower.level_at = passed.map(|(_, at)| at).or(follower.level_at);
            }
            // While nothing may commit, everybody is as good as counted.
            let is_counted = counted.as_ref().is_none_or(|counted| counted.contains(&follower.member));
            Standing {
                member: follower.member,
                address: follower.address,
                is_learner: follower.is_learner,
                lag: follower.level_at.map(|at| now.saturating_duration_since(at)),
                lag_bytes: written.saturating_sub(follower.held),
                is_complete: is_counted && follower.held >= complete_from,
            }
        };
        self.followers.borrow_mut().iter_mut().map(standing).collect()
    }

    /// It takes the place of any earlier link of that member.
    pub(crate) fn link(&self, member: Member, address: SocketAddr, is_learner: bool) -> Linked<'_> {
        let (link, followers) =
            (self.next_link.replace(self.next_link.get() + 1), &mut *self.followers.borrow_mut());
        followers.retain(|follower| follower.member != member);
        followers.push(Follower { member, address, is_learner, link, held: 0, probe: None, level_at: None });
        Linked { tally: self, link }
    }

    fn recount(&self) {
        let followers = self.followers.borrow();
        let held = |member: &Member| {
            followers.iter().find(|follower| follower.member == *member).map_or(0, |follower| follower.held)
        };
        let limit = |counted: &Vec<Member>| counted.iter().map(held).min().unwrap_or(Position::MAX);
        self.log.limit_commit(self.counted.borrow().as_ref().map_or(0, limit));
    }
}

/// A follower's place in the tally, for as long as its link lasts.
pub(crate) struct Linked<'a> {
    tally: &'a Tally,
    link: u64,
}

impl Linked<'_> {
    /// False once a newer link has taken its place.
    pub fn hold(&self, position: Position) -> bool {
        let tally = self.tally;
        let update = |follower: &mut Follower| follower.held = position;
        let updated =
            tally.followers.borrow_mut().iter_mut().find(|follower| follower.link == self.link).map(update);
        if tally.counted.borrow().is_some() {
            tally.recount();
        }
        tally.moved.notify(usize::MAX);
        updated.is_some()
    }
}

impl Drop for Linked<'_> {
    fn drop(&mut self) {
        self.tally.followers.borrow_mut().retain(|follower| follower.link != self.link);
        self.tally.moved.notify(usize::MAX);
    }
}
