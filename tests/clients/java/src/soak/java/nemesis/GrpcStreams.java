package nemesis;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import nemesis.Ledger.Promise;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.LiteSimpleConsumer;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** The kinds of message that the gRPC client has. A topic and its group are named for its type. */
final class GrpcStreams {
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    private static final int PORT = 8081;
    private static final int LANES = 4;
    private static final int DELAY_MILLIS = 500;
    private static final Duration POLL = Duration.ofSeconds(1);
    private static final Duration INVISIBLE = Duration.ofSeconds(2);

    private final Group group;
    private final Producers producers;
    private final Ledger ledger;
    private final List<AtMaster<?>> consumers = new ArrayList<>();
    private long round;

    GrpcStreams(Group group, Producers producers, Ledger ledger) {
        this.group = group;
        this.producers = producers;
        this.ledger = ledger;
    }

    void prepare() throws Exception {
        for (String type : List.of("MIXED", "FIFO", "PRIORITY", "LITE")) {
            group.createTopic(group.master(), type, LANES, Map.of("+message.type", type));
        }
        group.createConsumerGroup("MIXED", false, Map.of());
        group.createConsumerGroup("PRIORITY", false, Map.of());
        group.createConsumerGroup("FIFO", true, Map.of());
        group.createConsumerGroup("LITE", true, Map.of("+lite.bind.topic", "LITE"));
    }

    void start(Workers sending, Workers consuming) {
        ledger.expect("grpc", "grpc-timer", "grpc-transaction", "grpc-fifo", "priority", "lite");
        for (String topic : List.of("MIXED", "FIFO", "PRIORITY")) {
            consume(consuming, new AtMaster<>(group, producers, host -> consumer(host, topic), SimpleConsumer::close),
                consumer -> settle(consumer.receive(Group.BATCH, INVISIBLE), consumer::ack));
        }
        consume(consuming, new AtMaster<>(group, producers, GrpcStreams::liteConsumer, LiteSimpleConsumer::close),
            consumer -> settle(consumer.receive(Group.BATCH, INVISIBLE), consumer::ack));

        AtMaster<Producer> producer = new AtMaster<>(group, producers, GrpcStreams::producer, Producer::close);
        sending.repeat(() -> {
            // A new group starts at a queue's end.
            if (consumers.stream().allMatch(AtMaster::hasWorked)) {
                producer.use(this::sendRound);
            }
            return Ledger.PAUSE_MILLIS;
        });
    }

    private <T> void consume(Workers workers, AtMaster<T> consumer, AtMaster.Action<T> receive) {
        consumers.add(consumer);
        workers.repeat(() -> {
            consumer.use(receive);
            return 0;
        });
    }

    private void settle(List<MessageView> received, AtMaster.Action<MessageView> ack) throws Exception {
        for (MessageView message : received) {
            ledger.got(Ledger.streamOf(body(message)), body(message));
            ack.run(message);
        }
    }

    private void sendRound(Producer producer) throws Exception {
        int lane = (int) (++round % LANES);
        send(producer, new Promise("grpc"), message("MIXED"));
        send(producer, new Promise("grpc-fifo").inLane(lane), message("FIFO").setMessageGroup("lane-" + lane));
        send(producer, new Promise("priority"), message("PRIORITY").setPriority(lane));
        send(producer, new Promise("lite").inLane(lane), message("LITE").setLiteTopic("lane-" + lane));
        byte[] timer = ledger.body("grpc-timer");
        ledger.put(new Promise("grpc-timer").after(DELAY_MILLIS), List.of(timer), () -> producer.send(
            message("MIXED").setBody(timer).setDeliveryTimestamp(System.currentTimeMillis() + DELAY_MILLIS).build()));
        sendInTransaction(producer);
    }

    private void send(Producer producer, Promise promise, MessageBuilder message) throws Exception {
        byte[] body = ledger.body(promise.streams.get(0));
        ledger.put(promise, List.of(body), () -> producer.send(message.setBody(body).build()));
    }

    private void sendInTransaction(Producer producer) throws Exception {
        byte[] body = ledger.body("grpc-transaction");
        Transaction transaction = producer.beginTransaction();
        Ledger.Send send = () -> producer.send(message("MIXED").setBody(body).build(), transaction);
        Ledger.Send end = Fate.commits(body) ? transaction::commit : transaction::rollback;
        if (Fate.commits(body)) {
            ledger.put(new Promise("grpc-transaction"), List.of(body), send);
        } else {
            ledger.forbid("grpc-transaction", body, "rolled back");
            send.run();
        }
        if (!Fate.awaitsCheck(body)) {
            end.run();
        }
    }

    private static MessageBuilder message(String topic) {
        return PROVIDER.newMessageBuilder().setTopic(topic);
    }

    private static byte[] body(MessageView message) {
        byte[] body = new byte[message.getBody().remaining()];
        message.getBody().get(body);
        return body;
    }

    private static ClientConfiguration configuration(String host) {
        return ClientConfiguration.newBuilder().setEndpoints(host + ":" + PORT)
            .setCredentialProvider(new StaticSessionCredentialsProvider(Group.APPLICATION[0], Group.APPLICATION[1]))
            .build();
    }

    private static Producer producer(String host) throws ClientException {
        return PROVIDER.newProducerBuilder().setClientConfiguration(configuration(host)).setMaxAttempts(1)
            .setTopics("MIXED")
            .setTransactionChecker(
                half -> Fate.commits(body(half)) ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK)
            .build();
    }

    private static SimpleConsumer consumer(String host, String topic) throws ClientException {
        return PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(configuration(host)).setConsumerGroup(topic)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL)).setAwaitDuration(POLL).build();
    }

    private static LiteSimpleConsumer liteConsumer(String host) throws Exception {
        LiteSimpleConsumer consumer = PROVIDER.newLiteSimpleConsumerBuilder()
            .setClientConfiguration(configuration(host)).setConsumerGroup("LITE").bindTopic("LITE")
            .setAwaitDuration(POLL).build();
        try {
            for (int lane = 0; lane < LANES; lane++) {
                consumer.subscribeLite("lane-" + lane);
            }
        } catch (ClientException failure) {
            consumer.close();
            throw failure;
        }
        return consumer;
    }
}
