package scenarios;

import java.util.List;
import java.util.Set;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.trace.TraceDataEncoder;
import org.apache.rocketmq.common.message.Message;

/** Message traces, on a broker that hosts their topic. */
final class Traces {
    private Traces() {
    }

    static void aMessageIsSentAndConsumedWithTracing(Stage stage) throws Exception {
        stage.createTopic(1);
        Inbox inbox = PushConsumers.consume(stage.subscribe(
            new DefaultMQPushConsumer(stage.group, stage.signer(), new AllocateMessageQueueAveragely(), true, null),
            "*"));
        Message message = stage.message("traced");
        message.setKeys("traced-key");
        String id = stage.start(new DefaultMQProducer(Stage.unique("traced"), stage.signer(), true, null))
            .send(message).getMsgId();
        inbox.awaitExactly(List.of("traced"));
        awaitTrace(stage, id);
    }

    /** As mqadmin and the dashboard read a trace. */
    static void awaitTrace(Stage stage, String id) throws Exception {
        stage.topic = "RMQ_SYS_TRACE_TOPIC";
        Check.eventually("the steps traced", Set.of("Pub", "SubBefore", "SubAfter"),
            () -> Lookups.byKey(stage, id, 64, 0, Long.MAX_VALUE).stream()
                .flatMap(body -> TraceDataEncoder.decoderFromTraceDataString(body).stream())
                .map(step -> step.getTraceType().name())
                .collect(Collectors.toSet()));
    }
}
