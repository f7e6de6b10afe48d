//! The keys that change what the broker does, in the order in which `-p` prints them.

use super::{Key, Status, Upstream};
use crate::config::value::Kind::{
    self, Addresses, Bool, Bytes, Folder, Host, Integer, Ip, Name, OneOf, Opaque,
};
use crate::config::value::{GIB, KIB, MIB};

use crate::config::waits::DELAY_LEVELS;

const JAVA_INT_MAX: i64 = i32::MAX as i64;
const POSITIVE: Kind = Integer(1, JAVA_INT_MAX);
/// `config::retention` brings the value into range, as upstream does.
const ANY: Kind = Integer(i64::MIN, i64::MAX);
/// 0 turns its alert off.
const LIMIT: Kind = Integer(0, i64::MAX);
const TLS_MODE: Kind = OneOf(&["disabled", "permissive", "enforcing"]);
const HOUR_MS: i64 = 3_600_000;
const PORT: Kind = Integer(1, 65535);
/// The VIP port lies two below.
const BROKER_PORT: Kind = Integer(3, 65535);
/// Clients refuse frames over 16 MiB, and headers need room too.
const FRAME_PAYLOAD_MAX: i64 = 15 * MIB;

pub const KEYS: &[Key] = &[
    // Identity
    fixed("brokerClusterName", Name, "DefaultCluster"),
    derived("brokerName", Name),
    fixed("brokerId", Integer(-1, i64::MAX), "0"),
    // Addresses
    derived("bindAddress", Ip).upstream("0.0.0.0"),
    fixed("listenPort", BROKER_PORT, "10911"),
    derived("brokerIP1", Host).upstream("the address of a network interface"),
    derived("advertisedPort", BROKER_PORT).ours(),
    derived("namesrvAddr", Addresses),
    fixed("namesrvBindAddress", Ip, "127.0.0.1").ours(),
    fixed("namesrvListenPort", PORT, "9876").ours(),
    fixed("registerNameServerPeriod", POSITIVE, "30000"),
    // Replicas. `config::replication` checks the texts that the role uses, and brings the numbers into range.
    fixed("brokerRole", OneOf(&["ASYNC_MASTER", "SYNC_MASTER", "SLAVE"]), "ASYNC_MASTER"),
    derived("haListenPort", Integer(0, 65535)),
    derived("brokerIP2", Kind::Words).upstream("the address of a network interface"),
    derived("haMasterAddress", Kind::Words),
    fixed("slaveTimeout", ANY, "3000"),
    fixed("haMaxTimeSlaveNotCatchup", ANY, "1500").upstream("15000"),
    fixed("totalReplicas", POSITIVE, "1"),
    fixed("inSyncReplicas", POSITIVE, "1"),
    fixed("minInSyncReplicas", POSITIVE, "1"),
    fixed("enableAutoInSyncReplicas", Bool, "false"),
    fixed("allAckInSyncStateSet", Bool, "false"),
    fixed("enableDLegerCommitLog", Bool, "false"),
    derived("dLegerGroup", Kind::Words),
    derived("dLegerPeers", Kind::Words),
    derived("dLegerSelfId", Kind::Words),
    derived("preferredLeaderId", Kind::Words),
    fixed("enableControllerMode", Bool, "false"),
    derived("controllerAddr", Kind::Words),
    fixed("controllerHeartBeatTimeoutMills", ANY, "2000").upstream("10000"),
    fixed("brokerElectionPriority", ANY, "2147483647"),
    fixed("asyncLearner", Bool, "false"),
    fixed("brokerHeartbeatInterval", ANY, "1000"),
    fixed("brokerNotActiveTimeoutMillis", ANY, "10000"),
    // Slaves
    fixed("slaveReadEnable", Bool, "false"),
    fixed("accessMessageInMemoryMaxRatio", ANY, "40"),
    fixed("enableSlaveActingMaster", Bool, "false"),
    fixed("enableRemoteEscape", Bool, "false"),
    fixed("skipPreOnline", Bool, "false"),
    // gRPC
    fixed("grpcServerPort", Integer(0, 65535), "8081"),
    fixed("grpcBindAddress", Ip, "127.0.0.1").ours(),
    derived("grpcTlsMode", TLS_MODE).ours(),
    derived("tlsCertPath", Kind::File),
    derived("tlsKeyPath", Kind::File),
    fixed("enableTopicMessageTypeCheck", Bool, "true"),
    fixed("minInvisibleTimeMillsForRecv", Integer(0, 12 * HOUR_MS), "10000"),
    fixed("defaultInvisibleTimeMills", Integer(1000, 12 * HOUR_MS), "60000"),
    // TLS
    fixed("tls.server.mode", TLS_MODE, "permissive"),
    fixed("sslEnabled", Bool, "false").ours(),
    derived("tls.config.file", Kind::File),
    derived("tls.test.mode.enable", Bool),
    derived("tls.server.certPath", Kind::File),
    derived("tls.server.keyPath", Kind::File),
    derived("tls.server.keyPassword", Opaque),
    fixed("tls.server.need.client.auth", OneOf(&["none", "optional", "require"]), "none"),
    derived("tls.server.authClient", Bool).upstream("false"),
    derived("tls.server.trustCertPath", Kind::File),
    derived("tls.enable", Bool).upstream("false"),
    fixed("useTLS", Bool, "false"),
    derived("tls.client.certPath", Kind::File),
    derived("tls.client.keyPath", Kind::File),
    derived("tls.client.keyPassword", Opaque),
    derived("tls.client.authServer", Bool).upstream("false"),
    derived("tls.client.trustCertPath", Kind::File),
    derived("tls.protocols", Kind::Words),
    derived("tls.ciphers", Kind::Words),
    // Access control
    fixed("authenticationEnabled", Bool, "false"),
    fixed("authorizationEnabled", Bool, "false"),
    derived("initAuthenticationUser", Opaque),
    derived("innerClientAuthenticationCredentials", Opaque),
    derived("authenticationWhitelist", Kind::Words),
    derived("authorizationWhitelist", Kind::Words),
    fixed("aclEnable", Bool, "false"),
    derived("plainAclFile", Kind::File).ours(),
    fixed("migrateAuthFromV1Enabled", Bool, "false"),
    // Audit, alerts and HTTP
    fixed("auditEnable", Bool, "false").ours(),
    fixed("auditReserveTime", Kind::Words, "90d").ours(),
    fixed("alertEnable", Bool, "true").ours(),
    fixed("alertWindowSeconds", Integer(1, 86_400), "60").ours(),
    fixed("alertExportMessages", LIMIT, "1000000").ours(),
    fixed("alertExportBytes", Bytes(0, i64::MAX), "1GiB").ours(),
    fixed("alertDenials", LIMIT, "20").ours(),
    fixed("alertTrafficFactor", LIMIT, "10").ours(),
    fixed("alertTrafficRateMin", LIMIT, "1000").ours(),
    fixed("alertDeletions", LIMIT, "10").ours(),
    fixed("alertLagMessages", LIMIT, "100000").ours(),
    fixed("alertDiskPercent", Integer(0, 100), "85").ours(),
    fixed("alertCertificateDays", Integer(0, 3650), "30").ours(),
    derived("alertWebhookUrl", Opaque).ours(),
    derived("alertWebhookTrustCertPath", Kind::File).ours(),
    fixed("metricsPromExporterPort", Integer(0, 65535), "5557"),
    fixed("httpBindAddress", Ip, "127.0.0.1").ours(),
    // Topics and groups
    fixed("brokerPermission", Integer(0, 7), "6"),
    fixed("autoCreateTopicEnable", Bool, "true"),
    fixed("defaultTopicQueueNums", Integer(1, 1024), "8"),
    fixed("autoCreateSubscriptionGroup", Bool, "true"),
    fixed("clusterTopicEnable", Bool, "true"),
    fixed("brokerTopicEnable", Bool, "true"),
    fixed("traceTopicEnable", Bool, "false"),
    fixed("msgTraceTopicName", Name, "RMQ_SYS_TRACE_TOPIC"),
    fixed("traceOn", Bool, "true"),
    fixed("regionId", Name, "DefaultRegion"),
    fixed("storeReplyMessageEnable", Bool, "true"),
    // Storage
    fixed("storePathRootDir", Folder, "~/store"),
    derived("storePathCommitLog", Kind::Folders),
    fixed("storeMsgTrue", Bool, "true").ours(),
    fixed("mappedFileSizeCommitLog", Bytes(MIB, 2 * GIB), "64MiB").upstream("1073741824"),
    fixed("flushDiskType", OneOf(&["SYNC_FLUSH", "ASYNC_FLUSH"]), "SYNC_FLUSH").upstream("ASYNC_FLUSH"),
    fixed("syncFlushTimeout", POSITIVE, "5000"),
    fixed("syncSpacingMicros", Integer(0, 1_000_000), "0").ours(),
    fixed("flushIntervalCommitLog", POSITIVE, "500"),
    derived("maxMessageSize", Bytes(KIB, FRAME_PAYLOAD_MAX)).upstream("4194304"),
    derived("memoryBudget", Bytes(64 * MIB, i64::MAX)).ours(),
    // Retention and disk space
    fixed("fileReservedTime", Integer(0, i64::MAX), "72"),
    fixed("deleteWhen", Kind::Hours, "04"),
    fixed("cleanResourceInterval", ANY, "10000"),
    derived("logFlushInterval", ANY).ours(),
    fixed("messageEraseDelay", Integer(0, i64::MAX), "300000").ours(),
    fixed("sensitivityRetention", Kind::Words, rmq_engine::catalog::Sensitivities::DEFAULT).ours(),
    derived("maskHashKeyFile", Kind::File).ours(),
    derived("storePathArchive", Folder).ours(),
    derived("logRetentionBytes", Bytes(MIB, i64::MAX)).ours(),
    fixed("diskMaxUsedSpaceRatio", ANY, "75"),
    fixed("cleanFileForciblyEnable", Bool, "false").upstream("true"),
    fixed("diskSpaceCleanForciblyRatio", ANY, "85"),
    fixed("diskSpaceWarningLevelRatio", ANY, "100").upstream("90"),
    fixed("diskFreeBytesMin", Bytes(0, i64::MAX), "0").ours(),
    // Timers, retries and transactions
    fixed("messageDelayLevel", Kind::Words, DELAY_LEVELS),
    fixed("timerMaxDelaySec", ANY, "31622400").upstream("259200"),
    fixed("recallMessageEnable", Bool, "true").upstream("false"),
    fixed("rejectTransactionMessage", Bool, "false"),
    fixed("transactionTimeOut", ANY, "6000"),
    fixed("transactionCheckInterval", ANY, "30000"),
    fixed("transactionCheckMax", ANY, "15"),
    // Consumers and connections
    fixed("maxTransferBytesOnMessageInMemory", Bytes(1, FRAME_PAYLOAD_MAX), "262144"),
    fixed("maxTransferCountOnMessageInMemory", POSITIVE, "32"),
    derived("maxTransferBytesOnMessageInDisk", Bytes(1, FRAME_PAYLOAD_MAX)).upstream("65536"),
    derived("maxTransferCountOnMessageInDisk", POSITIVE).upstream("8"),
    fixed("enablePropertyFilter", Bool, "true").upstream("false"),
    fixed("longPollingEnable", Bool, "true"),
    fixed("shortPollingTimeMills", Integer(0, JAVA_INT_MAX), "1000"),
    fixed("notifyConsumerIdsChangedEnable", Bool, "true"),
    fixed("serverChannelMaxIdleTimeSeconds", Integer(0, JAVA_INT_MAX), "120"),
    fixed("channelExpiredTimeout", POSITIVE, "120000"),
    fixed("defaultMessageRequestMode", OneOf(&["PULL", "POP"]), "PULL"),
    fixed("defaultPopShareQueueNum", ANY, "-1"),
];

const fn fixed(name: &'static str, kind: Kind, default: &'static str) -> Key {
    Key { name, kind, status: Status::InEffect { default: Some(default), upstream: Upstream::Same } }
}

/// A key whose default `config::resolve` works out.
const fn derived(name: &'static str, kind: Kind) -> Key {
    Key { name, kind, status: Status::InEffect { default: None, upstream: Upstream::Same } }
}

impl Key {
    const fn upstream(self, default: &'static str) -> Self {
        self.with(Upstream::Differs(default))
    }

    const fn ours(self) -> Self {
        self.with(Upstream::NoSuchKey)
    }

    const fn with(mut self, theirs: Upstream) -> Self {
        if let Status::InEffect { upstream, .. } = &mut self.status {
            *upstream = theirs;
        }
        self
    }
}
