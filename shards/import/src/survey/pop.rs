//! Finds the messages that were popped and not acknowledged.
//!
//! RocketMQ logs each receive and each ack as a timer. When they fire into its POP log, it copies what has no ack to
//! a retry topic, and moves its own offset in that log.

use std::collections::{BTreeMap, HashMap};

use rmq_engine::pop::Lease;
use rmq_wire::body;
use rmq_wire::message::{Message, property};
use serde::Deserialize;

use super::timers::DEQUEUE_MS;
use super::topics::POP_LOG_PREFIX;
use crate::source::config::Config;

const REVIVING_GROUP: &str = "CID_RMQ_SYS_REVIVE_GROUP";
/// A receive's acks are the bits of one `int`.
const RECEIVED_MAX: usize = 32;

/// A topic, a group and a queue.
pub(crate) type Reader = (String, String, i32);
pub(crate) type Leases = BTreeMap<Reader, BTreeMap<u64, Lease>>;

/// A receive, an ack or a batch of acks.
#[derive(Deserialize)]
struct Record {
    #[serde(rename = "t", alias = "topic")]
    topic: String,
    #[serde(rename = "c")]
    group: Option<String>,
    /// Some releases write a receive's group under these names, beside the first or in its place.
    #[serde(rename = "cId", alias = "CId", alias = "consumerGroup")]
    long_group: Option<String>,
    #[serde(rename = "q", alias = "queueId", default)]
    queue_id: i32,
    #[serde(rename = "so", alias = "startOffset", default)]
    start_offset: i64,
    #[serde(rename = "pt", alias = "popTime")]
    popped_at_ms: i64,
    #[serde(rename = "it", default)]
    invisible_ms: i64,
    #[serde(rename = "n", default)]
    count: u8,
    /// From the start offset. Without them the offsets are consecutive.
    #[serde(rename = "d", default)]
    distances: Vec<i64>,
    #[serde(rename = "bm", default)]
    acked_bits: i64,
    /// The delivery is not to count as a failure.
    #[serde(rename = "sp", default)]
    is_excused: bool,
    #[serde(rename = "ao", alias = "ackOffset", default)]
    acked_offset: i64,
    #[serde(rename = "aol", alias = "ackOffsetList", default)]
    acked_offsets: Vec<i64>,
}

#[derive(Default)]
struct Receive {
    offsets: BTreeMap<i64, Lease>,
    acked: Vec<i64>,
}

#[derive(Default)]
pub(super) struct Pops {
    /// By reader, start offset and time. One stays, acknowledged or not, until RocketMQ has dealt with it.
    receives: HashMap<(Reader, i64, i64), Receive>,
}

impl Pops {
    /// Takes in a record of the POP log, or a timer for it. `None` if it cannot be understood.
    pub fn add(&mut self, message: &Message, config: &Config) -> Option<()> {
        let record: Record = body::decode(message.body).ok()?;
        let reader = (record.topic, record.group.or(record.long_group)?, record.queue_id);
        let key = (reader, record.start_offset, record.popped_at_ms);
        let is_in_pop_log = message.topic.starts_with(POP_LOG_PREFIX);
        let acked = match message.property(property::TAGS)? {
            "ack" => vec![record.acked_offset],
            "bAck" => record.acked_offsets,
            "ck" => {
                let last_done = config.offset(message.topic, REVIVING_GROUP, message.queue_id);
                if is_in_pop_log && last_done >= Some(message.queue_offset) {
                    self.receives.remove(&key);
                    return Some(());
                }
                let lease = Lease {
                    first_popped_at_ms: record.popped_at_ms,
                    popped_at_ms: record.popped_at_ms,
                    hidden_until_ms: record.popped_at_ms.saturating_add(record.invisible_ms),
                    failures: 0,
                    excused: record.is_excused,
                };
                let offsets = &mut self.receives.entry(key).or_default().offsets;
                for index in 0..RECEIVED_MAX.min(record.count.into()) {
                    let distance = if record.distances.is_empty() {
                        index as i64
                    } else {
                        *record.distances.get(index)?
                    };
                    if record.acked_bits >> index & 1 == 0 {
                        offsets.insert(record.start_offset.checked_add(distance)?, lease);
                    }
                }
                return Some(());
            }
            _ => return None,
        };
        // An ack's timer fires after its receive's, which may have been dealt with and forgotten.
        if self.receives.contains_key(&key) || message.property(DEQUEUE_MS).is_none() {
            self.receives.entry(key).or_default().acked.extend(acked);
        }
        Some(())
    }

    pub fn into_leases(self) -> Leases {
        let mut leases = Leases::new();
        for ((reader, ..), Receive { mut offsets, acked }) in self.receives {
            acked.iter().for_each(|offset| _ = offsets.remove(offset));
            for (offset, lease) in offsets {
                let Ok(offset) = u64::try_from(offset) else { continue };
                // A change of invisible time is a new receive and an ack of the old, and a stop may come between.
                let known = leases.entry(reader.clone()).or_default().entry(offset).or_insert(lease);
                if lease.popped_at_ms > known.popped_at_ms {
                    *known = lease;
                }
            }
        }
        leases
    }
}
