//! Gives changed bytes their right checksums, or nothing behind those would ever be tried.
//!
//! It knows the format of `docs/store-internals.md` apart from the store. The seeds show that the two agree.

use super::ID;

const BLOCK_BYTES: usize = 4096;
const HEADER_BYTES: usize = 44;
const BATCH_HEADER_BYTES: usize = 48;
const PADDED: usize = 1;

fn number<const BYTES: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    Some(bytes.get(at..)?.first_chunk::<BYTES>()?.iter().rfold(0, |all, &byte| all << 8 | usize::from(byte)))
}

fn put(bytes: &mut [u8], at: usize, value: u32) -> Option<u32> {
    *bytes.get_mut(at..)?.first_chunk_mut()? = value.to_le_bytes();
    Some(value)
}

fn checksum(position: usize, bytes: &[u8]) -> u32 {
    let seed = ID.0 ^ position as u64;
    let mut hasher = crc32fast::Hasher::new_with_initial((seed ^ (seed >> 32)) as u32);
    hasher.update(bytes);
    hasher.finalize()
}

fn header(bytes: &mut [u8], at: usize) -> Option<u32> {
    let sum = crc32fast::hash(bytes.get(at..at + HEADER_BYTES - 4)?);
    put(bytes, at + HEADER_BYTES - 4, sum)
}

/// It stops where the bytes make no sense any more. `chain` goes from segment to segment.
pub fn file(bytes: &mut [u8], chain: &mut Option<u32>) -> Option<()> {
    header(bytes, 0)?;
    let (kind, position) = (number::<4>(bytes, 12)?, number::<8>(bytes, 24)?);
    // The checksum of a part of the file, whose offset is at `entry`.
    let part = |bytes: &mut [u8], entry: usize, length: usize, sum_at: usize| {
        let offset = number::<8>(bytes, entry)?;
        let sum = checksum(position.wrapping_add(offset), bytes.get(offset..)?.get(..length)?);
        put(bytes, sum_at, sum)
    };
    match kind {
        1 => batches(bytes.get_mut(BLOCK_BYTES..)?, chain),
        2 | 3 => (HEADER_BYTES..)
            .step_by(20)
            .take(number::<8>(bytes, 32)?.min(16))
            .try_for_each(|entry| part(bytes, entry, number::<8>(bytes, entry + 8)?, entry + 16).map(drop)),
        4 => [64, BLOCK_BYTES, BLOCK_BYTES + 64].into_iter().try_for_each(|at| header(bytes, at).map(drop)),
        5 => {
            part(bytes, HEADER_BYTES, number::<4>(bytes, HEADER_BYTES + 8)?, HEADER_BYTES + 12);
            let mut rest = bytes.get_mut(BLOCK_BYTES..)?;
            loop {
                // A packed record is a message, which names its own position.
                let position = u64::from_be_bytes(*rest.get(17 + 28..)?.first_chunk()?);
                record(&mut rest, position as usize)?;
            }
        }
        _ => None,
    }
}

/// Takes one record off `rest`, and gives its length and checksum.
fn record(rest: &mut &mut [u8], position: usize) -> Option<(usize, u32)> {
    let record = rest.split_off_mut(..number::<4>(rest, 4)?)?;
    let sum = checksum(position, record.get(4..).filter(|covered| covered.len() > 4)?);
    Some((record.len(), put(record, 0, sum)?))
}

pub fn batches(mut bytes: &mut [u8], chain: &mut Option<u32>) -> Option<()> {
    loop {
        let (length, position) = (number::<4>(bytes, 4)?, number::<8>(bytes, 8).filter(|&it| it > 0)?);
        let (header, rest) = bytes.split_at_mut_checked(BATCH_HEADER_BYTES)?;
        let mut records = rest.get_mut(..length.saturating_sub(BATCH_HEADER_BYTES)).unwrap_or_default();
        let (mut digest, mut next) = (0_u32, position.wrapping_add(BATCH_HEADER_BYTES));
        while let Some((length, sum)) = record(&mut records, next) {
            (digest, next) =
                ((digest.rotate_left(13) ^ sum).wrapping_mul(0x9E37_79B1), next.wrapping_add(length));
        }
        chain.and_then(|chain| put(header, 36, chain));
        put(header, 40, digest);
        *chain = put(header, 0, checksum(position, &header[4..]));
        let end = position.checked_add(length.max(BATCH_HEADER_BYTES))?;
        let end = end.checked_next_multiple_of(if number::<4>(header, 44)? & PADDED != 0 {
            BLOCK_BYTES
        } else {
            1
        })?;
        bytes = bytes.get_mut(end - position..)?;
    }
}
