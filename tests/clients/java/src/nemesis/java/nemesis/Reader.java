package nemesis;

import java.util.List;
import java.util.concurrent.atomic.AtomicLongArray;
import org.apache.rocketmq.common.message.MessageExt;

/** Reads every queue from one member, whatever its role, so that it sees all that the member ever shows. */
final class Reader {
    static final String CONSUMER_GROUP = "readers";

    final String server;

    private final Group group;
    private final History history;
    private final String event;
    private final AtomicLongArray offsets = new AtomicLongArray(Group.QUEUES);

    Reader(Group group, History history, String server, String event) {
        this.group = group;
        this.history = history;
        this.server = server;
        this.event = event;
    }

    /** Records what a pull from {@code offset} gave, and returns the offset after it. */
    static long record(History history, long began, String server, String event, long offset, List<MessageExt> found) {
        long due = offset;
        for (MessageExt message : found) {
            String value = History.value(message.getBody());
            history.ok(began, server, event, message.getQueueId(), message.getQueueOffset(), value, due);
            due = message.getQueueOffset() + 1;
        }
        return due;
    }

    long offset(int queue) {
        return offsets.get(queue);
    }

    /** Passes over what retention has removed. */
    void skipTo(int queue, long floor) {
        if (floor > offset(queue)) {
            history.ok(history.now(), server, "floor", queue, floor);
            offsets.set(queue, floor);
        }
    }

    /** Pulls each queue once, and says whether there may be more. */
    boolean advance() throws Exception {
        boolean hasMore = false;
        for (int queue = 0; queue < Group.QUEUES; queue++) {
            long began = history.now();
            List<MessageExt> found = group.pull(server, CONSUMER_GROUP, Group.queue(queue), offset(queue));
            offsets.set(queue, record(history, began, server, event, offset(queue), found));
            hasMore |= found.size() == Group.BATCH;
        }
        return hasMore;
    }
}
