package nemesis;

import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import nemesis.Ledger.Promise;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The kinds of message that the Remoting client has. Each stream has a topic of its name. */
final class RemotingStreams implements TransactionListener {
    private static final int QUEUES = 2;
    private static final int HEARTBEAT_MILLIS = 1000;
    private static final int FIRST_LEVEL_MILLIS = 1000;
    private static final String ALL_LIGHT = "%LMQ%all";
    private static final String TAG = "wanted";

    final TransactionMQProducer producer = new TransactionMQProducer("kinds", Group.signer(Group.APPLICATION));

    private final Group group;
    private final Ledger ledger;
    private long round;

    RemotingStreams(Group group, Ledger ledger) {
        this.group = group;
        this.ledger = ledger;
    }

    void prepare() throws Exception {
        for (String topic : List.of("batch", "ordered", "timer", "delay", "transaction", "retry", "light")) {
            group.createTopic(group.master(), topic, QUEUES, Map.of());
        }
        group.createTopic(group.master(), "batch-queue", QUEUES, Map.of("+queue.type", "BatchCQ"));
        group.createTopic(group.master(), "fleeting", QUEUES, Map.of("+reserve.time", "1s"));
        for (String name : List.of("ordered", "retry")) {
            group.createConsumerGroup(name, false, Map.of());
            group.createTopic(group.master(), "%RETRY%" + name, 1, Map.of());
        }
        group.createTopic(group.master(), "%DLQ%retry", 1, Map.of());
    }

    void start(Workers sending, Workers consuming) throws MQClientException {
        ledger.expect("batch", "batch-queue", "ordered", "timer", "delay", "transaction", "retry", "dead", "light");
        Producers.configure(producer, group.nameServer, Group.ROUTE_POLL_MILLIS);
        // A new master learns from them whom to ask about a transaction.
        producer.setHeartbeatBrokerInterval(HEARTBEAT_MILLIS);
        producer.setMqClientApiTimeout(Group.TIMEOUT_MILLIS);
        producer.setTransactionListener(this);
        producer.start();
        sending.repeat(this::sendRound);

        for (String stream : List.of("batch", "batch-queue", "timer", "delay", "transaction")) {
            ledger.read(consuming, stream, stream, QUEUES);
        }
        ledger.read(consuming, "light", ALL_LIGHT, 1);
        consumeInOrder();
        failTwice(consuming);
    }

    private int sendRound() throws Exception {
        int queue = (int) (++round % QUEUES);
        sendBatch("batch", queue);
        sendBatch("batch-queue", queue);
        send(new Promise("ordered").inLane(queue), message("ordered"), queue);
        send(new Promise("retry", "dead"), message("retry"), queue);
        send(new Promise("delay").after(FIRST_LEVEL_MILLIS), message("delay", "DELAY", 1), queue);
        int millis = 1 + ThreadLocalRandom.current().nextInt(2000);
        send(new Promise("timer").after(millis), message("timer", "TIMER_DELAY_MS", millis), queue);
        // The second light queue is new each time, and must be forgotten with its message.
        Message light = message("light", "INNER_MULTI_DISPATCH", ALL_LIGHT + ",%LMQ%once-" + round);
        send(new Promise("light").inLane(0), light, queue);
        // Nobody reads these, and in the end no file may hold one.
        producer.send(message("fleeting"));
        sendInTransaction();
        return Ledger.PAUSE_MILLIS;
    }

    private Message message(String stream) {
        return new Message(stream, TAG, ledger.body(stream));
    }

    private Message message(String stream, String property, Object value) {
        Message message = message(stream);
        MessageAccessor.putProperty(message, property, value.toString());
        return message;
    }

    private void send(Promise promise, Message message, int queue) throws Exception {
        MessageQueue target = new MessageQueue(message.getTopic(), Group.NAME, queue);
        ledger.put(promise, List.of(message.getBody()), () -> requireOk(producer.send(message, target)));
    }

    private void sendBatch(String stream, int queue) throws Exception {
        List<Message> batch = Stream.generate(() -> message(stream)).limit(5).collect(Collectors.toList());
        List<byte[]> bodies = batch.stream().map(Message::getBody).collect(Collectors.toList());
        ledger.put(new Promise(stream).inLane(queue), bodies,
            () -> requireOk(producer.send(batch, new MessageQueue(stream, Group.NAME, queue))));
    }

    static void requireOk(SendResult result) throws IOException {
        if (result.getSendStatus() != SendStatus.SEND_OK) {
            throw new IOException(result.getSendStatus().name());
        }
    }

    private void sendInTransaction() throws Exception {
        Message message = message("transaction");
        Ledger.Send send = () -> requireOk(producer.sendMessageInTransaction(message, null));
        if (Fate.commits(message.getBody())) {
            ledger.put(new Promise("transaction"), List.of(message.getBody()), send);
        } else {
            ledger.forbid("transaction", message.getBody(), "rolled back");
            send.run();
        }
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
        return Fate.awaitsCheck(message.getBody()) ? LocalTransactionState.UNKNOW : verdict(message);
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return verdict(message);
    }

    private static LocalTransactionState verdict(Message message) {
        return Fate.commits(message.getBody())
            ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
    }

    private void consumeInOrder() throws MQClientException {
        DefaultMQPushConsumer consumer = consumer("ordered");
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            messages.forEach(message -> ledger.got("ordered", message.getBody()));
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
    }

    /** Each message comes again as a retry, and then is a dead letter. */
    private void failTwice(Workers consuming) throws MQClientException {
        DefaultMQPushConsumer consumer = consumer("retry");
        consumer.setMaxReconsumeTimes(1);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.stream().filter(message -> message.getReconsumeTimes() > 0)
                .forEach(message -> ledger.got("retry", message.getBody()));
            context.setDelayLevelWhenNextConsume(1);
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();
        ledger.follow(consuming, "%DLQ%retry", 1, body -> ledger.got("dead", body));
    }

    private DefaultMQPushConsumer consumer(String name) throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(name, Group.signer(Group.APPLICATION));
        consumer.setNamesrvAddr(group.nameServer);
        consumer.setInstanceName("consumers");
        consumer.setPollNameServerInterval(Group.ROUTE_POLL_MILLIS);
        consumer.setHeartbeatBrokerInterval(HEARTBEAT_MILLIS);
        consumer.setMqClientApiTimeout(Group.TIMEOUT_MILLIS);
        consumer.setPullTimeDelayMillsWhenException(Ledger.PAUSE_MILLIS);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(2);
        consumer.subscribe(name, TAG);
        return consumer;
    }
}
