package scenarios;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.common.message.MessageRequestMode;

/** Push consumers that let the broker assign their queues. */
final class PopConsumers {
    private PopConsumers() {
    }

    static void aPopConsumerGetsOldAndNewMessages(Stage stage) throws Exception {
        List<MessageQueue> queues = popTopic(stage, 4);
        List<String> sent = stage.send("old", 152, queues);
        Inbox inbox = consume(stage.pushConsumer("*"));
        inbox.awaitExactly(sent);
        sent.addAll(stage.send("new", 48, queues));
        inbox.awaitExactly(sent);
        Check.that(inbox.messages().stream().allMatch(PopConsumers::wasPopped), "every message was popped");
        stage.awaitCommitted(queues, 50);
    }

    /** The client hides a failed message for 10 s. */
    static void aFailedPopComesAgainAndHoldsUpNoOther(Stage stage) throws Exception {
        List<MessageQueue> queues = popTopic(stage, 1);
        List<String> sent = stage.send("flaky", 1, queues);
        Inbox inbox = consume(stage.pushConsumer("*"),
            message -> Inbox.body(message).startsWith("fine") || message.getReconsumeTimes() > 0);
        sent.addAll(stage.send("fine", 40, queues));
        sent.add("flaky-0");
        inbox.awaitExactly(sent);
        MessageExt first = inbox.messages().get(inbox.bodies().indexOf("flaky-0"));
        MessageExt last = inbox.messages().get(41);
        Check.equal("the last delivery", List.of(first.getMsgId(), stage.topic, 1),
            List.of(last.getMsgId(), last.getTopic(), last.getReconsumeTimes()));
        Check.equal("first pop time", first.getProperty(MessageConst.PROPERTY_FIRST_POP_TIME),
            last.getProperty(MessageConst.PROPERTY_FIRST_POP_TIME));
        stage.awaitCommitted(queues, 41);
    }

    /** The consumer has no route for the light queue, and is lent its topic's. */
    static void aPopConsumerReadsALightQueue(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(2);
        String light = Stage.unique("%LMQ%popped");
        stage.api().setMessageRequestMode(stage.broker, light, stage.group, MessageRequestMode.POP, 0,
            Stage.TIMEOUT_MILLIS);
        stage.send("elsewhere", 3, queues);
        LightQueues.send(stage, "flaky", light, queues.get(1));
        LightQueues.send(stage, "fine", light, queues.get(0));
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.unsubscribe(stage.topic);
        consumer.subscribe(light, "*");
        Inbox inbox = consume(consumer, one -> "fine".equals(Inbox.body(one)) || one.getReconsumeTimes() > 0);
        MQClientInstance client = MQClientManager.getInstance().getOrCreateMQClientInstance(consumer);
        client.updateTopicRouteInfoFromNameServer(stage.topic);
        client.getTopicRouteTable().put(light, client.getTopicRouteTable().get(stage.topic));
        client.sendHeartbeatToAllBrokerWithLock();
        client.doRebalance();
        inbox.awaitExactly(List.of("flaky", "fine", "flaky"));
        stage.awaitCommitted(List.of(new MessageQueue(light, queues.get(0).getBrokerName(), 0)), 2);
    }

    static void twoPopConsumersShareOneQueue(Stage stage) throws Exception {
        List<MessageQueue> queues = popTopic(stage, 1);
        List<Inbox> inboxes = List.of(consume(stage.pushConsumer("*")), consume(stage.pushConsumer("*")));
        List<String> sent = new ArrayList<>();
        Check.eventually("both consumers have messages", true, () -> {
            sent.addAll(stage.send("round" + sent.size(), 10, queues));
            return inboxes.stream().allMatch(inbox -> inbox.messages().size() >= 20);
        });
        stage.awaitCommitted(queues, sent.size());
        Check.equal("bodies received", Inbox.sorted(sent),
            inboxes.stream().flatMap(inbox -> inbox.bodies().stream()).sorted().collect(Collectors.toList()));
    }

    static void sqlSelectsMessagesForAPopConsumer(Stage stage) throws Exception {
        List<MessageQueue> queues = popTopic(stage, 2);
        for (int number = 0; number < 200; number++) {
            Message message = stage.message("n" + number);
            message.putUserProperty("n", Integer.toString(number));
            stage.send(message, queues.get(number % 2));
        }
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.subscribe(stage.topic, MessageSelector.bySql("n = 3 OR n BETWEEN 150 AND 152"));
        consumer.setPopBatchNums(1);
        Inbox inbox = consume(consumer);
        stage.awaitCommitted(queues, 100);
        inbox.awaitExactly(List.of("n3", "n150", "n151", "n152"));
    }

    /** A message may come twice around a switch, but none may be missed. */
    static void aRunningGroupSwitchesBetweenPullAndPop(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(4);
        Inbox inbox = consume(stage.pushConsumer("*"));
        Set<String> sent = new HashSet<>();
        for (String mode : List.of("PULL", "POP", "PULL", "POP")) {
            setMode(stage, MessageRequestMode.valueOf(mode));
            int before = inbox.messages().size();
            Check.eventually("messages arrive by " + mode, true, () -> {
                sent.addAll(stage.send(mode + sent.size(), 4, queues));
                return inbox.messages().stream().skip(before).anyMatch(one -> wasPopped(one) == "POP".equals(mode));
            });
        }
        Check.eventually("bodies received", sent, () -> new HashSet<>(inbox.bodies()));
    }

    static void aPopConsumerFailsEveryOtherMessage(Stage stage) throws Exception {
        stage.useLastingNames();
        List<MessageQueue> queues = popTopic(stage, 2);
        List<String> sent = stage.send("first", 6, queues);
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.setPopInvisibleTime(10_000);
        consume(consumer, message -> message.getQueueId() == 0).awaitExactly(sent);
        stage.awaitCommitted(queues.subList(0, 1), 3);
        consumer.shutdown();
        // These also commit the leases before them.
        stage.send("second", 2, queues);
    }

    /** The group's mode is not set again. */
    static void onlyFailedAndNewMessagesArePopped(Stage stage) throws Exception {
        stage.useLastingNames();
        Inbox inbox = consume(stage.pushConsumer("*"));
        stage.awaitCommitted(stage.awaitRoute(stage.topic), 4);
        inbox.awaitExactly(List.of("first-1", "first-3", "first-5", "second-0", "second-1"));
        for (MessageExt message : inbox.messages()) {
            Check.that(wasPopped(message), "the message was popped");
            Check.that(Inbox.body(message).startsWith("second") || message.getReconsumeTimes() == 1, "counted once");
        }
    }

    /** The topic is on two brokers, and the broker's default mode is POP. */
    static void aPopConsumerReadsFromEveryBroker(Stage stage) throws Exception {
        stage.useLastingNames();
        Check.eventually("queues", 4, () -> stage.awaitRoute(stage.topic).size());
        List<String> sent = stage.send("spread", 20, stage.awaitRoute(stage.topic));
        Inbox inbox = consume(stage.pushConsumer("*"));
        inbox.awaitExactly(sent);
        Check.that(inbox.messages().stream().allMatch(PopConsumers::wasPopped), "every message was popped");
    }

    private static boolean wasPopped(MessageExt message) {
        return message.getProperty(MessageConst.PROPERTY_POP_CK) != null;
    }

    private static List<MessageQueue> popTopic(Stage stage, int queueCount) throws Exception {
        List<MessageQueue> queues = stage.createTopic(queueCount);
        setMode(stage, MessageRequestMode.POP);
        return queues;
    }

    private static void setMode(Stage stage, MessageRequestMode mode) throws Exception {
        stage.api().setMessageRequestMode(stage.broker, stage.topic, stage.group, mode, 0, Stage.TIMEOUT_MILLIS);
    }

    private static Inbox consume(DefaultMQPushConsumer consumer) throws Exception {
        return consume(consumer, message -> true);
    }

    private static Inbox consume(DefaultMQPushConsumer consumer, Predicate<MessageExt> succeeds) throws Exception {
        Inbox inbox = new Inbox();
        consumer.setClientRebalance(false);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            inbox.add(messages);
            return messages.stream().allMatch(succeeds)
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS : ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
        return inbox;
    }
}
