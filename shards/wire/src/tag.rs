//! The hash by which a broker filters tags. Clients compare the text again.

/// Java's `String.hashCode`. A message without a tag has hash 0.
pub fn hash(tag: &str) -> i32 {
    tag.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

#[test]
fn hashes_match_java() {
    assert_eq!(hash(""), 0);
    assert_eq!(hash("TagA"), 2_598_919);
    assert_eq!(hash("polygenelubricants"), i32::MIN);
    assert_eq!(hash("😀"), 0xD83D * 31 + 0xDE00);
}
