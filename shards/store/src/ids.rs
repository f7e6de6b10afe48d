//! The names of things in a store.

/// A byte's address in a log: the [`LogId`] in bits 55-62, the byte's count below. It never changes,
/// and clients see it as a message's physical offset.
pub type Position = u64;

const LOG_BYTE_BITS: u32 = 55;
/// No offset, position or count that a log has written reaches it, so sums with one that is read cannot overflow.
pub(crate) const NUMBER_END: u64 = 3 << 62;
/// Places within a segment have 32 bits.
pub(crate) const SEGMENT_BYTES_MAX: u64 = 1 << 32;

/// Names one log of a store. Shards count from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogId(pub u8);

impl LogId {
    pub const CATALOG: Self = Self(u8::MAX);

    /// The log that a position lies in.
    pub fn of(position: Position) -> Option<Self> {
        u8::try_from(position >> LOG_BYTE_BITS).ok().map(Self)
    }

    pub fn first_position(self) -> Position {
        u64::from(self.0) << LOG_BYTE_BITS
    }
}

/// Drawn at random when a store is made. It seeds every checksum, so neither another store's bytes
/// nor a message that imitates a record can validate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StoreId(pub u64);

impl StoreId {
    pub(crate) fn checksum(self, position: Position, bytes: &[u8]) -> u32 {
        let seed = self.0 ^ position;
        let mut hasher = crc32fast::Hasher::new_with_initial((seed ^ (seed >> 32)) as u32);
        hasher.update(bytes);
        hasher.finalize()
    }
}

/// One master's reign. The random id tells apart two masters that took the same counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch {
    pub counter: u32,
    pub id: u64,
}

/// A queue, by its topic's id. Ids are never reused, so a topic made again under an old name starts empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueKey {
    pub topic: u32,
    pub queue: u32,
}

impl QueueKey {
    /// Sorts as the key does.
    pub(crate) fn to_bits(self) -> u64 {
        u64::from(self.topic) << 32 | u64::from(self.queue)
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self { topic: (bits >> 32) as u32, queue: bits as u32 }
    }
}
