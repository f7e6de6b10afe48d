//! Java clients give an empty body as null, on which the push consumer of version 4 fails, and pulls no more.

use super::{Message, size, sys_flag};

const ZLIB_OF_NOTHING: [u8; 8] = [0x78, 0x9C, 0x03, 0x00, 0x00, 0x00, 0x00, 0x01];
const BODY_CRC: std::ops::Range<usize> = 8..12;

/// Compresses each empty body among the records, which such a client inflates to an array of no bytes.
pub fn compress_bodies(records: &mut Vec<u8>) {
    let mut rest = &records[..];
    let mut each = std::iter::from_fn(|| rest.split_off(..size(rest)?)?.get(BODY_CRC));
    if !each.any(|crc| crc == [0; 4]) {
        return;
    }
    let (mut rest, mut out) = (&records[..], Vec::with_capacity(records.len() + 256));
    while let Some(mut message) = Message::decode(&mut rest) {
        if message.body.is_empty() {
            message.sys_flag = message.sys_flag & !sys_flag::CODEC_MASK | sys_flag::COMPRESSED;
            message.body = &ZLIB_OF_NOTHING;
        }
        message.encode(&mut out);
    }
    *records = out;
}
