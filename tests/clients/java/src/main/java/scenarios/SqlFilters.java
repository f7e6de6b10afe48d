package scenarios;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** SQL92 filters, which only the broker evaluates. */
final class SqlFilters {
    private static final MessageSelector SELECTOR =
        MessageSelector.bySql("TAGS IN ('偶') AND n BETWEEN 3 AND 7 OR n > 98 AND missing IS NULL");

    private SqlFilters() {
    }

    static void sqlSelectsMessagesForAPushConsumer(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(2);
        send(stage, queues, 0, 50);
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.subscribe(stage.topic, SELECTOR);
        Inbox inbox = PushConsumers.consume(consumer);
        inbox.awaitExactly(List.of("4", "6"));
        send(stage, queues, 50, 101);
        inbox.awaitExactly(List.of("4", "6", "99", "100"));
    }

    static void sqlSelectsMessagesForAPullConsumer(Stage stage) throws Exception {
        send(stage, stage.createTopic(2), 0, 101);
        DefaultLitePullConsumer consumer = stage.litePullConsumer(stage.group);
        consumer.subscribe(stage.topic, SELECTOR);
        consumer.start();
        Check.equal("bodies", List.of("100", "4", "6", "99"), Inbox.sorted(Inbox.bodies(Stage.poll(consumer, 4))));
    }

    static void aBadSqlFilterStopsTheConsumersStart(Stage stage) throws Exception {
        stage.createTopic(1);
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.subscribe(stage.topic, MessageSelector.bySql("n > 1 AND name LIKE 'a%'"));
        Check.fails(MQClientException.class, "at character 16, \"LIKE 'a%'\"", () -> PushConsumers.consume(consumer));
    }

    private static void send(Stage stage, List<MessageQueue> queues, int from, int to) throws Exception {
        for (int n = from; n < to; n++) {
            Message message = stage.message(Integer.toString(n));
            message.setTags(n % 2 == 0 ? "偶" : "奇");
            message.putUserProperty("n", Integer.toString(n));
            stage.send(message, queues.get(n % queues.size()));
        }
    }
}
