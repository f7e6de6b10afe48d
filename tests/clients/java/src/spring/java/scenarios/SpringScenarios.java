package scenarios;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** The Spring Boot starter: its template, and listeners declared by annotation. */
final class SpringScenarios {
    private SpringScenarios() {
    }

    static Message<String> message(String body) {
        return MessageBuilder.withPayload(body).build();
    }

    static class Recorder extends SpringStage.Listener implements RocketMQListener<String> {
        final List<String> bodies = new CopyOnWriteArrayList<>();

        @Override
        public void onMessage(String body) {
            bodies.add(body);
        }

        void awaitExactly(String... expected) throws Exception {
            Check.eventually("bodies received", Inbox.sorted(List.of(expected)), () -> Inbox.sorted(bodies));
        }
    }

    @RocketMQMessageListener(topic = SpringStage.TOPIC, consumerGroup = SpringStage.GROUP, selectorExpression = "a||b")
    static class ByTag extends Recorder {
    }

    static void everyKindOfSendReachesAListener(Stage stage) throws Exception {
        stage.createTopic(4);
        try (SpringStage spring = new SpringStage(stage, ByTag.class)) {
            spring.template.syncSend(stage.topic + ":c", "unwanted");
            spring.template.syncSend(stage.topic + ":a", "同步");
            spring.template.syncSend(stage.topic + ":b", List.of(message("batch-0"), message("batch-1")));
            spring.template.sendOneWay(stage.topic + ":a", "one-way");
            CompletableFuture<SendResult> sent = new CompletableFuture<>();
            spring.template.asyncSend(stage.topic + ":b", "async", new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    sent.complete(result);
                }

                @Override
                public void onException(Throwable failure) {
                    sent.completeExceptionally(failure);
                }
            });
            Check.equal("status", SendStatus.SEND_OK,
                sent.get(Stage.TIMEOUT_MILLIS, TimeUnit.MILLISECONDS).getSendStatus());
            spring.bean(ByTag.class).awaitExactly("同步", "batch-0", "batch-1", "one-way", "async");
        }
    }

    @RocketMQMessageListener(topic = SpringStage.TOPIC, consumerGroup = SpringStage.GROUP,
        consumeMode = ConsumeMode.ORDERLY)
    static class InOrder extends Recorder {
    }

    static void anOrderlyListenerGetsEachKeyInOrder(Stage stage) throws Exception {
        stage.createTopic(4);
        try (SpringStage spring = new SpringStage(stage, InOrder.class)) {
            List<String> sent = new ArrayList<>();
            for (int i = 0; i < 60; i++) {
                sent.add(i % 3 + "-" + i);
                spring.template.syncSendOrderly(stage.topic, sent.get(i), "key-" + i % 3);
            }
            Check.eventually("bodies by key", byKey(sent), () -> byKey(spring.bean(InOrder.class).bodies));
        }
    }

    private static Map<Character, List<String>> byKey(List<String> bodies) {
        return bodies.stream().collect(Collectors.groupingBy(body -> body.charAt(0)));
    }

    @RocketMQMessageListener(topic = SpringStage.TOPIC, consumerGroup = SpringStage.GROUP,
        selectorType = SelectorType.SQL92, selectorExpression = "n > 6 AND n <> 8")
    static class BySql extends Recorder {
    }

    static void sqlSelectsMessagesForAListener(Stage stage) throws Exception {
        stage.createTopic(1);
        try (SpringStage spring = new SpringStage(stage, BySql.class)) {
            for (int n = 0; n < 10; n++) {
                spring.template.convertAndSend(stage.topic, "n=" + n, Map.of("n", n));
            }
            spring.bean(BySql.class).awaitExactly("n=7", "n=9");
        }
    }

    @RocketMQMessageListener(topic = SpringStage.TOPIC, consumerGroup = SpringStage.GROUP, enableMsgTrace = true)
    static class Traced extends Recorder {
    }

    static void aMessageIsSentAndConsumedWithTracing(Stage stage) throws Exception {
        stage.createTopic(1);
        Map<String, Object> tracing = Map.of("rocketmq.producer.enable-msg-trace", true);
        try (SpringStage spring = new SpringStage(stage, tracing, Traced.class)) {
            Message<String> message = MessageBuilder.withPayload("traced").setHeader("KEYS", "traced-key").build();
            String id = spring.template.syncSend(stage.topic, message).getMsgId();
            spring.bean(Traced.class).awaitExactly("traced");
            Traces.awaitTrace(stage, id);
        }
    }

    static void theTemplateReceives(Stage stage) throws Exception {
        List<String> sent = stage.send("pulled", 30, stage.createTopic(2));
        Map<String, Object> pulling =
            Map.of("rocketmq.pull-consumer.group", stage.group, "rocketmq.pull-consumer.topic", stage.topic);
        try (SpringStage spring = new SpringStage(stage, pulling)) {
            List<String> received = new ArrayList<>();
            Check.eventually("bodies received", Inbox.sorted(sent), () -> {
                received.addAll(spring.template.receive(String.class, 100));
                return Inbox.sorted(received);
            });
        }
    }

    @RocketMQMessageListener(topic = SpringStage.TOPIC, consumerGroup = SpringStage.GROUP)
    static class Replier extends SpringStage.Listener implements RocketMQReplyListener<String, String> {
        @Override
        public String onMessage(String question) {
            return "re: " + question;
        }
    }

    static void aListenerRepliesToTheTemplate(Stage stage) throws Exception {
        stage.createTopic(1);
        try (SpringStage spring = new SpringStage(stage, Replier.class)) {
            // In the starter's client, 5.3.2, the blocking form stops waiting as soon as the request is stored.
            CompletableFuture<String> reply = new CompletableFuture<>();
            spring.template.sendAndReceive(stage.topic, "你好", new RocketMQLocalRequestCallback<String>() {
                @Override
                public void onSuccess(String answer) {
                    reply.complete(answer);
                }

                @Override
                public void onException(Throwable failure) {
                    reply.completeExceptionally(failure);
                }
            }, Stage.TIMEOUT_MILLIS);
            Check.equal("the reply", "re: 你好", reply.get(Stage.TIMEOUT_MILLIS, TimeUnit.MILLISECONDS));
        }
    }
}
