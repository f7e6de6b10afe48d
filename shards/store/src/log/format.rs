//! The bytes of a segment after its header block: a chain of batches, each a header and records.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::disk::block_end;
use crate::{Epoch, Position, QueueKey, StoreId};

/// What one write adds to the log. After a crash a batch is there whole or not at all.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub(crate) struct BatchHeader {
    /// Of the rest of this header.
    pub checksum: U32,
    /// Of the header and the records, without padding.
    pub length: U32,
    pub position: U64,
    /// How far the log was synced when this batch was closed.
    pub synced: U64,
    pub epoch_id: U64,
    pub epoch_counter: U32,
    /// The checksum of the batch before, so that the remains of a trimmed tail never join the log again.
    pub chain: U32,
    /// The records' checksums, folded by [`fold_digest`].
    pub digest: U32,
    pub flags: U32,
}

pub(crate) const BATCH_HEADER_BYTES: u64 = size_of::<BatchHeader>() as u64;

/// The next batch starts at the next block.
pub(crate) const PADDED: u32 = 1;
/// The next batch starts the next segment.
pub(crate) const LAST: u32 = 2;
/// With [`LAST`]: its writer took a snapshot after it. Followers do too, so that they can follow its retention.
pub(crate) const SNAPSHOT: u32 = 4;

impl BatchHeader {
    /// The header that starts `bytes`, if it is whole and was written at `position`.
    pub fn decode(store: StoreId, position: Position, bytes: &[u8]) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        (header.position == position
            && header.synced <= header.end()
            && header.checksum == header.expected_checksum(store))
        .then_some(header)
    }

    pub fn expected_checksum(&self, store: StoreId) -> u32 {
        store.checksum(self.position.get(), &self.as_bytes()[4..])
    }

    pub fn epoch(&self) -> Epoch {
        Epoch { counter: self.epoch_counter.get(), id: self.epoch_id.get() }
    }

    pub fn is_last(&self) -> bool {
        self.flags.get() & LAST != 0
    }

    /// Whether it lies in a segment that ends there, and leaves room for the batch that ends the segment.
    pub fn fits_before(&self, end: Position) -> bool {
        self.end() + if self.is_last() { 0 } else { BATCH_HEADER_BYTES } <= end
    }

    /// Where the batch ends, padding included.
    pub fn end(&self) -> Position {
        let end = self.position.get() + u64::from(self.length.get());
        if self.flags.get() & PADDED != 0 { block_end(end) } else { end }
    }
}

pub(crate) fn fold_digest(digest: u32, record_checksum: u32) -> u32 {
    (digest.rotate_left(13) ^ record_checksum).wrapping_mul(0x9E37_79B1)
}

/// A record is `u32 checksum | u32 length | u8 kind | payload`. It has a checksum of its own so that
/// a read can check one message without reading its batch.
pub(crate) const RECORD_HEADER_BYTES: usize = 9;
/// A message's payload is its queue's key, then the message as it is pulled.
pub(crate) const MESSAGE_PREFIX_BYTES: usize = RECORD_HEADER_BYTES + 8;

pub(crate) const KIND_MESSAGE: u8 = 1;
pub(crate) const KIND_STATE: u8 = 2;
pub(crate) const KIND_REMOVAL: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Record<'a> {
    Message {
        queue: QueueKey,
        message: &'a [u8],
    },
    /// Bytes that only the store's [`Machine`](crate::Machine) understands.
    State(&'a [u8]),
    /// What retention has taken away; see [`Removal`](crate::retention::removal::Removal).
    Removal(&'a [u8]),
    /// Whole, but of a kind that this release does not know.
    Unknown(u8),
}

/// A record whose checksum has been verified.
pub(crate) struct Checked<'a> {
    pub record: Record<'a>,
    pub checksum: u32,
    pub length: usize,
}

impl<'a> Record<'a> {
    /// The length that the record at the start of `bytes` claims.
    pub fn length(bytes: &[u8]) -> Option<usize> {
        Some(u32::from_le_bytes(*bytes.get(4..)?.first_chunk()?) as usize)
    }

    /// The record that starts `bytes`, if it is whole and was written at `position`.
    pub fn decode(store: StoreId, position: Position, bytes: &'a [u8]) -> Option<Checked<'a>> {
        let length = Self::length(bytes)?;
        let (checksum, covered) = bytes.get(..length)?.split_first_chunk()?;
        let checksum = u32::from_le_bytes(*checksum);
        let (&kind, payload) = covered.get(4..)?.split_first()?;
        if checksum != store.checksum(position, covered) {
            return None;
        }
        let record = match kind {
            KIND_MESSAGE => {
                let (queue, message) = payload.split_first_chunk()?;
                Self::Message { queue: QueueKey::from_bits(u64::from_le_bytes(*queue)), message }
            }
            KIND_STATE => Self::State(payload),
            KIND_REMOVAL => Self::Removal(payload),
            other => Self::Unknown(other),
        };
        Some(Checked { record, checksum, length })
    }
}

/// Starts a message record in `out`. The message follows, and [`seal_record`] finishes it.
pub(crate) fn begin_message(out: &mut Vec<u8>, queue: QueueKey) {
    out.extend_from_slice(&[0, 0, 0, 0, 0, 0, 0, 0, KIND_MESSAGE]);
    out.extend_from_slice(&queue.to_bits().to_le_bytes());
}

pub(crate) fn state_record(payload: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, 0, 0, 0, 0, KIND_STATE], payload].concat()
}

pub(crate) fn removal_record(payload: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, 0, 0, 0, 0, KIND_REMOVAL], payload].concat()
}

/// Sets the record's length and checksum, and gives the checksum.
pub(crate) fn seal_record(store: StoreId, position: Position, record: &mut [u8]) -> u32 {
    let length = u32::try_from(record.len()).expect("a record fits in a segment");
    record[4..8].copy_from_slice(&length.to_le_bytes());
    let checksum = store.checksum(position, &record[4..]);
    record[..4].copy_from_slice(&checksum.to_le_bytes());
    checksum
}
