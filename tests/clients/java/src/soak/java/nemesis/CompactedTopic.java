package nemesis;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Keys that are set again and again. Each is set half as often as the one before, so some outlive retention. */
final class CompactedTopic {
    private static final MessageQueue QUEUE = new MessageQueue("compacted", Group.NAME, 0);

    private final Group group;
    private final History history;
    private final Ledger ledger;
    private long round;

    CompactedTopic(Group group, History history, Ledger ledger) {
        this.group = group;
        this.history = history;
        this.ledger = ledger;
    }

    void prepare() throws Exception {
        group.createTopic(group.master(), QUEUE.getTopic(), 1, Map.of("+cleanup.policy", "COMPACTION"));
    }

    int set(DefaultMQProducer producer) {
        String key = "key-" + Long.numberOfTrailingZeros(++round);
        Message message = new Message(QUEUE.getTopic(), "", key, ledger.body(QUEUE.getTopic()));
        Object[] event = {"set", key, History.value(message.getBody())};
        long began = history.now();
        String server = group.master();
        try {
            RemotingStreams.requireOk(producer.send(message, QUEUE));
            history.ok(began, server, event);
        } catch (Exception thrown) {
            history.thrown(began, server, thrown, event);
        }
        return Ledger.PAUSE_MILLIS;
    }

    /** It fails until compaction has left each key one value. */
    void readEveryMember() throws Exception {
        for (String member : group.members) {
            List<MessageExt> all = new ArrayList<>();
            List<MessageExt> found = group.pull(member, Reader.CONSUMER_GROUP, QUEUE, 0);
            while (!found.isEmpty()) {
                all.addAll(found);
                found = group.pull(member, Reader.CONSUMER_GROUP, QUEUE, all.get(all.size() - 1).getQueueOffset() + 1);
            }
            long keyCount = all.stream().map(MessageExt::getKeys).distinct().count();
            Main.require(all.size() == keyCount, member + " has " + all.size() + " values of " + keyCount + " keys");
            for (MessageExt kept : all) {
                history.ok(history.now(), member, "kept", kept.getKeys(), History.value(kept.getBody()));
            }
        }
    }
}
