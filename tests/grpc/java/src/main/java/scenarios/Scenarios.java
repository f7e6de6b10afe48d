package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.toList;

import java.lang.reflect.InvocationTargetException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.UnaryOperator;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientConfigurationBuilder;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/** The official Java client. Usage: Scenarios METHOD_IN_SNAKE_CASE ENDPOINT [CONSUMERS_ENDPOINT] */
public final class Scenarios {
    static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

    private final ClientConfiguration configuration;
    private final ClientConfiguration consuming;

    private Scenarios(String endpoint, String consumersEndpoint) {
        configuration = configure(endpoint);
        consuming = configure(consumersEndpoint);
    }

    static ClientConfiguration configure(String endpoints) {
        ClientConfigurationBuilder builder = ClientConfiguration.newBuilder().setEndpoints(endpoints);
        String[] keys = System.getenv().getOrDefault("APPLICATION_KEYS", "").split(":");
        if (keys.length == 2) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(keys[0], keys[1]));
        }
        return builder.build();
    }

    void messagesArriveIntact() throws Exception {
        try (Producer producer = producer("Normal"); SimpleConsumer consumer = consumer("Normal", "Simple", "wanted")) {
            producer.send(message("Normal", "filtered out").setTag("other").build());
            String body = "0123456789".repeat(100_000);
            SendReceipt receipt = producer.send(
                message("Normal", body).setTag("wanted").setKeys("k1", "k2").addProperty("colour", "grün").build());
            System.out.println("sent " + receipt.getMessageId());
            checkIntact(receive(consumer, 1), receipt.getMessageId().toString(), body, "wanted");
        }
    }

    void aCompressedRemotingMessageArrivesIntact() throws Exception {
        checkIntact(receive(consumer("FromRemoting", "Simple", "*"), 1), "0A0B0C0D", "squeeze ".repeat(1000), "old");
    }

    void fifoMessagesArriveInOrder() throws Exception {
        Producer producer = producer("Fifo");
        List<String> sent = IntStream.range(0, 20).mapToObj(String::valueOf).collect(toList());
        for (String body : sent) {
            producer.send(message("Fifo", body).setMessageGroup("order-1").build());
        }
        List<MessageView> got = receive(consumer("Fifo", "Ordered", "*"), 20);
        check(bodies(got), sent);
        check(got.get(0).getMessageGroup().orElseThrow(), "order-1");
    }

    void aDelayedMessageWaitsUnlessRecalled() throws Exception {
        Producer producer = producer("Delay");
        SimpleConsumer consumer = consumer("Delay", "Simple", "*");
        long due = System.currentTimeMillis() + 4000;
        SendReceipt receipt = producer.send(message("Delay", "recalled").setDeliveryTimestamp(due).build());
        check(producer.recallMessage("Delay", receipt.getRecallHandle()).getMessageId(), receipt.getMessageId());
        producer.send(message("Delay", "kept").setDeliveryTimestamp(due + 500).build());
        List<MessageView> got = receive(consumer, 1);
        check(bodies(got), List.of("kept"));
        check(got.get(0).getDeliveryTimestamp().orElseThrow(), due + 500);
        check(System.currentTimeMillis() >= due + 500, true);
    }

    void transactionsFollowTheirVerdicts() throws Exception {
        Producer producer = PROVIDER.newProducerBuilder().setClientConfiguration(configuration).setTopics("Transaction")
            .setTransactionChecker(half ->
                body(half).equals("orphan") ? TransactionResolution.COMMIT : TransactionResolution.UNKNOWN)
            .build();
        for (String body : List.of("rollback", "commit", "orphan")) {
            Transaction transaction = producer.beginTransaction();
            producer.send(message("Transaction", body).build(), transaction);
            if (body.equals("commit")) {
                transaction.commit();
            } else if (body.equals("rollback")) {
                transaction.rollback();
            }
        }
        check(Set.copyOf(bodies(receive(consumer("Transaction", "Simple", "*"), 2))), Set.of("commit", "orphan"));
    }

    void aMessageComesAgainWhenItsInvisibleTimeEnds() throws Exception {
        producer("Normal").send(message("Normal", "again").build());
        SimpleConsumer consumer = consumer("Normal", "Simple", "*");
        MessageView first = consumer.receive(1, Duration.ofHours(1)).get(0);
        consumer.changeInvisibleDuration(first, Duration.ofSeconds(1));
        MessageView second = receive(consumer, 1).get(0);
        check(List.of(second.getMessageId(), second.getDeliveryAttempt()), List.of(first.getMessageId(), 2));
    }

    void aPushConsumerRetriesAndThenGivesUp() throws Exception {
        List<String> seen = push("Normal", "Retrying", message -> message);
        check(seen.stream().sorted().collect(toList()), List.of("first", "last", "poison", "poison"));
    }

    void anOrderedPushConsumerRetriesInPlace() throws Exception {
        List<String> seen = push("Fifo", "Ordered", message -> message.setMessageGroup("order-1"));
        check(seen, List.of("first", "poison", "poison", "last"));
    }

    void newestValuesAndBatchesAreReceived() throws Exception {
        check(bodies(receive(consumer("Prices", "Simple", "*"), 2)), List.of("2", ""));
        List<String> clicks = IntStream.range(0, 40).mapToObj(number -> "b-" + number).collect(toList());
        check(bodies(receive(consumer("Clicks", "Simple", "*"), 40)), clicks);
    }

    /** Gives what a listener that fails on "poison" has seen, once that is a dead letter. */
    private List<String> push(String topic, String group, UnaryOperator<MessageBuilder> finish) throws Exception {
        List<String> seen = new CopyOnWriteArrayList<>();
        PROVIDER.newPushConsumerBuilder().setClientConfiguration(consuming).setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setMessageListener(got -> {
                seen.add(body(got));
                return body(got).equals("poison") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
            })
            .build();
        Producer producer = producer(topic);
        for (String body : List.of("first", "poison", "last")) {
            producer.send(finish.apply(message(topic, body)).build());
        }
        check(bodies(receive(consumer("%DLQ%" + group, "Simple", "*"), 1)), List.of("poison"));
        while (!seen.contains("last")) {
            Thread.sleep(10);
        }
        return seen;
    }

    private Producer producer(String topic) throws ClientException {
        return PROVIDER.newProducerBuilder().setClientConfiguration(configuration).setTopics(topic).build();
    }

    private SimpleConsumer consumer(String topic, String group, String tags) throws ClientException {
        return PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(consuming).setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, new FilterExpression(tags)))
            .setAwaitDuration(Duration.ofSeconds(20))
            .build();
    }

    static MessageBuilder message(String topic, String body) {
        return PROVIDER.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
    }

    static List<MessageView> receive(SimpleConsumer consumer, int count) throws ClientException {
        List<MessageView> received = new ArrayList<>();
        while (received.size() < count) {
            for (MessageView got : consumer.receive(8, Duration.ofSeconds(30))) {
                consumer.ack(got);
                received.add(got);
            }
        }
        return received;
    }

    static String body(MessageView message) {
        return UTF_8.decode(message.getBody()).toString();
    }

    static List<String> bodies(List<MessageView> messages) {
        return messages.stream().map(Scenarios::body).collect(toList());
    }

    private static void checkIntact(List<MessageView> received, String id, String body, String tag) {
        MessageView got = received.get(0);
        check(bodies(received), List.of(body));
        check(List.of(got.getMessageId().toString(), got.getTag().orElseThrow()), List.of(id, tag));
        check(Set.copyOf(got.getKeys()), Set.of("k1", "k2"));
        check(got.getProperties(), Map.of("colour", "grün"));
    }

    static void check(Object got, Object expected) {
        if (!got.equals(expected)) {
            throw new AssertionError("expected " + expected + ", got " + got);
        }
    }

    public static void main(String[] args) throws ReflectiveOperationException {
        String name = Pattern.compile("_(.)").matcher(args[0]).replaceAll(
            match -> match.group(1).toUpperCase(Locale.ROOT));
        // The clients' threads would keep the process alive.
        try {
            Scenarios.class.getDeclaredMethod(name).invoke(new Scenarios(args[1], args[args.length - 1]));
            Runtime.getRuntime().halt(0);
        } catch (InvocationTargetException failure) {
            failure.getCause().printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }
}
