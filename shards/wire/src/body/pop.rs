//! Assignment by the broker, and acknowledgements in batches.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::lenient::java_enum;
use super::{MessageModel, MessageQueue};

java_enum! {
    MessageRequestMode {
        #[default]
        Pull = "PULL",
        Pop = "POP",
    }
}

/// The body of QUERY_ASSIGNMENT (400).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueryAssignmentRequestBody {
    pub topic: String,
    pub consumer_group: String,
    pub client_id: String,
    pub strategy_name: String,
    pub message_model: MessageModel,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueryAssignmentResponseBody {
    /// `None` tells the client to keep what it has, and to ask again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message_queue_assignments: Option<Vec<MessageQueueAssignment>>,
}

/// With POP, the queue id -1 stands for all queues of the broker.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueueAssignment {
    pub message_queue: MessageQueue,
    pub mode: MessageRequestMode,
}

/// The body of SET_MESSAGE_REQUEST_MODE (401).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SetMessageRequestModeRequestBody {
    pub topic: String,
    pub consumer_group: String,
    /// A name of [`MessageRequestMode`], kept as text so that a wrong one is not taken for the default.
    pub mode: String,
    pub pop_share_queue_num: i32,
}

/// The body of BATCH_ACK_MESSAGE (200151).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BatchAckMessageRequestBody {
    pub acks: Vec<BatchAck>,
}

/// Messages that one receive took from one queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchAck {
    #[serde(rename = "c", alias = "consumerGroup")]
    pub group: String,
    #[serde(rename = "t", alias = "topic")]
    pub topic: String,
    #[serde(rename = "so", alias = "startOffset")]
    pub start_offset: u64,
    #[serde(rename = "q", alias = "queueId")]
    pub queue_id: i32,
    #[serde(rename = "rq", alias = "reviveQueueId")]
    pub revive_queue_id: i32,
    #[serde(rename = "pt", alias = "popTime")]
    pub popped_at_ms: i64,
    /// Java's `BitSet`: bit *n*, from the lowest of the first byte, stands for `start_offset` + *n*.
    #[serde(rename = "b", alias = "bitSet", serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub bits: Vec<u8>,
}

impl BatchAck {
    pub fn count(&self) -> usize {
        self.bits.iter().map(|byte| byte.count_ones() as usize).sum()
    }

    pub fn offsets(&self) -> impl Iterator<Item = u64> {
        let bytes = (0..).step_by(8).zip(&self.bits).filter(|&(_, &byte)| byte != 0);
        bytes
            .flat_map(|(first, &byte)| {
                (0..8).filter(move |bit| byte >> bit & 1 != 0).map(move |bit| first + bit)
            })
            .map(|index| self.start_offset.saturating_add(index))
    }
}

fn to_base64<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&STANDARD.encode(bytes))
}

/// fastjson writes bytes as Base64, and its second version may write them as signed numbers.
fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    struct Bytes;

    impl<'de> serde::de::Visitor<'de> for Bytes {
        type Value = Vec<u8>;

        fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            formatter.write_str("Base64 or a list of bytes")
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<Vec<u8>, E> {
            STANDARD.decode(text).map_err(E::custom)
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut list: A) -> Result<Vec<u8>, A::Error> {
            std::iter::from_fn(|| list.next_element::<i8>().transpose()).map(|byte| Ok(byte? as u8)).collect()
        }
    }

    deserializer.deserialize_any(Bytes)
}

#[test]
fn a_batch_acks_bits_count_from_its_start_in_either_spelling() {
    for ack in [r#"{"so":10,"b":"gQAC"}"#, r#"{"startOffset":10,"bitSet":[-127,0,2]}"#] {
        let ack: BatchAck = super::decode(ack.as_bytes()).unwrap();
        assert_eq!((ack.count(), ack.offsets().collect()), (3, vec![10, 17, 27]));
        assert_eq!(super::decode::<BatchAck>(&super::encode(&ack)).unwrap(), ack);
    }
    assert!(super::decode::<BatchAck>(br#"{"b":"!"}"#).is_err());
}
