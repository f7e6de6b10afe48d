package scenarios;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.remoting.exception.RemotingException;
import org.apache.rocketmq.remoting.protocol.body.BrokerReplicasInfo.ReplicaIdentity;
import org.apache.rocketmq.remoting.protocol.body.BrokerReplicasInfo.ReplicasInfo;

/** The calls of mqadmin's controller commands, on a group of three. The stage's broker is any of its controllers. */
final class Controllers {
    private static final String GROUP = "broker-a";
    private static final int MEMBERS = 3;
    private static final int SENDS_PER_MASTER = 50;
    private static final int ROUTE_POLL_MILLIS = 200;
    private static final int RETRY_MILLIS = 50;

    private Controllers() {
    }

    static void theControllerIsAdministered(Stage stage) throws Exception {
        MQClientAPIImpl api = stage.api();
        var metadata = api.getControllerMetaData(stage.broker);
        String active = metadata.getControllerLeaderAddress();
        Check.that(metadata.getPeers().contains(metadata.getControllerLeaderId() + ":" + active), "a peer leads");
        Check.that(api.getControllerMetaData(active).isLeader(), "the active controller says so");

        ReplicasInfo state = state(stage);
        Check.equal("members in sync", MEMBERS, state.getInSyncReplicas().size());
        Check.that(state.getInSyncReplicas().stream().allMatch(ReplicaIdentity::getAlive), "all are alive");
        Check.fails(MQBrokerException.class, "CODE: 2011",
            () -> api.electMaster(stage.broker, Stage.CLUSTER, GROUP, state.getMasterBrokerId()));
        Check.fails(MQBrokerException.class, "CODE: 2009", () -> {
            api.cleanControllerBrokerData(stage.broker, Stage.CLUSTER, GROUP, "1;2", false);
            return "cleaned";
        });

        List<String> servers = List.of(stage.broker);
        Properties update = new Properties();
        update.setProperty("enableElectUncleanMaster", "true");
        api.updateControllerConfig(update, servers, Stage.TIMEOUT_MILLIS);
        Properties config = api.getControllerConfig(servers, Stage.TIMEOUT_MILLIS).get(stage.broker);
        Check.equal("the setting", "true", config.getProperty("enableElectUncleanMaster"));
        update.setProperty("controllerStorePath", "elsewhere");
        Check.fails(MQClientException.class, "CODE: 16", () -> {
            api.updateControllerConfig(update, servers, Stage.TIMEOUT_MILLIS);
            return "updated";
        });
    }

    static void aPlannedSwitchOverFailsNoSendForGood(Stage stage) throws Exception {
        stage.createTopic(2);
        DefaultMQProducer producer = new DefaultMQProducer(Stage.unique("producer"));
        producer.setPollNameServerInterval(ROUTE_POLL_MILLIS);
        stage.start(producer);
        Set<String> acknowledged = ConcurrentHashMap.newKeySet();
        AtomicBoolean isDone = new AtomicBoolean();
        FutureTask<Void> sending = new FutureTask<>(() -> {
            for (int number = 0; !isDone.get(); number++) {
                acknowledged.add(sendUntilAcknowledged(stage, producer, "message-" + number));
            }
            return null;
        });
        new Thread(sending).start();
        try {
            for (int round = 0; round < MEMBERS; round++) {
                switchOver(stage);
                int goal = acknowledged.size() + SENDS_PER_MASTER;
                Check.eventually("sends to the new master", true, () -> acknowledged.size() >= goal);
            }
        } finally {
            isDone.set(true);
        }
        sending.get();

        MQClientManager.getInstance().getOrCreateMQClientInstance(stage.producer)
            .updateTopicRouteInfoFromNameServer(stage.topic);
        Set<String> stored = stage.readAll((int) stage.stored()).stream()
            .map(message -> place(new String(message.getBody(), StandardCharsets.UTF_8), message.getQueueId(),
                message.getQueueOffset()))
            .collect(Collectors.toSet());
        acknowledged.removeAll(stored);
        Check.equal("acknowledged messages that are not in their place", Set.of(), acknowledged);
    }

    private static void switchOver(Stage stage) throws Exception {
        Check.eventually("members in sync", MEMBERS, () -> state(stage).getInSyncReplicas().size());
        ReplicasInfo before = state(stage);
        long next = before.getMasterBrokerId() % MEMBERS + 1;
        var elected = stage.api().electMaster(stage.broker, Stage.CLUSTER, GROUP, next);
        Check.equal("the new master", next, elected.getObject1().getMasterBrokerId());
        Check.equal("its epoch", before.getMasterEpoch() + 1, elected.getObject1().getMasterEpoch());
        Check.equal("its address", state(stage).getMasterAddress(), elected.getObject2().getBrokerAddrs().get(next));
    }

    /** As an application does whose producer has used up its own retries. */
    private static String sendUntilAcknowledged(Stage stage, DefaultMQProducer producer, String body) throws Exception {
        long deadline = System.nanoTime() + Check.PATIENCE.toNanos();
        while (true) {
            try {
                SendResult sent = producer.send(stage.message(body));
                Check.equal("send status", SendStatus.SEND_OK, sent.getSendStatus());
                return place(body, sent.getMessageQueue().getQueueId(), sent.getQueueOffset());
            } catch (MQClientException | MQBrokerException | RemotingException failure) {
                if (System.nanoTime() - deadline > 0) {
                    throw failure;
                }
                Thread.sleep(RETRY_MILLIS);
            }
        }
    }

    private static String place(String body, int queue, long offset) {
        return body + " at " + queue + "/" + offset;
    }

    private static ReplicasInfo state(Stage stage) throws Exception {
        return stage.api().getInSyncStateData(stage.broker, List.of(GROUP)).getReplicasInfoTable().get(GROUP);
    }
}
