package scenarios;

import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/** Sending and consuming until the topic {@code stop} appears, while the test changes the master. */
final class Failovers {
    private static final int ROUTE_POLL_MILLIS = 200;
    private static final int DEFAULT_RETRIES = 2;

    private Failovers() {
    }

    static void theLastingTopicIsRouted(Stage stage) throws Exception {
        stage.useLastingNames();
        stage.awaitRoute(stage.topic);
    }

    static void everyAcknowledgedSendIsConsumed(Stage stage) throws Exception {
        sendAndConsume(stage);
    }

    static void noSendFails(Stage stage) throws Exception {
        Check.equal("failed sends", List.of(), sendAndConsume(stage));
    }

    /** Returns why sends failed, after the producer's own retries. */
    private static List<Object> sendAndConsume(Stage stage) throws Exception {
        stage.useLastingNames();
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPollNameServerInterval(ROUTE_POLL_MILLIS);
        Inbox inbox = PushConsumers.consume(consumer);
        DefaultMQProducer producer = stage.newProducer("producer");
        producer.setPollNameServerInterval(ROUTE_POLL_MILLIS);
        stage.start(producer).setRetryTimesWhenSendFailed(DEFAULT_RETRIES);

        Set<String> unseen = new HashSet<>();
        List<Object> failures = new ArrayList<>();
        long deadline = System.nanoTime() + 3 * Check.PATIENCE.toNanos();
        for (int i = 0; !isOver(stage); i++) {
            Check.that(System.nanoTime() - deadline < 0, "the test ends the scenario");
            try {
                SendStatus status = producer.send(stage.message("message-" + i)).getSendStatus();
                if (status == SendStatus.SEND_OK) {
                    unseen.add("message-" + i);
                } else {
                    failures.add(status);
                }
            } catch (Exception failure) {
                failures.add(failure);
            }
            Thread.sleep(5);
        }
        Check.that(!unseen.isEmpty(), "sends were acknowledged");
        Check.eventually("acknowledged, but not consumed", Set.of(), () -> {
            inbox.bodies().forEach(unseen::remove);
            return unseen;
        });
        return failures;
    }

    private static boolean isOver(Stage stage) throws Exception {
        try {
            return stage.api().getTopicRouteInfoFromNameServer("stop", Stage.TIMEOUT_MILLIS) != null;
        } catch (MQClientException missing) {
            return false;
        }
    }
}
