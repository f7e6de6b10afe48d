//! The hash by which a broker filters tags. Clients compare the text again.

/// Java's `String.hashCode`. A message without a tag has hash 0.
#[inline]
pub fn hash(tag: &str) -> i32 {
    let step = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    if tag.is_ascii() { tag.bytes().map(u16::from).fold(0, step) } else { tag.encode_utf16().fold(0, step) }
}

#[test]
fn hashes_match_java() {
    assert_eq!(hash(""), 0);
    assert_eq!(hash("TagA"), 2_598_919);
    assert_eq!(hash("polygenelubricants"), i32::MIN);
    assert_eq!(hash("😀"), 0xD83D * 31 + 0xDE00);
}
