//! Finds a byte eight at a time. Header strings are too short to repay a call to memchr.

const ONES: u64 = u64::MAX / 255;

#[inline(always)]
pub(crate) fn byte(bytes: &[u8], wanted: u8) -> Option<usize> {
    let mut at = 0;
    while let Some(&word) = bytes[at..].first_chunk() {
        // The wanted byte becomes zero, and the first zero is the first byte to borrow.
        let word = u64::from_le_bytes(word) ^ (ONES * u64::from(wanted));
        match word.wrapping_sub(ONES) & !word & (ONES << 7) {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
    bytes[at..].iter().position(|&byte| byte == wanted).map(|index| at + index)
}

#[test]
fn a_byte_is_found_wherever_it_stands() {
    for length in 0..20 {
        let mut bytes = vec![b'#'; length];
        assert_eq!(byte(&bytes, b'"'), None);
        for index in (0..length).rev() {
            bytes[index] = b'"';
            assert_eq!(byte(&bytes, b'"'), Some(index));
        }
    }
}
