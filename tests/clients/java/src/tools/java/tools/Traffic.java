package tools;

import java.nio.charset.StandardCharsets;
import java.util.Collections;
import java.util.Comparator;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * A producer and an orderly consumer that run while a topic's queues move. Each message must be consumed once, in
 * order, at the queue and offset that its producer was told.
 */
final class Traffic {
    private static final List<Integer> MOVE_CODES = List.of(14, 501);
    /** By queue, and then by offset: the body. */
    private static final Map<Integer, Map<Long, String>> SENT = new ConcurrentHashMap<>();
    private static final Map<Integer, List<String>> CONSUMED = new ConcurrentHashMap<>();
    private static final List<Exception> FAILURES = new CopyOnWriteArrayList<>();
    private static volatile boolean isStopped;
    private static Thread sender;

    private Traffic() {
    }

    static void act(String action, String topic) throws Exception {
        if (action.equals("start")) {
            start(topic);
        } else if (action.equals("blocks")) {
            SENT.forEach((queue, sent) ->
                System.out.printf("queue %d is in block %d%n", queue, Collections.max(sent.keySet()) / 10_000));
        } else if (action.equals("stop")) {
            isStopped = true;
            sender.join();
            System.out.println("failures: " + FAILURES);
        } else if (action.equals("check")) {
            System.out.println("consumed in order: " + matches(CONSUMED));
        } else {
            System.out.println("read again in order: " + matches(reread(topic)));
        }
    }

    private static void hurry(ClientConfig client, String name) {
        client.setInstanceName(name);
        client.setPollNameServerInterval(300);
        client.setHeartbeatBrokerInterval(1000);
        client.setPersistConsumerOffsetInterval(200);
    }

    private static void start(String topic) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("orderly");
        hurry(consumer, "orderly");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPullTimeDelayMillsWhenException(100);
        consumer.subscribe(topic, "wanted");
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            messages.forEach(message -> note(CONSUMED, message));
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
        DefaultMQProducer producer = new DefaultMQProducer("moving");
        hurry(producer, "moving");
        producer.start();
        List<MessageQueue> queues = producer.fetchPublishMessageQueues(topic);
        sender = new Thread(() -> {
            for (int number = 0; !isStopped; number++) {
                send(producer, queues.get(number % queues.size()), number);
            }
        });
        sender.start();
    }

    private static void send(DefaultMQProducer producer, MessageQueue queue, int number) {
        String tag = number % 7 == 0 ? "other" : "wanted";
        try {
            Thread.sleep(10);
            Message message = new Message(queue.getTopic(), tag, ("m" + number).getBytes(StandardCharsets.UTF_8));
            SendResult result = producer.send(message, queue, 30_000);
            if (tag.equals("wanted")) {
                SENT.computeIfAbsent(result.getMessageQueue().getQueueId(), id -> new ConcurrentHashMap<>())
                    .put(result.getQueueOffset(), "m" + number);
            }
        } catch (MQBrokerException refusal) {
            if (!MOVE_CODES.contains(refusal.getResponseCode())) {
                FAILURES.add(refusal);
            }
        } catch (Exception failure) {
            FAILURES.add(failure);
        }
    }

    private static void note(Map<Integer, List<String>> read, MessageExt message) {
        read.computeIfAbsent(message.getQueueId(), id -> new CopyOnWriteArrayList<>())
            .add(message.getQueueOffset() + "=" + new String(message.getBody(), StandardCharsets.UTF_8));
    }

    /** From the start, which is on brokers that lead no more. */
    private static Map<Integer, List<String>> reread(String topic) throws Exception {
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer("late");
        hurry(consumer, "late");
        consumer.subscribe(topic, "wanted");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.start();
        Map<Integer, List<String>> read = new ConcurrentHashMap<>();
        int left = SENT.values().stream().mapToInt(Map::size).sum();
        for (int idle = 0; left > 0 && idle < 20; ) {
            List<MessageExt> messages = consumer.poll(1000);
            messages.forEach(message -> note(read, message));
            left -= messages.size();
            idle = messages.isEmpty() ? idle + 1 : 0;
        }
        consumer.shutdown();
        return read;
    }

    private static String matches(Map<Integer, List<String>> read) {
        for (Map.Entry<Integer, Map<Long, String>> queue : SENT.entrySet()) {
            List<String> expected = queue.getValue().entrySet().stream()
                .sorted(Comparator.comparingInt(sent -> Integer.parseInt(sent.getValue().substring(1))))
                .map(Objects::toString).collect(Collectors.toList());
            if (!expected.equals(read.get(queue.getKey()))) {
                return "no: queue " + queue.getKey() + " got " + read.get(queue.getKey()) + " for " + expected;
            }
        }
        return "yes";
    }
}
