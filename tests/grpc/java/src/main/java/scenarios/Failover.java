package scenarios;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.Message;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;

/**
 * Holds ten received messages and an open transaction while its proxy is killed, and finishes through another.
 * Usage: Failover 'ENDPOINT;ENDPOINT'. It prints "holding", and goes on once the file "killed" exists.
 */
public final class Failover {
    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();
    private static final String TOPIC = "Mixed";

    private Failover() {
    }

    private static void play(String endpoints) throws Exception {
        ClientConfiguration configuration = Scenarios.configure(endpoints);
        Producer producer = PROVIDER.newProducerBuilder().setClientConfiguration(configuration).setTopics(TOPIC)
            .setTransactionChecker(half -> TransactionResolution.UNKNOWN).build();
        SimpleConsumer consumer = PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(configuration)
            .setConsumerGroup("Simple").setSubscriptionExpressions(Map.of(TOPIC, FilterExpression.SUB_ALL))
            .setAwaitDuration(Duration.ofSeconds(20)).build();
        for (int i = 0; i < 10; i++) {
            producer.send(message("before"));
        }
        Transaction transaction = producer.beginTransaction();
        producer.send(message("open"), transaction);
        List<MessageView> held = receive(consumer, 10);

        System.out.println("holding");
        while (!Files.exists(Path.of("killed"))) {
            Thread.sleep(10);
        }

        // Calls fail at once while gRPC waits to connect again.
        retry(() -> consumer.ack(held.get(0)));
        for (MessageView got : held) {
            consumer.ack(got);
        }
        retry(transaction::commit);
        producer.send(message("after"));
        List<MessageView> rest = receive(consumer, 2);
        for (MessageView got : rest) {
            consumer.ack(got);
        }
        Set<String> bodies =
            rest.stream().map(got -> UTF_8.decode(got.getBody()).toString()).collect(Collectors.toSet());
        if (!bodies.equals(Set.of("open", "after"))) {
            throw new AssertionError("got " + bodies);
        }
    }

    private interface Call {
        void run() throws Exception;
    }

    private static void retry(Call call) throws InterruptedException {
        while (true) {
            try {
                call.run();
                return;
            } catch (Exception failure) {
                System.err.println(failure);
                Thread.sleep(200);
            }
        }
    }

    private static Message message(String body) {
        return PROVIDER.newMessageBuilder().setTopic(TOPIC).setBody(body.getBytes(UTF_8)).build();
    }

    private static List<MessageView> receive(SimpleConsumer consumer, int count) throws Exception {
        List<MessageView> received = new ArrayList<>();
        while (received.size() < count) {
            received.addAll(consumer.receive(8, Duration.ofHours(1)));
        }
        return received;
    }

    public static void main(String[] args) {
        // The clients' threads would keep the process alive.
        try {
            play(args[0]);
            Runtime.getRuntime().halt(0);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }
}
