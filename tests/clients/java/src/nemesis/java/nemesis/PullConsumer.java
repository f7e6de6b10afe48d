package nemesis;

import java.util.List;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.header.UpdateConsumerOffsetRequestHeader;

/** Keeps no offset of its own: each time it asks for the committed one, pulls from there and commits. */
final class PullConsumer {
    static final String CONSUMER_GROUP = "pullers";

    private final Group group;
    private final History history;

    PullConsumer(Group group, History history) {
        this.group = group;
        this.history = history;
    }

    int step() throws Exception {
        boolean hasMore = false;
        for (int queue = 0; queue < Group.QUEUES; queue++) {
            long offset = query(queue);
            long began = history.now();
            String server = group.master();
            List<MessageExt> found = group.pull(server, CONSUMER_GROUP, Group.queue(queue), offset);
            long next = Reader.record(history, began, server, "pull", offset, found);
            if (next != offset) {
                commit(queue, next);
            }
            hasMore |= next - offset == Group.BATCH;
        }
        return hasMore ? 0 : 100;
    }

    long query(int queue) throws Exception {
        long began = history.now();
        String server = group.master();
        long offset = group.committedOffset(server, CONSUMER_GROUP, queue);
        history.ok(began, server, "query", queue, offset);
        return offset;
    }

    private void commit(int queue, long offset) {
        UpdateConsumerOffsetRequestHeader header = new UpdateConsumerOffsetRequestHeader();
        header.setConsumerGroup(CONSUMER_GROUP);
        header.setTopic(Group.TOPIC);
        header.setQueueId(queue);
        header.setCommitOffset(offset);
        long began = history.now();
        String server = group.master();
        try {
            group.api.updateConsumerOffset(server, header, Group.TIMEOUT_MILLIS);
            history.ok(began, server, "commit", queue, offset);
        } catch (Exception thrown) {
            history.thrown(began, server, thrown, "commit", queue, offset);
        }
    }
}
