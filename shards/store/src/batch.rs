//! [Inner batches](rmq_wire::message::inner): one record, and one entry that spans the offsets of its messages.

use std::ops::Range;

use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::inner::COUNT_MAX;
use rmq_wire::message::{Message, Stamp, property};

use crate::disk::{BLOCK_BYTES, block_end, block_start};
use crate::drafts::Terms;
use crate::log::format::MESSAGE_PREFIX_BYTES;
use crate::queue::index::Entry;
use crate::queue::{Queues, keys};
use crate::{Disk, Found, Listed, Machine, Position, QueueKey, Store, StoreError};

/// Clients end their unique keys with a counter of at least this many digits.
const COUNTER_BYTES: usize = 4;
/// A shorter one could be that of too many messages.
const STEM_BYTES_MIN: usize = 16;

/// A unique key without its counter. The messages of a batch share one or two, so the index need not list each.
pub(crate) fn stem(unique_key: &[u8]) -> &[u8] {
    match unique_key.len() >= STEM_BYTES_MIN + COUNTER_BYTES {
        true => &unique_key[..unique_key.len() - COUNTER_BYTES],
        false => unique_key,
    }
}

/// What the index keeps of a batch's messages.
#[derive(Default)]
pub struct BatchTerms<'a> {
    count: u32,
    keys: Vec<&'a [u8]>,
    last_keys: &'a str,
    last_stem: &'a [u8],
}

impl<'a> BatchTerms<'a> {
    /// `None` unless the record holds as many whole messages as it says.
    pub(crate) fn of(batch: &Message<'a>) -> Option<Self> {
        let (mut terms, mut rest) = (Self::default(), batch.body);
        while !rest.is_empty() {
            terms.add(Terms::of(str::from_utf8(BatchItem::decode(&mut rest)?.properties).ok()?));
        }
        (terms.count == batch.count() && (1..=COUNT_MAX).contains(&terms.count)).then_some(terms)
    }

    /// Takes in the next message.
    #[inline]
    pub fn add(&mut self, terms: Terms<'a>) {
        self.count += 1;
        if terms.keys != self.last_keys {
            self.last_keys = terms.keys;
            self.keys.extend(property::keys(terms.keys).filter(|key| !key.is_empty()));
        }
        let stem = stem(terms.unique_key.as_bytes());
        if stem != self.last_stem {
            self.last_stem = stem;
            self.keys.push(stem);
        }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// With the key of `batch` itself.
    pub(crate) fn keys<'b>(&'b self, batch: &Message<'b>) -> impl Iterator<Item = &'b [u8]> {
        self.keys.iter().copied().chain(batch.property(property::UNIQ_KEY).map(str::as_bytes))
    }
}

fn stamp_of(&Message { queue_offset, position, stored_at_ms, .. }: &Message) -> Stamp {
    Stamp { queue_offset, position, stored_at_ms }
}

/// The stamps of the record's messages that have `key`, oldest first. A batch's own key stands for its first.
pub(crate) fn stamps_with_key(record: &Message, key: &str) -> Vec<Stamp> {
    let has_key = |message: &Message| Terms::of(message.properties).keys().any(|own| own == key.as_bytes());
    if has_key(record) {
        return vec![stamp_of(record)];
    }
    let mut stamps = Vec::new();
    let Ok(()) = record.unpack(0, |message| {
        stamps.extend(has_key(message).then(|| stamp_of(message)));
        Ok::<_, std::convert::Infallible>(())
    });
    stamps
}

impl Queues {
    /// The part of [`Queues::replay`] that is a batch's own.
    pub(crate) fn replay_batch(
        &mut self,
        key: QueueKey,
        segment: Position,
        record: Range<Position>,
        batch: &Message,
    ) -> Result<(), &'static str> {
        let terms = BatchTerms::of(batch).ok_or("a malformed batch of messages")?;
        let stamp = Stamp { position: record.start, ..stamp_of(batch) };
        let count = terms.count;
        #[cfg(test)]
        let count = if crate::sim::Bug::ReplayBatchAsOne.is_planted() { 0 } else { count };
        self.push(key, segment, |_| {
            Entry::new(stamp, (record.end - record.start) as usize, 0).of_batch(count)
        });
        let item = |text| keys::item(keys::key_hash(key.topic, text), record.start - segment);
        self.contents.keys.extend(terms.keys(batch).map(item));
        Ok(())
    }
}

impl Entry {
    /// Its messages from the offset `from` on. Those of a batch share its bytes evenly, and show no tag.
    pub(crate) fn listed(&self, from: u64) -> impl Iterator<Item = Listed> {
        (from.saturating_sub(self.offset.get())..self.count()).map(|index| Listed {
            stamp: Stamp {
                queue_offset: self.offset.get() + index,
                position: self.start() + index,
                stored_at_ms: self.stored_at_ms.get(),
            },
            bytes: (self.length.get() as usize - MESSAGE_PREFIX_BYTES) / self.count() as usize,
            tag_hash: if self.is_batch() { 0 } else { self.tag_hash.get() },
        })
    }
}

impl Found {
    /// The message at `position`, if this is that message or a batch that holds it.
    pub(crate) fn narrowed_to(self, position: Position) -> Option<Self> {
        let record = Message::decode(&mut &*self.message)?;
        if !record.is_batch() {
            return (record.position == position).then_some(self);
        }
        let message = record.unpack_one(record.queue_offset + (position - record.position))?;
        Some(Self { message, ..self })
    }
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// The committed batch that starts at `position`, as it is stored.
    pub async fn batch_at(&self, position: Position) -> Result<Option<Found>, StoreError> {
        let Some(segment) = self.segment_of(position) else { return Ok(None) };
        let is_batch = |found: &Found| Message::decode(&mut &*found.message).is_some_and(|it| it.is_batch());
        match self.record_at(segment, position).await {
            Err(StoreError::Damaged { .. }) => Ok(None),
            found => Ok(found?.filter(is_batch)),
        }
    }

    /// The last batch that starts near enough before `position` to have a message there.
    pub(crate) async fn batch_before(
        &self,
        segment: Position,
        position: Position,
    ) -> Result<Option<Found>, StoreError> {
        let read = async {
            let file = self.open_segment(segment).await?;
            let Some(place) = file.place_of(position) else { return Ok(None) };
            let start = block_start(place.saturating_sub(COUNT_MAX.into()).max(segment));
            let bytes = self.read_places(&file, start..block_end(place + BLOCK_BYTES)).await?;
            // A record names its own position.
            let starts_record = |&back: &u64| {
                let head = bytes.get((place - back - start) as usize + MESSAGE_PREFIX_BYTES..);
                head.and_then(Stamp::read).is_some_and(|stamp| stamp.position == position - back)
            };
            Ok(Some(Vec::from_iter((1..(place - start + 1).min(COUNT_MAX.into())).filter(starts_record))))
        };
        let candidates = match read.await {
            Err(StoreError::Damaged { .. }) => None,
            Err(_) if self.segment_of(segment) != Some(segment) => None,
            read => read?,
        };
        for back in candidates.unwrap_or_default() {
            if let Some(batch) = self.batch_at(position - back).await? {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }
}
