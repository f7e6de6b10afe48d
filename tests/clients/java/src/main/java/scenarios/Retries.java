package scenarios;

import java.util.List;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Messages that a listener fails. The broker's delay levels are short. */
final class Retries {
    private Retries() {
    }

    static void aFailedMessageIsRetriedAndThenADeadLetter(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        createRetryTopic(stage);
        String id = stage.producer.send(stage.message("poison")).getMsgId();
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.setMaxReconsumeTimes(2);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            inbox.add(messages);
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();

        MessageExt dead = deadLetter(stage);
        Check.equal("the dead letter", List.of("poison", id), List.of(Inbox.body(dead), dead.getMsgId()));
        Check.equal("the deliveries", List.of(0 + stage.topic + id, 1 + stage.topic + id, 2 + stage.topic + id),
            inbox.messages().stream().map(each -> each.getReconsumeTimes() + each.getTopic() + each.getMsgId())
                .collect(Collectors.toList()));
        consumer.shutdown();
        stage.awaitCommitted(queues, 1);
    }

    static void anOrderlyConsumerGivesUpOnAMessageAndGoesOn(Stage stage) throws Exception {
        stage.send("step", 2, stage.createTopic(1));
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.setMaxReconsumeTimes(1);
        consumer.setSuspendCurrentQueueTimeMillis(10);
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            inbox.add(messages);
            boolean poison = Inbox.body(messages.get(0)).equals("step-0");
            return poison ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT : ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
        Check.eventually("the deliveries", List.of("step-0", "step-0", "step-1"), inbox::bodies);
        Check.equal("the dead letter", "step-0", Inbox.body(deadLetter(stage)));
    }

    /** A new group's consumer would otherwise find its retry topic only after half a minute. */
    static void createRetryTopic(Stage stage) throws Exception {
        stage.admin().createTopic(Stage.CLUSTER, "%RETRY%" + stage.group, 1);
        stage.awaitRoute("%RETRY%" + stage.group);
    }

    static MessageExt deadLetter(Stage stage) throws Exception {
        String topic = stage.topic;
        stage.topic = "%DLQ%" + stage.group;
        MessageExt dead = stage.readAll(1).get(0);
        stage.topic = topic;
        return dead;
    }
}
