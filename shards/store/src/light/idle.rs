//! The light queues that nobody is using, at 40 bytes each. A snapshot saves and loads them as they lie.

use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::queue::Queue;
use crate::queue::directory::Directory;
use crate::{Position, QueueKey};

/// Keys are hashes, so their first bits spread them evenly, and an insertion moves few rows.
const BUCKET_BITS: u32 = 12;
const BUCKET_COUNT: usize = 1 << BUCKET_BITS;

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
struct Row {
    key: U64,
    min_offset: U64,
    next_offset: U64,
    /// After the last, if a repair has left the queue no message.
    first_segment: U64,
    last_segment: U64,
}

impl Row {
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
    /// By key.
    rows: Vec<Row>,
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

    pub fn byte_count(&self) -> usize {
        self.buckets.len() * size_of::<u64>() + self.row_count * size_of::<Row>()
    }

    fn find(&self, key: QueueKey) -> Option<(usize, usize)> {
        let bucket = bucket_of(key.to_bits());
        let rows = &self.buckets.get(bucket).filter(|_| key.is_light())?.rows;
        Some((bucket, rows.binary_search_by_key(&key.to_bits(), |row| row.key.get()).ok()?))
    }

    fn all_buckets(&mut self) -> &mut [Bucket] {
        self.buckets.resize_with(BUCKET_COUNT, Bucket::default);
        &mut self.buckets
    }

    #[cold]
    pub fn get(&self, key: QueueKey) -> Option<Queue> {
        self.find(key).map(|(bucket, index)| self.buckets[bucket].rows[index].queue())
    }

    pub fn take(&mut self, key: QueueKey) -> Option<Queue> {
        let (bucket, index) = self.find(key)?;
        let rows = &mut self.buckets[bucket].rows;
        let row = rows.remove(index);
        if rows.len() < rows.capacity() / 2 {
            rows.shrink_to_fit();
        }
        self.row_count -= 1;
        Some(row.queue())
    }

    /// The queue must not be in the table.
    pub fn put(&mut self, key: QueueKey, queue: &Queue) {
        let (first, last) = queue.directory.extent().unwrap_or((Position::MAX, 0));
        let row = Row {
            key: key.to_bits().into(),
            min_offset: queue.min_offset.into(),
            next_offset: queue.next_offset.into(),
            first_segment: first.into(),
            last_segment: last.into(),
        };
        let rows = &mut self.all_buckets()[bucket_of(key.to_bits())].rows;
        if rows.len() == rows.capacity() {
            rows.reserve_exact(1 + rows.len() / 8);
        }
        rows.insert(rows.partition_point(|other| other.key < row.key), row);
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
            bucket.rows.iter_mut().for_each(|row| row.next_offset += count);
        }
    }

    /// Nothing while it has no buckets. Otherwise each bucket's first offset, and then the rows by key.
    pub fn encode(&self, bytes: &mut Vec<u8>) {
        self.buckets.iter().for_each(|bucket| bytes.extend(bucket.first_offset.to_le_bytes()));
        self.buckets.iter().for_each(|bucket| bytes.extend_from_slice(bucket.rows.as_bytes()));
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let (first_offsets, rows) = <[U64]>::ref_from_prefix_with_elems(bytes, BUCKET_COUNT).ok()?;
        let mut rows = <[Row]>::ref_from_bytes(rows).ok()?;
        let row_count = rows.len();
        let buckets = first_offsets.iter().enumerate().map(|(index, first_offset)| {
            let own;
            (own, rows) = rows.split_at(rows.partition_point(|row| bucket_of(row.key.get()) == index));
            Bucket { rows: own.to_vec(), first_offset: first_offset.get() }
        });
        let buckets = buckets.collect();
        rows.is_empty().then_some(Self { buckets, row_count })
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
    table.encode(&mut bytes);
    assert_eq!(bytes.len(), 8 * BUCKET_COUNT + 40 * 19_999);
    let table = Table::decode(&bytes).unwrap();
    assert_eq!((table.row_count(), table.first_offset(keys[99])), (19_999, 100));
    for (next_offset, &key) in (1..).zip(&keys) {
        let found = table.get(key).map(|queue| (queue.next_offset, queue.directory.extent()));
        assert_eq!(found, (next_offset != 100).then_some((next_offset, Some((7, next_offset + 7)))));
    }
    assert!(Table::decode(&bytes[..bytes.len() - 1]).is_none());
}
