//! The light queues that nobody is using, in rows of 40 bytes. A snapshot saves them bucket by bucket.

use rustc_hash::FxHashMap;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::queue::Queue;
use crate::queue::directory::Directory;
use crate::{Position, QueueKey};

/// Keys are hashes, so their first bits spread them evenly, and no bucket takes long to grow.
const BUCKET_BITS: u32 = 12;
const BUCKET_COUNT: usize = 1 << BUCKET_BITS;

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Idle {
    min_offset: U64,
    next_offset: U64,
    /// After the last, if a repair has left the queue no message.
    first_segment: U64,
    last_segment: U64,
}

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Row {
    key: U64,
    idle: Idle,
}

impl Idle {
    fn of(queue: &Queue) -> Self {
        let (first, last) = queue.directory.extent().unwrap_or((Position::MAX, 0));
        Self {
            min_offset: queue.min_offset.into(),
            next_offset: queue.next_offset.into(),
            first_segment: first.into(),
            last_segment: last.into(),
        }
    }

    fn queue(&self) -> Queue {
        Queue {
            min_offset: self.min_offset.get(),
            next_offset: self.next_offset.get(),
            directory: Directory::of(self.first_segment.get()..=self.last_segment.get()),
            last_found: self.last_segment.get(),
            ..Queue::default()
        }
    }
}

#[derive(Default)]
struct Bucket {
    queues: FxHashMap<u64, Idle>,
    /// A new queue starts here: past the end of every queue that was forgotten, so that no offset names two messages.
    first_offset: u64,
}

/// It has no buckets until it is first used.
#[derive(Default)]
pub(crate) struct Table {
    buckets: Vec<Bucket>,
    row_count: usize,
}

fn bucket_of(key: u64) -> usize {
    (key >> (63 - BUCKET_BITS)) as usize % BUCKET_COUNT
}

impl Table {
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// In a snapshot. In memory it takes up to 2.4 times that.
    pub fn byte_count(&self) -> usize {
        self.row_count * size_of::<Row>()
    }

    fn all_buckets(&mut self) -> &mut [Bucket] {
        self.buckets.resize_with(BUCKET_COUNT, Bucket::default);
        &mut self.buckets
    }

    #[cold]
    pub fn get(&self, key: QueueKey) -> Option<Queue> {
        self.buckets.get(bucket_of(key.to_bits()))?.queues.get(&key.to_bits()).map(Idle::queue)
    }

    pub fn take(&mut self, key: QueueKey) -> Option<Queue> {
        let queues = &mut self.buckets.get_mut(bucket_of(key.to_bits()))?.queues;
        let idle = queues.remove(&key.to_bits())?;
        if queues.len() < queues.capacity() / 4 {
            queues.shrink_to(2 * queues.len());
        }
        self.row_count -= 1;
        Some(idle.queue())
    }

    /// The queue must not be in the table.
    pub fn put(&mut self, key: QueueKey, queue: &Queue) {
        self.all_buckets()[bucket_of(key.to_bits())].queues.insert(key.to_bits(), Idle::of(queue));
        self.row_count += 1;
    }

    /// Where the queue starts if it is new.
    pub fn first_offset(&self, key: QueueKey) -> u64 {
        self.buckets.get(bucket_of(key.to_bits())).map_or(0, |bucket| bucket.first_offset)
    }

    pub fn note_spent(&mut self, key: QueueKey, end: u64) {
        if end > self.first_offset(key) {
            self.all_buckets()[bucket_of(key.to_bits())].first_offset = end;
        }
    }

    pub fn skip_offsets(&mut self, count: u64) {
        for bucket in self.all_buckets() {
            bucket.first_offset += count;
            bucket.queues.values_mut().for_each(|idle| idle.next_offset += count);
        }
    }

    /// Each bucket's first offset, the rows, and then rows for those that are `awake`. Nothing if there is nothing to say.
    pub fn encode(&self, awake: &[(QueueKey, &Queue)], bytes: &mut Vec<u8>) {
        if self.buckets.is_empty() && awake.is_empty() {
            return;
        }
        bytes.reserve_exact(
            BUCKET_COUNT * size_of::<u64>() + (self.row_count + awake.len()) * size_of::<Row>(),
        );
        for index in 0..BUCKET_COUNT {
            bytes.extend(self.buckets.get(index).map_or(0, |bucket| bucket.first_offset).to_le_bytes());
        }
        let idle = self.buckets.iter().flat_map(|bucket| &bucket.queues).map(|(&key, &idle)| (key, idle));
        idle.chain(awake.iter().map(|(key, queue)| (key.to_bits(), Idle::of(queue))))
            .for_each(|(key, idle)| bytes.extend_from_slice(Row { key: key.into(), idle }.as_bytes()));
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let (first_offsets, rows) = <[U64]>::ref_from_prefix_with_elems(bytes, BUCKET_COUNT).ok()?;
        let (rows, mut counts) = (<[Row]>::ref_from_bytes(rows).ok()?, vec![0; BUCKET_COUNT]);
        rows.iter().for_each(|row| counts[bucket_of(row.key.get())] += 1);
        let mut buckets =
            Vec::from_iter(first_offsets.iter().zip(counts).map(|(first_offset, count)| Bucket {
                queues: FxHashMap::with_capacity_and_hasher(count, Default::default()),
                first_offset: first_offset.get(),
            }));
        let is_new =
            |row: &Row| buckets[bucket_of(row.key.get())].queues.insert(row.key.get(), row.idle).is_none();
        rows.iter().all(is_new).then_some(Self { buckets, row_count: rows.len() })
    }
}

#[test]
fn a_saved_table_has_every_queue_and_where_new_ones_start() {
    let (mut table, mut random) = (Table::default(), fastrand::Rng::with_seed(1));
    let keys = Vec::from_iter((0..20_000).map(|_| QueueKey::light(random.u64(..))));
    for (next_offset, &key) in (1..).zip(&keys) {
        table.put(
            key,
            &Queue { next_offset, directory: Directory::of(7..=next_offset + 7), ..Queue::default() },
        );
    }
    assert_eq!(table.take(keys[99]).map(|queue| queue.next_offset), Some(100));
    table.note_spent(keys[99], 100);

    let mut bytes = Vec::new();
    table.encode(&[], &mut bytes);
    assert_eq!(bytes.len(), 8 * BUCKET_COUNT + 40 * 19_999);
    let table = Table::decode(&bytes).unwrap();
    assert_eq!((table.row_count(), table.first_offset(keys[99])), (19_999, 100));
    for (next_offset, &key) in (1..).zip(&keys) {
        let found = table.get(key).map(|queue| (queue.next_offset, queue.directory.extent()));
        assert_eq!(found, (next_offset != 100).then_some((next_offset, Some((7, next_offset + 7)))));
    }
    assert!(Table::decode(&bytes[..bytes.len() - 1]).is_none());
}
