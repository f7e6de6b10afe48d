//! The light queues that nobody is using, in rows of 40 bytes. A snapshot saves them bucket by bucket.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::ids::NUMBER_END;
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

impl Row {
    fn fits_snapshot(&self, end: Position) -> bool {
        let Idle { min_offset, next_offset, last_segment, .. } = self.idle;
        QueueKey::from_bits(self.key.get()).is_light()
            && min_offset <= next_offset
            && next_offset <= NUMBER_END
            && last_segment < end
    }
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
    /// Those that are not finished.
    images: Vec<Weak<RefCell<Image>>>,
}

/// The table as it was at one moment, in a snapshot's layout. It is filled a bucket at a time while the table is in use:
/// a row that is about to change goes in ahead of its bucket.
pub(crate) struct Image {
    /// Once it is whole.
    pub byte_count: usize,
    bytes: Vec<u8>,
    whole: Option<Bytes>,
    next_bucket: usize,
    /// The keys that have changed, in the buckets still to come.
    changed: FxHashSet<u64>,
}

impl Image {
    fn push(&mut self, key: u64, idle: Idle) {
        self.bytes.extend_from_slice(Row { key: key.into(), idle }.as_bytes());
    }

    /// Call once [`Table::fill_image`] has nothing more to add.
    pub fn whole(&mut self) -> Bytes {
        let whole = self.whole.get_or_insert_with(|| std::mem::take(&mut self.bytes).into());
        assert_eq!(whole.len(), self.byte_count, "an image has each row once");
        whole.clone()
    }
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
        self.note_change(key.to_bits(), Some(idle));
        Some(idle.queue())
    }

    /// The queue must not be in the table.
    pub fn put(&mut self, key: QueueKey, queue: &Queue) {
        self.all_buckets()[bucket_of(key.to_bits())].queues.insert(key.to_bits(), Idle::of(queue));
        self.row_count += 1;
        self.note_change(key.to_bits(), None);
    }

    fn note_change(&mut self, key: u64, before: Option<Idle>) {
        self.images.retain(|image| {
            let Some(image) = image.upgrade() else { return false };
            let image = &mut *image.borrow_mut();
            if bucket_of(key) >= image.next_bucket
                && image.changed.insert(key)
                && let Some(before) = before
            {
                image.push(key, before);
            }
            image.next_bucket < BUCKET_COUNT
        });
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

    /// For a repair, which makes no image meanwhile.
    pub fn skip_offsets(&mut self, count: u64) {
        for bucket in self.all_buckets() {
            bucket.first_offset += count;
            bucket.queues.values_mut().for_each(|idle| idle.next_offset += count);
        }
    }

    /// After `head` come each bucket's first offset and then the rows, with one for each queue that is `awake`.
    /// Nothing comes if there is nothing to say.
    pub fn begin_image(&mut self, head: Vec<u8>, awake: &[(QueueKey, &Queue)]) -> Rc<RefCell<Image>> {
        let (byte_count, changed) = (head.len(), FxHashSet::default());
        let mut image = Image { byte_count, bytes: head, whole: None, next_bucket: BUCKET_COUNT, changed };
        if !self.buckets.is_empty() || !awake.is_empty() {
            image.byte_count +=
                BUCKET_COUNT * size_of::<u64>() + (self.row_count + awake.len()) * size_of::<Row>();
            image.bytes.reserve_exact(image.byte_count - byte_count);
            image
                .bytes
                .extend(self.all_buckets().iter().flat_map(|bucket| bucket.first_offset.to_le_bytes()));
            awake.iter().for_each(|(key, queue)| image.push(key.to_bits(), Idle::of(queue)));
            image.next_bucket = 0;
        }
        let image = Rc::new(RefCell::new(image));
        self.images.retain(|earlier| earlier.strong_count() > 0);
        self.images.push(Rc::downgrade(&image));
        image
    }

    /// Adds the next bucket, and says how many rows that has. `None` once the image is whole.
    pub fn fill_image(&self, image: &mut Image) -> Option<usize> {
        let bucket = self.buckets.get(image.next_bucket)?;
        for (&key, &idle) in &bucket.queues {
            if !image.changed.contains(&key) {
                image.push(key, idle);
            }
        }
        image.next_bucket += 1;
        Some(bucket.queues.len())
    }

    /// From a snapshot at `end`.
    pub fn decode(bytes: &[u8], end: Position) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let (first_offsets, rows) = <[U64]>::ref_from_prefix_with_elems(bytes, BUCKET_COUNT).ok()?;
        let (rows, mut counts) = (<[Row]>::ref_from_bytes(rows).ok()?, vec![0; BUCKET_COUNT]);
        if !rows.iter().all(|row| row.fits_snapshot(end)) || first_offsets.iter().any(|&it| it >= NUMBER_END)
        {
            return None;
        }
        rows.iter().for_each(|row| counts[bucket_of(row.key.get())] += 1);
        let mut buckets =
            Vec::from_iter(first_offsets.iter().zip(counts).map(|(first_offset, count)| Bucket {
                queues: FxHashMap::with_capacity_and_hasher(count, Default::default()),
                first_offset: first_offset.get(),
            }));
        let is_new =
            |row: &Row| buckets[bucket_of(row.key.get())].queues.insert(row.key.get(), row.idle).is_none();
        rows.iter().all(is_new).then_some(Self { buckets, row_count: rows.len(), images: Vec::new() })
    }
}

#[test]
fn an_image_has_the_table_as_it_was_however_that_changes_meanwhile() {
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

    let image = table.begin_image(Vec::new(), &[]);
    while table.fill_image(&mut image.borrow_mut()).is_some() {
        for key in [keys[random.usize(..keys.len())], keys[99], QueueKey::light(random.u64(..))] {
            if table.take(key).is_none() || random.bool() {
                table.put(key, &Queue { next_offset: 1 << 40, ..Queue::default() });
            }
        }
    }
    let bytes = image.borrow_mut().whole();
    assert_eq!(bytes.len(), 8 * BUCKET_COUNT + 40 * 19_999);
    let table = Table::decode(&bytes, Position::MAX).unwrap();
    assert_eq!((table.row_count(), table.first_offset(keys[99])), (19_999, 100));
    for (next_offset, &key) in (1..).zip(&keys) {
        let found = table.get(key).map(|queue| (queue.next_offset, queue.directory.extent()));
        assert_eq!(found, (next_offset != 100).then_some((next_offset, Some((7, next_offset + 7)))));
    }
    assert!(Table::decode(&bytes[..bytes.len() - 1], Position::MAX).is_none());
}
