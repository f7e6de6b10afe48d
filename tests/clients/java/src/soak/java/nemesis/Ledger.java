package nemesis;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Records what is put into each stream and what comes out, and knows what is still on its way. */
final class Ledger {
    /** Between the rounds of a sender, and between the pulls of a reader that has caught up. */
    static final int PAUSE_MILLIS = 200;

    /** The lane of a message whose order is not promised. */
    private static final String NO_LANE = "-";

    private final Group group;
    private final History history;
    private final AtomicLong sequence = new AtomicLong();
    /** Each is a stream's name and a value. */
    private final Set<String> awaited = ConcurrentHashMap.newKeySet();
    /** For each stream, whether it has delivered since the mark. */
    private final Map<String, Boolean> isHeard = new ConcurrentHashMap<>();

    /** It throws unless the messages are acknowledged. */
    interface Send {
        void run() throws Exception;
    }

    /** What is promised of a message: its streams, its order within a lane, and the least time that it takes. */
    static final class Promise {
        final List<String> streams;
        private String lane = NO_LANE;
        private int delayMillis;

        Promise(String... streams) {
            this.streams = List.of(streams);
        }

        Promise inLane(Object name) {
            lane = name.toString();
            return this;
        }

        Promise after(int millis) {
            delayMillis = millis;
            return this;
        }
    }

    Ledger(Group group, History history) {
        this.group = group;
        this.history = history;
    }

    /** Names the streams that must keep delivering. */
    void expect(String... streams) {
        Stream.of(streams).forEach(stream -> isHeard.put(stream, false));
    }

    void mark() {
        isHeard.replaceAll((stream, heard) -> false);
    }

    List<String> silent() {
        return isHeard.keySet().stream().filter(stream -> !isHeard.get(stream)).collect(Collectors.toList());
    }

    /** The first few. */
    List<String> awaited() {
        return awaited.stream().limit(10).collect(Collectors.toList());
    }

    /** It differs from every other, and begins with the stream's name. */
    byte[] body(String stream) {
        byte[] name = (stream + "-" + sequence.incrementAndGet() + " ").getBytes(StandardCharsets.US_ASCII);
        byte[] body = new byte[32 + ThreadLocalRandom.current().nextInt(500)];
        ThreadLocalRandom.current().nextBytes(body);
        System.arraycopy(name, 0, body, 0, name.length);
        return body;
    }

    static String streamOf(byte[] body) {
        return History.value(body).replaceFirst("-\\d+/.*", "");
    }

    /** Passes on what {@code send} throws. */
    void put(Promise promise, List<byte[]> bodies, Send send) throws Exception {
        List<Object[]> events = promise.streams.stream()
            .flatMap(stream -> bodies.stream()
                .map(body -> new Object[] {"put", stream, History.value(body), promise.lane, promise.delayMillis}))
            .collect(Collectors.toList());
        events.forEach(event -> awaited.add(event[1] + " " + event[2]));
        long began = history.now();
        String server = group.master();
        try {
            send.run();
            events.forEach(event -> history.ok(began, server, event));
        } catch (Exception thrown) {
            events.forEach(event -> awaited.remove(event[1] + " " + event[2]));
            events.forEach(event -> history.thrown(began, server, thrown, event));
            throw thrown;
        }
    }

    /** For a message that must never come, whatever becomes of its send. */
    void forbid(String stream, byte[] body, String cause) {
        history.failed(history.now(), group.master(), cause, "put", stream, History.value(body), NO_LANE, 0);
    }

    /** A delivery, which may be repeated. */
    void got(String stream, byte[] body) {
        arrived("got", stream, body);
    }

    /** For a stream in which a message comes twice only if it is stored twice. */
    void read(Workers workers, String stream, String topic, int queueCount) {
        follow(workers, topic, queueCount, body -> arrived("read", stream, body));
    }

    /** Pulls each offset of the topic once. */
    void follow(Workers workers, String topic, int queueCount, Consumer<byte[]> take) {
        long[] offsets = new long[queueCount];
        workers.repeat(() -> {
            boolean hasMore = false;
            for (int id = 0; id < queueCount; id++) {
                MessageQueue queue = new MessageQueue(topic, Group.NAME, id);
                List<MessageExt> found = group.pull(group.master(), Reader.CONSUMER_GROUP, queue, offsets[id]);
                for (MessageExt message : found) {
                    take.accept(message.getBody());
                    offsets[id] = message.getQueueOffset() + 1;
                }
                hasMore |= found.size() == Group.BATCH;
            }
            return hasMore ? 0 : PAUSE_MILLIS;
        });
    }

    private void arrived(String event, String stream, byte[] body) {
        String value = History.value(body);
        history.ok(history.now(), group.master(), event, stream, value);
        awaited.remove(stream + " " + value);
        isHeard.replace(stream, true);
    }
}
