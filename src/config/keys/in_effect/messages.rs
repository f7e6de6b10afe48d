//! How messages are kept and delivered.

use super::*;

sections! {
    "Topics and groups" {
        /// 4 allows reading and 2 writing. As upstream, taking away 2 steers producers off through the
        /// routes, and refuses only sends to ordered topics.
        fixed("brokerPermission", Integer(0, 7), "6"),
        /// A send creates its topic.
        fixed("autoCreateTopicEnable", Bool, "true"),
        /// The most queues that an auto-created topic gets. Clients usually ask for 4.
        fixed("defaultTopicQueueNums", Integer(1, 1024), "8"),
        /// A consumer creates its group.
        fixed("autoCreateSubscriptionGroup", Bool, "true"),
        /// The topic named after the cluster can be read and written.
        fixed("clusterTopicEnable", Bool, "true"),
        /// So can the one named after the broker.
        fixed("brokerTopicEnable", Bool, "true"),
        /// Host the topic to which clients send traces.
        fixed("traceTopicEnable", Bool, "false"),
        /// That topic's name.
        fixed("msgTraceTopicName", Name, "RMQ_SYS_TRACE_TOPIC"),
        /// Given to clients for their traces.
        fixed("traceOn", Bool, "true"),
        /// Given to clients for their traces.
        fixed("regionId", Name, "DefaultRegion"),
        /// A [reply to a request message](compatibility.md#request-reply) is also stored.
        fixed("storeReplyMessageEnable", Bool, "true"),
    }

    "Storage and memory" {
        /// The store's folder.
        fixed("storePathRootDir", Folder, "~/store"),
        /// Folders for the shards' logs: one for each disk. [Shards are spread over
        /// them](storage.md#cores-and-disks).
        derived("storePathCommitLog", Kind::Folders).by_default("under the store's folder"),
        /// False runs [in memory](storage.md#a-store-in-memory): nothing is kept, and no folder is touched.
        fixed("storeMsgTrue", Bool, "true").ours(),
        /// The size of a shard's log segments: at least twice `maxMessageSize`.
        fixed("mappedFileSizeCommitLog", Bytes(MIB, 2 * GIB), "64MiB").upstream("1073741824"),
        /// `SYNC_FLUSH` acknowledges after the sync and survives power loss. `ASYNC_FLUSH` survives `kill
        /// -9`, but power loss takes the unsynced tail.
        fixed("flushDiskType", OneOf(&["SYNC_FLUSH", "ASYNC_FLUSH"]), "SYNC_FLUSH").upstream("ASYNC_FLUSH"),
        /// How long a send waits for its sync before it is answered `FLUSH_DISK_TIMEOUT`.
        fixed("syncFlushTimeout", POSITIVE, "5000"),
        /// The least time between a device's small syncs while several sends wait. [On a throttled
        /// volume](storage.md#sharing-the-disk), try 1000.
        fixed("syncSpacingMicros", Integer(0, 1_000_000), "0").ours(),
        /// How long a core spins before it sleeps. It trades CPU time for latency: with cores of its own, try 200.
        fixed("busyPollMicros", Integer(0, 1_000_000), "0").ours(),
        /// Time between syncs under `ASYNC_FLUSH`.
        fixed("flushIntervalCommitLog", POSITIVE, "500"),
        /// The largest body or batch. Clients refuse frames over 16 MiB.
        derived("maxMessageSize", Bytes(KIB, FRAME_PAYLOAD_MAX)).upstream("4194304")
            .by_default("4 MiB, or half a segment if that is less"),
        /// Memory for caches and buffers.
        derived("memoryBudget", Bytes(64 * MIB, i64::MAX)).ours()
            .by_default("a quarter of `memoryLimit`"),
        /// All that the broker may use. What lies beyond `memoryBudget` sets the [limits on its state](limits.md#a-broker).
        derived("memoryLimit", Bytes(MIB, i64::MAX)).ours()
            .by_default("RAM or the cgroup's limit, whichever is less"),
    }

    /// [Retention](retention.md) explains how these work together. Percentages are of a shard's file system,
    /// as `df` shows them. A percentage or a period outside its range is brought into it, with a warning.
    "Retention and disk space" {
        /// Hours for which messages are kept, unless their topic has its own `reserve.time`.
        fixed("fileReservedTime", Integer(0, i64::MAX), "72"),
        /// The local hours in which older messages are deleted.
        fixed("deleteWhen", Kind::Hours, "04"),
        /// The default of `logFlushInterval`.
        fixed("cleanResourceInterval", ANY, "10000"),
        /// Time between clean-ups: 10 ms to an hour.
        derived("logFlushInterval", ANY).ours().by_default("`cleanResourceInterval`"),
        /// How long a message may stay on the disk, unserved, past its topic's `reserve.time`.
        fixed("messageEraseDelay", Integer(0, i64::MAX), "300000").ours(),
        /// With `false`, [compacted topics](topics.md#compacted-topics) keep every message.
        fixed("enableCompaction", Bool, "true"),
        /// Time between passes of compaction: 10 ms or more.
        fixed("compactionScheduleInternal", ANY, "900000"),
        /// How long a compacted topic serves a tombstone after the values that it deletes.
        fixed("compactionTombstoneTime", Integer(0, i64::MAX), "86400000").ours(),
        /// The levels of [sensitive topics](sensitive-topics.md), each with the time for which its messages
        /// are kept.
        fixed("sensitivityRetention", Kind::Words, rmq_engine::catalog::Sensitivities::DEFAULT).ours(),
        /// A file that holds the key of the masking rule `hash`.
        derived("maskHashKeyFile", Kind::File).ours(),
        /// A folder that takes the messages that age or size removes.
        derived("storePathArchive", Folder).ours(),
        /// The most that all sealed segments and their indexes may take. Past it the oldest go, **expired or
        /// not**.
        derived("logRetentionBytes", Bytes(MIB, i64::MAX)).ours(),
        /// Above this percentage (10 to 100), expired messages are deleted at any hour.
        fixed("diskMaxUsedSpaceRatio", ANY, "75"),
        /// Above `diskSpaceCleanForciblyRatio`, the oldest segments go, **expired or not**.
        fixed("cleanFileForciblyEnable", Bool, "false").upstream("true"),
        /// That percentage (30 to 100).
        fixed("diskSpaceCleanForciblyRatio", ANY, "85"),
        /// Above this percentage (35 to 100), sends are refused.
        fixed("diskSpaceWarningLevelRatio", ANY, "100").upstream("90"),
        /// With less than this free, sends are refused.
        fixed("diskFreeBytesMin", Bytes(0, i64::MAX), "0").ours(),
    }

    /// [These](waiting.md) are on by default. A value outside its range is brought into it, with a warning.
    "Timers, retries and transactions" {
        /// The delay levels, in `s`, `m`, `h` or `d`.
        fixed("messageDelayLevel", Kind::Words, DELAY_LEVELS),
        /// How far ahead a timer may be. The default is 366 days.
        fixed("timerMaxDelaySec", ANY, "31622400").upstream("259200"),
        /// Producers may take timers back.
        fixed("recallMessageEnable", Bool, "true").upstream("false"),
        /// Refuse half messages.
        fixed("rejectTransactionMessage", Bool, "false"),
        /// Time to a transaction's first check; at most a day.
        fixed("transactionTimeOut", ANY, "6000"),
        /// Time between its checks; at most a day.
        fixed("transactionCheckInterval", ANY, "30000"),
        /// Checks before it is rolled back.
        fixed("transactionCheckMax", ANY, "15"),
    }

    "Consumers and connections" {
        /// The most bytes of recent messages that one pull returns.
        fixed("maxTransferBytesOnMessageInMemory", Bytes(1, FRAME_PAYLOAD_MAX), "262144"),
        /// The most recent messages that one pull returns.
        fixed("maxTransferCountOnMessageInMemory", POSITIVE, "32"),
        /// The most bytes that one pull returns from the disk.
        derived("maxTransferBytesOnMessageInDisk", Bytes(1, FRAME_PAYLOAD_MAX)).upstream("65536")
            .by_default("as for memory"),
        /// The most messages that one pull returns from the disk.
        derived("maxTransferCountOnMessageInDisk", POSITIVE).upstream("8").by_default("as for memory"),
        /// Consumers may use [SQL92 filters](filters.md).
        fixed("enablePropertyFilter", Bool, "true").upstream("false"),
        /// An empty pull waits as long as the client asks.
        fixed("longPollingEnable", Bool, "true"),
        /// How long it waits with that switch off.
        fixed("shortPollingTimeMills", Integer(0, JAVA_INT_MAX), "1000"),
        /// Tell a group to rebalance when a member joins or leaves.
        fixed("notifyConsumerIdsChangedEnable", Bool, "true"),
        /// Close a silent connection; 0 means never.
        fixed("serverChannelMaxIdleTimeSeconds", Integer(0, JAVA_INT_MAX), "120"),
        /// Drop a client from its groups after this long without a heartbeat. A [conflict in a
        /// group](operations.md#conflicts-in-a-consumer-group) is logged once it has lasted as long.
        fixed("channelExpiredTimeout", POSITIVE, "120000"),
        /// How a consumer that lets the broker [assign its queues](pop.md#turning-it-on) reads them, unless
        /// its group has a mode for the topic.
        fixed("defaultMessageRequestMode", OneOf(&["PULL", "POP"]), "PULL"),
        /// With that default at `POP`, how many other consumers' queues each one also reads. Below 1, all
        /// read all.
        fixed("defaultPopShareQueueNum", ANY, "-1"),
        /// Messages of a higher [priority](pop.md#priority) are received first. With false, 0 is the most urgent.
        fixed("priorityOrderAsc", Bool, "true"),
        /// The most subscriptions to [lite topics](lite-topics.md), of all clients together.
        fixed("maxLiteSubscriptionCount", Integer(0, JAVA_INT_MAX), "100000"),
        /// A client that has not repeated its subscriptions for this long loses them.
        fixed("liteSubscriptionCheckTimeoutMills", Integer(1000, JAVA_INT_MAX), "180000"),
    }
}
