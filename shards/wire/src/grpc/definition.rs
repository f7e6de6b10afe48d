//! What requests and responses are made of.

/// Declares the values of an enumeration that are used here.
macro_rules! enumerations {
    ($($name:ident { $($variant:ident = $value:literal),+ $(,)? })*) => {
        $(
            #[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
            #[repr(i32)]
            pub enum $name { $($variant = $value),+ }
        )*
    };
}

enumerations! {
    Code {
        Unspecified = 0,
        Ok = 20000,
        MultipleResults = 30000,
        BadRequest = 40000,
        IllegalAccessPoint = 40001,
        IllegalTopic = 40002,
        IllegalConsumerGroup = 40003,
        IllegalMessageTag = 40004,
        IllegalMessageKey = 40005,
        IllegalMessageGroup = 40006,
        IllegalMessagePropertyKey = 40007,
        InvalidTransactionId = 40008,
        IllegalMessageId = 40009,
        IllegalFilterExpression = 40010,
        IllegalInvisibleTime = 40011,
        IllegalDeliveryTime = 40012,
        InvalidReceiptHandle = 40013,
        MessagePropertyConflictWithType = 40014,
        UnrecognizedClientType = 40015,
        MessageCorrupted = 40016,
        ClientIdRequired = 40017,
        IllegalPollingTime = 40018,
        IllegalOffset = 40019,
        IllegalLiteTopic = 40020,
        Unauthorized = 40100,
        Forbidden = 40300,
        MessageNotFound = 40401,
        TopicNotFound = 40402,
        ConsumerGroupNotFound = 40403,
        OffsetNotFound = 40404,
        PayloadTooLarge = 41300,
        MessageBodyTooLarge = 41301,
        MessageBodyEmpty = 41302,
        TooManyRequests = 42900,
        LiteSubscriptionQuotaExceeded = 42902,
        MessagePropertiesTooLarge = 43101,
        InternalServerError = 50001,
        HaNotAvailable = 50002,
        NotImplemented = 50100,
        ProxyTimeout = 50400,
        MasterPersistenceTimeout = 50401,
        SlavePersistenceTimeout = 50402,
        Unsupported = 50500,
    }
    MessageType { Unspecified = 0, Normal = 1, Fifo = 2, Delay = 3, Transaction = 4, Lite = 5, Priority = 6 }
    Encoding { Unspecified = 0, Identity = 1, Gzip = 2 }
    Permission { Unspecified = 0, None = 1, Read = 2, Write = 3, ReadWrite = 4 }
    FilterType { Unspecified = 0, Tag = 1, Sql = 2 }
    ClientType {
        Unspecified = 0,
        Producer = 1,
        PushConsumer = 2,
        SimpleConsumer = 3,
        PullConsumer = 4,
        LitePushConsumer = 5,
        LiteSimpleConsumer = 6,
    }
    LiteAction { PartialAdd = 0, PartialRemove = 1, CompleteAdd = 2, CompleteRemove = 3 }
    Resolution { Unspecified = 0, Commit = 1, Rollback = 2 }
    TransactionSource { Unspecified = 0, Client = 1, ServerCheck = 2 }
    OffsetPolicy { Beginning = 0, End = 1, Timestamp = 2 }
}

messages! {
    /// Both `google.protobuf.Duration` and `Timestamp`.
    #[derive(Copy)]
    Time {
        #[prost(int64, tag = "1")] seconds: i64,
        #[prost(int32, tag = "2")] nanos: i32,
    }
    Status {
        #[prost(enumeration = "Code", tag = "1")] code: i32,
        #[prost(string, tag = "2")] message: String,
    }
    /// A topic or a group. The namespace is only given back.
    Resource {
        #[prost(string, tag = "1")] namespace: String,
        #[prost(string, tag = "2")] name: String,
    }
    FilterExpression {
        #[prost(enumeration = "FilterType", tag = "1")] kind: i32,
        #[prost(string, tag = "2")] expression: String,
    }
    Address {
        #[prost(string, tag = "1")] host: String,
        #[prost(int32, tag = "2")] port: i32,
    }
    Endpoints {
        #[prost(int32, tag = "1")] scheme: i32,
        #[prost(message, repeated, tag = "2")] addresses: Vec<Address>,
    }
    Broker {
        #[prost(string, tag = "1")] name: String,
        #[prost(int32, tag = "2")] id: i32,
        #[prost(message, optional, tag = "3")] endpoints: Option<Endpoints>,
    }
    MessageQueue {
        #[prost(message, optional, tag = "1")] topic: Option<Resource>,
        #[prost(int32, tag = "2")] id: i32,
        #[prost(enumeration = "Permission", tag = "3")] permission: i32,
        #[prost(message, optional, tag = "4")] broker: Option<Broker>,
        #[prost(enumeration = "MessageType", repeated, tag = "5")] accepted_types: Vec<i32>,
    }
    Assignment {
        #[prost(message, optional, tag = "1")] queue: Option<MessageQueue>,
    }
    /// It has one of the two kinds of backoff.
    RetryPolicy {
        #[prost(int32, tag = "1")] max_attempts: i32,
        #[prost(message, optional, tag = "2")] exponential: Option<ExponentialBackoff>,
        #[prost(message, optional, tag = "3")] customized: Option<CustomizedBackoff>,
    }
    ExponentialBackoff {
        #[prost(message, optional, tag = "1")] initial: Option<Time>,
        #[prost(message, optional, tag = "2")] max: Option<Time>,
        #[prost(float, tag = "3")] multiplier: f32,
    }
    CustomizedBackoff {
        #[prost(message, repeated, tag = "1")] next: Vec<Time>,
    }
    /// It has either `publishing` or `subscription`.
    Settings {
        #[prost(enumeration = "ClientType", optional, tag = "1")] client_type: Option<i32>,
        #[prost(message, optional, tag = "2")] access_point: Option<Endpoints>,
        #[prost(message, optional, tag = "3")] backoff_policy: Option<RetryPolicy>,
        #[prost(message, optional, tag = "4")] request_timeout: Option<Time>,
        #[prost(message, optional, tag = "5")] publishing: Option<Publishing>,
        #[prost(message, optional, tag = "6")] subscription: Option<Subscription>,
        #[prost(bytes = "vec", optional, tag = "7")] user_agent: Option<Vec<u8>>,
        #[prost(message, optional, tag = "8")] metric: Option<Metric>,
    }
    Publishing {
        #[prost(message, repeated, tag = "1")] topics: Vec<Resource>,
        #[prost(int32, tag = "2")] max_body_size: i32,
        #[prost(bool, tag = "3")] validate_message_type: bool,
    }
    Subscription {
        #[prost(message, optional, tag = "1")] group: Option<Resource>,
        #[prost(message, repeated, tag = "2")] entries: Vec<SubscriptionEntry>,
        #[prost(bool, optional, tag = "3")] fifo: Option<bool>,
        #[prost(int32, optional, tag = "4")] receive_batch_size: Option<i32>,
        #[prost(message, optional, tag = "5")] long_polling_timeout: Option<Time>,
        #[prost(int32, optional, tag = "6")] lite_quota: Option<i32>,
        #[prost(int32, optional, tag = "7")] lite_topic_bytes_max: Option<i32>,
    }
    /// It has one of these. The policies are 0 for `LAST`, 1 for `MIN` and 2 for `MAX`.
    #[derive(Copy)]
    OffsetOption {
        #[prost(int32, optional, tag = "1")] policy: Option<i32>,
        #[prost(int64, optional, tag = "2")] offset: Option<i64>,
        #[prost(int64, optional, tag = "3")] tail_count: Option<i64>,
        #[prost(int64, optional, tag = "4")] time_ms: Option<i64>,
    }
    SubscriptionEntry {
        #[prost(message, optional, tag = "1")] topic: Option<Resource>,
        #[prost(message, optional, tag = "2")] filter: Option<FilterExpression>,
    }
    Metric {
        #[prost(bool, tag = "1")] on: bool,
    }
}

impl Time {
    pub fn from_millis(millis: i64) -> Self {
        Self { seconds: millis.div_euclid(1000), nanos: millis.rem_euclid(1000) as i32 * 1_000_000 }
    }

    pub fn millis(self) -> i64 {
        self.seconds.saturating_mul(1000).saturating_add((self.nanos / 1_000_000).into())
    }

    /// `None` if it is negative.
    pub fn duration(self) -> Option<std::time::Duration> {
        self.millis().try_into().ok().map(std::time::Duration::from_millis)
    }
}

impl From<std::time::Duration> for Time {
    fn from(duration: std::time::Duration) -> Self {
        Self::from_millis(duration.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl Status {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code: code as i32, message: message.into() }
    }

    pub fn ok() -> Self {
        Self::new(Code::Ok, "")
    }
}
