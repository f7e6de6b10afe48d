package scenarios;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Finding messages by key, id and time. The broker is restarted between the acts. */
final class Lookups {
    private static final int COUNT = 24;
    private static final int QUEUES = 4;

    private Lookups() {
    }

    static void messagesAreSentWithKeys(Stage stage) throws Exception {
        stage.useLastingNames();
        List<MessageQueue> queues = stage.createTopic(QUEUES);
        for (int i = 0; i < COUNT; i++) {
            // One is long enough for the client to compress it.
            Message message = stage.message(i == 7 ? "long ".repeat(2000) : "message-" + i);
            message.setKeys(List.of("all", "订单-" + i % 6));
            SendResult sent = stage.producer.send(message, queues.get(i % QUEUES));
            Check.equal("the id of what a send's offset id finds", sent.getMsgId(),
                stage.view(sent.getOffsetMsgId()).getMsgId());
            Thread.sleep(3);
        }
        List<Message> batch = List.of(stage.message("batch-0"), stage.message("batch-1"));
        batch.forEach(message -> message.setKeys("batch"));
        stage.producer.send(batch, queues.get(1));
    }

    static void messagesAreFoundByKeyIdAndTime(Stage stage) throws Exception {
        stage.useLastingNames();
        List<MessageExt> all = stage.readAll(COUNT + 2);
        for (MessageExt message : all) {
            checkSame(message, stage.admin().queryMessageByUniqKey(stage.topic, message.getMsgId()));
            checkSame(message, stage.view(((MessageClientExt) message).getOffsetMsgId()));
        }
        Check.equal("a batch's", List.of("batch-0", "batch-1"), byKey(stage, "batch", 64, 0, Long.MAX_VALUE));

        all.removeIf(message -> message.getKeys().equals("batch"));
        all.sort((a, b) -> Long.compare(a.getStoreTimestamp(), b.getStoreTimestamp()));
        Check.equal("one key's", List.of("message-15", "message-21", "message-3", "message-9"),
            byKey(stage, "订单-3", 64, 0, Long.MAX_VALUE));
        Check.equal("the newest two", List.of("message-22", "message-23"), byKey(stage, "all", 2, 0, Long.MAX_VALUE));
        Check.equal("a span of time's", Inbox.sorted(Inbox.bodies(all.subList(5, 10))),
            byKey(stage, "all", 64, all.get(5).getStoreTimestamp(), all.get(9).getStoreTimestamp()));
        Check.equal("an unknown key's", List.of(), byKey(stage, "订单", 64, 0, Long.MAX_VALUE));

        List<MessageQueue> queues = stage.awaitRoute(stage.topic);
        for (MessageExt message : all) {
            MessageQueue queue = queues.get(message.getQueueId());
            long time = message.getStoreTimestamp();
            Check.equal("the offset at its time", message.getQueueOffset(), stage.admin().searchOffset(queue, time));
            if (message.getQueueOffset() == 0) {
                Check.equal("the earliest time", time, stage.admin().earliestMsgStoreTime(queue));
            }
        }
    }

    /** The bodies found, sorted. */
    static List<String> byKey(Stage stage, String key, int count, long from, long to) throws Exception {
        try {
            return Inbox.sorted(
                Inbox.bodies(stage.admin().queryMessage(stage.topic, key, count, from, to).getMessageList()));
        } catch (MQClientException none) {
            Check.that(none.getErrorMessage().contains("no message"), none.toString());
            return new ArrayList<>();
        }
    }

    private static void checkSame(MessageExt pulled, MessageExt found) {
        Check.equal("body", Inbox.body(pulled), Inbox.body(found));
        Check.equal("place", List.of(pulled.getQueueId(), pulled.getQueueOffset(), pulled.getMsgId()),
            List.of(found.getQueueId(), found.getQueueOffset(), found.getMsgId()));
    }
}
