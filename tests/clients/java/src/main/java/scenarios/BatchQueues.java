package scenarios;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The acts of one test, on a topic that has {@code queue.type=BatchCQ} and one queue. */
final class BatchQueues {
    private static final String TOPIC = "batched";
    private static final int COUNT = 100;
    private static final int INNER_BATCH_FLAG = 0x80;

    private BatchQueues() {
    }

    /** For version 5. */
    static void batchesAreSentAndReadWhole(Stage stage) throws Exception {
        MessageQueue queue = enter(stage).get(0);
        for (int first = 0; first < COUNT; first += COUNT / 2) {
            List<Message> batch = new ArrayList<>();
            for (int number = first; number < first + COUNT / 2; number++) {
                Message message = stage.message("b-" + number);
                message.setTags(number % 10 == 0 ? "round" : "other");
                message.setKeys("key-" + number);
                message.putUserProperty("n", Integer.toString(number));
                batch.add(message);
            }
            SendResult sent = stage.producer.send(batch, queue);
            Check.equal("the batch's offset", (long) first, sent.getQueueOffset());
            MessageExt whole = stage.admin().queryMessageByUniqKey(TOPIC, sent.getMsgId());
            Check.equal("what the batch's id finds", "50", whole.getProperty("INNER_NUM"));
        }
        Check.that(stage.readAll(COUNT).stream().allMatch(each -> (each.getSysFlag() & INNER_BATCH_FLAG) != 0),
            "the client unpacked the batches");
    }

    static void aBatchIsSearchedAndFiltered(Stage stage) throws Exception {
        List<MessageQueue> queues = enter(stage);
        DefaultLitePullConsumer reader = stage.litePullConsumer(stage.group);
        reader.start();
        reader.assign(queues);
        List<MessageExt> all = Stage.poll(reader, COUNT);
        Check.that(all.stream().allMatch(each -> Inbox.body(each).equals("b-" + each.getQueueOffset())), "offsets");
        reader.seek(queues.get(0), 18);
        Check.equal("from the middle", bodies(IntStream.range(18, COUNT)), Inbox.bodies(Stage.poll(reader, 82)));

        Check.equal("by key", List.of("b-61"), Lookups.byKey(stage, "key-61", 8, 0, Long.MAX_VALUE));
        Check.equal("by id", 77L, stage.admin().queryMessageByUniqKey(TOPIC, all.get(77).getMsgId()).getQueueOffset());

        DefaultLitePullConsumer byTag = stage.litePullConsumer(Stage.unique("tags"));
        DefaultLitePullConsumer bySql = stage.litePullConsumer(Stage.unique("sql"));
        byTag.subscribe(TOPIC, "round");
        bySql.subscribe(TOPIC, MessageSelector.bySql("n between 48 and 51"));
        byTag.start();
        bySql.start();
        Check.equal("by tag", bodies(IntStream.range(0, 10).map(n -> n * 10)), Inbox.bodies(Stage.poll(byTag, 10)));
        Check.equal("by SQL", bodies(IntStream.range(48, 52)), Inbox.bodies(Stage.poll(bySql, 4)));
    }

    static void oneMessageOfABatchIsRetriedAlone(Stage stage) throws Exception {
        List<MessageQueue> queues = enter(stage);
        Retries.createRetryTopic(stage);
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            inbox.add(messages);
            boolean fails = Inbox.body(messages.get(0)).equals("b-37") && messages.get(0).getReconsumeTimes() == 0;
            return fails ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        inbox.awaitExactly(bodies(IntStream.concat(IntStream.range(0, COUNT), IntStream.of(37))));
        consumer.shutdown();
        stage.awaitCommitted(queues, COUNT);
    }

    private static List<MessageQueue> enter(Stage stage) throws Exception {
        stage.topic = TOPIC;
        return stage.awaitRoute(TOPIC);
    }

    private static List<String> bodies(IntStream numbers) {
        return numbers.mapToObj(number -> "b-" + number).collect(Collectors.toList());
    }
}
