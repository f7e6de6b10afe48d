//! The messages of `apache.rocketmq.v2.MessagingService`, by the API's field numbers. A field that nothing here
//! reads or writes is left out, and skipped when it arrives.
//!
//! Most are prost's. Those that carry a message body are read in place and written straight from the stored record.

/// Declares prost messages, one field to a line.
macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])+ $field:ident: $kind:ty,)* })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, PartialEq, prost::Message)]
            pub struct $name { $($(#[$attribute])+ pub $field: $kind,)* }
        )*
    };
}

mod definition;
mod field;
mod handle;
mod incoming;
mod outgoing;
mod service;
#[cfg(test)]
mod tests;

pub use definition::*;
pub use field::Malformed;
pub use handle::{Lease, ReceiptHandle, TransactionId};
pub use incoming::{SentMessage, sent_messages};
pub use outgoing::Delivered;
pub use prost::Message as Protobuf;
pub use service::*;

/// Each message of a stream begins with a flag for compression, and its length.
pub const PREFIX_BYTES: usize = 5;

/// Appends a message with its prefix.
pub fn push(out: &mut Vec<u8>, message: &impl Protobuf) {
    let length = message.encoded_len();
    out.reserve(PREFIX_BYTES + length);
    push_prefix(out, length);
    message.encode(out).expect("a vector grows");
}

/// Adds fields to the one message that `out` holds.
pub fn extend(out: &mut Vec<u8>, fields: &impl Protobuf) {
    fields.encode(out).expect("a vector grows");
    let length = (out.len() - PREFIX_BYTES) as u32;
    out[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
}

fn push_prefix(out: &mut Vec<u8>, length: usize) {
    out.push(0);
    out.extend_from_slice(&(length as u32).to_be_bytes());
}

/// Properties that hold what the API has fields for.
pub mod property {
    pub const MESSAGE_GROUP: &str = "__SHARDINGKEY";
    pub const BORN_HOST: &str = "__BORNHOST";
    pub const TRACE_CONTEXT: &str = "TRACE_CONTEXT";
    pub const DLQ_ORIGIN_TOPIC: &str = "DLQ_ORIGIN_TOPIC";
    pub const DLQ_ORIGIN_MESSAGE_ID: &str = "DLQ_ORIGIN_MESSAGE_ID";

    /// RocketMQ's own names, which a client may not set and is not shown.
    #[rustfmt::skip]
    pub fn is_reserved(name: &str) -> bool {
        matches!(
            name,
            "1ST_POP_TIME" | "ARRIVE_TIME" | "BORN_TIMESTAMP" | "BUYER_ID" | "CLUSTER" | "CONSUME_START_TIME"
            | "CORRECTION_FLAG" | "CORRELATION_ID" | "DELAY" | DLQ_ORIGIN_MESSAGE_ID | DLQ_ORIGIN_TOPIC | "DUP_INFO"
            | "EXTEND_UNIQ_INFO" | "INNER_MULTI_QUEUE_OFFSET" | "INSTANCE_ID" | "KEYS" | "MAX_OFFSET"
            | "MAX_RECONSUME_TIMES" | "MIN_OFFSET" | "MQ2_FLAG" | "MSG_REGION" | "MSG_TYPE" | "ORIGIN_MESSAGE_ID"
            | "PGROUP" | "POP_CK" | "POP_CK_OFFSET" | "PUSH_REPLY_TIME" | "REAL_QID" | "REAL_TOPIC" | "RECONSUME_TIME"
            | "REPLY_TO_CLIENT" | "RETRY_TOPIC" | "TAGS" | "TIMER_DELAY_LEVEL" | "TIMER_DELAY_MS" | "TIMER_DELAY_SEC"
            | "TIMER_DELIVER_MS" | "TIMER_DEL_UNIQKEY" | "TIMER_DEQUEUE_MS" | "TIMER_ENQUEUE_MS" | "TIMER_OUT_MS"
            | "TIMER_ROLL_TIMES" | "TRACE_ON" | "TRANSFER_FLAG" | "TRAN_MSG" | "TRAN_PREPARED_QUEUE_OFFSET" | "TTL"
            | "UNIQ_KEY" | "WAIT" | BORN_HOST | "__CRC32#" | "SENSITIVE_HOME" | "_SYS_MSG_PRIORITY_"
            | "__LITE_TOPIC"
        )
    }
}
