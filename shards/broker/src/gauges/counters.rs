//! Counts by topic and group. The metrics read their totals, and the [rates](crate::traffic) get what is new.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use indexmap::IndexMap;
use rmq_engine::catalog::{Catalog, Retention};
use rmq_engine::traffic::{Amount, Flow};
use rmq_runtime::Histogram;
use rmq_store::{Drafts, Summary};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::waits::HALVES;
use crate::{Broker, Core, host};

/// On one core, at about 100 bytes each. Further ones count under [`Counted::OTHERS`].
const SERIES_MAX: usize = 128 << 10;
/// Between yields.
const SLICE_SERIES: usize = 1024;
const MAX: u64 = u64::MAX;

/// How many there were, with their sum and distribution over [`Counted::bounds`].
pub type Spread = Histogram<7>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum MessageKind {
    Normal,
    Fifo,
    Delay,
    Transaction,
}

/// By catalog ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Counted {
    /// Clients' messages, by the bytes of their records.
    Sent {
        topic: u32,
        kind: MessageKind,
    },
    /// The same.
    Consumed {
        topic: u32,
        group: u32,
    },
    /// The same, from a consumer that has failed on them.
    SentBack {
        topic: u32,
        group: u32,
    },
    /// Pulls that found nothing.
    Missed,
    DeadLetter {
        topic: u32,
        group: u32,
    },
    /// By the seconds since the half message was stored.
    Commit {
        topic: u32,
    },
    Rollback {
        topic: u32,
    },
    /// By the seconds that it is to wait.
    TimerSet {
        topic: u32,
    },
    TimerFired {
        topic: u32,
    },
    /// By the microseconds that it took.
    TopicPut {
        succeeded: bool,
    },
    /// The same.
    GroupPut {
        succeeded: bool,
    },
}

impl Counted {
    /// Stands for the topics and groups that a full table has no room for.
    pub const OTHERS: u32 = u32::MAX;

    /// They are RocketMQ's.
    #[inline]
    pub fn bounds(self) -> &'static [u64; 7] {
        match self {
            Self::Sent { .. } => &[1 << 10, 4 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20, MAX],
            Self::Commit { .. } => &[5, 60, 600, 3600, 43_200, 86_400, MAX],
            Self::TimerSet { .. } => &[60, 600, 3600, 43_200, 86_400, 259_200, MAX],
            Self::TopicPut { .. } | Self::GroupPut { .. } => {
                &[10_000, 100_000, 1_000_000, 3_000_000, 5_000_000, MAX, MAX]
            }
            _ => &[MAX; 7],
        }
    }

    /// The ids of its topic and its group.
    pub fn ids(mut self) -> [Option<u32>; 2] {
        self.ids_mut().map(|id| id.copied())
    }

    fn ids_mut(&mut self) -> [Option<&mut u32>; 2] {
        match self {
            Self::Consumed { topic, group } | Self::DeadLetter { topic, group } => [Some(topic), Some(group)],
            Self::SentBack { topic, group } => [Some(topic), Some(group)],
            Self::Sent { topic, .. } | Self::Commit { topic } | Self::Rollback { topic } => {
                [Some(topic), None]
            }
            Self::TimerSet { topic } | Self::TimerFired { topic } => [Some(topic), None],
            Self::TopicPut { .. } | Self::GroupPut { .. } | Self::Missed => [None, None],
        }
    }

    /// The rate that it adds to.
    #[inline]
    fn flow(self) -> Option<Flow> {
        match self {
            Self::Sent { topic, .. } => Some(Flow::Sent { topic }),
            Self::Consumed { topic, group } => Some(Flow::Consumed { topic, group }),
            Self::SentBack { topic, group } => Some(Flow::SentBack { topic, group }),
            Self::Missed => Some(Flow::Missed),
            Self::TimerSet { .. } => Some(Flow::TimersSet),
            Self::TimerFired { .. } => Some(Flow::TimersFired),
            _ => None,
        }
    }

    fn is_deleted(self, catalog: &Catalog) -> bool {
        let [topic, group] = self.ids();
        topic.is_some_and(|topic| catalog.retention_of(topic) == Retention::Deleted)
            || group.is_some_and(|group| catalog.is_group_dropped(group))
    }
}

#[derive(Default)]
struct Series {
    spread: Spread,
    /// Its place in [`Counters::fresh`], if that place still has its key.
    slot: usize,
}

#[derive(Default)]
pub(crate) struct Counters {
    series: RefCell<IndexMap<Counted, Series, FxBuildHasher>>,
    /// What the rates have not had yet.
    fresh: RefCell<Vec<(Counted, Amount)>>,
    /// Held while they are read, since a reading also removes.
    reading: async_lock::Mutex<()>,
    sifted_version: Cell<u64>,
}

impl Counters {
    fn add(&self, what: Counted, sum: u64, count: u64) -> bool {
        self.with(what, |spread| {
            spread.add(what.bounds(), sum, count);
            let is_in_seconds = matches!(what, Counted::TimerSet { .. });
            Amount { messages: count, bytes: if is_in_seconds { 0 } else { sum }, requests: 1 }
        })
    }

    /// One look-up serves both the total and the rate. Says whether this is the first that the rates have not had.
    #[inline]
    fn with(&self, mut what: Counted, change: impl FnOnce(&mut Spread) -> Amount) -> bool {
        let (series, fresh) = (&mut *self.series.borrow_mut(), &mut *self.fresh.borrow_mut());
        if series.len() >= SERIES_MAX && !series.contains_key(&what) {
            what.ids_mut().into_iter().flatten().for_each(|id| *id = Counted::OTHERS);
        }
        let series = series.entry(what).or_default();
        let amount = change(&mut series.spread);
        match fresh.get_mut(series.slot) {
            Some((key, sum)) if *key == what => *sum += amount,
            _ if what.flow().is_none() => {}
            _ => {
                series.slot = fresh.len();
                fresh.push((what, amount));
                return fresh.len() == 1;
            }
        }
        false
    }

    pub fn take_fresh(&self) -> impl Iterator<Item = (Flow, Amount)> + use<> {
        self.fresh.take().into_iter().filter_map(|(what, amount)| Some((what.flow()?, amount)))
    }

    /// It forgets those of deleted topics and groups on its way.
    async fn read(&self, catalog: &Catalog) -> Vec<(Counted, Spread)> {
        let _reading = self.reading.lock().await;
        let sifts = self.sifted_version.replace(catalog.retention_version()) != catalog.retention_version();
        let mut read = Vec::with_capacity(self.series.borrow().len());
        for step in 1.. {
            let next = self.series.borrow().get_index(read.len()).map(|(&what, it)| (what, it.spread));
            match next {
                None => break,
                Some((what, _)) if sifts && what.is_deleted(catalog) => {
                    self.series.borrow_mut().swap_remove_index(read.len());
                }
                Some(next) => read.push(next),
            }
            if step % SLICE_SERIES == 0 {
                host::yield_now().await;
            }
        }
        read
    }
}

impl Core {
    /// One request's `count` things, which come to `sum`.
    pub fn count(self: &Rc<Self>, what: Counted, sum: u64, count: u64) {
        if let Counted::Consumed { .. } = what {
            *self.meter.consumed.borrow_mut() += Amount { messages: count, bytes: sum, requests: 1 };
        }
        if self.meter.counters.add(what, sum, count) {
            self.pass_traffic_on();
        }
    }

    /// For clients' sends that were stored together. Those of one topic that follow each other cost one look-up.
    pub(crate) fn count_sends(self: &Rc<Self>, drafts: &Drafts, took: Duration) {
        let sort_of = |send: &Summary| {
            let kind = match send.queue.held_number() {
                Some(HALVES) => MessageKind::Transaction,
                _ if send.is_ordered => MessageKind::Fifo,
                Some(_) => MessageKind::Delay,
                None => MessageKind::Normal,
            };
            (send.queue.topic, kind)
        };
        let (mut sends, mut total) = (drafts.summaries(), Amount::default());
        let mut next = sends.next();
        while let Some(sort @ (topic, kind)) = next.as_ref().map(sort_of) {
            let add_run = |spread: &mut Spread| {
                let mut amount = Amount::default();
                while let Some(send) = next.filter(|send| sort_of(send) == sort) {
                    spread.add(Counted::Sent { topic, kind }.bounds(), send.bytes, send.messages);
                    amount += Amount { messages: send.messages, bytes: send.bytes, requests: 1 };
                    next = sends.next();
                }
                total += amount;
                amount
            };
            if self.meter.counters.with(Counted::Sent { topic, kind }, add_run) {
                self.pass_traffic_on();
            }
        }
        *self.meter.sent.borrow_mut() += total;
        self.meter.send_latency.borrow_mut().note(took, total.requests);
    }

    /// Nothing is counted unless both exist.
    pub(crate) fn count_dead_letter(self: &Rc<Self>, topic: &str, group: &str) {
        let catalog = self.catalog();
        if let Some((topic, group)) = catalog.topic(topic).zip(catalog.group_id(group)) {
            self.count(Counted::DeadLetter { topic: topic.id, group }, 0, 1);
        }
    }

    /// Counts how long `work` takes.
    pub(crate) async fn timed<T, E>(
        self: &Rc<Self>,
        what: fn(bool) -> Counted,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let started = host::now();
        let outcome = work.await;
        self.count(what(outcome.is_ok()), (host::now() - started).as_micros() as u64, 1);
        outcome
    }
}

impl Broker {
    /// In order. An id may be of a topic or group that has just been deleted.
    pub async fn counters(&self) -> Vec<(Counted, Spread)> {
        let read = async |core: Rc<Core>| core.meter.counters.read(&core.shared.catalog.load_full()).await;
        let mut sums = FxHashMap::<Counted, Spread>::default();
        for of_core in self.on_every_core(read).await {
            of_core.iter().for_each(|(what, spread)| *sums.entry(*what).or_default() += spread);
            futures_lite::future::yield_now().await;
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_unstable_by_key(|&(what, _)| what);
        sums
    }
}

#[test]
fn a_full_table_counts_further_topics_together() {
    let (counters, what) = (Counters::default(), |topic| Counted::Rollback { topic });
    (0..SERIES_MAX as u32 + 5).chain([0]).for_each(|topic| _ = counters.add(what(topic), 0, 1));
    let series = counters.series.borrow();
    assert_eq!(series.len(), SERIES_MAX + 1);
    assert_eq!([0, Counted::OTHERS].map(|topic| series[&what(topic)].spread.count()), [2, 5]);
}

#[test]
fn the_rates_get_each_count_once_and_the_totals_keep_it() {
    let counters = Counters::default();
    let [one, other] = [1, 2].map(|topic| Counted::Consumed { topic, group: 0 });
    let add = |whats: [Counted; 3]| whats.map(|what| counters.add(what, 10, 1));
    let fresh = || Vec::from_iter(counters.take_fresh().map(|(flow, amount)| (Some(flow), amount.bytes)));
    assert_eq!(add([one, other, one]), [true, false, false]);
    assert_eq!(fresh(), [(one.flow(), 20), (other.flow(), 10)]);
    // The slot that `one` had is another's now.
    assert_eq!(add([Counted::Rollback { topic: 1 }, other, one]), [false, true, false]);
    assert_eq!(fresh(), [(other.flow(), 10), (one.flow(), 10)]);
    assert_eq!(counters.series.borrow()[&one].spread.sum, 30);
}
