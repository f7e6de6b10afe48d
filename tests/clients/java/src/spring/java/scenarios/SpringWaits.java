package scenarios;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** Transactions and timers through the starter's template. The broker's first delay level is one second. */
final class SpringWaits {
    private SpringWaits() {
    }

    /** Each body names the first answer, and then the answer to a check. */
    @RocketMQTransactionListener
    @SuppressWarnings("rawtypes")
    static class Scripted implements RocketMQLocalTransactionListener {
        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return verdict(message, 0);
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            return verdict(message, 1);
        }

        private static RocketMQLocalTransactionState verdict(Message message, int index) {
            String body = new String((byte[]) message.getPayload(), StandardCharsets.UTF_8);
            return RocketMQLocalTransactionState.valueOf(body.split(" ")[index]);
        }
    }

    static void onlyCommittedTransactionsAreDelivered(Stage stage) throws Exception {
        stage.createTopic(2);
        try (SpringStage spring = new SpringStage(stage, Scripted.class)) {
            for (String body : List.of("ROLLBACK UNKNOWN", "UNKNOWN ROLLBACK", "COMMIT UNKNOWN", "UNKNOWN COMMIT")) {
                spring.template.sendMessageInTransaction(stage.topic, SpringScenarios.message(body), null);
            }
            Check.equal("bodies", List.of("COMMIT UNKNOWN", "UNKNOWN COMMIT"),
                Inbox.sorted(Inbox.bodies(stage.readAll(2))));
        }
    }

    static void anotherProducerOfTheGroupAnswersACheck(Stage stage) throws Exception {
        stage.createTopic(1);
        Map<String, Object> group = Map.of("rocketmq.producer.group", Stage.unique("transactions"));
        try (SpringStage first = new SpringStage(stage, group, Scripted.class)) {
            first.template.sendMessageInTransaction(stage.topic,
                MessageBuilder.withPayload("UNKNOWN COMMIT").setHeader("CHECK_IMMUNITY_TIME_IN_SECONDS", 3).build(),
                null);
        }
        try (SpringStage second = new SpringStage(stage, group, Scripted.class)) {
            // A producer sends heartbeats only to brokers that it has used.
            second.template.sendMessageInTransaction(stage.topic, SpringScenarios.message("ROLLBACK UNKNOWN"), null);
            Check.equal("bodies", List.of("UNKNOWN COMMIT"), Inbox.bodies(stage.readAll(1)));
        }
    }

    static void delayedMessagesComeWhenDueAndNeverEarly(Stage stage) throws Exception {
        stage.createTopic(2);
        try (SpringStage spring = new SpringStage(stage)) {
            long due = System.currentTimeMillis() + 1000;
            spring.template.syncSend(stage.topic, SpringScenarios.message("level"), Stage.TIMEOUT_MILLIS, 1);
            spring.template.syncSendDelayTimeSeconds(stage.topic, "seconds", 1);
            spring.template.syncSendDelayTimeMills(stage.topic, "milliseconds", 1000);
            spring.template.syncSendDeliverTimeMills(stage.topic, "time", due);
            for (MessageExt message : stage.readAll(4)) {
                Check.that(message.getStoreTimestamp() >= due, Inbox.body(message) + " is not early");
            }
        }
    }

    /** The template has no method for it, but its producer has. */
    static void aRecalledMessageNeverComes(Stage stage) throws Exception {
        stage.createTopic(1);
        try (SpringStage spring = new SpringStage(stage)) {
            long due = System.currentTimeMillis() + 6000;
            SendResult sent = spring.template.syncSendDeliverTimeMills(stage.topic, "recalled", due);
            Check.equal("the recalled id", sent.getMsgId(),
                spring.template.getProducer().recallMessage(stage.topic, sent.getRecallHandle()));
            spring.template.syncSendDeliverTimeMills(stage.topic, "kept", due);
            Check.equal("the topic's content", List.of("kept"), Inbox.bodies(stage.readAll(1)));
        }
    }
}
