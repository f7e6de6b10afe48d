//! Acks, and changes of a message's invisible time. Both are answered after they commit.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use rmq_engine::pop::{AckVerdict, OFFSETS_PER_RECORD_MAX, PopChange, Receipt, Renewal};
use rmq_engine::shard_state::{GroupQueue, ShardRecord};
use rustc_hash::FxHashMap;

use super::invisible_ms;
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, Core, host};

/// Acks for one shard cross to it together, up to this many.
const BUNDLE_ACKS_MAX: usize = 1024;

/// Names one delivery of a message. It holds only what a receive has said, so any gateway can make it again.
#[derive(Clone, Copy, Debug)]
pub struct Handle<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue_id: i32,
    pub offset: u64,
    /// From the receive, or from any renewal since.
    pub popped_at_ms: i64,
    pub ordered: bool,
}

/// The bundle that each shard's next acks will join.
#[derive(Default)]
pub(super) struct Gathering(RefCell<FxHashMap<u8, Rc<Bundle>>>);

#[derive(Default)]
struct Bundle {
    acks: RefCell<Vec<(GroupQueue, Receipt)>>,
    /// One for each ack.
    outcomes: OnceCell<Vec<Result<(), BrokerError>>>,
    answered: Event,
}

impl Core {
    /// The ack is on its way when this returns, so many can be started before any is awaited. Success means that
    /// the message is never delivered to the group again, and a repeat succeeds too.
    pub fn ack(self: &Rc<Self>, handle: Handle) -> impl Future<Output = Result<(), BrokerError>> + use<> {
        let joined = self.locate(handle).map(|(shard, key, receipt)| self.join_bundle(shard, key, receipt));
        async move {
            let (bundle, place) = joined?;
            loop {
                match bundle.outcomes.get() {
                    Some(outcomes) => return outcomes[place].clone(),
                    None => bundle.answered.listen().await,
                }
            }
        }
    }

    /// Hides the message for `invisible` from now. With `excused`, this delivery does not count as a failure.
    pub async fn change_invisible_time(
        self: &Rc<Self>,
        handle: Handle<'_>,
        invisible: Duration,
        excused: bool,
    ) -> Result<Renewal, BrokerError> {
        let ((shard, key, receipt), invisible_ms) = (self.locate(handle)?, invisible_ms(invisible)?);
        self.online().await;
        self.call_shard(shard, move |shard| async move {
            let renewed = shard.progress_in(key).renew(key, receipt, now_ms(), invisible_ms, excused);
            let (record, renewal) = renewed.ok_or(BrokerError::StaleHandle)?;
            shard.log(Some(record))?;
            shard.pop.changed(key);
            shard.settled().await;
            Ok(renewal)
        })
        .await
    }

    pub(super) fn locate(&self, handle: Handle) -> Result<(u8, GroupQueue, Receipt), BrokerError> {
        let Handle { group, topic, queue_id, offset, popped_at_ms, ordered } = handle;
        self.check_leases_kept()?;
        let queue = self.queue(topic, queue_id)?;
        let Some(group) = self.catalog().group(group).map(|group| group.id) else {
            rmq_wire::name::check_group(group)?;
            return Err(BrokerError::NoGroup(group.to_owned()));
        };
        Ok((queue.shard, queue.for_group(group), Receipt { offset, popped_at_ms, ordered }))
    }

    fn join_bundle(self: &Rc<Self>, shard: u8, key: GroupQueue, receipt: Receipt) -> (Rc<Bundle>, usize) {
        let open = self.pop.acks.0.borrow().get(&shard).cloned();
        let bundle = open.filter(|open| open.acks.borrow().len() < BUNDLE_ACKS_MAX).unwrap_or_else(|| {
            let bundle = Rc::new(Bundle::default());
            self.pop.acks.0.borrow_mut().insert(shard, bundle.clone());
            host::spawn(self.clone().dispatch(shard, bundle.clone()));
            bundle
        });
        let place = bundle.acks.borrow().len();
        bundle.acks.borrow_mut().push((key, receipt));
        (bundle, place)
    }

    /// A bundle is what the tasks that are ready now add to it. There is no timer.
    async fn dispatch(self: Rc<Self>, shard: u8, bundle: Rc<Bundle>) {
        futures_lite::future::yield_now().await;
        self.pop.acks.0.borrow_mut().retain(|_, open| !Rc::ptr_eq(open, &bundle));
        let acks = bundle.acks.take();
        self.online().await;
        let outcomes = self.call_shard(shard, move |shard| async move {
            let outcomes = shard.ack(&acks);
            #[cfg(test)]
            if crate::sim::Bug::AnswerAckEarly.is_planted() {
                return outcomes;
            }
            shard.settled().await;
            outcomes
        });
        let outcomes = outcomes.await;
        bundle.outcomes.get_or_init(|| outcomes);
        bundle.answered.notify(usize::MAX);
    }
}

impl Shard {
    /// Logs one record for each queue.
    fn ack(&self, acks: &[(GroupQueue, Receipt)]) -> Vec<Result<(), BrokerError>> {
        let mut outcomes = vec![Ok(()); acks.len()];
        let mut accepted = Vec::with_capacity(acks.len());
        for (place, &(key, receipt)) in acks.iter().enumerate() {
            match self.progress_in(key).judge_ack(key, receipt) {
                AckVerdict::Accepted => accepted.push((key, place)),
                AckVerdict::DoneAlready => {}
                AckVerdict::Stale => outcomes[place] = Err(BrokerError::StaleHandle),
            }
        }
        accepted.sort_unstable_by_key(|&(key, _)| (key.group, key.topic, key.queue));
        let of_queues = accepted.chunk_by(|(one, _), (other, _)| one == other);
        for chunk in of_queues.flat_map(|of_queue| of_queue.chunks(OFFSETS_PER_RECORD_MAX)) {
            let (key, offsets) = (chunk[0].0, chunk.iter().map(|&(_, place)| acks[place].1.offset).collect());
            match self.log(Some(ShardRecord::Pop { key, change: PopChange::Done { offsets } })) {
                Ok(()) => self.pop.acked(key),
                Err(error) => chunk.iter().for_each(|&(_, place)| outcomes[place] = Err(error.clone())),
            }
        }
        outcomes
    }
}
