package scenarios;

import java.time.Duration;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** Push consumers: clustering, broadcasting and orderly. */
final class PushConsumers {
    private PushConsumers() {
    }

    static void aPushConsumerGetsOldAndNewMessages(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(4);
        List<String> sent = stage.send("old", 150, queues);
        Inbox inbox = consume(stage.pushConsumer("*"));
        sent.addAll(stage.send("new", 50, queues));
        inbox.awaitExactly(sent);
    }

    static void aMessageWakesALongPoll(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(2);
        Inbox inbox = consume(stage.pushConsumer("*"));
        List<String> sent = stage.send("first", 2, queues);
        inbox.awaitExactly(sent);
        Thread.sleep(500);
        long start = System.nanoTime();
        sent.addAll(stage.send("wake", 2, queues));
        inbox.awaitExactly(sent);
        Check.that(Duration.ofNanos(System.nanoTime() - start).toSeconds() < 12, "woken before the 15 s poll ends");
    }

    /** The broker refuses the send-back, so the client itself must try again, and lose nothing. */
    static void tagsSelectMessages(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        Inbox inbox = consume(stage.pushConsumer("Aa || 标签 || 🚀"));
        // "BB" has the hash code of "Aa".
        for (String tag : List.of("Aa", "other", "BB", "标签", "", "aa", "标", "🚀")) {
            Message message = stage.message("tagged " + tag);
            message.setTags(tag);
            stage.send(message, queues.get(0));
        }
        inbox.awaitExactly(List.of("tagged Aa", "tagged 标签", "tagged 🚀"));
    }

    static void broadcastingReachesEveryConsumer(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(4);
        List<Inbox> inboxes = new ArrayList<>();
        for (int i = 0; i < 2; i++) {
            DefaultMQPushConsumer consumer = stage.pushConsumer("*");
            // MessageModel moved to another package in 5.0, so name it through the getter's type.
            consumer.setMessageModel(Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
            inboxes.add(consume(consumer));
        }
        // A broadcasting consumer begins at the end of each queue, so probe until both have begun.
        Check.eventually("both consumers hear every queue", true, () -> {
            stage.send("probe", 4, queues);
            return inboxes.stream().allMatch(inbox -> new HashSet<>(inbox.bodies()).size() == 4);
        });
        List<String> sent = stage.send("news", 40, queues);
        for (Inbox inbox : inboxes) {
            Check.eventually("bodies received", Inbox.sorted(sent), () -> Inbox.sorted(labelled("news", inbox)));
        }
    }

    static void globalOrderSurvivesAHandover(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        for (int turn = 1; turn <= 2; turn++) {
            List<String> sent = stage.send("turn" + turn, 80, queues);
            DefaultMQPushConsumer consumer = stage.pushConsumer("*");
            Check.eventually("bodies in order", sent, consumeOrderly(consumer)::bodies);
            // The client renews its locks a second after its start, even if it has just given them up.
            Thread.sleep(2000);
            consumer.shutdown();
            stage.awaitCommitted(queues, turn * 80L);
        }
    }

    static void partitionedOrderHoldsForEachKey(Stage stage) throws Exception {
        stage.createTopic(4);
        Inbox inbox = consumeOrderly(stage.pushConsumer("*"));
        List<String> sent = IntStream.range(0, 180).mapToObj(i -> i % 6 + "-" + i).collect(Collectors.toList());
        Function<String, Integer> keyOf = body -> body.charAt(0) - '0';
        for (String body : sent) {
            stage.producer.send(stage.message(body), (all, message, key) -> all.get((int) key % 4), keyOf.apply(body));
        }
        Map<Integer, List<String>> expected = sent.stream().collect(Collectors.groupingBy(keyOf));
        Check.eventually("bodies by key", expected,
            () -> inbox.bodies().stream().collect(Collectors.groupingBy(keyOf)));
    }

    /** The JVM runs without periodic rebalancing, so only the broker's notices can move a queue. */
    static void consumersRebalanceOnJoinAndLeave(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(4);
        Inbox stayer = consume(stage.pushConsumer("*"));
        stayer.awaitExactly(stage.send("alone", 4, queues));

        DefaultMQPushConsumer second = stage.pushConsumer("*");
        Inbox leaver = consume(second);
        Check.eventually("each member's share of one message a queue", List.of(2, 2), () -> {
            String round = Stage.unique("round");
            awaitBetween(stage.send(round, 4, queues), stayer, leaver);
            return List.of(labelled(round, stayer).size(), labelled(round, leaver).size());
        });

        List<String> inFlight = stage.send("leaving", 40, queues);
        second.shutdown();
        awaitBetween(stage.send("left", 40, queues), stayer);
        awaitBetween(inFlight, stayer, leaver);
    }

    static void offsetsSurviveAConsumerRestart(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(4);
        for (int life = 1; life <= 2; life++) {
            List<String> sent = stage.send("life" + life, 20, queues);
            DefaultMQPushConsumer consumer = stage.pushConsumer("*");
            consume(consumer).awaitExactly(sent);
            consumer.shutdown();
            stage.awaitCommitted(queues, life * 5L);
        }
    }

    static Inbox consume(DefaultMQPushConsumer consumer) throws Exception {
        Inbox inbox = new Inbox();
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            inbox.add(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return inbox;
    }

    private static Inbox consumeOrderly(DefaultMQPushConsumer consumer) throws Exception {
        Inbox inbox = new Inbox();
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            inbox.add(messages);
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
        return inbox;
    }

    private static List<String> labelled(String label, Inbox inbox) {
        return inbox.bodies().stream().filter(body -> body.startsWith(label)).collect(Collectors.toList());
    }

    /** Waits until each body has reached one of the inboxes. A rebalance may deliver one twice. */
    private static void awaitBetween(List<String> bodies, Inbox... inboxes) throws Exception {
        Check.eventually("bodies that nobody received", Collections.emptySet(), () -> {
            Set<String> missing = new HashSet<>(bodies);
            for (Inbox inbox : inboxes) {
                inbox.bodies().forEach(missing::remove);
            }
            return missing;
        });
    }
}
