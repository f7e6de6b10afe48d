package scenarios;

import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;

/** Messages that wait for a time or a verdict. The broker's first delay level is one second. */
final class Waits {
    private Waits() {
    }

    /** Each body names the producer's first answer, and then its answer to a check. */
    static void onlyCommittedTransactionsAreDelivered(Stage stage) throws Exception {
        stage.createTopic(4);
        Inbox inbox = consume(stage);
        Map<String, String> checked = new ConcurrentHashMap<>();
        TransactionMQProducer producer = transactionProducer(stage, Stage.unique("transactions"), checked);
        Map<String, String> ids = new ConcurrentHashMap<>();
        for (String body : List.of("ROLLBACK_MESSAGE UNKNOW", "UNKNOW ROLLBACK_MESSAGE", "COMMIT_MESSAGE UNKNOW",
            "UNKNOW COMMIT_MESSAGE")) {
            SendResult sent = producer.sendMessageInTransaction(stage.message(body), null);
            Check.equal("the transaction's id", sent.getMsgId(), sent.getTransactionId());
            ids.put(body, sent.getMsgId());
        }
        inbox.awaitExactly(List.of("COMMIT_MESSAGE UNKNOW", "UNKNOW COMMIT_MESSAGE"));
        Check.eventually("the id in a check", ids.get("UNKNOW ROLLBACK_MESSAGE"),
            () -> checked.get("UNKNOW ROLLBACK_MESSAGE"));
        for (MessageExt message : inbox.messages()) {
            Check.equal("the message's id", ids.get(Inbox.body(message)), message.getMsgId());
            Check.equal("its transaction's id", message.getMsgId(), message.getTransactionId());
        }
        Check.equal("messages stored", 2L, stage.stored());
    }

    static void aCommittedMessageCanBeSentOnOrJoinANewTransaction(Stage stage) throws Exception {
        stage.createTopic(1);
        Inbox inbox = consume(stage);
        String body = "COMMIT_MESSAGE ROLLBACK_MESSAGE";
        transactionProducer(stage, Stage.unique("first"), new ConcurrentHashMap<>())
            .sendMessageInTransaction(stage.message(body), null);
        inbox.awaitExactly(List.of(body));
        MessageExt committed = inbox.messages().get(0);
        stage.producer.send(committed);
        Check.equal("messages stored after it was sent on", 2L, stage.stored());

        committed.setBody("ROLLBACK_MESSAGE UNKNOW".getBytes(StandardCharsets.UTF_8));
        transactionProducer(stage, Stage.unique("second"), new ConcurrentHashMap<>())
            .sendMessageInTransaction(committed, null);
        Check.equal("messages stored after a rollback", 2L, stage.stored());
    }

    static void anotherProducerOfTheGroupAnswersACheck(Stage stage) throws Exception {
        stage.createTopic(1);
        String group = Stage.unique("transactions");
        TransactionMQProducer first = transactionProducer(stage, group, new ConcurrentHashMap<>());
        Message message = stage.message("UNKNOW COMMIT_MESSAGE");
        message.putUserProperty("CHECK_IMMUNITY_TIME_IN_SECONDS", "3");
        first.sendMessageInTransaction(message, null);
        first.shutdown();
        // A producer sends heartbeats only to brokers that it has used.
        transactionProducer(stage, group, new ConcurrentHashMap<>())
            .sendMessageInTransaction(stage.message("ROLLBACK_MESSAGE UNKNOW"), null);
        consume(stage).awaitExactly(List.of("UNKNOW COMMIT_MESSAGE"));
    }

    /** Sets the properties itself, as 4.9 has no setters for timers. */
    static void delayedMessagesComeWhenDueAndNeverEarly(Stage stage) throws Exception {
        stage.createTopic(4);
        Inbox inbox = consume(stage);
        long start = System.currentTimeMillis();
        Map<String, String> waits = Map.of("DELAY", "1", "TIMER_DELAY_SEC", "1", "TIMER_DELAY_MS", "1000",
            "TIMER_DELIVER_MS", Long.toString(start + 1000));
        for (Map.Entry<String, String> wait : waits.entrySet()) {
            stage.producer.send(waiting(stage, wait.getKey(), wait.getKey(), wait.getValue()));
        }
        inbox.awaitExactly(waits.keySet());
        for (MessageExt message : inbox.messages()) {
            Check.equal("the topic", stage.topic, message.getTopic());
            String property = Inbox.body(message);
            Check.equal(property, waits.get(property), message.getProperty(property));
            Check.that(message.getStoreTimestamp() >= start + 1000, property + " is not early");
        }
    }

    /** Only version 5 has these calls. */
    static void aRecalledMessageNeverComes(Stage stage) throws Exception {
        stage.createTopic(1);
        Method handle = SendResult.class.getMethod("getRecallHandle");
        Method recall = DefaultMQProducer.class.getMethod("recallMessage", String.class, String.class);
        String due = Long.toString(System.currentTimeMillis() + 10_000);
        SendResult sent = stage.producer.send(waiting(stage, "recalled", "TIMER_DELIVER_MS", due));
        stage.producer.send(waiting(stage, "kept", "TIMER_DELIVER_MS", due));
        Object recalled = recall.invoke(stage.producer, stage.topic, handle.invoke(sent));
        Check.equal("the recalled id", sent.getMsgId(), recalled);
        Check.equal("the topic's content", List.of("kept"), Inbox.bodies(stage.readAll(1)));
    }

    private static Message waiting(Stage stage, String body, String property, String value) {
        Message message = stage.message(body);
        MessageAccessor.putProperty(message, property, value);
        return message;
    }

    private static Inbox consume(Stage stage) throws Exception {
        return PushConsumers.consume(stage.pushConsumer("*"));
    }

    private static TransactionMQProducer transactionProducer(Stage stage, String group, Map<String, String> checked)
        throws Exception {
        TransactionMQProducer producer = new TransactionMQProducer(group, stage.signer());
        producer.setTransactionListener(new TransactionListener() {
            @Override
            public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
                return LocalTransactionState.valueOf(Inbox.body(message).split(" ")[0]);
            }

            @Override
            public LocalTransactionState checkLocalTransaction(MessageExt message) {
                checked.put(Inbox.body(message), message.getTransactionId());
                return LocalTransactionState.valueOf(Inbox.body(message).split(" ")[1]);
            }
        });
        return stage.start(producer);
    }
}
