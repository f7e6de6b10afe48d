package scenarios;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.impl.MQClientManager;

/** Mistakes in a consumer group, which the broker reports in its log. */
final class Conflicts {
    private Conflicts() {
    }

    /** The group {@code twins} shares a client id, {@code rivals} differ in tags, and {@code friends} do no wrong. */
    static void threeGroupsRunUntilTheTopicWarnedExists(Stage stage) throws Exception {
        stage.createTopic(2);
        String container = Stage.unique("container");
        for (String tag : List.of("A", "B")) {
            PushConsumers.consume(member(stage, "friends", "A || B"));
            PushConsumers.consume(member(stage, "rivals", tag));
            DefaultMQPushConsumer twin = member(stage, "twins", "*");
            twin.setInstanceName(container);
            PushConsumers.consume(twin);
            // As in another process, the second does not find the first's connections under their id.
            MQClientManager.getInstance().removeClientFactory(twin.buildMQClientId());
        }
        stage.awaitRoute("warned");
    }

    private static DefaultMQPushConsumer member(Stage stage, String group, String tags) throws Exception {
        DefaultMQPushConsumer consumer = stage.subscribe(stage.newPushConsumer(group), tags);
        consumer.setHeartbeatBrokerInterval(500);
        return consumer;
    }
}
