//! Reads the keys of one segment's messages, in the order in which they lie on the disk.

use std::ops::Range;

use bytes::Bytes;
use rmq_wire::message::{Message, property};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::disk::BLOCK_BYTES;
use crate::file::SLICE_BYTES;
use crate::log::format::Record;
use crate::log::segment::SegmentFile;
use crate::log::window::Window;
use crate::queue::index::{Entry, IndexBuilder, Run, Section};
use crate::wait::Slices;
use crate::{Disk, Machine, Position, QueueKey, Store, StoreError};

/// Records that lie further apart than this, on average, are read one by one.
const DENSE_SPACING_BYTES: u64 = 32 << 10;
/// What it costs to check a record and hash its key.
const RECORD_STEPS: usize = 32;

/// Stands for a queue and a whole `KEYS` string.
pub(super) type KeyHash = [u64; 2];

/// One message of a compacted queue.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub queue: QueueKey,
    pub offset: u64,
    pub position: Position,
    pub length: u32,
    /// Neighbours in a queue have consecutive ranks, whatever gaps lie between them.
    pub rank: u32,
}

#[derive(Default)]
pub(super) struct Listing {
    pub slots: Vec<Slot>,
    /// What a rewrite of the segment would have to copy, about.
    pub segment_bytes: u64,
}

impl Listing {
    fn add<'a>(
        &mut self,
        queue: QueueKey,
        entries: impl Iterator<Item = &'a Entry>,
        among: &Range<Position>,
    ) {
        for entry in entries.filter(|entry| among.contains(&entry.start())) {
            let (offset, length, rank) = (entry.offset.get(), entry.length.get(), self.slots.len() as u32);
            self.slots.push(Slot { queue, offset, position: entry.start(), length, rank });
        }
    }
}

impl<D: Disk, M: Machine> Store<D, M> {
    /// A sealed segment's runs and entries, without those that its gaps hide. If they hide none, the segment has been
    /// rewritten, and they are closed.
    pub(crate) async fn without_hidden(
        &self,
        segment: Position,
        runs: Bytes,
        entries: Bytes,
    ) -> (Bytes, Bytes) {
        let gaps = &self.derived.gaps;
        let Some(version) = gaps.borrow().of(segment).map(|_| gaps.borrow().version) else {
            return (runs, entries);
        };
        let mut index = IndexBuilder::new(Run::all(&runs).len(), entries.len() / size_of::<Entry>());
        let (mut kept, mut slices) = (Vec::new(), Slices::default());
        for run in Run::all(&runs) {
            for entries in run.entries(&entries).chunks(1024) {
                let is_shown =
                    |entry: &&Entry| !gaps.borrow().hides(run.queue(), entry.offset.get(), entry.start());
                kept.extend(entries.iter().filter(is_shown));
                slices.spend(Slices::QUEUE_STEPS + 4 * entries.len(), &self.derived.folder.disk).await;
            }
            index.add_run(run.queue(), &kept);
            kept.clear();
        }
        let [runs, shown, _] = index.finish(Bytes::new());
        if shown.len() == entries.len() && gaps.borrow().version == version {
            gaps.borrow_mut().close(segment);
        }
        (runs, shown)
    }

    /// The segment's messages at these positions, of the queues that are `wanted`. The caller keeps retention out.
    pub(super) async fn listing(
        &self,
        segment: Position,
        among: &Range<Position>,
        wanted: &dyn Fn(QueueKey) -> bool,
    ) -> Result<Listing, StoreError> {
        let sealed = &self.derived.sealed;
        if segment >= sealed.indexed_end.get() {
            let listing = self.listing_in_memory(segment, among, wanted).await;
            // Otherwise the entries may have left memory meanwhile.
            if segment >= sealed.indexed_end.get() {
                return Ok(listing);
            }
        }
        let (mut listing, mut slices) = (Listing::default(), Slices::default());
        if sealed.info(segment).is_none() || !self.has_run(segment, wanted).await? {
            return Ok(listing);
        }
        let (runs, entries) = self.runs_and_entries(segment).await?;
        for run in Run::all(&runs) {
            let is_wanted = wanted(run.queue());
            for entries in run.entries(&entries).chunks(1024) {
                listing.segment_bytes +=
                    entries.iter().map(|entry| u64::from(entry.length.get())).sum::<u64>();
                if is_wanted {
                    listing.add(run.queue(), entries.iter(), among);
                }
                slices.spend(Slices::QUEUE_STEPS + entries.len(), &self.derived.folder.disk).await;
            }
        }
        Ok(listing)
    }

    /// The runs are a small part of an index.
    async fn has_run(
        &self,
        segment: Position,
        wanted: &dyn Fn(QueueKey) -> bool,
    ) -> Result<bool, StoreError> {
        let (runs, mut slices) = (self.index_section(segment, Section::Runs).await?, Slices::default());
        for run in Run::all(&runs) {
            if wanted(run.queue()) {
                return Ok(true);
            }
            slices.spend(Slices::QUEUE_STEPS, &self.derived.folder.disk).await;
        }
        Ok(false)
    }

    async fn listing_in_memory(
        &self,
        segment: Position,
        among: &Range<Position>,
        wanted: &dyn Fn(QueueKey) -> bool,
    ) -> Listing {
        let derived = &self.derived;
        let (keys, end) = match derived.pending.borrow().iter().find(|it| it.segment.start == segment) {
            Some(pending) => (pending.contents.queues.clone(), pending.segment.end),
            None => (derived.queues.borrow().contents.queues.clone(), self.appended()),
        };
        let mut listing = Listing { slots: Vec::new(), segment_bytes: end - segment };
        let mut slices = Slices::default();
        for key in keys {
            let mut next = if wanted(key) { segment } else { end };
            while next < end {
                {
                    let (queues, gaps) = (derived.queues.borrow(), derived.gaps.borrow());
                    let recent = queues.by_key.get(&key).map_or(&[][..], |queue| &queue.recent);
                    let recent = &recent[recent.partition_point(|entry| entry.start() < next)..];
                    next = recent.get(1024).map_or(end, Entry::start);
                    let own = recent.iter().take(1024).filter(|entry| entry.start() < end);
                    listing.add(key, own.filter(|it| !gaps.hides(key, it.offset.get(), it.start())), among);
                }
                slices.spend(4 * 1024, &derived.folder.disk).await;
            }
            slices.spend(Slices::QUEUE_STEPS, &derived.folder.disk).await;
        }
        listing
    }

    /// Shows `visit` the key of each message that has one, and whether the message is a tombstone.
    pub(super) async fn visit_keys(
        &self,
        segment: Position,
        mut slots: Vec<Slot>,
        mut visit: impl FnMut(&Slot, KeyHash, bool),
    ) -> Result<(), StoreError> {
        let folder = &self.derived.folder;
        if slots.is_empty() {
            return Ok(());
        }
        let sort = move || {
            slots.sort_unstable_by_key(|slot| slot.position);
            slots
        };
        let (slots, file) = (folder.disk.offload(sort).await, SegmentFile::open(folder, segment).await?);
        let place_of = |slot: &Slot| {
            file.place_of(slot.position)
                .ok_or_else(|| folder.damaged_log(segment, segment, "a message that is missing"))
        };
        let spacing = (place_of(&slots[slots.len() - 1])? - place_of(&slots[0])?) / slots.len() as u64;
        let read_bytes = if spacing > DENSE_SPACING_BYTES { BLOCK_BYTES } else { SLICE_BYTES as u64 };
        let mut window = Window::new(folder, &file.file, segment, read_bytes);
        let (mut text, mut slices) = (Vec::new(), Slices::default());
        for slot in &slots {
            let start = place_of(slot)?;
            let place = start..start + u64::from(slot.length);
            window.load(place.clone()).await?;
            let message =
                match Record::decode(folder.store, slot.position, window.get(place)).map(|it| it.record) {
                    Some(Record::Message { mut message, .. }) => Message::decode(&mut message),
                    _ => None,
                };
            let message = message.ok_or_else(|| folder.damaged_log(segment, start, "bad checksum"))?;
            if let Some(keys) = message.property(property::KEYS) {
                text.clear();
                text.extend_from_slice(&slot.queue.to_bits().to_le_bytes());
                text.extend_from_slice(keys.as_bytes());
                let hash = xxh3_128_with_seed(&text, folder.store.0);
                visit(slot, [(hash >> 64) as u64, hash as u64], message.body.is_empty());
            }
            slices.spend(RECORD_STEPS, &folder.disk).await;
        }
        Ok(())
    }
}
