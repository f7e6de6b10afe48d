package migration;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/**
 * An application on either side of an import. It prints a line for all that it is given or asked, and runs until it
 * is killed. Usage: {@code before|after NAME_SERVER [pop]}.
 */
public final class Main {
    private static final int TIMEOUT_MILLIS = 30_000;
    private static final int LEVEL_OF_A_SECOND = 1;
    private static final int LEVEL_OF_AN_HOUR = 2;

    private final boolean isBefore;
    private final String nameServer;

    private Main(boolean isBefore, String nameServer) {
        this.isBefore = isBefore;
        this.nameServer = nameServer;
    }

    public static void main(String[] args) {
        try {
            new Main(args[0].equals("before"), args[1]).run(args.length > 2);
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private void run(boolean pops) throws Exception {
        TransactionMQProducer producer = startProducer();
        if (isBefore) {
            sendOrders(producer);
            sendWaiting(producer);
        } else {
            producer.send(message("Orders", "after"));
        }
        consumer("Resuming", "Orders", "Waits").start();
        if (pops) {
            DefaultMQPushConsumer popping = consumer("Popping", "Popped");
            // Only since 5.0.
            popping.getClass().getMethod("setClientRebalance", boolean.class).invoke(popping, false);
            popping.start();
        }
        new CountDownLatch(1).await();
    }

    private static void sendOrders(DefaultMQProducer producer) throws Exception {
        List<Message> batch = new ArrayList<>();
        for (int number = 0; number < 20; number++) {
            producer.send(message("Orders", "single-" + number));
            batch.add(message("Orders", "batched-" + number));
        }
        producer.send(batch, new MessageQueue("Orders", "broker-a", 1));
        producer.send(message("Orders", "compressed" + " ".repeat(100_000)));
        producer.send(message("Orders", "failing"));
    }

    private static void sendWaiting(TransactionMQProducer producer) throws Exception {
        for (int level : List.of(LEVEL_OF_A_SECOND, LEVEL_OF_AN_HOUR)) {
            Message delayed = message("Waits", "level-" + level);
            delayed.setDelayTimeLevel(level);
            producer.send(delayed);
        }
        for (String name : List.of("committed", "rolled-back", "committed-on-check", "undecided")) {
            producer.sendMessageInTransaction(message("Waits", name), null);
        }
        Message immune = message("Waits", "immune");
        immune.putUserProperty("CHECK_IMMUNITY_TIME_IN_SECONDS", "3600");
        producer.sendMessageInTransaction(immune, null);
    }

    private TransactionMQProducer startProducer() throws Exception {
        TransactionMQProducer producer = new TransactionMQProducer("Selling");
        producer.setNamesrvAddr(nameServer);
        producer.setSendMsgTimeout(TIMEOUT_MILLIS);
        producer.setMqClientApiTimeout(TIMEOUT_MILLIS);
        producer.setHeartbeatBrokerInterval(500);
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                switch (name(message)) {
                    case "committed":
                        return LocalTransactionState.COMMIT_MESSAGE;
                    case "rolled-back":
                        return LocalTransactionState.ROLLBACK_MESSAGE;
                    default:
                        return LocalTransactionState.UNKNOW;
                }
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                System.out.println("checked " + name(message));
                if (name(message).equals("rolled-back")) {
                    return LocalTransactionState.ROLLBACK_MESSAGE;
                }
                boolean commits = !isBefore || name(message).startsWith("committed");
                return commits ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.UNKNOW;
            }
        });
        producer.start();
        return producer;
    }

    private DefaultMQPushConsumer consumer(String group, String... topics) throws Exception {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.setNamesrvAddr(nameServer);
        consumer.setMqClientApiTimeout(TIMEOUT_MILLIS);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPersistConsumerOffsetInterval(100);
        for (String topic : topics) {
            consumer.subscribe(topic, "*");
        }
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt message = messages.get(0);
            System.out.println("got " + message.getTopic() + " " + name(message) + " " + message.getReconsumeTimes());
            boolean fails = isBefore && name(message).equals("failing");
            return fails ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        return consumer;
    }

    private static Message message(String topic, String body) {
        return new Message(topic, "Tag", "key-" + body.trim(), body.getBytes(StandardCharsets.UTF_8));
    }

    private static String name(Message message) {
        return new String(message.getBody(), StandardCharsets.UTF_8).trim();
    }
}
