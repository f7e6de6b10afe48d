//! What a follower hands back to its master, which is also how it keeps that on its disk.
//!
//! A parcel is `u8 version | u32 length | u32 CRC | postcard`, in little endian.

use serde::{Deserialize, Serialize};

use crate::pop::Stretch;
use crate::shard_state::GroupQueue;
use crate::waits::TimerId;

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 9;
pub const PARCEL_BYTES_MAX: usize = 24 << 10;
/// The largest item, a stretch, takes under 4 KiB.
const ITEMS_BYTES_MAX: usize = PARCEL_BYTES_MAX - (5 << 10);
pub(crate) const OWNER_BYTES_MAX: usize = 255;

/// How far the follower's copy of a shard's log went. Its items mean nothing in a log that differs before that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Basis {
    pub shard: u8,
    pub epoch_id: u64,
    pub end: u64,
}

/// Stored as postcard, by position: a new variant needs a new version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Item {
    Progress { key: GroupQueue, stretch: Stretch },
    Lock { key: GroupQueue, owner: Option<String> },
    Ended(Ended),
}

/// A wait that is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Ended {
    /// Each by itself, since the master may have earlier ones that the follower never saw.
    Timer(TimerId),
    Half {
        position: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parcel {
    pub basis: Basis,
    pub items: Vec<Item>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ParcelError {
    #[error("a slave's progress is in format {0}, and this broker reads {VERSION}; upgrade it")]
    Version(u8),
    #[error("a slave's progress is damaged, or over {PARCEL_BYTES_MAX} bytes")]
    Damaged,
}

impl Parcel {
    /// The items, in order, in as many parcels as they need.
    pub fn pack(basis: Basis, items: impl IntoIterator<Item = Item>) -> Vec<Vec<u8>> {
        let (mut items, mut parcels) = (items.into_iter().peekable(), Vec::new());
        while items.peek().is_some() {
            let (mut parcel, mut bytes) = (Self { basis, items: Vec::new() }, 0);
            while let Some(item) = items.next_if(|_| bytes < ITEMS_BYTES_MAX) {
                bytes += encode(&item).len();
                parcel.items.push(item);
            }
            let body = encode(&parcel);
            let (length, checksum) = (body.len() as u32, crc32fast::hash(&body));
            parcels.push([&[VERSION][..], &length.to_le_bytes(), &checksum.to_le_bytes(), &body].concat());
        }
        parcels
    }

    /// Takes one from the front of `bytes`.
    pub fn unpack(bytes: &mut &[u8]) -> Result<Self, ParcelError> {
        let header = bytes.split_off(..HEADER_BYTES).ok_or(ParcelError::Damaged)?;
        if header[0] != VERSION {
            return Err(ParcelError::Version(header[0]));
        }
        let word = |at: usize| u32::from_le_bytes(header[at..at + 4].try_into().expect("four bytes"));
        let body = bytes.split_off(..word(1) as usize);
        let body = body.filter(|body| body.len() <= PARCEL_BYTES_MAX && crc32fast::hash(body) == word(5));
        let is_valid = |item: &Item| match item {
            Item::Progress { stretch, .. } => stretch.is_valid(),
            Item::Lock { owner, .. } => owner.as_ref().is_none_or(|owner| owner.len() <= OWNER_BYTES_MAX),
            Item::Ended(_) => true,
        };
        let parcel = body.and_then(|body| postcard::from_bytes::<Self>(body).ok());
        parcel.filter(|parcel| parcel.items.iter().all(is_valid)).ok_or(ParcelError::Damaged)
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).expect("no maps or unsized sequences")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pop::Lease;

    const KEY: GroupQueue = GroupQueue { group: 1, topic: 2, queue: 3 };
    const BASIS: Basis = Basis { shard: 4, epoch_id: 5, end: 6 };

    #[test]
    fn parcels_keep_their_bytes() {
        let items = [
            Item::Progress { key: KEY, stretch: Stretch { from: 0, to: 9, leases: Vec::new() } },
            Item::Lock { key: KEY, owner: Some("c".into()) },
            Item::Ended(Ended::Timer(TimerId { due_ms: 1, position: 7, topic: 9 })),
            Item::Ended(Ended::Half { position: 8 }),
        ];
        let parcel = Parcel::pack(BASIS, items).concat();
        let body = [4, 5, 6, 4, 0, 1, 2, 3, 0, 9, 0, 1, 1, 2, 3, 1, 1, b'c', 2, 0, 2, 7, 9, 2, 1, 8];
        assert_eq!((&parcel[..5], &parcel[HEADER_BYTES..]), (&[1, 26, 0, 0, 0][..], &body[..]));
    }

    #[test]
    fn the_largest_items_come_back_from_bounded_parcels_and_damage_is_refused() {
        let time = i64::MIN;
        let lease = Lease {
            first_popped_at_ms: time,
            popped_at_ms: time,
            hidden_until_ms: time,
            failures: u32::MAX,
            excused: true,
        };
        let leases = (u64::MAX - 64..u64::MAX).map(|offset| (offset, lease)).collect();
        let items = vec![Item::Progress { key: KEY, stretch: Stretch { from: 0, to: u64::MAX, leases } }; 20];
        let parcels = Parcel::pack(BASIS, items.clone());
        assert!(parcels.iter().all(|parcel| parcel.len() <= PARCEL_BYTES_MAX));
        let unpacked = parcels.iter().flat_map(|parcel| Parcel::unpack(&mut &parcel[..]).unwrap().items);
        assert_eq!(Vec::from_iter(unpacked), items);

        for place in 0..64 {
            let mut damaged = parcels[0].clone();
            damaged[place] ^= 2;
            let expected = if place == 0 { ParcelError::Version(3) } else { ParcelError::Damaged };
            assert_eq!(Parcel::unpack(&mut &damaged[..]), Err(expected));
        }
        let backwards = Item::Progress { key: KEY, stretch: Stretch { from: 2, to: 1, leases: Vec::new() } };
        assert_eq!(Parcel::unpack(&mut &Parcel::pack(BASIS, [backwards])[0][..]), Err(ParcelError::Damaged));
    }
}
