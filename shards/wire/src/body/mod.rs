//! The JSON bodies of Remoting requests and replies, under upstream's field names.
//!
//! Reading is lenient, as fastjson's is: a missing or null field takes its default, unknown keys
//! are skipped, and integer keys may be bare. Writing is compact, because the Go client cuts some
//! bodies apart by string search.

pub mod access;
mod fastjson;
mod group;
mod heartbeat;
mod lenient;
mod lock;
mod mapping;
mod pop;
mod quota;
mod route;
#[cfg(test)]
mod tests;
mod topic;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use group::{
    CustomizedRetryPolicy, ExponentialRetryPolicy, GroupConfigList, GroupRetryPolicy, RetryPolicyType,
    SimpleSubscriptionData, SubscriptionGroupConfig, SubscriptionGroupWrapper,
};
pub use heartbeat::{
    CheckClientRequestBody, ConsumeFromWhere, ConsumeType, ConsumerData, ConsumerIdList, HeartbeatData,
    MessageModel, ProducerData, SubscriptionData,
};
pub use lock::{LockBatchRequestBody, LockBatchResponseBody, MessageQueue};
pub use mapping::{MappingDetail, MappingInfo, MappingItem};
pub use pop::{
    BatchAck, BatchAckMessageRequestBody, MessageQueueAssignment, MessageRequestMode,
    QueryAssignmentRequestBody, QueryAssignmentResponseBody, SetMessageRequestModeRequestBody,
};
pub use quota::{Measure, Quota, QuotaEdit, QuotaSubject, QuotaUse, SubjectKind};
pub use route::{
    BrokerData, BrokerMemberGroup, ClusterInfo, MASTER_ID, MemberGroupBody, QueueData, RegisterBrokerBody,
    TopicList, TopicRouteData,
};
pub use topic::{
    DataVersion, PERM_INHERIT, PERM_READ, PERM_WRITE, TopicConfig, TopicConfigList,
    TopicConfigSerializeWrapper, TopicFilterType,
};

#[derive(Debug, thiserror::Error)]
pub enum BodyError {
    #[error("the body is not the JSON that this request takes: {0}")]
    Json(#[from] serde_json::Error),
    #[error("the body is mostly empty objects, which no client sends")]
    TooDense,
}

/// Reads a body. The memory taken is a small multiple of `bytes.len()`, whatever they hold.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, BodyError> {
    Ok(serde_json::from_slice(&fastjson::to_standard(bytes)?)?)
}

/// Writes a body as standard JSON.
pub fn encode<T: Serialize>(body: &T) -> Vec<u8> {
    serde_json::to_vec(body).expect("a body's map keys are strings or integers")
}

/// Adds part of a body, as standard JSON.
pub fn encode_into<T: Serialize>(out: &mut Vec<u8>, part: &T) {
    serde_json::to_writer(out, part).expect("a body's map keys are strings or integers");
}

/// Writes a body as fastjson does, with integer keys unquoted: `{0:"10.0.0.1:10911"}`.
pub fn encode_with_bare_keys<T: Serialize>(body: &T) -> Vec<u8> {
    let mut serializer = serde_json::Serializer::with_formatter(Vec::new(), fastjson::BareKeys::default());
    body.serialize(&mut serializer).expect("a body's map keys are strings or integers");
    serializer.into_inner()
}
