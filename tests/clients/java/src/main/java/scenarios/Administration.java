package scenarios;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Deleting, listing and retention. Each method is one act of a test in {@code administration.rs}. */
final class Administration {
    private static final int TIMEOUT = Stage.TIMEOUT_MILLIS;

    private Administration() {
    }

    static void threeMessagesAreConsumedAndFiveAreNot(Stage stage) throws Exception {
        stage.useLastingNames();
        List<MessageQueue> queues = stage.createTopic(1);
        consumeExactly(stage, stage.send("read", 3, queues));
        stage.awaitCommitted(queues, 3);
        stage.send("unread", 5, queues);
    }

    /** With the two calls that mqadmin makes. */
    static void theTopicIsDeleted(Stage stage) throws Exception {
        stage.useLastingNames();
        Message keyed = stage.message("keyed");
        keyed.setKeys("key");
        String id = stage.producer.send(keyed, stage.awaitRoute(stage.topic).get(0)).getOffsetMsgId();
        Check.equal("found by key", List.of("keyed"), Lookups.byKey(stage, "key", 9, 0, Long.MAX_VALUE));

        stage.api().deleteTopicInBroker(stage.broker, stage.topic, TIMEOUT);
        // The two versions take the same names in opposite orders.
        if (MQVersion.getVersionDesc(MQVersion.CURRENT_VERSION).startsWith("V4")) {
            stage.api().deleteTopicInNameServer(stage.nameServer, stage.topic, Stage.CLUSTER, TIMEOUT);
        } else {
            stage.api().deleteTopicInNameServer(stage.nameServer, Stage.CLUSTER, stage.topic, TIMEOUT);
        }
        Check.equal("found by key", List.of(), Lookups.byKey(stage, "key", 9, 0, Long.MAX_VALUE));
        Check.fails(MQBrokerException.class, "no message", () -> stage.view(id));
    }

    static void theTopicIsMadeAgainAndStartsEmpty(Stage stage) throws Exception {
        stage.useLastingNames();
        Check.fails(MQClientException.class, "", () -> stage.admin().fetchSubscribeMessageQueues(stage.topic));
        List<MessageQueue> queues = stage.createTopic(1);
        Check.equal("messages stored", 0L, stage.stored());
        consumeExactly(stage, stage.send("new", 4, queues));
        stage.awaitCommitted(queues, 4);
    }

    static void theNewTopicHoldsOnlyItsOwnMessages(Stage stage) throws Exception {
        stage.useLastingNames();
        Check.equal("bodies", List.of("new-0", "new-1", "new-2", "new-3"), Inbox.bodies(stage.readAll(4)));
        stage.awaitCommitted(stage.awaitRoute(stage.topic), 4);
    }

    static void theGroupIsDeletedButNotItsOffsets(Stage stage) throws Exception {
        deleteGroup(stage, false);
    }

    static void theGroupResumesAndIsDeletedWithItsOffsets(Stage stage) throws Exception {
        stage.useLastingNames();
        consumeExactly(stage, List.of("unread-0", "unread-1", "unread-2", "unread-3", "unread-4"));
        stage.awaitCommitted(stage.awaitRoute(stage.topic), 8);
        deleteGroup(stage, true);
    }

    static void theGroupStartsFromTheBeginning(Stage stage) throws Exception {
        stage.useLastingNames();
        consumeExactly(stage, Inbox.bodies(stage.readAll(8)));
    }

    static void theConsumerGoesOnFromWhatIsLeft(Stage stage) throws Exception {
        stage.useLastingNames();
        List<MessageQueue> queues = stage.awaitRoute(stage.topic);
        Check.equal("the first offset", 8L, stage.admin().minOffset(queues.get(0)));
        stage.awaitCommitted(queues, 3);
        List<String> left = stage.send("left", 4, queues);
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        Inbox inbox = PushConsumers.consume(consumer);
        Check.eventually("bodies received", left, () -> {
            // 4.9 drops the queue until its periodic rebalance, which is off here. Resuming runs one.
            consumer.resume();
            Thread.sleep(500);
            return Inbox.sorted(inbox.bodies());
        });
    }

    static void everyTopicAndGroupIsListed(Stage stage) throws Exception {
        Check.equal("topics", 4001, stage.api().getAllTopicConfig(stage.broker, TIMEOUT).getTopicConfigTable().size());
        Check.equal("groups", 2001,
            stage.api().getAllSubscriptionGroup(stage.broker, TIMEOUT).getSubscriptionGroupTable().size());
    }

    private static void deleteGroup(Stage stage, boolean cleanOffsets) throws Exception {
        stage.useLastingNames();
        stage.api().deleteSubscriptionGroup(stage.broker, stage.group, cleanOffsets, TIMEOUT);
        var groups = stage.api().getAllSubscriptionGroup(stage.broker, TIMEOUT).getSubscriptionGroupTable();
        Check.that(!groups.containsKey(stage.group), "the group is no longer listed");
    }

    private static void consumeExactly(Stage stage, List<String> bodies) throws Exception {
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        PushConsumers.consume(consumer).awaitExactly(bodies);
        consumer.shutdown();
    }
}
