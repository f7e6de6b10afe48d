package scenarios;

import java.util.HashSet;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.common.message.MessageQueue;

/** Lite pull consumers, and finding offsets. */
final class LitePullConsumers {
    private LitePullConsumers() {
    }

    static void aPullConsumerResumesFromItsCommit(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(4);
        for (int life = 1; life <= 2; life++) {
            List<String> sent = stage.send("life" + life, 60, queues);
            DefaultLitePullConsumer consumer = stage.litePullConsumer(stage.group);
            consumer.subscribe(stage.topic, "*");
            consumer.start();
            Check.equal("bodies", Inbox.sorted(sent), Inbox.sorted(Inbox.bodies(Stage.poll(consumer, 60))));
            consumer.commit(new HashSet<>(queues), true);
            stage.awaitCommitted(queues, life * 15L);
            consumer.shutdown();
        }
    }

    static void aPullConsumerReadsFromAnyOffset(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(2);
        stage.send("unassigned", 5, queues.subList(0, 1));
        List<MessageQueue> assigned = queues.subList(1, 2);
        List<String> sent = stage.send("assigned", 25, assigned);
        DefaultLitePullConsumer consumer = stage.litePullConsumer(stage.group);
        consumer.start();
        consumer.assign(assigned);
        Check.equal("the assigned queue", sent, Inbox.bodies(Stage.poll(consumer, 25)));
        consumer.seek(assigned.get(0), 18);
        Check.equal("after seek", sent.subList(18, 25), Inbox.bodies(Stage.poll(consumer, 7)));
        consumer.seekToBegin(assigned.get(0));
        Check.equal("after seekToBegin", sent, Inbox.bodies(Stage.poll(consumer, 25)));
    }

    static void offsetsAreFoundByTime(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        MessageQueue queue = queues.get(0);
        stage.send("early", 7, queues);
        Thread.sleep(30);
        long between = System.currentTimeMillis();
        Thread.sleep(30);
        stage.send("late", 5, queues);
        long firstStored = stage.readAll(12).get(0).getStoreTimestamp();

        DefaultLitePullConsumer consumer = stage.litePullConsumer(stage.group);
        consumer.start();
        Check.equal("offset before all", 0L, consumer.offsetForTimestamp(queue, firstStored - 1));
        Check.equal("offset in between", 7L, consumer.offsetForTimestamp(queue, between));
        Check.equal("offset after all", 12L, consumer.offsetForTimestamp(queue, between + 3_600_000));
        Check.equal("earliest store time", firstStored, stage.admin().earliestMsgStoreTime(queue));
    }
}
