//! Reading a light queue: its pointers first, and then their messages, from whichever shards have them.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::join_all;
use rmq_engine::catalog::Retention;
use rmq_store::{Bounds, Limit, LogId, Place, Pointer, Position, Read, ReadRequest};
use rmq_wire::message::{self, Message, Stamp};

use crate::shard::Shard;
use crate::{BrokerError, Core, PullStatus, Pulled, Queue};

/// What a shard has of the messages that it was asked for.
struct Fetched {
    /// In the order of their positions.
    messages: Vec<u8>,
    /// On a follower, whose shards do not keep step: those from here on are still to come.
    pending_from: Position,
}

impl Core {
    /// Reads for no group, from `offset` or the queue's first message. Go on from `next_offset`, whatever the status.
    pub async fn read_light(
        self: &Rc<Self>,
        queue: Queue,
        offset: u64,
        limit: Limit,
    ) -> Result<Pulled, BrokerError> {
        self.call_shard(queue.shard, move |shard| async move {
            let Bounds { min_offset, max_offset } = shard.store.bounds(queue.key);
            let mut pulled = Pulled {
                status: PullStatus::NothingNew,
                messages: Vec::new(),
                next_offset: max_offset,
                min_offset,
                max_offset,
            };
            let offset = offset.max(min_offset);
            if offset < max_offset {
                let (from_memory, from_disk) = (limit, limit);
                let request = ReadRequest {
                    queue: queue.key,
                    offset,
                    from_memory,
                    from_disk,
                    bytes_granted: usize::MAX,
                };
                Read { messages: pulled.messages, next_offset: pulled.next_offset, .. } =
                    shard.read_light(request, |_| true).await?;
                pulled.status =
                    if pulled.messages.is_empty() { PullStatus::NoMatch } else { PullStatus::Found };
                pulled.max_offset = max_offset.max(pulled.next_offset);
            }
            Ok(pulled)
        })
        .await
    }

    /// Waits until the queue has a committed entry at or after `offset`.
    pub(crate) async fn await_light(self: &Rc<Self>, queue: Queue, offset: u64) {
        let wait =
            move |shard: Rc<Shard>| async move { shard.store.message_committed(queue.key, offset).await };
        self.wait_on_shard(queue.shard, wait).await;
    }
}

impl Shard {
    /// Each message has the light queue's offset for its own. One that has gone leaves a gap.
    pub(crate) async fn read_light(
        &self,
        request: ReadRequest,
        wants: impl Fn(i32) -> bool,
    ) -> Result<Read, BrokerError> {
        let listed = self.store.read(ReadRequest { bytes_granted: usize::MAX, ..request }, wants).await;
        let listed = listed.map_err(|error| self.read_fault(error))?;
        let mut read = Read { next_offset: listed.next_offset, ..Read::default() };
        let (mut pointers, mut bytes) = (Vec::new(), 0);
        for (offset, pointer) in Pointer::all_in(request.queue, &listed.messages) {
            let total = bytes + pointer.place.byte_count();
            if total > request.bytes_granted || (total > request.from_memory.bytes && !pointers.is_empty()) {
                (read.next_offset, read.bytes_needed) = (offset, pointers.is_empty().then_some(total));
                break;
            }
            bytes = total;
            pointers.push((offset, pointer));
        }

        let fetched = self.fetch(&pointers).await?;
        let mut found = Vec::with_capacity(pointers.len());
        for mut rest in fetched.iter().map(|(_, fetched)| &fetched.messages[..]) {
            while let Some(record) = message::size(rest).and_then(|size| rest.split_off(..size)) {
                found.extend(Message::decode(&mut &*record).map(|message| (message, record)));
            }
        }
        read.messages.reserve_exact(bytes);
        for (offset, pointer) in pointers {
            let position = pointer.place.position();
            let is_pending = |(log, fetched): &(LogId, Fetched)| {
                position >= fetched.pending_from && LogId::of(position) == Some(*log)
            };
            if fetched.iter().any(is_pending) {
                read.next_offset = offset;
                return if offset == request.offset { Err(BrokerError::NotMaster) } else { Ok(read) };
            }
            let place = found.binary_search_by_key(&position, |(message, _)| message.position);
            let Some((message, record)) = place.ok().map(|place| &found[place]) else { continue };
            #[cfg(test)]
            let is_trusted = crate::sim::Bug::FollowStalePointer.is_planted();
            #[cfg(not(test))]
            let is_trusted = false;
            if is_trusted || pointer.names(message) {
                let start = read.messages.len();
                read.messages.extend_from_slice(record);
                let stamp = Stamp { queue_offset: offset, position, stored_at_ms: message.stored_at_ms };
                stamp.write(&mut read.messages[start..]);
            }
        }
        Ok(read)
    }

    /// By shard, in ascending order, and so by position throughout.
    async fn fetch(&self, pointers: &[(u64, Pointer)]) -> Result<Vec<(LogId, Fetched)>, BrokerError> {
        let (core, mut places) =
            (self.running_core(), Vec::from_iter(pointers.iter().map(|(_, it)| it.place)));
        places.sort_unstable_by_key(Place::position);
        let log_of = |place: &Place| core.shard_of(place.position());
        let asks = places.chunk_by(|one, other| LogId::of(one.position()) == LogId::of(other.position()));
        let asks =
            asks.filter_map(|places| {
                let (log, places) = (log_of(&places[0])?, places.to_vec());
                Some(core.call_shard(log.0, move |shard| async move {
                    Ok((log, shard.messages_at(places).await?))
                }))
            });
        join_all(asks).await.into_iter().collect()
    }

    /// Without those that their topic's own rules have ended, or keep from whoever may read a light queue.
    async fn messages_at(&self, mut places: Vec<Place>) -> Result<Fetched, BrokerError> {
        let pending_from = if self.is_follower() { self.store.commit_point() } else { Position::MAX };
        let retention = |place: &Place| self.shared.catalog.load().retention_of(place.queue().topic);
        let mut firsts = BTreeMap::new();
        places.retain(|place| match retention(place) {
            Retention::Default | Retention::Compacted => true,
            Retention::Own(_) => {
                let first = firsts.entry(place.queue()).or_insert(u64::MAX);
                *first = place.offset().min(*first);
                true
            }
            Retention::Sensitive(_) | Retention::Deleted => false,
        });
        for (queue, first) in firsts {
            // It raises the floor past all that has expired from there on.
            self.bounds(queue, first).await?;
        }
        let messages = self.store.read_kept(&places).await.map_err(|error| self.read_fault(error))?;
        Ok(Fetched { messages, pending_from })
    }
}
