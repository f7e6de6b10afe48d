package scenarios;

import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** What one consumer was given, in the order it was given. */
final class Inbox {
    private final List<MessageExt> messages = new ArrayList<>();

    static String body(Message message) {
        return new String(message.getBody(), StandardCharsets.UTF_8);
    }

    static List<String> bodies(Collection<? extends Message> messages) {
        return messages.stream().map(Inbox::body).collect(Collectors.toList());
    }

    static List<String> sorted(Collection<String> bodies) {
        return bodies.stream().sorted().collect(Collectors.toList());
    }

    synchronized void add(List<MessageExt> delivered) {
        messages.addAll(delivered);
    }

    synchronized List<MessageExt> messages() {
        return new ArrayList<>(messages);
    }

    List<String> bodies() {
        return bodies(messages());
    }

    /** Waits until the inbox holds these bodies, each once, and no others. */
    void awaitExactly(Collection<String> expected) throws Exception {
        Check.eventually("bodies received", sorted(expected), () -> sorted(bodies()));
    }
}
