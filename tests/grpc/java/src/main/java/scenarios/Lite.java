package scenarios;

import static scenarios.Scenarios.PROVIDER;
import static scenarios.Scenarios.bodies;
import static scenarios.Scenarios.body;
import static scenarios.Scenarios.check;
import static scenarios.Scenarios.message;
import static scenarios.Scenarios.receive;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.ConsumeResultSuspend;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.LitePushConsumer;
import org.apache.rocketmq.client.apis.consumer.LiteSimpleConsumer;
import org.apache.rocketmq.client.apis.consumer.OffsetOption;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/** Priority and lite topics, which the client has from 5.2 on. Usage: Lite ENDPOINT */
public final class Lite {
    private final ClientConfiguration configuration;
    private final Producer producer;

    private Lite(String endpoint) throws ClientException {
        configuration = Scenarios.configure(endpoint);
        producer = PROVIDER.newProducerBuilder().setClientConfiguration(configuration).build();
    }

    private void theMostUrgentComesFirst() throws ClientException {
        for (int priority : List.of(1, 0, 9, 2)) {
            producer.send(message("Priority", String.valueOf(priority)).setPriority(priority).build());
        }
        List<MessageView> got = receive(consumer("Priority"), 4);
        check(bodies(got), List.of("9", "2", "1", "0"));
        check(got.get(0).getPriority().orElseThrow(), 9);
    }

    private void aPushConsumerSuspendsRetriesAndGivesUpInOrder() throws Exception {
        BlockingQueue<String> heard = new LinkedBlockingQueue<>();
        AtomicBoolean hasSuspended = new AtomicBoolean();
        LitePushConsumer consumer = PROVIDER.newLitePushConsumerBuilder().setClientConfiguration(configuration)
            .setConsumerGroup("Shared").bindTopic("Lite")
            .setMessageListener(got -> {
                heard.add(got.getLiteTopic().orElseThrow() + " " + body(got) + " " + got.getDeliveryAttempt());
                if (!hasSuspended.getAndSet(true)) {
                    return ConsumeResultSuspend.of(Duration.ofMillis(100));
                }
                return body(got).equals("poison") ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
            })
            .build();
        send("elsewhere", "unwanted");
        send("room", "first", "poison", "last");
        consumer.subscribeLite("room");
        for (String expected : List.of("first 1", "first 1", "poison 1", "poison 2", "last 1")) {
            check(heard.take(), "room " + expected);
        }
        check(bodies(receive(consumer("%DLQ%Shared"), 1)), List.of("poison"));
    }

    private void aSimpleConsumerTakesALiteTopicOver() throws Exception {
        LiteSimpleConsumer first = exclusive();
        LiteSimpleConsumer second = exclusive();
        first.subscribeLite("seat");
        send("seat", "1", "2");
        check(consume(first, 2), List.of("1", "2"));
        second.subscribeLite("seat", OffsetOption.ofTailN(1));
        check(consume(second, 1), List.of("2"));
        while (!first.getLiteTopicSet().equals(Set.of())) {
            Thread.sleep(10);
        }
    }

    private void send(String liteTopic, String... texts) throws ClientException {
        for (String text : texts) {
            producer.send(message("Lite", text).setLiteTopic(liteTopic).build());
        }
    }

    private SimpleConsumer consumer(String topic) throws ClientException {
        return PROVIDER.newSimpleConsumerBuilder().setClientConfiguration(configuration).setConsumerGroup("Simple")
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setAwaitDuration(Duration.ofSeconds(20))
            .build();
    }

    private LiteSimpleConsumer exclusive() throws ClientException {
        return PROVIDER.newLiteSimpleConsumerBuilder().setClientConfiguration(configuration)
            .setConsumerGroup("Exclusive").bindTopic("Lite").setAwaitDuration(Duration.ofSeconds(20)).build();
    }

    private static List<String> consume(LiteSimpleConsumer consumer, int count) throws ClientException {
        List<String> texts = new ArrayList<>();
        while (texts.size() < count) {
            for (MessageView got : consumer.receive(8, Duration.ofSeconds(30))) {
                consumer.ack(got);
                texts.add(body(got));
            }
        }
        return texts;
    }

    public static void main(String[] args) {
        // The clients' threads would keep the process alive.
        try {
            Lite lite = new Lite(args[0]);
            lite.theMostUrgentComesFirst();
            lite.aPushConsumerSuspendsRetriesAndGivesUpInOrder();
            lite.aSimpleConsumerTakesALiteTopicOver();
            Runtime.getRuntime().halt(0);
        } catch (Exception | AssertionError failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }
}
