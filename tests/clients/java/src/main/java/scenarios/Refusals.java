package scenarios;

import java.util.List;
import java.util.Locale;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Sends that ask for a feature the broker lacks. Storing them as plain messages would betray the sender. */
final class Refusals {
    private Refusals() {
    }

    static void transactionsAreRefused(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        AtomicBoolean executed = new AtomicBoolean();
        TransactionMQProducer producer = new TransactionMQProducer(Stage.unique("transactions"));
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                executed.set(true);
                return LocalTransactionState.COMMIT_MESSAGE;
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                return LocalTransactionState.COMMIT_MESSAGE;
            }
        });
        stage.start(producer);
        checkRefused("transaction", () -> producer.sendMessageInTransaction(stage.message("half"), null));
        Check.that(!executed.get(), "the local transaction does not run");
        checkNothingStored(stage, queues);
    }

    static void delaysAndTimersAreRefused(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        checkRefused(stage, "delay", "DELAY", "2");
        checkRefused(stage, "time", "TIMER_DELAY_SEC", "5");
        checkRefused(stage, "time", "TIMER_DELAY_MS", "5000");
        checkRefused(stage, "time", "TIMER_DELIVER_MS", Long.toString(System.currentTimeMillis() + 60_000));
        checkNothingStored(stage, queues);
    }

    static void lightQueuesAreRefused(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(1);
        checkRefused(stage, "light", "INNER_MULTI_DISPATCH", "%LMQ%first,%LMQ%second");
        checkNothingStored(stage, queues);
    }

    /** Sets the property itself, as 4.9 has no setter for timers. */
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
