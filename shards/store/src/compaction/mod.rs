//! Compaction. A pass only decides: it logs [gaps](gaps) over the messages whose key has a newer one in their queue,
//! and over tombstones that have had their time. Retention's rewrite takes them off the disk. A pass may end anywhere,
//! since the next one starts from the last [`Progress`] that was logged.

pub(crate) mod gaps;
mod scan;

use std::cmp::Reverse;
use std::ops::Range;
use std::time::Duration;

use gaps::{Gap, Progress, Tombstones, thin_record};
use rustc_hash::FxHashSet;
use scan::{KeyHash, Slot};

use crate::wait::Slices;
use crate::{Disk, Machine, Position, QueueKey, Store, StoreError};

/// A segment is rewritten as soon as one in this many of its bytes is hidden.
const REWRITTEN_AT_ONE_IN: u64 = 4;
/// Tombstones go in steps of this part of their time, so that few stretches of them are on record.
const TOMBSTONE_STEPS: i64 = 8;

/// The orders for one pass.
#[derive(Clone, Copy)]
pub struct Compaction<'a> {
    pub now_ms: &'a dyn Fn() -> i64,
    /// By topic id. It must know every topic that has a committed message when the pass begins.
    pub is_compacted: &'a dyn Fn(u32) -> bool,
    /// How long a tombstone is served once the values that it deletes are not. Also the longest that a hidden message
    /// waits for its segment's rewrite.
    pub tombstone_time: Duration,
}

impl Compaction<'_> {
    fn covers(&self, queue: QueueKey) -> bool {
        !queue.is_held() && !queue.is_light() && (self.is_compacted)(queue.topic)
    }
}

/// What one pass did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Compacted {
    pub messages: u64,
    /// There were more new keys than it could hold, and the next should follow at once.
    pub has_more: bool,
    /// It gave up, since retention could not rewrite what earlier passes had hidden.
    pub is_held_up: bool,
}

/// What a stretch of the log has brought.
#[derive(Default)]
struct News {
    /// Each key with the position of its newest message, in order.
    newest: Vec<(KeyHash, Position)>,
    queues: FxHashSet<QueueKey>,
    has_tombstones: bool,
    end: Position,
}

impl News {
    fn supersedes(&self, key: KeyHash, position: Position) -> bool {
        self.newest.binary_search_by_key(&key, |it| it.0).is_ok_and(|index| self.newest[index].1 > position)
    }
}

struct Pass<'a, D: Disk, M, R> {
    store: &'a Store<D, M>,
    orders: &'a Compaction<'a>,
    run_round: R,
    done: Compacted,
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// One pass, on a master, and never beside another. `run_round` is to run [`Store::clean`], and is called whenever
    /// gaps take too much memory.
    pub async fn compact(
        &self,
        orders: &Compaction<'_>,
        run_round: impl AsyncFn(),
    ) -> Result<Compacted, StoreError> {
        let mut pass = Pass { store: self, orders, run_round, done: Compacted::default() };
        pass.remove_superseded(self.log.committed.get()).await?;
        pass.remove_tombstones().await?;
        Ok(pass.done)
    }

    /// Whether the segment has gaps, and is to be rewritten without their messages now.
    pub(crate) fn is_thinning_due(&self, segment: Position, now_ms: i64, is_pressed: bool) -> bool {
        let due_ms = self.derived.gaps.borrow().of(segment).map(|thinned| thinned.due_ms);
        due_ms.is_some_and(|due_ms| due_ms <= now_ms || is_pressed || self.has_too_many_gaps())
    }

    /// Call after a rewrite, so that the memory of the segment's gaps is freed.
    pub(crate) async fn close_gaps(&self, segment: Position) -> Result<(), StoreError> {
        let has_gaps = self.derived.gaps.borrow().of(segment).is_some();
        if has_gaps { self.runs_and_entries(segment).await.map(drop) } else { Ok(()) }
    }

    pub(crate) fn has_too_many_gaps(&self) -> bool {
        self.derived.gaps.borrow().count > self.options.segment_entries_max / 8
    }

    /// Whether a follower's own copy of the sealed segment will do, however old it is.
    pub fn is_unthinned(&self, segment: Position) -> bool {
        !self.derived.gaps.borrow().has_thinned(segment)
    }

    /// The segments that reach into `positions`, the open one among them.
    fn segments_among(&self, positions: &Range<Position>) -> Vec<Position> {
        let first = self.segment_of(positions.start).unwrap_or(0);
        let (sealed, open) =
            (self.derived.sealed.segments.borrow(), self.log.appender.borrow().end().segment.start);
        sealed
            .iter()
            .map(|info| info.start)
            .chain([open])
            .filter(|it| (first..positions.end).contains(it))
            .collect()
    }

    fn log_compaction(&self, payload: &[u8]) -> Result<(), StoreError> {
        let appended =
            self.check_room_for_state(payload.len()).and_then(|()| self.append_removal_payload(payload));
        appended.map(drop).map_err(|_| self.no_space())
    }
}

impl<D: Disk, M: Machine, R: AsyncFn()> Pass<'_, D, M, R> {
    fn progress(&self) -> Progress {
        self.store.derived.gaps.borrow().progress.clone()
    }

    fn tombstone_ms(&self) -> i64 {
        self.orders.tombstone_time.as_millis().min(1 << 60) as i64
    }

    async fn remove_superseded(&mut self, committed: Position) -> Result<(), StoreError> {
        let start = self.progress().swept_end;
        let news = self.read_news(start..committed).await?;
        if news.queues.is_empty() {
            // An idle log must not grow, and to find nothing again costs little.
            self.store.derived.gaps.borrow_mut().progress.swept_end = news.end.max(start);
            return Ok(());
        }
        #[cfg(test)]
        if crate::sim::Bug::NoteProgressEarly.is_planted() {
            self.store.log_compaction(&Progress { swept_end: news.end, ..self.progress() }.record())?;
        }
        let is_superseded = |slot: &Slot, key, _| news.supersedes(key, slot.position);
        self.sweep(0..news.end, &|queue| news.queues.contains(&queue), is_superseded).await?;
        if self.done.is_held_up {
            return Ok(());
        }
        self.done.has_more = news.end < committed;

        let mut progress = Progress { swept_end: news.end, ..self.progress() };
        if news.has_tombstones {
            let step_ms = (self.tombstone_ms() / TOMBSTONE_STEPS).max(1);
            let due_ms = ((self.orders.now_ms)() + self.tombstone_ms() + step_ms - 1) / step_ms * step_ms;
            match progress.tombstones.last_mut() {
                Some(last) if last.due_ms >= due_ms => last.end = news.end.into(),
                _ => progress.tombstones.push(Tombstones {
                    start: start.into(),
                    end: news.end.into(),
                    due_ms: due_ms.into(),
                }),
            }
        }
        self.store.log_compaction(&progress.record())
    }

    async fn remove_tombstones(&mut self) -> Result<(), StoreError> {
        let (mut progress, now_ms) = (self.progress(), (self.orders.now_ms)());
        let due_count = progress.tombstones.partition_point(|stretch| stretch.due_ms <= now_ms);
        #[cfg(test)]
        let due_count =
            if crate::sim::Bug::HurryTombstones.is_planted() { progress.tombstones.len() } else { due_count };
        let due = Vec::from_iter(progress.tombstones.drain(..due_count));
        let (Some(first), Some(last), false) = (due.first(), due.last(), self.done.is_held_up) else {
            return Ok(());
        };
        let orders = self.orders;
        self.sweep(first.start.get()..last.end.get(), &|queue| orders.covers(queue), |_, _, is_tombstone| {
            is_tombstone
        })
        .await?;
        if self.done.is_held_up { Ok(()) } else { self.store.log_compaction(&progress.record()) }
    }

    async fn has_topics(&self) -> bool {
        let (derived, mut slices) = (&self.store.derived, Slices::default());
        let topics = Vec::from_iter(derived.queues.borrow().topics.iter().copied());
        for topic in topics {
            if (self.orders.is_compacted)(topic) {
                return true;
            }
            slices.spend(Slices::QUEUE_STEPS, &derived.folder.disk).await;
        }
        false
    }

    /// Takes in whole segments, until it has as many keys as it may hold.
    async fn read_news(&self, among: Range<Position>) -> Result<News, StoreError> {
        let (store, mut news) = (self.store, News { end: among.end, ..News::default() });
        let keys_max = store.options.segment_entries_max;
        if !self.has_topics().await {
            return Ok(news);
        }
        for segment in store.segments_among(&among) {
            if news.newest.len() >= keys_max {
                news.newest = self.keep_newest(news.newest).await;
                if news.newest.len() > keys_max / 2 {
                    return Ok(News { end: segment, ..news });
                }
            }
            let _round = store.retention.lock().await;
            let slots = store.listing(segment, &among, &|queue| self.orders.covers(queue)).await?.slots;
            news.newest.reserve_exact(slots.len());
            let note = |slot: &Slot, key, is_tombstone| {
                news.newest.push((key, slot.position));
                news.queues.insert(slot.queue);
                news.has_tombstones |= is_tombstone;
            };
            store.visit_keys(segment, slots, note).await?;
        }
        Ok(News { newest: self.keep_newest(news.newest).await, ..news })
    }

    async fn keep_newest(&self, mut keys: Vec<(KeyHash, Position)>) -> Vec<(KeyHash, Position)> {
        let sort = move || {
            keys.sort_unstable_by_key(|&(key, position)| (key, Reverse(position)));
            keys.dedup_by_key(|it| it.0);
            keys
        };
        self.store.derived.folder.disk.offload(sort).await
    }

    /// Hides the messages that are `dead`, oldest segment first: a key's values never outlast what has replaced them.
    async fn sweep(
        &mut self,
        among: Range<Position>,
        wanted: &dyn Fn(QueueKey) -> bool,
        is_dead: impl Fn(&Slot, KeyHash, bool) -> bool,
    ) -> Result<(), StoreError> {
        let store = self.store;
        for segment in store.segments_among(&among) {
            if store.has_too_many_gaps() {
                (self.run_round)().await;
                self.done.is_held_up = store.has_too_many_gaps();
                if self.done.is_held_up {
                    break;
                }
            }
            let _round = store.retention.lock().await;
            let (listing, mut dead) = (store.listing(segment, &among, wanted).await?, Vec::new());
            let note = |slot: &Slot, key, is_tombstone| {
                dead.extend(is_dead(slot, key, is_tombstone).then_some(*slot))
            };
            store.visit_keys(segment, listing.slots, note).await?;
            if !dead.is_empty() {
                self.hide(segment, listing.segment_bytes, dead).await?;
            }
        }
        Ok(())
    }

    async fn hide(
        &mut self,
        segment: Position,
        segment_bytes: u64,
        mut dead: Vec<Slot>,
    ) -> Result<(), StoreError> {
        let (store, count) = (self.store, dead.len() as u64);
        let join = move || {
            dead.sort_unstable_by_key(|slot| slot.rank);
            let runs = dead.chunk_by(|one, next| one.queue == next.queue && one.rank + 1 == next.rank);
            let gaps = runs.map(|run| Gap::new(run[0].queue, run[0].offset..run[run.len() - 1].offset + 1));
            (Vec::from_iter(gaps), dead.iter().map(|slot| u64::from(slot.length)).sum::<u64>())
        };
        let (gaps, mut bytes) = store.derived.folder.disk.offload(join).await;
        let hidden_bytes = bytes + store.derived.gaps.borrow().of(segment).map_or(0, |thinned| thinned.bytes);
        let is_worthwhile = hidden_bytes * REWRITTEN_AT_ONE_IN >= segment_bytes;
        let due_ms = (self.orders.now_ms)() + if is_worthwhile { 0 } else { self.tombstone_ms() };
        // A gap is half as large again as a floor.
        for gaps in gaps.chunks(store.floors_per_record() / 2) {
            store.log_compaction(&thin_record(segment, std::mem::take(&mut bytes), due_ms, gaps))?;
            store.derived.folder.disk.yield_now().await;
        }
        self.done.messages += count;
        store.log.meter.counts.borrow_mut().messages_compacted += count;
        Ok(())
    }
}
