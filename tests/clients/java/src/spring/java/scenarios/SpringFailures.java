package scenarios;

import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.message.MessageRequestMode;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;

/** Listeners of the starter that throw: with retries and dead letters, and with POP. */
final class SpringFailures {
    private SpringFailures() {
    }

    /** Notes each body and its reconsume count. It fails poison always, and what is flaky once. */
    static class Picky extends SpringStage.Listener implements RocketMQListener<MessageExt> {
        final List<String> deliveries = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(MessageExt message) {
            String body = Inbox.body(message);
            boolean popped = message.getProperty(MessageConst.PROPERTY_POP_CK) != null;
            deliveries.add(body + (popped ? " popped " : " pulled ") + message.getReconsumeTimes());
            if (body.startsWith("poison") || body.startsWith("flaky") && message.getReconsumeTimes() == 0) {
                throw new IllegalStateException("the listener fails " + body);
            }
        }

        void await(String... expected) throws Exception {
            Check.eventually("the deliveries", List.of(expected), () -> deliveries);
        }
    }

    @RocketMQMessageListener(topic = SpringStage.TOPIC, consumerGroup = SpringStage.GROUP, maxReconsumeTimes = 2)
    static class Retrying extends Picky {
    }

    static void aFailedMessageIsRetriedAndThenADeadLetter(Stage stage) throws Exception {
        stage.send("poison", 1, stage.createTopic(1));
        Retries.createRetryTopic(stage);
        try (SpringStage spring = new SpringStage(stage, Retrying.class)) {
            Check.equal("the dead letter", "poison-0", Inbox.body(Retries.deadLetter(stage)));
            spring.bean(Retrying.class).await("poison-0 pulled 0", "poison-0 pulled 1", "poison-0 pulled 2");
        }
    }

    @RocketMQMessageListener(topic = SpringStage.TOPIC, consumerGroup = SpringStage.GROUP,
        consumeMode = ConsumeMode.ORDERLY, maxReconsumeTimes = 1, suspendCurrentQueueTimeMillis = 10)
    static class InOrder extends Picky {
    }

    static void anOrderlyConsumerGivesUpOnAMessageAndGoesOn(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        stage.send("poison", 1, queues);
        stage.send("fine", 1, queues);
        try (SpringStage spring = new SpringStage(stage, InOrder.class)) {
            spring.bean(InOrder.class).await("poison-0 pulled 0", "poison-0 pulled 1", "fine-0 pulled 0");
            Check.equal("the dead letter", "poison-0", Inbox.body(Retries.deadLetter(stage)));
        }
    }

    /** The annotation cannot ask for POP. */
    @RocketMQMessageListener(topic = SpringStage.TOPIC, consumerGroup = SpringStage.GROUP)
    static class Popping extends Picky {
        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            super.prepareStart(consumer);
            consumer.setClientRebalance(false);
        }
    }

    /** The client hides a failed message for 10 s. */
    static void aFailedPopComesAgainAndHoldsUpNoOther(Stage stage) throws Exception {
        List<MessageQueue> queues = popTopic(stage);
        stage.send("flaky", 1, queues);
        try (SpringStage spring = new SpringStage(stage, Popping.class)) {
            Popping listener = spring.bean(Popping.class);
            listener.await("flaky-0 popped 0");
            stage.send("fine", 1, queues);
            listener.await("flaky-0 popped 0", "fine-0 popped 0", "flaky-0 popped 1");
            stage.awaitCommitted(queues, 2);
        }
    }

    @RocketMQMessageListener(topic = SpringStage.TOPIC, consumerGroup = SpringStage.GROUP,
        selectorType = SelectorType.SQL92, selectorExpression = "n = 7")
    static class PoppingBySql extends Popping {
    }

    static void sqlSelectsMessagesForAPopConsumer(Stage stage) throws Exception {
        List<MessageQueue> queues = popTopic(stage);
        try (SpringStage spring = new SpringStage(stage, PoppingBySql.class)) {
            for (int n = 0; n < 10; n++) {
                spring.template.convertAndSend(stage.topic, "n=" + n, Map.of("n", n));
            }
            stage.awaitCommitted(queues, 10);
            spring.bean(PoppingBySql.class).await("n=7 popped 0");
        }
    }

    private static List<MessageQueue> popTopic(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        stage.api().setMessageRequestMode(
            stage.broker, stage.topic, stage.group, MessageRequestMode.POP, 0, Stage.TIMEOUT_MILLIS);
        return queues;
    }
}
