//! Finding single messages, by position and by key. These are an operator's requests, so they
//! always read the disk and leave the consumers' caches alone.

use std::ops::RangeInclusive;

use rmq_wire::message::{Message, Stamp};

use crate::disk::{BLOCK_BYTES, block_end, block_start};
use crate::log::format::{MESSAGE_PREFIX_BYTES, Record};
use crate::queue::index::Section;
use crate::queue::keys;
use crate::{Disk, Machine, Position, QueueKey, Store, StoreError, batch};

/// No message is larger than the frame that brought it, with its header.
pub(crate) const RECORD_BYTES_MAX: usize = rmq_wire::frame::FRAME_BYTES_MAX + (64 << 10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Found {
    pub queue: QueueKey,
    /// In the layout of a pull.
    pub message: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct KeyQuery {
    pub topic: u32,
    /// One of the message's keys, or its unique key.
    pub key: String,
    pub stored_ms: RangeInclusive<i64>,
    pub count_max: usize,
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// The committed message at `position`, which may be any number at all.
    pub async fn message_at(&self, position: Position) -> Result<Option<Found>, StoreError> {
        let Some(segment) = self.segment_of(position) else { return Ok(None) };
        let record = match self.record_at(segment, position).await {
            // Nothing tells a damaged record from a position that never had one.
            Err(StoreError::Damaged { .. }) => self.batch_before(segment, position).await,
            found => found,
        };
        Ok(record?.and_then(|record| record.narrowed_to(position)))
    }

    /// The stamps of the newest committed messages that match, newest first.
    pub async fn find_by_key(&self, query: &KeyQuery) -> Result<Vec<Stamp>, StoreError> {
        let key = query.key.as_bytes();
        let mut hashes = [key, batch::stem(key)].map(|text| keys::key_hash(query.topic, text)).to_vec();
        hashes.dedup();
        let mut stamps = Vec::new();
        let mut next = Some(self.log.appender.borrow().end().segment.start);
        while let Some(segment) = next.filter(|_| stamps.len() < query.count_max) {
            let sealed = &self.derived.sealed;
            next = sealed.segment_before(segment);
            // A segment with no messages has no time.
            let newest_ms =
                |segment| sealed.info(segment).map(|info| info.newest_ms).filter(|&newest_ms| newest_ms > 0);
            if newest_ms(segment).is_some_and(|newest_ms| newest_ms < *query.stored_ms.start()) {
                break;
            }
            if next.and_then(newest_ms).is_none_or(|oldest_ms| oldest_ms <= *query.stored_ms.end()) {
                let candidates = self.candidates(segment, &hashes).await?;
                self.keep_matches(segment, &candidates, query, &mut stamps).await?;
            }
        }
        Ok(stamps)
    }

    /// The positions in `segment` of the committed records that have a key with one of these hashes, oldest first.
    async fn candidates(&self, segment: Position, hashes: &[u32]) -> Result<Vec<Position>, StoreError> {
        let derived = &self.derived;
        let offset_of = |&item: &u64| hashes.iter().find_map(|&hash| keys::offset_of(item, hash));
        let scan = |items: &[u64]| items.iter().filter_map(offset_of).collect::<Vec<_>>();
        let pending =
            derived.pending.borrow().iter().find(|pending| pending.segment.start == segment).cloned();
        let mut offsets = if let Some(pending) = pending {
            scan(&pending.contents.keys)
        } else if segment == self.log.appender.borrow().end().segment.start {
            scan(&derived.queues.borrow().contents.keys)
        } else {
            let tree = derived.sealed.section(segment, Section::Keys).await?;
            tree.map_or(Vec::new(), |tree| {
                hashes.iter().flat_map(|&hash| keys::search(&tree, hash)).collect()
            })
        };
        offsets.sort();
        offsets.dedup();
        let committed = self.log.committed.get();
        Ok(offsets
            .into_iter()
            .map(|offset| segment + offset)
            .take_while(|&position| position < committed)
            .collect())
    }

    async fn keep_matches(
        &self,
        segment: Position,
        candidates: &[Position],
        query: &KeyQuery,
        stamps: &mut Vec<Stamp>,
    ) -> Result<(), StoreError> {
        let inspect = async |position| {
            let found = self.record_at(segment, position).await?;
            let message =
                found.as_ref().and_then(|found| Some((found.queue, Message::decode(&mut &*found.message)?)));
            Ok::<_, StoreError>(message.map(|(queue, message)| {
                let stamps =
                    (queue.topic == query.topic).then(|| batch::stamps_with_key(&message, &query.key));
                (message.stored_at_ms, stamps.unwrap_or_default())
            }))
        };
        // One key may have a great many messages, so those that are too new are passed by halving.
        let (mut low, mut high) = (0, candidates.len());
        while low < high {
            let middle = low.midpoint(high);
            let too_new = inspect(candidates[middle])
                .await?
                .is_some_and(|(stored_at_ms, _)| stored_at_ms > *query.stored_ms.end());
            (low, high) = if too_new { (low, middle) } else { (middle + 1, high) };
        }
        for &position in candidates[..low].iter().rev() {
            match inspect(position).await? {
                Some((stored_at_ms, _))
                    if stored_at_ms < *query.stored_ms.start() || stamps.len() == query.count_max =>
                {
                    break;
                }
                Some((stored_at_ms, found)) if query.stored_ms.contains(&stored_at_ms) => {
                    stamps.extend(found.into_iter().rev().take(query.count_max - stamps.len()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// `None` outside the committed log, and for what retention has removed. Otherwise
    /// [`StoreError::Damaged`] where there is no whole message.
    pub(crate) async fn record_at(
        &self,
        segment: Position,
        position: Position,
    ) -> Result<Option<Found>, StoreError> {
        if position >= self.log.committed.get() {
            return Ok(None);
        }
        let found = loop {
            let version = self.derived.gaps.borrow().version;
            let found = self.read_record(segment, position).await;
            // A gap may have been closed since the old file was read.
            if self.derived.gaps.borrow().version == version {
                break found;
            }
        };
        if self.segment_of(segment) != Some(segment) {
            return Ok(None);
        }
        let is_kept = |found: &Found| {
            let queues = self.derived.queues.borrow();
            let (queue, stamp) = (queues.by_key.get(&found.queue), Stamp::read(&found.message));
            queue.zip(stamp).is_some_and(|(queue, stamp)| {
                queue.keeps(stamp.queue_offset, position)
                    && !self.derived.gaps.borrow().hides(found.queue, stamp.queue_offset, position)
            })
        };
        Ok(found?.filter(is_kept))
    }

    async fn read_record(&self, segment: Position, position: Position) -> Result<Option<Found>, StoreError> {
        let (folder, file) = (&self.derived.folder, self.open_segment(segment).await?);
        let Some(place) = file.place_of(position) else { return Ok(None) };
        let damaged = || folder.damaged_log(segment, place, "bad checksum");
        let start = block_start(place);
        let read = |end: Position| self.read_places(&file, start..block_end(end));
        let skip = (place - start) as usize;

        // A message names its own position, which is checked before its length is believed.
        let head = read(place + BLOCK_BYTES).await?;
        let head = head.get(skip..).unwrap_or_default();
        let stamp =
            head.get(MESSAGE_PREFIX_BYTES..).and_then(Stamp::read).filter(|stamp| stamp.position == position);
        let length = stamp
            .and(Record::length(head))
            .filter(|&length| length <= RECORD_BYTES_MAX)
            .ok_or_else(damaged)?;
        let whole = if length > head.len() { Some(read(place + length as u64).await?) } else { None };
        let bytes = whole.as_ref().map_or(head, |whole| whole.get(skip..).unwrap_or_default());
        match Record::decode(folder.store, position, bytes).map(|checked| checked.record) {
            Some(Record::Message { queue, message }) => Ok(Some(Found { queue, message: message.to_vec() })),
            _ => Err(damaged()),
        }
    }
}
