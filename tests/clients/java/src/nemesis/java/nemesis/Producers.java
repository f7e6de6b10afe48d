package nemesis;

import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.hook.SendMessageContext;
import org.apache.rocketmq.client.hook.SendMessageHook;
import org.apache.rocketmq.client.impl.producer.DefaultMQProducerImpl;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** Sends messages that are all different, and each only once. */
final class Producers implements SendMessageHook {
    /** So that a deposed master still gets sends. */
    private static final int SLOW_ROUTE_POLL_MILLIS = 5000;
    private static final int RUSH_MICROS = 300_000;
    private static final String NOBODY = "nobody";

    private final History history;
    private final AtomicLong sequence = new AtomicLong();
    private final ThreadLocal<String> addressee = new ThreadLocal<>();
    private volatile long rushUntil;

    private long markedAt;
    private final Map<Integer, Long> firstOffsets = new HashMap<>();
    private final Map<Integer, String> lastServers = new HashMap<>();

    Producers(History history) {
        this.history = history;
    }

    void start(Workers workers, String nameServer, long seed) throws MQClientException {
        DefaultMQProducer quick = producer("quick", nameServer, Group.ROUTE_POLL_MILLIS);
        DefaultMQProducer slow = producer("slow", nameServer, SLOW_ROUTE_POLL_MILLIS);
        Random seeds = new Random(seed);
        for (DefaultMQProducer producer : new DefaultMQProducer[] {quick, quick, quick, quick, slow, slow}) {
            Random random = new Random(seeds.nextLong());
            workers.repeat(() -> send(producer, random) && history.now() < rushUntil ? 0 : random.nextInt(100));
        }
    }

    /** Sends without pause for a moment, so that a fault meets messages in flight. */
    void rush() {
        rushUntil = history.now() + RUSH_MICROS;
    }

    /** From here on, the two methods below tell only of sends that began later. */
    synchronized void mark() {
        markedAt = history.now();
        firstOffsets.clear();
        lastServers.clear();
    }

    /** The offset of an acknowledged message, for each queue that has one. */
    synchronized Map<Integer, Long> firstOffsets() {
        return Map.copyOf(firstOffsets);
    }

    /** Who acknowledged the last send of every queue. */
    synchronized String lastServer() {
        boolean isOne = lastServers.size() == Group.QUEUES && Set.copyOf(lastServers.values()).size() == 1;
        return isOne ? lastServers.get(0) : NOBODY;
    }

    private synchronized void acknowledged(long began, String server, int queue, long offset) {
        if (began > markedAt) {
            firstOffsets.putIfAbsent(queue, offset);
            lastServers.put(queue, server);
        }
    }

    private DefaultMQProducer producer(String name, String nameServer, int routePollMillis) throws MQClientException {
        DefaultMQProducer producer = new DefaultMQProducer(name, Group.signer(Group.APPLICATION));
        configure(producer, nameServer, routePollMillis);
        // A heartbeat to a silent broker would hold up the polls, which share its thread.
        producer.setHeartbeatBrokerInterval(Integer.MAX_VALUE);
        inner(producer).registerSendMessageHook(this);
        producer.start();
        return producer;
    }

    static void configure(DefaultMQProducer producer, String nameServer, int routePollMillis) {
        producer.setNamesrvAddr(nameServer);
        producer.setInstanceName(producer.getProducerGroup());
        producer.setPollNameServerInterval(routePollMillis);
        producer.setSendMsgTimeout(Group.TIMEOUT_MILLIS);
        producer.setRetryTimesWhenSendFailed(0);
    }

    @SuppressWarnings("deprecation") // There is no other way to a producer's hooks.
    private static DefaultMQProducerImpl inner(DefaultMQProducer producer) {
        return producer.getDefaultMQProducerImpl();
    }

    private boolean send(DefaultMQProducer producer, Random random) {
        byte[] name = ("m" + sequence.incrementAndGet() + " ").getBytes(StandardCharsets.US_ASCII);
        byte[] body = new byte[32 + random.nextInt(random.nextInt(12) == 0 ? 60_000 : 1500)];
        random.nextBytes(body);
        System.arraycopy(name, 0, body, 0, name.length);
        String value = History.value(body);
        int queue = random.nextInt(Group.QUEUES);
        addressee.set(NOBODY);
        long began = history.now();
        try {
            SendResult result = producer.send(new Message(Group.TOPIC, body), Group.queue(queue));
            if (result.getSendStatus() == SendStatus.SEND_OK) {
                history.ok(began, addressee.get(), "send", queue, result.getQueueOffset(), value);
                acknowledged(began, addressee.get(), queue, result.getQueueOffset());
                return true;
            }
            history.unknown(began, addressee.get(), result.getSendStatus().name(), "send", queue, "-", value);
        } catch (Exception thrown) {
            if (addressee.get().equals(NOBODY)) {
                history.failed(began, NOBODY, "no route", "send", queue, "-", value);
            } else {
                history.thrown(began, addressee.get(), thrown, "send", queue, "-", value);
            }
        }
        return false;
    }

    @Override
    public String hookName() {
        return "addressee";
    }

    @Override
    public void sendMessageBefore(SendMessageContext context) {
        addressee.set(context.getBrokerAddr());
    }

    @Override
    public void sendMessageAfter(SendMessageContext context) {
    }
}
