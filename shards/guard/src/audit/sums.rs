//! One core's traffic and refusals, summed by subject until the period ends.
//!
//! Traffic names topics and groups that exist, so only its table needs a bound. A refusal may name anything, so new
//! subjects among refusals are rationed: they can grow the trail by only a few records a period. Past either bound,
//! names are given up first and then callers. Counts are always exact.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::net::IpAddr;
use std::rc::Rc;

use hashbrown::HashTable;
use rmq_wire::name;

use super::record::is_same;
use super::{Kind, MANY, Outcome, Record, Subject, resource_type};
use crate::access::{Cause, Denial};

pub(super) const TRAFFIC_SUBJECTS_MAX: usize = 16 << 10;
/// Further ones, that name only their caller.
pub(super) const TRAFFIC_CALLERS_MAX: usize = 1 << 10;

pub(super) const REFUSED_SUBJECTS: Ration = Ration::new(128, 2);
pub(super) const REFUSED_CALLERS: Ration = Ration::new(64, 1);

/// Reading the trail adds to it. So that a reader who follows it does not feed itself, its reads after the first are
/// summed over this many periods.
pub(super) const TRAIL_READ_PERIODS: u32 = 60;

#[derive(Clone, Copy)]
pub(super) struct Ration {
    pub burst: usize,
    pub each_period: usize,
    left: usize,
}

impl Ration {
    const fn new(burst: usize, each_period: usize) -> Self {
        Self { burst, each_period, left: burst }
    }

    fn take(&mut self) -> bool {
        self.left.checked_sub(1).map(|left| self.left = left).is_some()
    }
}

struct Sum {
    /// With its names left out.
    fixed: Subject<'static>,
    user: Box<str>,
    claimed: Box<str>,
    resource: Box<str>,
    group: Box<str>,
    /// Count and bytes, by outcome.
    totals: [Cell<(u64, u64)>; Outcome::ALL.len()],
    periods_held: Cell<u32>,
}

impl Sum {
    fn new(subject: Subject) -> Self {
        let Subject { kind, action, address, resource_type, reason, .. } = subject;
        Self {
            fixed: Subject { kind, action, address, resource_type, reason, ..Subject::default() },
            user: subject.user.into(),
            claimed: subject.claimed.into(),
            resource: subject.resource.into(),
            group: subject.group.into(),
            totals: Default::default(),
            periods_held: Cell::new(0),
        }
    }

    fn subject(&self) -> Subject<'_> {
        let Self { fixed, user, claimed, resource, group, .. } = self;
        Subject { user, claimed, resource, group, ..*fixed }
    }

    /// Says whether there was anything.
    fn drain(&self, records: &mut Vec<Record>) -> bool {
        let before = records.len();
        for outcome in Outcome::ALL {
            if let (count @ 1.., bytes) = self.totals[outcome as usize].take() {
                records.push(Record { count, bytes, ..Record::new(self.subject(), outcome) });
            }
        }
        records.len() > before
    }
}

/// Where one subject's traffic is added up. It may be kept until a request's outcome is known, in whatever period.
#[derive(Clone)]
pub struct Meter(Rc<Sum>);

impl Meter {
    #[inline]
    pub fn add(&self, outcome: Outcome, count: u64, bytes: u64) {
        self.0.totals[outcome as usize].update(|total| (total.0 + count, total.1 + bytes));
    }
}

/// Clients choose the keys, so the hash is seeded.
#[derive(Default)]
struct Table {
    meters: HashTable<Meter>,
    hasher: foldhash::fast::RandomState,
}

impl Table {
    fn find(&self, subject: Subject) -> Option<Meter> {
        self.meters.find(self.hasher.hash_one(subject), |meter| meter.0.subject().is(&subject)).cloned()
    }

    fn insert(&mut self, subject: Subject) -> Meter {
        let (meter, hash) = (Meter(Rc::new(Sum::new(subject))), self.hasher.hash_one(subject));
        self.meters.insert_unique(hash, meter.clone(), |meter| self.hasher.hash_one(meter.0.subject()));
        meter
    }

    /// The most exact meter that exists or that `may_add` allows: with 0 the subject's own, and with 1 its caller's.
    fn nearest(&mut self, subject: Subject, mut may_add: impl FnMut(usize) -> bool) -> Meter {
        let anyone = Subject { kind: subject.kind, action: MANY, resource: MANY, ..Subject::default() };
        let caller = Subject { user: subject.user, address: subject.address, ..anyone };
        [subject, caller]
            .into_iter()
            .enumerate()
            .find_map(|(level, subject)| {
                self.find(subject).or_else(|| may_add(level).then(|| self.insert(subject)))
            })
            .or_else(|| self.find(anyone))
            .unwrap_or_else(|| self.insert(anyone))
    }
}

pub struct Sums {
    traffic: Table,
    last_send: Option<Meter>,
    refusals: Table,
    /// For callers without a user and with one, so that a stranger's flood cannot hide what a user tried.
    rations: [[Ration; 2]; 2],
}

impl Default for Sums {
    fn default() -> Self {
        let rations = [[REFUSED_SUBJECTS, REFUSED_CALLERS]; 2];
        Self { traffic: Table::default(), last_send: None, refusals: Table::default(), rations }
    }
}

impl Sums {
    /// The meter for a send, unless its topic is new to these sums and `exists` says no.
    /// A send like the last is only compared with it: nothing is hashed or allocated.
    #[inline]
    pub fn send(
        &mut self,
        user: &str,
        address: IpAddr,
        topic: &str,
        exists: impl FnOnce() -> bool,
    ) -> Option<Meter> {
        if let Some(meter @ Meter(last)) = &self.last_send
            && last.fixed.address == Some(address)
            && *last.resource == *topic
            && is_same(&last.user, user)
        {
            return Some(meter.clone());
        }
        let subject = Subject::send(user, address, topic);
        let meter = self.traffic.find(subject).or_else(|| exists().then(|| self.traffic(subject)))?;
        self.last_send = Some(meter.clone());
        Some(meter)
    }

    /// For a request that was allowed, and whose names exist.
    pub fn traffic(&mut self, subject: Subject) -> Meter {
        let count = self.traffic.meters.len();
        self.traffic.nearest(subject, |level| count < TRAFFIC_SUBJECTS_MAX + level * TRAFFIC_CALLERS_MAX)
    }

    /// For a denial, or any other failure whose names may be made up.
    pub fn refuse(&mut self, subject: Subject, count: u64, bytes: u64) {
        let outcome = if subject.kind == Kind::Denial { Outcome::Denied } else { Outcome::Failed };
        let rations = &mut self.rations[usize::from(!subject.user.is_empty())];
        self.refusals.nearest(subject.clipped(), |level| rations[level].take()).add(outcome, count, bytes);
    }

    /// Ends a period. With `is_last`, nothing is held back.
    pub fn drain(&mut self, is_last: bool) -> Vec<Record> {
        let mut records = Vec::new();
        self.last_send = None;
        self.traffic.meters.retain(|Meter(sum)| {
            if sum.periods_held.get() > 0 && !is_last {
                sum.periods_held.update(|periods| periods - 1);
                return true;
            }
            let was_used = sum.drain(&mut records);
            if was_used && sum.fixed.kind == Kind::Consume && &*sum.resource == name::AUDIT_TOPIC {
                sum.periods_held.set(TRAIL_READ_PERIODS - 1);
            }
            was_used || Rc::strong_count(sum) > 1
        });
        self.refusals.meters.drain().for_each(|Meter(sum)| _ = sum.drain(&mut records));
        for ration in self.rations.as_flattened_mut() {
            ration.left = (ration.left + ration.each_period).min(ration.burst);
        }
        records
    }

    /// Whether the end of a period would change nothing.
    pub fn is_idle(&self) -> bool {
        let is_rested = self.rations.as_flattened().iter().all(|ration| ration.left == ration.burst);
        is_rested && self.traffic.meters.is_empty() && self.refusals.meters.is_empty()
    }

    #[cfg(test)]
    pub(super) fn subject_count(&self) -> usize {
        self.traffic.meters.len() + self.refusals.meters.len()
    }
}

impl<'a> Subject<'a> {
    pub fn send(user: &'a str, address: IpAddr, topic: &'a str) -> Self {
        Self::on_topic(Kind::Send, "Send", user, address, topic)
    }

    pub fn denial(denial: &'a Denial) -> Self {
        let name = denial.user.as_deref().unwrap_or_default();
        let (user, claimed) = if denial.is_of_identity() { ("", name) } else { (name, "") };
        let (action, resource) = match &denial.cause {
            Cause::NotAllowed { action, resource } => (action.name(), &**resource),
            _ => ("Authenticate", ""),
        };
        let (address, reason) = (Some(denial.address.ip()), denial.cause.reason());
        Self { kind: Kind::Denial, action, user, claimed, address, resource, reason, ..Self::default() }
    }

    pub fn on_topic(
        kind: Kind,
        action: &'static str,
        user: &'a str,
        address: IpAddr,
        topic: &'a str,
    ) -> Self {
        let (address, resource_type) = (Some(address), resource_type::TOPIC);
        Self { kind, action, user, address, resource_type, resource: topic, ..Self::default() }
    }
}
