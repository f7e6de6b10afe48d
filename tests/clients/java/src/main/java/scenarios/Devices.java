package scenarios;

import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;

/** RocketMQ's side of an exchange with MQTT devices, which the test plays. */
final class Devices {
    private Devices() {
    }

    static void aConsumerHearsDevicesAndAProducerAnswers(Stage stage) throws Exception {
        stage.useLastingNames();
        MessageQueue queue = stage.awaitRoute(stage.topic).get(0);
        Inbox inbox = PushConsumers.consume(stage.pushConsumer("MQTT_COMMON"));
        Check.eventually("each topic's publisher, QoS and body",
            Map.of("lasting-topic/hall/heat", "sensor 2 21.5", "lasting-topic/hall/door", "sensor 1 "),
            () -> inbox.messages().stream()
                .collect(Collectors.toMap(it -> it.getProperty("originMqttTopic"), Devices::describe)));

        String large = "0123456789".repeat(30_000);
        for (String body : List.of("on", large, large, large, "off")) {
            Message message = stage.message(body);
            message.putUserProperty("INNER_MULTI_DISPATCH", "%LMQ%lasting-topic%hall%lamp%");
            stage.send(message, queue);
        }
    }

    /** Version 5 gives an empty body as null. */
    private static String describe(Message message) {
        String body = message.getBody() == null ? "" : Inbox.body(message);
        return String.join(" ", message.getProperty("clientId"), message.getProperty("qosLevel"), body);
    }
}
