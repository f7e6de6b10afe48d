//! Finds a byte sixteen at a time, in line. Header strings are too short to repay a call to memchr.

use wide::{CmpEq, i8x16};

pub(crate) const WINDOW: usize = 16;

/// Bit `n` is set if `window[n]` is `wanted`.
#[inline(always)]
pub(crate) fn mask(window: &[u8; WINDOW], wanted: u8) -> u32 {
    i8x16::new(window.map(u8::cast_signed)).cmp_eq(i8x16::splat(wanted.cast_signed())).move_mask() as u32
}

#[inline(always)]
pub(crate) fn byte(bytes: &[u8], wanted: u8) -> Option<usize> {
    if let Some(found) = bytes.first_chunk().map(|window| mask(window, wanted)).filter(|&mask| mask != 0) {
        return Some(found.trailing_zeros() as usize);
    }
    let Some(last) = bytes.last_chunk() else { return bytes.iter().position(|&byte| byte == wanted) };
    let first = |start: usize, mask: u32| (mask != 0).then(|| start + mask.trailing_zeros() as usize);
    for (index, window) in bytes.as_chunks().0.iter().enumerate().skip(1) {
        if let Some(found) = first(index * WINDOW, mask(window, wanted)) {
            return Some(found);
        }
    }
    first(bytes.len() - WINDOW, mask(last, wanted))
}

#[test]
fn a_byte_is_found_wherever_it_stands() {
    for length in 0..50 {
        let mut bytes = vec![b'#'; length];
        assert_eq!(byte(&bytes, b'"'), None);
        for index in (0..length).rev() {
            bytes[index] = b'"';
            assert_eq!(byte(&bytes, b'"'), Some(index));
        }
    }
}
