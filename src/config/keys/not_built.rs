//! Keys of features that are not built yet. A key moves to `in_effect` with its feature.

use super::{Key, Status};
use crate::config::value::Kind::{Bool, Integer, Opaque};

pub fn keys() -> impl Iterator<Item = Key> {
    let by_type = [(SWITCHES, Bool), (NUMBERS, Integer(i64::MIN, i64::MAX)), (TEXTS, Opaque)];
    let by_type =
        by_type.into_iter().flat_map(|(names, kind)| names.split_whitespace().map(move |name| (name, kind)));
    by_type.map(|(name, kind)| Key { name, kind, status: Status::NotBuilt })
}

const SWITCHES: &str = "
    allowRecallWhenBrokerNotWriteable autoDeleteUnusedStats autoMessageVersionOnTopicLen
    clearRetryTopicWhenDeleteTopic coldCtrStrategyEnable coldDataFlowControlEnable coldDataScanEnable
    compatibleWithOldNameSrv disableConsumeIfConsumerReadSlowly duplicationEnable enableBatchPush
    enableBroadcastOffsetStore enableCleanExpiredOffset enableConnectionMetrics
    enableControllerInNamesrv enableCreateSysGroup enableDetailStat enableLagAndDlqMetrics
    enableLmqStats enableMessageStoreMetrics enableMixedMessageType
    enableNetWorkFlowControl enableNotifyAfterPopOrderLockRelease enableNotifyBeforePopCalculateLag
    enablePopBatchAck enablePopMessageThreshold enablePopMetrics enableRegisterProducer
    enableRemotingMetrics enableRequestMetrics enableRetryTopicV2 enableScheduleAsyncDeliver
    enableScheduleMessageStats enableShutdownGracefully enableSkipLongAwaitingAck enableSplitMetadata
    enableStatsMetrics enableTransactionMetrics estimateAccumulation fetchControllerAddrByDnsLookup
    fetchNamesrvAddrByAddressServer fetchNameSrvAddrByDnsLookup filterSupportRetry haFlowControlEnable
    initPopOffsetByCheckMsgInMem isBrokerContainer isInBrokerContainer litePullMessageEnable
    lockInStrictMode messageIndexEnable metricsInDelta offsetCheckInSlave popResponseReturnActualRetryTopic
    readAheadCacheEnable readUnCommitted realTimeNotifyConsumerChange recordGetMessageResult
    rejectPullConsumerEnable retrieveMessageFromPopRetryTopicV1 serverLoadBalancerEnable
    skipWhenCKRePutReachMaxTimes supportActingMaster syncFromLastFile syncMasterFlushOffsetWhenStartup
    tieredStoreCrcCheckEnable tieredStoreDeleteFileEnable tieredStoreGroupCommit timerEnableCheckMetrics
    timerEnableRetryUntilSuccess timerInterceptDelayLevel timerSkipUnknownError timerStopDequeue
    timerStopEnqueue usePIDColdCtrStrategy useServerSideResetOffset useStaticSubscription
    validateSystemTopicWhenUpdateTopic";

const NUMBERS: &str = "
    broadcastOffsetExpireMaxSecond broadcastOffsetExpireSecond cgColdReadThreshold
    cleanOfflineBrokerInterval commitLogRollingInterval commitLogRollingMinimumSize
    consumerFallbehindThreshold defaultQueryMaxNum deleteFileBatchMax disappearTimeAfterStart
    fetchNamesrvAddrInterval filterDataCleanTimeSpan forwardTimeout globalColdReadThreshold
    loadBalancePollNameServerInterval maxBatchDeleteFilesNum maxChecksumRange maxFilterMessageSize
    maxHaTransferByteInSecond maxMsgsNumBatch maxPopPollingSize
    maxStatsIdleTimeInMinutes maxTopicLength metricGrpcExporterIntervalInMills
    metricGrpcExporterTimeOutInMills metricLoggingExporterIntervalInMills
    popFromRetryProbability popInflightMessageThreshold popLongPollingForceNotifyInterval
    popPollingMapExpireTimeSeconds popPollingMapSize popPollingSize popReviveMaxAttemptTimes
    popReviveMaxReturnSizePerRead pullBatchMaxMessageCount readAheadCacheExpireDuration
    readAheadMessageCountThreshold readAheadMessageSizeThreshold replicasPerDiskPartition reviveAckWaitMs
    reviveInterval reviveMaxSlow reviveQueueNum reviveScanTime sampleCountThreshold sampleSteps
    scheduleAsyncDeliverMaxPendingLimit scheduleAsyncDeliverMaxResendNum2Blocked shutdownWaitTimeSeconds
    splitMetadataSize startAcceptSendRequestTimeStamp subscriptionExpiredTimeout tieredStoreCommitLogMaxSize
    tieredStoreConsumeQueueMaxSize tieredStoreDeleteFileInterval tieredStoreFileReservedTime
    tieredStoreGroupCommitCount tieredStoreGroupCommitSize tieredStoreGroupCommitTimeout
    tieredStoreIndexFileMaxHashSlotNum tieredStoreIndexFileMaxIndexNum tieredStoreMaxGroupCommitCount
    tieredStoreMaxPendingLimit timerColdDataCheckIntervalMs timerCongestNumEachSlot timerFlushIntervalMs
    timerMetricSmallThreshold timerPrecisionMs timerProgressLogIntervalMs timerRollWindowSlot
    transactionMetricFlushInterval transactionOpBatchInterval transactionOpMsgMaxSize
    updateNameServerAddrPeriod";

/// Some of these hold credentials.
const TEXTS: &str = "
    brokerConfigPaths clusterName combineAssignOffsetCQType configBlackList configName controllerDLegerGroup
    controllerDLegerPeers controllerDLegerSelfId controllerStorePath logicalDiskSpaceCleanForciblyThreshold
    messageStorePlugIn metricsGrpcExporterHeader metricsGrpcExporterTarget
    objectStoreAccessKey objectStoreBucket objectStoreEndpoint objectStoreSecretKey
    readAheadCacheSizeThresholdRate readOnlyCommitLogStorePaths socksProxyConfig
    tieredBackendServiceProvider tieredMetadataServiceProvider tieredStorageLevel tieredStoreFilePath
    timerCheckMetricsWhen";
