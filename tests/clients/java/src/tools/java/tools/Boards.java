package tools;

import java.util.Map;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** The calls that rocketmq-dashboard and rocketmq-exporter make to the admin library, and what they read. */
final class Boards {
    private static final long TIMEOUT_MS = 30_000;
    /** The exporter drops all of a broker's figures if one of these is missing, or is not a number of its kind. */
    private static final String WHOLE = "msgPutTotalTodayNow msgPutTotalTodayMorning msgPutTotalYesterdayMorning "
        + "msgGetTotalTodayNow msgGetTotalTodayMorning msgGetTotalYesterdayMorning bootTimestamp brokerVersion "
        + "sendThreadPoolQueueSize sendThreadPoolQueueCapacity sendThreadPoolQueueHeadWaitTimeMills "
        + "pullThreadPoolQueueSize pullThreadPoolQueueCapacity pullThreadPoolQueueHeadWaitTimeMills "
        + "queryThreadPoolQueueSize queryThreadPoolQueueCapacity queryThreadPoolQueueHeadWaitTimeMills "
        + "commitLogMinOffset commitLogMaxOffset dispatchMaxBuffer dispatchBehindBytes pageCacheLockTimeMills "
        + "getMessageEntireTimeMax putMessageEntireTimeMax putMessageTimesTotal putMessageSizeTotal "
        + "startAcceptSendRequestTimeStamp earliestMessageTimeStamp remainTransientStoreBufferNumbs";
    private static final String FRACTIONAL = "commitLogDiskRatio consumeQueueDiskRatio putMessageAverageSize "
        + "putTps getMissTps getFoundTps getTotalTps getTransferredTps remainHowManyDataToFlush";

    private Boards() {
    }

    /** The group must have a consumer that runs. */
    static void look(String topic, String group) throws Exception {
        DefaultMQAdminExt admin = new DefaultMQAdminExt(TIMEOUT_MS);
        admin.setInstanceName("boards");
        admin.start();
        try {
            var brokers = admin.examineBrokerClusterInfo().getBrokerAddrTable();
            String broker = brokers.values().iterator().next().getBrokerAddrs().get(0L);
            show("listed", admin.fetchAllTopicList().getTopicList().contains(topic));
            show("routed", admin.examineTopicRouteInfo(topic).getQueueDatas().get(0).getReadQueueNums());
            show("configured", admin.examineTopicConfig(broker, topic).getWriteQueueNums());
            show("topics", admin.getAllTopicConfig(broker, TIMEOUT_MS).getTopicConfigTable().containsKey(topic));
            var groups = admin.getAllSubscriptionGroup(broker, TIMEOUT_MS).getSubscriptionGroupTable();
            show("groups", groups.containsKey(group));
            show("retries", admin.examineSubscriptionGroupConfig(broker, group).getRetryQueueNums());
            var offsets = admin.examineTopicStats(topic).getOffsetTable().values();
            show("stored", offsets.stream().mapToLong(it -> it.getMaxOffset()).sum());
            show("readers", admin.queryTopicConsumeByWho(topic).getGroupList());
            show("behind", admin.examineConsumeStats(group, topic).computeTotalDiff());
            var connections = admin.examineConsumerConnectionInfo(group).getConnectionSet();
            String client = connections.iterator().next().getClientId();
            show("subscribed", admin.getConsumerRunningInfo(group, client, false).getSubscriptionSet().size());
            show("producers", admin.getAllProducerInfo(broker).getData().containsKey("CLIENT_INNER_PRODUCER"));
            show("flush", admin.getBrokerConfig(broker).getProperty("flushDiskType"));
            var found = admin.queryMessage(topic, "key1", 32, 0, Long.MAX_VALUE).getMessageList();
            show("tracked", admin.messageTrackDetail(found.get(0)).get(0).getTrackType());
            String names = "TOPIC_PUT_NUMS TOPIC_PUT_SIZE GROUP_GET_NUMS GROUP_GET_SIZE SNDBCK_PUT_NUMS";
            for (String name : names.split(" ")) {
                String key = name.startsWith("TOPIC") ? topic : topic + "@" + group;
                show(name, admin.viewBrokerStatsData(broker, name, key).getStatsDay().getSum());
            }
            for (String name : "BROKER_PUT_NUMS BROKER_GET_NUMS".split(" ")) {
                show(name, admin.viewBrokerStatsData(broker, name, "DefaultCluster").getStatsDay().getSum());
            }
            readStatus(admin.fetchBrokerRuntimeStats(broker).getTable());
        } finally {
            admin.shutdown();
        }
    }

    private static void readStatus(Map<String, String> status) {
        for (String key : WHOLE.split(" ")) {
            show(key, Long.parseLong(status.getOrDefault(key, key)));
        }
        for (String key : FRACTIONAL.split(" ")) {
            show(key, Double.parseDouble(status.getOrDefault(key, key).split(" ")[0]));
        }
        String[] words = status.get("commitLogDirCapacity").split(" ");
        boolean hasSizes = Double.parseDouble(words[2]) > 0 && Double.parseDouble(words[6]) > 0;
        show("capacity", hasSizes && words[7].endsWith("B."));
        int sends = 0;
        for (String bucket : status.get("putMessageDistributeTime").split(" ")) {
            sends += Integer.parseInt(bucket.split(":")[1]);
        }
        show("timed", sends);
    }

    private static void show(String name, Object value) {
        System.out.println(name + "=" + value);
    }
}
