//! Request and response codes, under RocketMQ's own names.

/// Declares the constants, and a function that gives a code's name.
macro_rules! named {
    (fn $function:ident; $($(#[$comment:meta])* pub const $name:ident: i32 = $code:literal;)+) => {
        $($(#[$comment])* pub const $name: i32 = $code;)+

        #[inline]
        pub fn $function(code: i32) -> Option<&'static str> {
            match code {
                $($name => Some(stringify!($name)),)+
                _ => None,
            }
        }
    };
}

pub mod request {
    named! {
        fn request_name;
        pub const SEND_MESSAGE: i32 = 10;
        pub const PULL_MESSAGE: i32 = 11;
        pub const QUERY_MESSAGE: i32 = 12;
        pub const QUERY_CONSUMER_OFFSET: i32 = 14;
        pub const UPDATE_CONSUMER_OFFSET: i32 = 15;
        pub const UPDATE_AND_CREATE_TOPIC: i32 = 17;
        pub const UPDATE_AND_CREATE_TOPIC_LIST: i32 = 18;
        pub const GET_ALL_TOPIC_CONFIG: i32 = 21;
        pub const UPDATE_BROKER_CONFIG: i32 = 25;
        pub const GET_BROKER_CONFIG: i32 = 26;
        pub const GET_BROKER_RUNTIME_INFO: i32 = 28;
        pub const SEARCH_OFFSET_BY_TIMESTAMP: i32 = 29;
        pub const GET_MAX_OFFSET: i32 = 30;
        pub const GET_MIN_OFFSET: i32 = 31;
        pub const GET_EARLIEST_MSG_STORETIME: i32 = 32;
        pub const VIEW_MESSAGE_BY_ID: i32 = 33;
        pub const HEART_BEAT: i32 = 34;
        pub const UNREGISTER_CLIENT: i32 = 35;
        pub const CONSUMER_SEND_MSG_BACK: i32 = 36;
        pub const END_TRANSACTION: i32 = 37;
        pub const GET_CONSUMER_LIST_BY_GROUP: i32 = 38;
        pub const CHECK_TRANSACTION_STATE: i32 = 39;
        pub const NOTIFY_CONSUMER_IDS_CHANGED: i32 = 40;
        pub const LOCK_BATCH_MQ: i32 = 41;
        pub const UNLOCK_BATCH_MQ: i32 = 42;
        pub const CHECK_CLIENT_CONFIG: i32 = 46;
        pub const PUT_KV_CONFIG: i32 = 100;
        pub const GET_KV_CONFIG: i32 = 101;
        pub const DELETE_KV_CONFIG: i32 = 102;
        pub const REGISTER_BROKER: i32 = 103;
        pub const UNREGISTER_BROKER: i32 = 104;
        pub const GET_ROUTEINFO_BY_TOPIC: i32 = 105;
        pub const GET_BROKER_CLUSTER_INFO: i32 = 106;
        pub const UPDATE_AND_CREATE_SUBSCRIPTIONGROUP: i32 = 200;
        pub const GET_ALL_SUBSCRIPTIONGROUP_CONFIG: i32 = 201;
        pub const GET_TOPIC_STATS_INFO: i32 = 202;
        pub const GET_CONSUMER_CONNECTION_LIST: i32 = 203;
        pub const GET_PRODUCER_CONNECTION_LIST: i32 = 204;
        pub const WIPE_WRITE_PERM_OF_BROKER: i32 = 205;
        pub const GET_ALL_TOPIC_LIST_FROM_NAMESERVER: i32 = 206;
        pub const DELETE_SUBSCRIPTIONGROUP: i32 = 207;
        pub const GET_CONSUME_STATS: i32 = 208;
        pub const DELETE_TOPIC_IN_BROKER: i32 = 215;
        pub const DELETE_TOPIC_IN_NAMESRV: i32 = 216;
        pub const REGISTER_TOPIC_IN_NAMESRV: i32 = 217;
        pub const GET_KVLIST_BY_NAMESPACE: i32 = 219;
        pub const INVOKE_BROKER_TO_RESET_OFFSET: i32 = 222;
        pub const GET_TOPICS_BY_CLUSTER: i32 = 224;
        pub const UPDATE_AND_CREATE_SUBSCRIPTIONGROUP_LIST: i32 = 225;
        pub const QUERY_TOPIC_CONSUME_BY_WHO: i32 = 300;
        pub const QUERY_CONSUME_TIME_SPAN: i32 = 303;
        pub const GET_SYSTEM_TOPIC_LIST_FROM_NS: i32 = 304;
        pub const GET_SYSTEM_TOPIC_LIST_FROM_BROKER: i32 = 305;
        pub const CLEAN_EXPIRED_CONSUMEQUEUE: i32 = 306;
        pub const GET_CONSUMER_RUNNING_INFO: i32 = 307;
        pub const CONSUME_MESSAGE_DIRECTLY: i32 = 309;
        pub const SEND_MESSAGE_V2: i32 = 310;
        pub const GET_UNIT_TOPIC_LIST: i32 = 311;
        pub const GET_HAS_UNIT_SUB_TOPIC_LIST: i32 = 312;
        pub const GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST: i32 = 313;
        pub const VIEW_BROKER_STATS_DATA: i32 = 315;
        pub const CLEAN_UNUSED_TOPIC: i32 = 316;
        pub const GET_BROKER_CONSUME_STATS: i32 = 317;
        pub const UPDATE_NAMESRV_CONFIG: i32 = 318;
        pub const GET_NAMESRV_CONFIG: i32 = 319;
        pub const SEND_BATCH_MESSAGE: i32 = 320;
        pub const QUERY_CONSUME_QUEUE: i32 = 321;
        pub const QUERY_DATA_VERSION: i32 = 322;
        pub const RESUME_CHECK_HALF_MESSAGE: i32 = 323;
        pub const SEND_REPLY_MESSAGE: i32 = 324;
        pub const SEND_REPLY_MESSAGE_V2: i32 = 325;
        pub const PUSH_REPLY_MESSAGE_TO_CLIENT: i32 = 326;
        pub const ADD_WRITE_PERM_OF_BROKER: i32 = 327;
        pub const GET_ALL_PRODUCER_INFO: i32 = 328;
        pub const DELETE_EXPIRED_COMMITLOG: i32 = 329;
        pub const QUERY_TOPICS_BY_CONSUMER: i32 = 343;
        pub const QUERY_SUBSCRIPTION_BY_CONSUMER: i32 = 345;
        pub const GET_TOPIC_CONFIG: i32 = 351;
        pub const GET_SUBSCRIPTIONGROUP_CONFIG: i32 = 352;
        pub const LITE_PULL_MESSAGE: i32 = 361;
        pub const RECALL_MESSAGE: i32 = 370;
        pub const QUERY_ASSIGNMENT: i32 = 400;
        pub const SET_MESSAGE_REQUEST_MODE: i32 = 401;
        pub const UPDATE_AND_CREATE_STATIC_TOPIC: i32 = 513;
        pub const GET_BROKER_MEMBER_GROUP: i32 = 901;
        pub const ADD_BROKER: i32 = 902;
        pub const REMOVE_BROKER: i32 = 903;
        pub const BROKER_HEARTBEAT: i32 = 904;
        pub const NOTIFY_MIN_BROKER_ID_CHANGE: i32 = 905;
        pub const GET_BROKER_HA_STATUS: i32 = 907;
        pub const GET_BROKER_EPOCH_CACHE: i32 = 1007;
        pub const AUTH_CREATE_USER: i32 = 3001;
        pub const AUTH_UPDATE_USER: i32 = 3002;
        pub const AUTH_DELETE_USER: i32 = 3003;
        pub const AUTH_GET_USER: i32 = 3004;
        pub const AUTH_LIST_USER: i32 = 3005;
        pub const AUTH_CREATE_ACL: i32 = 3006;
        pub const AUTH_UPDATE_ACL: i32 = 3007;
        pub const AUTH_DELETE_ACL: i32 = 3008;
        pub const AUTH_GET_ACL: i32 = 3009;
        pub const AUTH_LIST_ACL: i32 = 3010;
        /// rmq-shard's own: the connection is a follower's, for one of its clients.
        pub const RELAYED_CLIENT: i32 = 7101;
        /// rmq-shard's own: a follower gives its master what consumers have done on it.
        pub const HAND_BACK: i32 = 7102;
        /// rmq-shard's own: a node says whose requests it passes on over this connection.
        pub const STAND_FOR: i32 = 7103;
        /// rmq-shard's own: a proxy asks who a caller is, and whether it has a permission.
        pub const CHECK_CALLER: i32 = 7104;
        /// rmq-shard's own: a follower gives its master records for the audit trail.
        pub const APPEND_AUDIT: i32 = 7110;
        /// rmq-shard's own: sets or lifts limits of one user, topic or group.
        pub const UPDATE_QUOTA: i32 = 7201;
        pub const LIST_QUOTAS: i32 = 7202;
        /// rmq-shard's own: gives a group its oldest dead letters again.
        pub const REDRIVE_DEAD_LETTERS: i32 = 7301;
        /// rmq-shard's own: a proxy changes a client's subscriptions to lite topics, receives from them, and waits for them.
        pub const SYNC_LITE_TOPICS: i32 = 7501;
        pub const POP_LITE_TOPICS: i32 = 7502;
        pub const AWAIT_LITE_TOPICS: i32 = 7503;
        pub const POP_MESSAGE: i32 = 200_050;
        pub const ACK_MESSAGE: i32 = 200_051;
        pub const PEEK_MESSAGE: i32 = 200_052;
        pub const CHANGE_MESSAGE_INVISIBLETIME: i32 = 200_053;
        pub const NOTIFICATION: i32 = 200_054;
        pub const POLLING_INFO: i32 = 200_055;
        pub const GET_BROKER_LITE_INFO: i32 = 200_074;
        pub const GET_PARENT_TOPIC_INFO: i32 = 200_075;
        pub const GET_LITE_TOPIC_INFO: i32 = 200_076;
        pub const GET_LITE_CLIENT_INFO: i32 = 200_077;
        pub const GET_LITE_GROUP_INFO: i32 = 200_078;
        pub const TRIGGER_LITE_DISPATCH: i32 = 200_079;
        pub const BATCH_ACK_MESSAGE: i32 = 200_151;
    }

    /// A binary header has room for only the low 16 bits of a code, which still tell POP's apart.
    pub fn widened(code: i32, encoding: crate::frame::Encoding) -> i32 {
        let wide = code.wrapping_add(POP_MESSAGE & !0xFFFF);
        let is_cut = encoding == crate::frame::Encoding::Binary
            && matches!(wide, POP_MESSAGE..=POLLING_INFO | GET_BROKER_LITE_INFO..=TRIGGER_LITE_DISPATCH | BATCH_ACK_MESSAGE);
        if is_cut { wide } else { code }
    }
}

pub mod response {
    named! {
        fn response_name;
        pub const SUCCESS: i32 = 0;
        pub const SYSTEM_ERROR: i32 = 1;
        pub const SYSTEM_BUSY: i32 = 2;
        pub const REQUEST_CODE_NOT_SUPPORTED: i32 = 3;
        pub const FLUSH_DISK_TIMEOUT: i32 = 10;
        pub const SLAVE_NOT_AVAILABLE: i32 = 11;
        pub const FLUSH_SLAVE_TIMEOUT: i32 = 12;
        pub const MESSAGE_ILLEGAL: i32 = 13;
        pub const SERVICE_NOT_AVAILABLE: i32 = 14;
        pub const VERSION_NOT_SUPPORTED: i32 = 15;
        pub const NO_PERMISSION: i32 = 16;
        pub const TOPIC_NOT_EXIST: i32 = 17;
        pub const PULL_NOT_FOUND: i32 = 19;
        pub const PULL_RETRY_IMMEDIATELY: i32 = 20;
        pub const PULL_OFFSET_MOVED: i32 = 21;
        pub const QUERY_NOT_FOUND: i32 = 22;
        pub const SUBSCRIPTION_PARSE_FAILED: i32 = 23;
        pub const SUBSCRIPTION_NOT_EXIST: i32 = 24;
        pub const SUBSCRIPTION_NOT_LATEST: i32 = 25;
        pub const SUBSCRIPTION_GROUP_NOT_EXIST: i32 = 26;
        pub const INVALID_PARAMETER: i32 = 29;
        pub const CONSUMER_NOT_ONLINE: i32 = 206;
        pub const CONSUME_MSG_TIMEOUT: i32 = 207;
        pub const NO_MESSAGE: i32 = 208;
        pub const POLLING_FULL: i32 = 209;
        pub const POLLING_TIMEOUT: i32 = 210;
        pub const BROKER_NOT_EXIST: i32 = 211;
        pub const FLOW_CONTROL: i32 = 215;
        pub const NOT_LEADER_FOR_QUEUE: i32 = 501;
        pub const ILLEGAL_OPERATION: i32 = 604;
        pub const LITE_SUBSCRIPTION_QUOTA_EXCEEDED: i32 = 2018;
    }
}
