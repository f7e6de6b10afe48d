//! Quotas on messages, bytes and connections. The cores count into the same atomics, so a limit holds for the whole
//! process wherever a tenant's connections land, and no core waits for another. The rules are told the time.

mod bucket;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use bucket::Bucket;
use rmq_wire::body::{Measure, Quota, QuotaSubject, QuotaUse};

/// Whose quotas a request draws on.
#[derive(Clone, Copy, Debug)]
pub struct Tenant<'a> {
    pub user: Option<&'a str>,
    pub topic: &'a str,
    /// It consumes if it has a group, and sends if it has none.
    pub group: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub messages: usize,
    pub bytes: usize,
}

/// Leave for one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    /// Until the tenant is within its rates again.
    pub delay: Duration,
    /// A second's worth of messages.
    pub count_max: usize,
}

impl Pace {
    pub const FREE: Self = Self { delay: Duration::ZERO, count_max: usize::MAX };
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {subject} is over its quota of {}={limit}; {}, or raise it", measure.name(), self.remedy())]
pub struct Exceeded {
    pub subject: QuotaSubject,
    pub measure: Measure,
    pub limit: u64,
}

impl Exceeded {
    fn remedy(&self) -> &'static str {
        if self.measure == Measure::Connections { "close another connection" } else { "slow down" }
    }
}

/// What outlasts a change of a quota's limits.
#[derive(Debug, Default)]
struct Counts {
    connections: AtomicU64,
    slowed: AtomicU64,
    refused: AtomicU64,
}

#[derive(Debug)]
struct Meter {
    quota: Quota,
    /// By measure.
    buckets: [Option<Arc<Bucket>>; 4],
    connections_max: Option<u64>,
    counts: Arc<Counts>,
}

impl Meter {
    /// A rate that changes forgets its debt, so raising it helps at once.
    fn new(quota: Quota, old: Option<&Self>) -> Self {
        let bucket = |index: usize| {
            let per_second = *quota.limits.get(&Measure::ALL[index])?;
            let kept =
                old.and_then(|old| old.buckets[index].clone()).filter(|old| old.per_second == per_second);
            Some(kept.unwrap_or_else(|| Arc::new(Bucket::new(per_second))))
        };
        Self {
            buckets: std::array::from_fn(bucket),
            connections_max: quota.limits.get(&Measure::Connections).copied(),
            counts: old.map(|old| old.counts.clone()).unwrap_or_default(),
            quota,
        }
    }

    fn buckets(&self, tenant: Tenant) -> impl Iterator<Item = (Measure, &Bucket)> {
        let first =
            if tenant.group.is_some() { Measure::ConsumeMessages } else { Measure::SendMessages } as usize;
        (first..first + 2).filter_map(|index| Some((Measure::ALL[index], self.buckets[index].as_deref()?)))
    }

    #[cold]
    fn refuse(&self, measure: Measure) -> Exceeded {
        self.counts.refused.fetch_add(1, Relaxed);
        Exceeded { subject: self.quota.subject.clone(), measure, limit: self.quota.limits[&measure] }
    }
}

/// The places that one connection has in quotas on connections. It gives them up when it is dropped.
#[derive(Default)]
pub struct Seats(RefCell<HashMap<usize, Seat>>);

struct Seat(Arc<Counts>);

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

impl Seats {
    /// All of the places, or no new one.
    fn take<'a>(&self, meters: impl Iterator<Item = &'a Meter>) -> Result<(), Exceeded> {
        let mut taken = Vec::new();
        for meter in meters {
            let key = Arc::as_ptr(&meter.counts).addr();
            let Some(limit) = meter.connections_max.filter(|_| !self.0.borrow().contains_key(&key)) else {
                continue;
            };
            (meter.counts.connections)
                .try_update(Relaxed, Relaxed, |count| (count < limit).then_some(count + 1))
                .map_err(|_| meter.refuse(Measure::Connections))?;
            taken.push((key, Seat(meter.counts.clone())));
        }
        if !taken.is_empty() {
            let mut seats = self.0.borrow_mut();
            seats.retain(|_, seat| Arc::strong_count(&seat.0) > 1);
            seats.extend(taken);
        }
        Ok(())
    }
}

/// One revision of the quotas.
#[derive(Debug)]
pub struct Meters {
    revision: u64,
    epoch: Instant,
    /// By kind of subject, and name.
    by_name: [HashMap<Box<str>, Meter>; 3],
}

impl Meters {
    /// The quotas have been [checked](Quota::check).
    pub fn new(quotas: impl IntoIterator<Item = Quota>, now: Instant) -> Self {
        Self { revision: 0, epoch: now, by_name: Default::default() }.revised(0, quotas)
    }

    fn revised(&self, revision: u64, quotas: impl IntoIterator<Item = Quota>) -> Self {
        let mut by_name: [HashMap<_, _>; 3] = Default::default();
        for quota in quotas {
            let (kind, name) = (quota.subject.kind as usize, Box::<str>::from(&*quota.subject.name));
            let meter = Meter::new(quota, self.by_name[kind].get(&name));
            by_name[kind].insert(name, meter);
        }
        Self { revision, epoch: self.epoch, by_name }
    }

    /// `None` if no quota concerns the tenant.
    pub fn of<'a>(&'a self, tenant: Tenant<'a>) -> Option<Account<'a>> {
        let names = [tenant.user, Some(tenant.topic), tenant.group];
        let meters = std::array::from_fn(|kind| self.by_name[kind].get(names[kind]?));
        meters.iter().any(Option::is_some).then_some(Account { tenant, meters, epoch: self.epoch })
    }

    /// In the order of their subjects.
    pub fn list(&self) -> Vec<QuotaUse> {
        let describe = |Meter { quota, counts, .. }: &Meter| QuotaUse {
            quota: quota.clone(),
            connections: counts.connections.load(Relaxed),
            slowed: counts.slowed.load(Relaxed),
            refused: counts.refused.load(Relaxed),
        };
        let mut list = Vec::from_iter(self.by_name.iter().flat_map(HashMap::values).map(describe));
        list.sort_by(|one, other| one.quota.subject.cmp(&other.quota.subject));
        list
    }
}

/// The quotas that concern one request.
pub struct Account<'a> {
    tenant: Tenant<'a>,
    meters: [Option<&'a Meter>; 3],
    epoch: Instant,
}

impl Account<'_> {
    /// It charges nothing. A request that would be delayed for longer than `patience` is refused.
    pub fn admit(&self, seats: Option<&Seats>, patience: Duration, now: Instant) -> Result<Pace, Exceeded> {
        seats.map_or(Ok(()), |seats| seats.take(self.meters.into_iter().flatten()))?;
        let (mut pace, mut tightest, now_ns) = (Pace::FREE, None, self.nanoseconds(now));
        for (meter, measure, bucket) in self.buckets() {
            let debt = Duration::from_nanos(bucket.debt_ns(now_ns));
            if debt > pace.delay {
                (pace.delay, tightest) = (debt, Some((meter, measure)));
            }
            if counts_messages(measure) {
                pace.count_max = pace.count_max.min(bucket.per_second as usize);
            }
        }
        match tightest {
            Some((meter, measure)) if pace.delay > patience => return Err(meter.refuse(measure)),
            Some((meter, _)) => _ = meter.counts.slowed.fetch_add(1, Relaxed),
            None => {}
        }
        Ok(pace)
    }

    pub fn charge(&self, usage: Usage, now: Instant) {
        let now_ns = self.nanoseconds(now);
        for (_, measure, bucket) in self.buckets() {
            bucket.charge(if counts_messages(measure) { usage.messages } else { usage.bytes } as u64, now_ns);
        }
    }

    fn buckets(&self) -> impl Iterator<Item = (&Meter, Measure, &Bucket)> {
        let meters = self.meters.into_iter().flatten();
        meters.flat_map(|meter| {
            meter.buckets(self.tenant).map(move |(measure, bucket)| (meter, measure, bucket))
        })
    }

    fn nanoseconds(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.epoch).as_nanos() as u64
    }
}

fn counts_messages(measure: Measure) -> bool {
    matches!(measure, Measure::SendMessages | Measure::ConsumeMessages)
}

/// Meters that follow a changing list of quotas.
pub struct Quotas(ArcSwap<Meters>);

impl Default for Quotas {
    fn default() -> Self {
        Self(ArcSwap::from_pointee(Meters::new([], Instant::now())))
    }
}

impl Quotas {
    /// The meters of `revision` or a later one. The first core to meet a revision builds them from `quotas`.
    pub fn at<I: Iterator<Item = Quota>>(
        &self,
        revision: u64,
        quotas: impl Fn() -> I,
    ) -> arc_swap::Guard<Arc<Meters>> {
        loop {
            let meters = self.0.load();
            if meters.revision >= revision {
                return meters;
            }
            self.0.compare_and_swap(&*meters, Arc::new(meters.revised(revision, quotas())));
        }
    }
}
