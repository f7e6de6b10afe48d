//! Message properties: `name 0x01 value 0x02`, repeated.

use crate::search;

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const UNIQ_KEY: &str = "UNIQ_KEY";
pub const WAIT: &str = "WAIT";
pub const CLUSTER: &str = "CLUSTER";
pub const REPLY_TO_CLIENT: &str = "REPLY_TO_CLIENT";
pub const PUSH_REPLY_TIME: &str = "PUSH_REPLY_TIME";
pub const MSG_REGION: &str = "MSG_REGION";
pub const TRACE_ON: &str = "TRACE_ON";
pub const POP_CK: &str = "POP_CK";
pub const FIRST_POP_TIME: &str = "1ST_POP_TIME";
pub const TRAN_MSG: &str = "TRAN_MSG";
pub const TRANSACTION_ID: &str = "__transactionId__";
pub const PGROUP: &str = "PGROUP";
pub const CHECK_IMMUNITY_TIME_IN_SECONDS: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const TRANSACTION_CHECK_TIMES: &str = "TRANSACTION_CHECK_TIMES";
pub const REAL_TOPIC: &str = "REAL_TOPIC";
pub const REAL_QID: &str = "REAL_QID";
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
pub const TIMER_OUT_MS: &str = "TIMER_OUT_MS";
pub const DELAY: &str = "DELAY";
pub const TIMER_DELAY_SEC: &str = "TIMER_DELAY_SEC";
pub const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
pub const TIMER_DELIVER_MS: &str = "TIMER_DELIVER_MS";
pub const INNER_MULTI_DISPATCH: &str = "INNER_MULTI_DISPATCH";
pub const INNER_MULTI_QUEUE_OFFSET: &str = "INNER_MULTI_QUEUE_OFFSET";
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
pub const LITE_TOPIC: &str = "__LITE_TOPIC";
/// rmq-shard's own: `TIME@TOPIC@BROKER`, by which a consumer's copy of a sensitive message is known.
pub const SENSITIVE_HOME: &str = "SENSITIVE_HOME";

/// The pairs that Java would read: the last separator may be missing, and empty names and values are dropped.
#[inline]
pub fn pairs(properties: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest = properties;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            while !rest.is_empty() {
                let (bytes, pair) = (rest.as_bytes(), rest);
                let end = search::byte(bytes, 2).unwrap_or(bytes.len());
                rest = rest.get(end + 1..).unwrap_or_default();
                // Searching past the pair's end keeps to whole windows.
                match search::byte(&bytes[..bytes.len().min(end + search::WINDOW)], 1) {
                    Some(split) if split > 0 && split + 1 < end => {
                        return Some((&pair[..split], &pair[split + 1..end]));
                    }
                    _ => {}
                }
            }
            None
        },
    )
}

/// The last of the name wins, as in Java.
pub fn last<'a>(properties: &'a str, name: &str) -> Option<&'a str> {
    pairs(properties).filter(|&(key, _)| key == name).last().map(|(_, value)| value)
}

/// Splits the value of [`KEYS`] at its spaces. Some of the pieces may be empty.
#[inline]
pub fn keys(value: &str) -> impl Iterator<Item = &[u8]> {
    let mut rest = value.as_bytes();
    std::iter::from_fn(move || {
        let key = rest.split_off(..search::byte(rest, b' ').unwrap_or(rest.len()))?;
        (rest.split_off_first().is_some() || !key.is_empty()).then_some(key)
    })
}

#[inline]
pub fn push(properties: &mut String, name: &str, value: &str) {
    properties.push_str(name);
    properties.push('\u{1}');
    properties.push_str(value);
    properties.push('\u{2}');
}

/// `properties` without those that are `dropped` or `set`, and then those that are `set`.
pub fn edited(properties: &str, dropped: &[&str], set: &[(&str, &str)]) -> String {
    let mut edited = String::with_capacity(properties.len());
    let stays =
        |(name, _): &(&str, &str)| !dropped.contains(name) && set.iter().all(|(other, _)| other != name);
    pairs(properties)
        .filter(stays)
        .chain(set.iter().copied())
        .for_each(|(name, value)| push(&mut edited, name, value));
    edited
}

#[test]
fn empty_and_broken_pairs_are_dropped() {
    let text = "a\u{1}1\u{2}\u{1}x\u{2}b\u{1}\u{2}junk\u{2}\u{2}c\u{1}é\u{1}";
    assert_eq!(pairs(text).collect::<Vec<_>>(), [("a", "1"), ("c", "é\u{1}")]);
}
