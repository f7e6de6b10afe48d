package scenarios;

import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageQueue;

/** Sends that ask for a feature the broker lacks. Storing them as plain messages would betray the sender. */
final class Refusals {
    private Refusals() {
    }

    static void lightQueuesAreRefused(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        checkRefused(stage, "light", "INNER_MULTI_DISPATCH", "%LMQ%first,%LMQ%second");
        checkNothingStored(stage, queues);
    }

    private static void checkRefused(Stage stage, String feature, String property, String value) throws Exception {
        Message message = stage.message(property);
        MessageAccessor.putProperty(message, property, value);
        checkRefused(feature, () -> stage.producer.send(message));
    }

    private static void checkRefused(String feature, Callable<?> send) throws Exception {
        try {
            throw new AssertionError("expected a refusal, got " + send.call());
        } catch (MQBrokerException | MQClientException failure) {
            Throwable cause = failure;
            while (cause.getCause() != null) {
                cause = cause.getCause();
            }
            Check.that(cause instanceof MQBrokerException, "the broker itself refuses: " + cause);
            String remark = ((MQBrokerException) cause).getErrorMessage().toLowerCase(Locale.ROOT);
            Check.that(remark.contains(feature) && remark.contains("not supported"), "a clear remark: " + remark);
        }
    }

    private static void checkNothingStored(Stage stage, List<MessageQueue> queues) throws Exception {
        Check.equal("the topic's content", stage.send("plain", 1, queues), Inbox.bodies(stage.readAll(1)));
    }
}
