//! Reads the messages that a queue has offered.

use rmq_engine::filter::Filter;
use rmq_engine::pop::OFFSET_SPAN_MAX;
use rmq_engine::shard_state::GroupQueue;
use rmq_store::{Read, ReadRequest};
use rmq_wire::message::redelivery;

use super::COUNT_MAX;
use crate::BrokerError;
use crate::filters::sift;
use crate::shard::{Shard, queue_of};

/// What a read made of an offer.
#[derive(Default)]
pub(super) struct Picked {
    pub offsets: Vec<u64>,
    pub messages: Vec<u8>,
    /// Where a read of new messages has come to.
    pub cursor: Option<u64>,
    /// Leased messages that the store no longer has.
    pub gone: Vec<u64>,
    pub bytes_needed: Option<usize>,
}

impl Shard {
    /// A read that finds no message before the queue's end goes to that end.
    async fn read_run(
        &self,
        key: GroupQueue,
        offset: u64,
        count: usize,
        filter: &Filter,
        bytes_granted: usize,
    ) -> Result<Read, BrokerError> {
        let queue = queue_of(key);
        let (from_memory, from_disk) = self.shared.settings.tuning.get().pull_limits(count);
        let request = ReadRequest { queue, offset, from_memory, from_disk, bytes_granted };
        let end = self.store.bounds(queue).max_offset;
        let mut read = self.read(request, |tag_hash| filter.matches(tag_hash)).await?;
        if read.next_offset == offset
            && read.bytes_needed.is_none()
            && self.store.bounds(queue).min_offset <= offset
        {
            read.next_offset = end.max(offset + 1);
        }
        Ok(read)
    }

    pub(super) async fn read_new(
        &self,
        key: GroupQueue,
        from: u64,
        count_max: usize,
        filter: &Filter,
        bytes_granted: usize,
    ) -> Result<Picked, BrokerError> {
        // The index tells nothing about such a filter, so it may refuse most of what is read.
        let count = if matches!(filter, Filter::Sql(_)) { COUNT_MAX } else { count_max };
        let Read { mut messages, mut next_offset, bytes_needed } =
            self.read_run(key, from, count, filter, bytes_granted).await?;
        if filter.needs_properties() {
            sift(filter, &mut messages).await;
        }
        let mut offsets = Vec::with_capacity(count_max);
        redelivery::retain(&mut messages, |offset| {
            let is_near = offsets.first().is_none_or(|first| offset - first < OFFSET_SPAN_MAX);
            let fits = is_near && offsets.len() < count_max;
            if fits {
                offsets.push(offset);
            } else {
                next_offset = next_offset.min(offset);
            }
            fits
        });
        Ok(Picked { offsets, messages, cursor: Some(next_offset), gone: Vec::new(), bytes_needed })
    }

    pub(super) async fn read_again(
        &self,
        key: GroupQueue,
        wanted: &[u64],
        bytes_granted: usize,
    ) -> Result<Picked, BrokerError> {
        let mut picked = Picked::default();
        for run in wanted.chunk_by(|before, after| before + 1 == *after) {
            let bytes_left = bytes_granted - picked.messages.len();
            let mut read = match self.read_run(key, run[0], run.len(), &Filter::All, bytes_left).await {
                Ok(read) => read,
                Err(fault) if picked.offsets.is_empty() => return Err(fault),
                Err(_) => break,
            };
            redelivery::retain(&mut read.messages, |offset| {
                let is_wanted = run.contains(&offset);
                picked.offsets.extend(is_wanted.then_some(offset));
                is_wanted
            });
            picked.messages.append(&mut read.messages);
            let (passed, left) = run.split_at(run.partition_point(|&offset| offset < read.next_offset));
            picked.gone.extend(passed.iter().filter(|offset| !picked.offsets.contains(offset)));
            // No later message may overtake one that did not fit.
            if !left.is_empty() {
                picked.bytes_needed = read.bytes_needed;
                break;
            }
        }
        Ok(picked)
    }

    pub(super) fn mark_redelivered(&self, key: GroupQueue, messages: &[u8]) -> Vec<u8> {
        let state = self.progress_in(key);
        redelivery::mark(messages, |offset| {
            state.leases.get(key, offset).map(|lease| (lease.failures, lease.first_popped_at_ms))
        })
    }
}
