//! Masks a message's named properties and JSON fields. Masking what is already masked changes nothing, so a message
//! may be forwarded between topics and brokers that share the rules and the key.

mod hash;
mod inflate;
mod json;
mod rules;
#[cfg(test)]
mod tests;

pub use hash::{HashKey, KEY_BYTES_MIN};
pub use inflate::inflate;
use rmq_wire::message::{PROPERTIES_BYTES_MAX, property};
use rules::Action;
pub use rules::{RuleError, Rules};

const REDACTED: &str = "***";

/// Why a message is refused. None of these repeats any of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MaskError {
    #[error("the body is not one JSON object or array in UTF-8; send one")]
    NotJson,
    #[error("a string in the body begins like a JSON object, but is not one; send it whole")]
    BrokenInnerJson,
    #[error("a name or a string in the body has half of a surrogate pair; send whole characters")]
    BrokenText,
    #[error("the body is nested too deeply; keep it to {} levels", json::DEPTH_MAX)]
    TooDeep,
    #[error("the body is not one whole zlib, LZ4 or zstd stream, as its sysFlag says; send it uncompressed")]
    NotInflatable,
    #[error("the send exceeds maxMessageSize once it is inflated and masked; send less")]
    TooLarge,
    #[error("the properties exceed {PROPERTIES_BYTES_MAX} bytes once they are masked; send fewer")]
    PropertiesTooLarge,
    #[error("this broker has no key to hash with; set its maskHashKeyFile")]
    NoKey,
}

/// One topic's rules, and the broker's key.
#[derive(Clone, Copy)]
pub struct Masker<'a> {
    pub rules: &'a Rules,
    pub key: Option<&'a HashKey>,
}

impl Masker<'_> {
    /// Text that is not a whole pair is left out, since no rule could name it.
    pub fn properties(&self, sent: &str) -> Result<String, MaskError> {
        let mut masked = String::with_capacity(sent.len());
        for (name, value) in property::pairs(sent) {
            match self.rules.for_property(name) {
                None => property::push(&mut masked, name, value),
                Some(Action::Drop) => {}
                Some(Action::Redact) => property::push(&mut masked, name, REDACTED),
                // One by one, so that each can still be looked up.
                Some(Action::Hash) if name == property::KEYS => {
                    let keys = property::keys(value).filter(|key| !key.is_empty());
                    let keys = keys.take(PROPERTIES_BYTES_MAX / hash::TEXT_BYTES + 1);
                    let hashes: Vec<_> = keys.map(|key| self.hash(key)).collect::<Result<_, _>>()?;
                    property::push(&mut masked, name, &hashes.join(" "));
                }
                Some(Action::Hash) => property::push(&mut masked, name, &self.hash(value.as_bytes())?),
            }
            if masked.len() > PROPERTIES_BYTES_MAX {
                return Err(MaskError::PropertiesTooLarge);
            }
        }
        Ok(masked)
    }

    /// For an uncompressed body. What no rule names keeps its bytes, but for white space.
    pub fn body(&self, sent: &[u8], bytes_max: usize) -> Result<Vec<u8>, MaskError> {
        json::mask(*self, sent, bytes_max)
    }

    fn hash(&self, value: &[u8]) -> Result<String, MaskError> {
        Ok(self.key.ok_or(MaskError::NoKey)?.hash(value))
    }
}
