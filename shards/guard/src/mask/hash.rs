//! The keyed hash.

use std::fmt;

use ring::hmac;

pub const KEY_BYTES_MIN: usize = 16;
const DIGEST_DIGITS: usize = 32;
/// They tell a hash from a value that only looks like one.
const SEAL_DIGITS: usize = 16;
pub(super) const TEXT_BYTES: usize = DIGEST_DIGITS + SEAL_DIGITS;

/// It cannot be printed, or read back.
#[derive(Clone)]
pub struct HashKey {
    digests: hmac::Key,
    /// Another key, or a client could have a seal made for any text by sending it.
    seals: hmac::Key,
}

impl HashKey {
    /// `None` for a secret under [`KEY_BYTES_MIN`].
    pub fn new(secret: &[u8]) -> Option<Self> {
        let key = |bytes: &[u8]| hmac::Key::new(hmac::HMAC_SHA256, bytes);
        (secret.len() >= KEY_BYTES_MIN)
            .then(|| Self { digests: key(secret), seals: key(hmac::sign(&key(b"seal"), secret).as_ref()) })
    }

    /// The first half of the value's HMAC-SHA256, and a seal, in hex. A hash is its own hash.
    pub(super) fn hash(&self, value: &[u8]) -> String {
        if value.len() == TEXT_BYTES {
            let again = self.sealed(String::from_utf8_lossy(&value[..DIGEST_DIGITS]).into_owned());
            if again.as_bytes() == value {
                return again;
            }
        }
        let digest = hmac::sign(&self.digests, value);
        self.sealed(format!("{:032x}", u128::from_be_bytes(leading(&digest))))
    }

    fn sealed(&self, digest: String) -> String {
        let seal = hmac::sign(&self.seals, digest.as_bytes());
        format!("{digest}{:016x}", u64::from_be_bytes(leading(&seal)))
    }
}

fn leading<const N: usize>(tag: &hmac::Tag) -> [u8; N] {
    *tag.as_ref().first_chunk().expect("a tag of 32 bytes")
}

impl PartialEq for HashKey {
    fn eq(&self, other: &Self) -> bool {
        self.hash(b"") == other.hash(b"")
    }
}

impl Eq for HashKey {}

impl fmt::Debug for HashKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("HashKey(..)")
    }
}
