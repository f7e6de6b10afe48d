//! Requests and responses. Every response has its status as field 1, so [`StatusResponse`] can refuse any call.

use super::{
    Assignment, ClientType, Endpoints, FilterExpression, LiteAction, MessageQueue, OffsetOption,
    OffsetPolicy, Resolution, Resource, Settings, Status, Time, TransactionSource,
};

messages! {
    StatusResponse {
        #[prost(message, optional, tag = "1")] status: Option<Status>,
    }
    /// Answers `ChangeInvisibleDuration` with a receipt handle, and `RecallMessage` with a message id.
    TextResponse {
        #[prost(message, optional, tag = "1")] status: Option<Status>,
        #[prost(string, tag = "2")] text: String,
    }
    /// Answers `GetOffset` and `QueryOffset`.
    OffsetResponse {
        #[prost(message, optional, tag = "1")] status: Option<Status>,
        #[prost(int64, tag = "2")] offset: i64,
    }

    QueryRouteRequest {
        #[prost(message, optional, tag = "1")] topic: Option<Resource>,
        #[prost(message, optional, tag = "2")] endpoints: Option<Endpoints>,
    }
    QueryRouteResponse {
        #[prost(message, optional, tag = "1")] status: Option<Status>,
        #[prost(message, repeated, tag = "2")] queues: Vec<MessageQueue>,
    }
    QueryAssignmentRequest {
        #[prost(message, optional, tag = "1")] topic: Option<Resource>,
        #[prost(message, optional, tag = "2")] group: Option<Resource>,
        #[prost(message, optional, tag = "3")] endpoints: Option<Endpoints>,
    }
    QueryAssignmentResponse {
        #[prost(message, optional, tag = "1")] status: Option<Status>,
        #[prost(message, repeated, tag = "2")] assignments: Vec<Assignment>,
    }

    HeartbeatRequest {
        #[prost(message, optional, tag = "1")] group: Option<Resource>,
        #[prost(enumeration = "ClientType", tag = "2")] client_type: i32,
    }
    NotifyClientTerminationRequest {
        #[prost(message, optional, tag = "1")] group: Option<Resource>,
    }
    TelemetryCommand {
        #[prost(message, optional, tag = "1")] status: Option<Status>,
        #[prost(message, optional, tag = "2")] settings: Option<Settings>,
        #[prost(message, optional, tag = "9")] unsubscribe: Option<UnsubscribeLiteCommand>,
    }
    UnsubscribeLiteCommand {
        #[prost(string, tag = "1")] lite_topic: String,
    }
    SyncLiteSubscriptionRequest {
        #[prost(enumeration = "LiteAction", tag = "1")] action: i32,
        #[prost(message, optional, tag = "2")] topic: Option<Resource>,
        #[prost(message, optional, tag = "3")] group: Option<Resource>,
        #[prost(string, repeated, tag = "4")] lite_topics: Vec<String>,
        #[prost(message, optional, tag = "6")] offset: Option<OffsetOption>,
    }

    SendMessageResponse {
        #[prost(message, optional, tag = "1")] status: Option<Status>,
        #[prost(message, repeated, tag = "2")] entries: Vec<SendResultEntry>,
    }
    SendResultEntry {
        #[prost(message, optional, tag = "1")] status: Option<Status>,
        #[prost(string, tag = "2")] message_id: String,
        #[prost(string, tag = "3")] transaction_id: String,
        #[prost(int64, tag = "4")] offset: i64,
        #[prost(string, tag = "5")] recall_handle: String,
    }
    EndTransactionRequest {
        #[prost(message, optional, tag = "1")] topic: Option<Resource>,
        #[prost(string, tag = "2")] message_id: String,
        #[prost(string, tag = "3")] transaction_id: String,
        #[prost(enumeration = "Resolution", tag = "4")] resolution: i32,
        #[prost(enumeration = "TransactionSource", tag = "5")] source: i32,
    }
    RecallMessageRequest {
        #[prost(message, optional, tag = "1")] topic: Option<Resource>,
        #[prost(string, tag = "2")] recall_handle: String,
    }

    ReceiveMessageRequest {
        #[prost(message, optional, tag = "1")] group: Option<Resource>,
        #[prost(message, optional, tag = "2")] queue: Option<MessageQueue>,
        #[prost(message, optional, tag = "3")] filter: Option<FilterExpression>,
        #[prost(int32, tag = "4")] batch_size: i32,
        #[prost(message, optional, tag = "5")] invisible_duration: Option<Time>,
        #[prost(bool, tag = "6")] auto_renew: bool,
        #[prost(message, optional, tag = "7")] long_polling_timeout: Option<Time>,
        #[prost(string, tag = "8")] attempt_id: String,
    }
    /// Follows the messages of a receive.
    ReceiveEnd {
        #[prost(message, optional, tag = "3")] delivered_at: Option<Time>,
    }
    AckMessageRequest {
        #[prost(message, optional, tag = "1")] group: Option<Resource>,
        #[prost(message, optional, tag = "2")] topic: Option<Resource>,
        #[prost(message, repeated, tag = "3")] entries: Vec<AckMessageEntry>,
    }
    AckMessageEntry {
        #[prost(string, tag = "1")] message_id: String,
        #[prost(string, tag = "2")] receipt_handle: String,
    }
    AckMessageResponse {
        #[prost(message, optional, tag = "1")] status: Option<Status>,
        #[prost(message, repeated, tag = "2")] entries: Vec<AckMessageResultEntry>,
    }
    AckMessageResultEntry {
        #[prost(string, tag = "1")] message_id: String,
        #[prost(string, tag = "2")] receipt_handle: String,
        #[prost(message, optional, tag = "3")] status: Option<Status>,
    }
    ChangeInvisibleDurationRequest {
        #[prost(message, optional, tag = "1")] group: Option<Resource>,
        #[prost(message, optional, tag = "2")] topic: Option<Resource>,
        #[prost(string, tag = "3")] receipt_handle: String,
        #[prost(message, optional, tag = "4")] invisible_duration: Option<Time>,
        #[prost(bool, tag = "7")] suspend: bool,
    }
    ForwardToDeadLettersRequest {
        #[prost(message, optional, tag = "1")] group: Option<Resource>,
        #[prost(message, optional, tag = "2")] topic: Option<Resource>,
        #[prost(string, tag = "3")] receipt_handle: String,
    }

    PullMessageRequest {
        #[prost(message, optional, tag = "1")] group: Option<Resource>,
        #[prost(message, optional, tag = "2")] queue: Option<MessageQueue>,
        #[prost(int64, tag = "3")] offset: i64,
        #[prost(int32, tag = "4")] batch_size: i32,
        #[prost(message, optional, tag = "5")] filter: Option<FilterExpression>,
        #[prost(message, optional, tag = "6")] long_polling_timeout: Option<Time>,
    }
    /// Follows the messages of a pull.
    PullEnd {
        #[prost(int64, optional, tag = "3")] next_offset: Option<i64>,
    }
    /// For `UpdateOffset` and, without the offset, `GetOffset`.
    GroupOffsetRequest {
        #[prost(message, optional, tag = "1")] group: Option<Resource>,
        #[prost(message, optional, tag = "2")] queue: Option<MessageQueue>,
        #[prost(int64, tag = "3")] offset: i64,
    }
    QueryOffsetRequest {
        #[prost(message, optional, tag = "1")] queue: Option<MessageQueue>,
        #[prost(enumeration = "OffsetPolicy", tag = "2")] policy: i32,
        #[prost(message, optional, tag = "3")] timestamp: Option<Time>,
    }
}

impl From<Status> for StatusResponse {
    fn from(status: Status) -> Self {
        Self { status: Some(status) }
    }
}
