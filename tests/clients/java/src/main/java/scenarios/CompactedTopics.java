package scenarios;

import java.util.List;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The topic {@code prices} has one queue, to which the Go client has sent values and a tombstone. */
final class CompactedTopics {
    private CompactedTopics() {
    }

    static void theNewestValuesAreRead(Stage stage) throws Exception {
        stage.topic = "prices";
        List<MessageQueue> queues = stage.awaitRoute(stage.topic);
        Check.fails(MQBrokerException.class, "no key", () -> stage.producer.send(stage.message("x"), queues.get(0)));
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            inbox.add(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        Check.eventually("the values", List.of("1:b=1", "3:a=3", "5:c="),
            () -> inbox.messages().stream().map(CompactedTopics::show).sorted().collect(Collectors.toList()));
        consumer.shutdown();
        stage.awaitCommitted(queues, 6);
    }

    private static String show(MessageExt message) {
        String value = message.getBody() == null ? "" : Inbox.body(message);
        return message.getQueueOffset() + ":" + message.getKeys() + "=" + value;
    }
}
