package scenarios;

import java.lang.reflect.Method;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.common.message.MessageQueue;

/** A cluster of the groups {@code broker-a} and {@code broker-b}, and its name server. */
final class Clusters {
    private static final int TIMEOUT = Stage.TIMEOUT_MILLIS;

    private Clusters() {
    }

    static void messagesFlowThroughBothGroups(Stage stage) throws Exception {
        List<MessageQueue> queues = createOnBoth(stage);
        List<String> bodies = stage.send("spread", 12, queues);
        PushConsumers.consume(stage.pushConsumer("*")).awaitExactly(bodies);
    }

    /** With the calls that mqadmin makes. */
    static void theNameServerIsAdministered(Stage stage) throws Exception {
        MQClientAPIImpl api = stage.api();
        createOnBoth(stage);
        Check.equal("groups", Set.of("broker-a", "broker-b"),
            api.getBrokerClusterInfo(TIMEOUT).getClusterAddrTable().get(Stage.CLUSTER));
        Check.that(api.getTopicListFromNameServer(TIMEOUT).getTopicList().contains(stage.topic), "it is listed");
        Check.that(api.getTopicsByCluster(Stage.CLUSTER, TIMEOUT).getTopicList().contains(stage.topic),
            "it is listed in its cluster");
        Check.equal("unit topics", Set.of(), api.getUnitTopicList(true, TIMEOUT).getTopicList());

        api.putKVConfigValue("space", stage.group, "a \"value\"", TIMEOUT);
        Check.equal("the value", "a \"value\"", api.getKVConfigValue("space", stage.group, TIMEOUT));
        Check.equal("the namespace", Map.of(stage.group, "a \"value\""),
            api.getKVListByNamespace("space", TIMEOUT).getTable());
        api.deleteKVConfigValue("space", stage.group, TIMEOUT);
        Check.fails(MQClientException.class, "", () -> api.getKVConfigValue("space", stage.group, TIMEOUT));

        Check.that(api.wipeWritePermOfBroker(stage.nameServer, "broker-b", TIMEOUT) > 0, "topics were wiped");
        Check.equal("writable queues", 2, stage.admin().fetchPublishMessageQueues(stage.topic).size());
        Check.that(api.addWritePermOfBroker(stage.nameServer, "broker-b", TIMEOUT) > 0, "topics were restored");
        Check.equal("writable queues", 4, stage.admin().fetchPublishMessageQueues(stage.topic).size());

        Properties update = new Properties();
        update.setProperty("orderMessageEnable", "true");
        List<String> servers = List.of(stage.nameServer);
        api.updateNameServerConfig(update, servers, TIMEOUT);
        Check.equal("the setting", "true",
            api.getNameServerConfig(servers, TIMEOUT).get(stage.nameServer).getProperty("orderMessageEnable"));
        api.putKVConfigValue("ORDER_TOPIC_CONFIG", stage.topic, "broker-a:1", TIMEOUT);
        Check.equal("ordered queues", 1, stage.admin().fetchPublishMessageQueues(stage.topic).size());
    }

    /** The stage's broker is a container. These calls, which version 4 lacks, are found by name. */
    static void brokersAreAddedAndRemoved(Stage stage) throws Exception {
        MQClientAPIImpl api = stage.api();
        Method add = MQClientAPIImpl.class.getMethod("addBroker", String.class, String.class, long.class);
        Method remove = MQClientAPIImpl.class
            .getMethod("removeBroker", String.class, String.class, String.class, long.class, long.class);
        add.invoke(api, stage.broker, "broker-a.conf", TIMEOUT);
        add.invoke(api, stage.broker, "broker-b.conf", TIMEOUT);
        Check.eventually("groups", 2, () -> api.getBrokerClusterInfo(TIMEOUT).getBrokerAddrTable().size());
        messagesFlowThroughBothGroups(stage);
        remove.invoke(api, stage.broker, Stage.CLUSTER, "broker-a", 0, TIMEOUT);
        Check.eventually("queues left", 2, () -> stage.awaitRoute(stage.topic).size());
        Check.equal("brokers left", Stage.CLUSTER + ":broker-b:0",
            api.getBrokerConfig(stage.broker, TIMEOUT).getProperty("runningBrokers"));
    }

    private static List<MessageQueue> createOnBoth(Stage stage) throws Exception {
        stage.admin().createTopic(Stage.CLUSTER, stage.topic, 2);
        Check.eventually("queues of the new topic", 4, () -> stage.awaitRoute(stage.topic).size());
        return stage.awaitRoute(stage.topic);
    }
}
