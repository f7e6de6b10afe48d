//! Keys that tune the JVM, Netty, or a mechanism of upstream's that has no counterpart here.

use super::{Key, Status};
use crate::config::value::Kind;

pub fn keys() -> impl Iterator<Item = Key> {
    NAMES.split_whitespace().chain(ACCESS_NAMES.split_whitespace()).map(|name| Key {
        name,
        kind: Kind::Opaque,
        status: Status::Tuning,
    })
}

const NAMES: &str = "
    abortFile accessMessageInMemoryHotRatio accountStatsEnable enableLmq enableMultiDispatch maxLmqConsumeQueueNum
    accountStatsPrintZeroValues ackMessageThreadPoolNums ackThreadPoolQueueCapacity
    adminBrokerThreadPoolNums adminBrokerThreadPoolQueueCapacity appendAckAsync appendCkAsync
    asyncSendEnable batchDispatchRequestThreadPoolNums bitMapLengthConsumeQueueExt
    bottomMostCompressionTypeForConsumeQueueStore brokerConfigPath brokerFastFailureEnable
    channelNotActiveInterval checkCRCOnRecover checkSyncStateSetPeriod checkTransactionMessageEnable
    cleanRocksDBDirtyCQIntervalMin cleanSwapedMapInterval clientAsyncSemaphoreValue
    clientCallbackExecutorThreads clientChannelMaxIdleTimeSeconds clientCloseSocketIfTimeout
    clientManagerThreadPoolQueueCapacity clientManageThreadPoolNums clientOnewaySemaphoreValue
    clientPooledByteBufAllocatorEnable clientSocketRcvBufSize clientSocketSndBufSize clientWorkerThreads
    combineCQEnableCheckSelf combineCQLoadingCQTypes combineCQMaxExtraSearchCommitLogFiles
    combineCQPreferCQType commercialBaseCount commercialSizePerMsg commitCommitLogLeastPages
    commitCommitLogThoroughInterval commitIntervalCommitLog commitLogForceSwapMapInterval
    commitLogSwapMapInterval commitLogSwapMapReserveFileNum
    compactionCqMappedFileSize compactionMappedFileSize compactionThreadNum compressedRegister
    maxOffsetMapSize
    configManagerVersion connectTimeoutMillis consumerManagerThreadPoolQueueCapacity
    consumerManageThreadPoolNums consumerOffsetUpdateVersionStep correctLogicMinOffsetForceInterval
    correctLogicMinOffsetSleepInterval dataReadAheadEnable debugLockEnable delayOffsetUpdateVersionStep
    deleteCommitLogFilesInterval deleteConsumeQueueFilesInterval destroyMapedFileIntervalForcibly
    disableCallbackExecutor disableNettyWorkerGroup diskFallRecorded dispatchCqCacheNum dispatchCqThreads
    dispatchFromSenderThread enableAcceleratedRecovery enableAsyncReput enableBuildConsumeQueueConcurrently
    enableCalcFilterBitMap enableConsumeQueueExt enabledAppendPropCRC enableFastChannelEventProcess
    enableLogConsumeQueueRepeatedlyBuildWhenRecover enablePopBufferMerge enablePopLog
    enableReconnectForGoAway enableRocksDBLog enableRunningFlagsInFlush enableSingleTopicRegister
    enableSplitRegistration endTransactionPoolQueueCapacity endTransactionThreadPoolNums
    expectConsumerNumUseFilter fastFailIfNoBufferInStorePool filterServerNums flushCommitLogLeastPages
    flushCommitLogThoroughInterval flushCommitLogTimed flushConsumeQueueLeastPages
    flushConsumeQueueThoroughInterval flushConsumerOffsetHistoryInterval flushConsumerOffsetInterval
    flushDelayOffsetInterval flushIntervalConsumeQueue flushLeastPagesWhenWarmMapedFile forceRegister
    forceVerifyPropCRC haHousekeepingInterval haMaxGapNotInSync haSendHeartbeatInterval haTransferBatchSize
    heartbeatThreadPoolNums heartbeatThreadPoolQueueCapacity highSpeedMode isolateLogEnable
    isScanAvailableNameSrv litePullMessageThreadPoolNums litePullThreadPoolQueueCapacity
    loadBalanceProcessorThreadPoolNums loadBalanceThreadPoolQueueCapacity logicQueueForceSwapMapInterval
    logicQueueSwapMapInterval logicQueueSwapMapReserveFileNum mapedFileSizeCommitLog
    mapedFileSizeConsumeQueue mappedFileSizeConsumeQueue mappedFileSizeConsumeQueueExt
    mappedFileSizeTimerLog mappedFileSwapEnable mapperFileSizeBatchConsumeQueue maxAsyncPutMessageRequests
    maxConsumeQueueScan maxErrorRateOfBloomFilter maxHashSlotNum maxIndexNum maxReconnectIntervalTimeSeconds
    maxRecoveryCommitlogFiles maxSlaveResendLength memTableFlushIntervalMs messageIndexSafe
    osPageCacheBusyTimeOutMills popCkMaxBufferSize popCkOffsetMaxQueueSize popCkStayBufferTime
    popCkStayBufferTimeOut popConsumerFSServiceInit popConsumerKVServiceEnable popConsumerKVServiceInit
    popConsumerKVServiceLog printChannelGroups printChannelGroupsMinNum processReplyMessageThreadPoolNums
    pullMessageThreadPoolNums pullThreadPoolQueueCapacity putConsumeQueueDataByFileChannel
    putMessageFutureThreadPoolNums putMessageTimeout putMsgIndexHightWater putThreadPoolQueueCapacity
    queryMessageThreadPoolNums queryThreadPoolQueueCapacity realTimePersistRocksDBConfig
    recheckReputOffsetFromCq recoverConcurrently recoverThreadPoolNums redeleteHangedFileInterval
    registerBrokerTimeoutMills replyThreadPoolQueueCapacity rocketmqHome rocksdbCompressionType
    rocksdbCQDoubleWriteEnable rocksdbFlushWalFrequency rocksdbWalFileRollingThreshold
    searchBcqByCacheEnable sendHeartbeatTimeoutMillis sendMessageThreadPoolNums sendThreadPoolQueueCapacity
    serverAsyncSemaphoreValue serverCallbackExecutorThreads serverNettyWorkerGroupEnable
    serverOnewaySemaphoreValue serverPooledByteBufAllocatorEnable serverSelectorThreads serverSocketBacklog
    serverSocketRcvBufSize serverSocketSndBufSize serverWorkerThreads spinLockCollisionRetreatOptimalDegree
    splitRegistrationSize statRocksDBCQIntervalSec storeCheckpoint storePathBrokerIdentity
    storePathConsumeQueue storePathDLedgerCommitLog storePathEpochFile storePathIndex storeType
    syncBrokerMemberGroupPeriod syncBrokerMetadataPeriod syncControllerMetadataPeriod timerEnableDisruptor
    timerGetMessageThreadNum timerPutMessageThreadNum timerWarmEnable timerWheelEnable topicQueueLockNum
    transferMsgByHeap
    transientStorePoolEnable transientStorePoolSize travelCqFileNumWhenGetMessage useABSLock
    useEpollNativeSelector useReentrantLockWhenPutMessage waitTimeMillsInAckQueue
    waitTimeMillsInAdminBrokerQueue waitTimeMillsInHeartbeatQueue waitTimeMillsInLitePullQueue
    waitTimeMillsInPullQueue waitTimeMillsInSendQueue waitTimeMillsInTransactionQueue
    wakeCommitWhenPutMessage wakeFlushWhenPutMessage warmMapedFileEnable writeBufferHighWaterMark
    writeBufferLowWaterMark writeWithoutMmap";

/// Upstream's caches of users and rules, and the Java classes that keep and check them.
const ACCESS_NAMES: &str = "
    aclCacheExpiredSecond aclCacheMaxNum aclCacheRefreshSecond authConfigPath authenticationMetadataProvider
    authenticationProvider authenticationStrategy authorizationMetadataProvider authorizationProvider
    authorizationStrategy statefulAuthenticationCacheExpiredSecond statefulAuthenticationCacheMaxNum
    statefulAuthorizationCacheExpiredSecond statefulAuthorizationCacheMaxNum userCacheExpiredSecond
    userCacheMaxNum userCacheRefreshSecond";
