//! How far every group is behind, in one pass over each shard's offsets.

use std::rc::Rc;

use rmq_engine::shard_state::GroupQueue;
use rmq_store::QueueKey;
use rustc_hash::FxHashMap;

use crate::api::pop::lite::Parents;
use crate::shard::{Shard, now_ms, queue_of};
use crate::{Broker, host};

/// Between yields.
const SLICE_OFFSETS: usize = 256;
const SLICE_KEYS: usize = 8 << 10;

/// One group in one topic, by catalog ids, over the queues in which it has an offset. No filter is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupLag {
    pub group: u32,
    pub topic: u32,
    /// Not yet given to a consumer.
    pub ready: u64,
    /// Given, and not yet acknowledged or committed.
    pub in_flight: u64,
    /// The age of the oldest message of either kind; 0 if there is none.
    pub lag_ms: u64,
    /// The same of those that are ready.
    pub ready_ms: u64,
    /// The queue that has that oldest message, and the group's offset in it.
    pub slowest_queue: u32,
    pub slowest_offset: u64,
    /// Whether a consumer has been given that message.
    pub is_slowest_given: bool,
}

impl GroupLag {
    pub fn messages(&self) -> u64 {
        self.ready + self.in_flight
    }

    fn add(&mut self, other: &Self) {
        let rank = |lag: &Self| (lag.lag_ms, lag.messages() > 0);
        if rank(other) > rank(self) {
            (self.lag_ms, self.slowest_queue) = (other.lag_ms, other.slowest_queue);
            (self.slowest_offset, self.is_slowest_given) = (other.slowest_offset, other.is_slowest_given);
        }
        self.ready += other.ready;
        self.in_flight += other.in_flight;
        self.ready_ms = self.ready_ms.max(other.ready_ms);
    }
}

/// The store times that the last pass took from indexes, by queue and offset. So a group that stands still, far
/// behind, costs no read of the disk.
pub(super) type Times = FxHashMap<(QueueKey, u64), i64>;

impl Broker {
    /// Of every group and topic that exist, in the order of the groups' ids and then the topics'.
    pub async fn lags(&self) -> Vec<GroupLag> {
        self.sum_lags(false).await
    }

    /// The same, with each group's lite topics counted as queues of their parent.
    pub async fn lags_with_lite_topics(&self) -> Vec<GroupLag> {
        self.sum_lags(true).await
    }

    async fn sum_lags(&self, with_lite: bool) -> Vec<GroupLag> {
        let mut sums = FxHashMap::<_, GroupLag>::default();
        for queues in self.on_every_shard(Shard::queue_lags).await {
            for slice in queues.chunks(64 * SLICE_OFFSETS) {
                for (lag, _) in slice.iter().filter(|&&(_, is_lite)| with_lite || !is_lite) {
                    sums.entry((lag.group, lag.topic)).and_modify(|sum| sum.add(lag)).or_insert(*lag);
                }
                futures_lite::future::yield_now().await;
            }
        }
        let catalog = self.catalog();
        let exists =
            |lag: &GroupLag| catalog.group_by_id(lag.group).and(catalog.topic_by_id(lag.topic)).is_some();
        let mut lags = Vec::from_iter(sums.into_values().filter(exists));
        lags.sort_unstable_by_key(|lag| (lag.group, lag.topic));
        lags
    }
}

impl Shard {
    /// Each with whether it is a lite topic's.
    async fn queue_lags(self: Rc<Self>) -> Vec<(GroupLag, bool)> {
        let mut earlier = self.meter.known_times.lock().await;
        let (mut keys, mut parents) = (self.offset_keys().await, Parents::default());
        keys.extend(self.unread_lite_topics().await);
        let mut times = Times::with_capacity_and_hasher(earlier.len(), Default::default());
        let mut lags = Vec::with_capacity(keys.len());
        for slice in keys.chunks(SLICE_OFFSETS) {
            host::yield_now().await;
            let now_ms = now_ms();
            for &key in slice {
                let Some(topic) = parents.topic_of(&self, key) else { continue };
                let lag = self.queue_lag(key, now_ms, &earlier, &mut times).await;
                lags.extend(lag.map(|lag| (GroupLag { topic, ..lag }, queue_of(key).is_light())));
            }
        }
        *earlier = times;
        lags
    }

    async fn offset_keys(&self) -> Vec<GroupQueue> {
        let (mut keys, sift_count) = (Vec::new(), self.store.machine().0.sift_count());
        // A deletion moves the keys, so after one they are copied in one step.
        while self.store.machine().0.sift_count() == sift_count {
            let start = keys.len();
            keys.extend(self.store.machine().0.offset_keys_from(start).take(SLICE_KEYS));
            if keys.len() - start < SLICE_KEYS {
                return keys;
            }
            host::yield_now().await;
        }
        self.store.machine().0.offset_keys_from(0).collect()
    }

    async fn queue_lag(
        &self,
        key: GroupQueue,
        now_ms: i64,
        earlier: &Times,
        times: &mut Times,
    ) -> Option<GroupLag> {
        let queue = queue_of(key);
        let bounds = self.store.bounds(queue);
        let within = |offset: u64| offset.clamp(bounds.min_offset, bounds.max_offset);
        let consumed = within(self.progress_in(key).offset(key).or(queue.is_light().then_some(0))?);
        let lag =
            GroupLag { group: key.group, topic: key.topic, slowest_queue: key.queue, ..GroupLag::default() };
        if consumed == bounds.max_offset {
            return Some(GroupLag { slowest_offset: consumed, ..lag });
        }
        let leased = self.progress_in(key).leases.in_flight(key);
        let given = leased.map(|(cursor, _)| cursor).or(self.steering.pulled_to(key));
        let given = within(given.unwrap_or(0)).max(consumed);

        let mut age_ms = async |offset| {
            let stored_ms = match self.store.recent_stored_ms(queue, offset) {
                Some(stored_ms) => stored_ms,
                None => {
                    let stored_ms = match earlier.get(&(queue, offset)).or(times.get(&(queue, offset))) {
                        Some(&known) => known,
                        None => Box::pin(self.indexed_ms(queue, offset)).await?,
                    };
                    *times.entry((queue, offset)).or_insert(stored_ms)
                }
            };
            u64::try_from(now_ms - stored_ms).ok()
        };
        let lag_ms = age_ms(consumed).await.unwrap_or(0);
        Some(GroupLag {
            ready: bounds.max_offset - given,
            in_flight: leased.map_or(u64::MAX, |(_, count)| count).min(given - consumed),
            lag_ms,
            ready_ms: match given {
                _ if given == consumed => lag_ms,
                _ if given == bounds.max_offset => 0,
                _ => age_ms(given).await.unwrap_or(0),
            },
            slowest_offset: consumed,
            is_slowest_given: given > consumed,
            ..lag
        })
    }

    async fn indexed_ms(&self, queue: QueueKey, offset: u64) -> Option<i64> {
        let listed = self.store.list(queue, offset, 1).await.map_err(|error| self.read_fault(error));
        Some(listed.ok()?.first()?.stamp.stored_at_ms)
    }
}
