package nemesis;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.impl.CommunicationMode;
import org.apache.rocketmq.client.impl.consumer.PullResultExt;
import org.apache.rocketmq.client.impl.mqclient.DoNothingClientRemotingProcessor;
import org.apache.rocketmq.client.impl.mqclient.MQClientAPIExt;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.filter.ExpressionType;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.sysflag.PullSysFlag;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.protocol.ResponseCode;
import org.apache.rocketmq.remoting.protocol.header.PullMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.QueryConsumerOffsetRequestHeader;
import org.apache.rocketmq.remoting.protocol.route.BrokerData;
import org.apache.rocketmq.remoting.protocol.subscription.SubscriptionGroupConfig;

/** The broker group, through the calls that RocketMQ's consumers and mqadmin are built on. None of them retries. */
final class Group {
    static final String NAME = "broker-a";
    static final String TOPIC = "orders";
    static final int QUEUES = 4;
    static final int TIMEOUT_MILLIS = 1500;
    static final int ROUTE_POLL_MILLIS = 200;
    static final int BATCH = 32;

    /** A name and a password, or nothing unless the servers are secured. */
    static final String[] APPLICATION = keys("APPLICATION_KEYS");

    private static final String CLUSTER = "DefaultCluster";

    final String nameServer;
    final List<String> members;
    final MQClientAPIExt api;
    final MQClientAPIExt admin;

    private volatile String master = "nobody";

    Group(String nameServer, List<String> members) {
        this.nameServer = nameServer;
        this.members = members;
        api = connect(APPLICATION);
        admin = connect(keys("OPERATOR_KEYS"));
    }

    private static String[] keys(String variable) {
        return System.getenv().getOrDefault(variable, ":").split(":");
    }

    static RPCHook signer(String[] keys) {
        return keys.length == 0 ? null : new AclClientRPCHook(new SessionCredentials(keys[0], keys[1]));
    }

    private MQClientAPIExt connect(String[] keys) {
        MQClientAPIExt client = new MQClientAPIExt(
            new ClientConfig(), new NettyClientConfig(), new DoNothingClientRemotingProcessor(null), signer(keys));
        client.updateNameServerAddressList(nameServer);
        client.start();
        return client;
    }

    static MessageQueue queue(int id) {
        return new MessageQueue(TOPIC, NAME, id);
    }

    /** The last master that the route named. */
    String master() {
        return master;
    }

    void pollRoute() throws Exception {
        for (BrokerData brokers : api.getTopicRouteInfoFromNameServer(CLUSTER, TIMEOUT_MILLIS).getBrokerDatas()) {
            master = brokers.getBrokerAddrs().getOrDefault(MixAll.MASTER_ID, master);
        }
    }

    void createTopic(String server, String name, int queues, Map<String, String> attributes) throws Exception {
        TopicConfig config = new TopicConfig(name, queues, queues, 6);
        config.setAttributes(attributes);
        admin.createTopic(server, CLUSTER, config, TIMEOUT_MILLIS);
    }

    void createConsumerGroup(String name, boolean isOrderly, Map<String, String> attributes) throws Exception {
        SubscriptionGroupConfig config = new SubscriptionGroupConfig();
        config.setGroupName(name);
        config.setConsumeMessageOrderly(isOrderly);
        config.setAttributes(attributes);
        admin.createSubscriptionGroup(master, config, TIMEOUT_MILLIS);
    }

    List<MessageExt> pull(String server, String consumerGroup, MessageQueue queue, long offset) throws Exception {
        PullMessageRequestHeader header = new PullMessageRequestHeader();
        header.setConsumerGroup(consumerGroup);
        header.setTopic(queue.getTopic());
        header.setQueueId(queue.getQueueId());
        header.setQueueOffset(offset);
        header.setMaxMsgNums(BATCH);
        header.setSysFlag(PullSysFlag.buildSysFlag(false, false, true, false));
        header.setCommitOffset(0L);
        header.setSuspendTimeoutMillis(0L);
        header.setSubscription("*");
        header.setSubVersion(0L);
        header.setExpressionType(ExpressionType.TAG);
        byte[] records = ((PullResultExt) api.pullMessage(server, header, TIMEOUT_MILLIS, CommunicationMode.SYNC, null))
            .getMessageBinary();
        return records == null ? List.of() : MessageDecoder.decodes(ByteBuffer.wrap(records));
    }

    /** 0 if the group has committed none. */
    long committedOffset(String server, String consumerGroup, int queue) throws Exception {
        QueryConsumerOffsetRequestHeader header = new QueryConsumerOffsetRequestHeader();
        header.setConsumerGroup(consumerGroup);
        header.setTopic(TOPIC);
        header.setQueueId(queue);
        try {
            return api.queryConsumerOffset(server, header, TIMEOUT_MILLIS);
        } catch (MQBrokerException refusal) {
            if (refusal.getResponseCode() == ResponseCode.QUERY_NOT_FOUND) {
                return 0;
            }
            throw refusal;
        }
    }

    /** The first offset that retention has left. */
    long floor(String server, int queue) throws Exception {
        return api.getMinOffset(server, queue(queue), TIMEOUT_MILLIS);
    }

    long end(int queue) throws Exception {
        return api.getMaxOffset(master, queue(queue), TIMEOUT_MILLIS);
    }
}
