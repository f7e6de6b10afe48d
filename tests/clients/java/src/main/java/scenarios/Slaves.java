package scenarios;

import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.impl.consumer.DefaultMQPushConsumerImpl;
import org.apache.rocketmq.client.impl.consumer.PullAPIWrapper;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.MessageQueue;

/** A master and its slaves. Between the acts that use lasting names, the test stops and starts the brokers. */
final class Slaves {
    private static final int QUEUES = 2;
    private static final int PER_ACT = 20;

    private Slaves() {
    }

    static void aSlowConsumerReadsFromTheSlaveAndReturns(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        List<String> sent = stage.send("backlog", 200, queues);
        Inbox inbox = new Inbox();
        CountDownLatch resume = new CountDownLatch(1);
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.setPullThresholdForQueue(40);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            try {
                resume.await();
            } catch (InterruptedException stopped) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            inbox.add(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        Check.eventually("the broker id of the next pull", 1L, () -> nextSource(consumer, queues.get(0)));
        resume.countDown();
        inbox.awaitExactly(sent);
        Check.eventually("the broker id of the next pull", 0L, () -> nextSource(consumer, queues.get(0)));
        stage.awaitCommitted(queues, sent.size());
    }

    static void halfABacklogIsConsumed(Stage stage) throws Exception {
        stage.useLastingNames();
        List<MessageQueue> queues = stage.createTopic(QUEUES);
        stage.send("first", PER_ACT, queues);
        consume(stage, "first", 1, false);
        stage.send("second", PER_ACT, queues);
    }

    static void theRestIsConsumed(Stage stage) throws Exception {
        stage.useLastingNames();
        consume(stage, "second", 2, false);
    }

    static void theRestIsConsumedInOrder(Stage stage) throws Exception {
        stage.useLastingNames();
        consume(stage, "second", 2, true);
    }

    static void onlyNewMessagesAreConsumed(Stage stage) throws Exception {
        stage.useLastingNames();
        stage.send("third", PER_ACT, stage.awaitRoute(stage.topic));
        consume(stage, "third", 3, true);
    }

    /** The test moves the mastership once the lasting topic has messages. The producer never asks for a new route. */
    static void sendsGoOnThroughAFormerMaster(Stage stage) throws Exception {
        stage.useLastingNames();
        stage.awaitRoute(stage.topic);
        DefaultMQProducer producer = stage.newProducer("producer");
        producer.setPollNameServerInterval(Integer.MAX_VALUE);
        stage.start(producer).setRetryTimesWhenSendFailed(2);
        String first = send(stage, producer);
        Check.eventually("the store host has changed", true, () -> !send(stage, producer).equals(first));
        for (int i = 0; i < PER_ACT; i++) {
            send(stage, producer);
        }
    }

    /** Returns the address part of the message's offset id. */
    private static String send(Stage stage, DefaultMQProducer producer) throws Exception {
        var result = producer.send(stage.message("steady"));
        Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());
        return result.getOffsetMsgId().substring(0, 16);
    }

    /** A new consumer must get just this act's messages. It leaves once a broker has its progress. */
    private static void consume(Stage stage, String label, int act, boolean inOrder) throws Exception {
        Inbox inbox = new Inbox();
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        if (inOrder) {
            consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
                inbox.add(messages);
                return ConsumeOrderlyStatus.SUCCESS;
            });
        } else {
            consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
                inbox.add(messages);
                return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
        }
        consumer.start();
        List<String> expected = new ArrayList<>();
        for (int i = 0; i < PER_ACT; i++) {
            expected.add(label + "-" + i);
        }
        inbox.awaitExactly(expected);
        List<MessageQueue> queues = stage.awaitRoute(stage.topic);
        long end = (long) act * PER_ACT / QUEUES;
        for (MessageQueue queue : queues) {
            Check.eventually("the consumer's own offset", end,
                () -> inner(consumer).getOffsetStore().readOffset(queue, ReadOffsetType.READ_FROM_MEMORY));
        }
        consumer.shutdown();
        stage.awaitCommitted(queues, end);
    }

    private static long nextSource(DefaultMQPushConsumer consumer, MessageQueue queue) throws Exception {
        return ((PullAPIWrapper) field(inner(consumer), "pullAPIWrapper")).recalculatePullFromWhichNode(queue);
    }

    private static DefaultMQPushConsumerImpl inner(DefaultMQPushConsumer consumer) throws Exception {
        return (DefaultMQPushConsumerImpl) field(consumer, "defaultMQPushConsumerImpl");
    }

    private static Object field(Object owner, String name) throws ReflectiveOperationException {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field.get(owner);
    }
}
