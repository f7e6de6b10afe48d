package scenarios;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Comparator;
import java.util.Deque;
import java.util.List;
import java.util.UUID;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.store.OffsetStore;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQAdminImpl;
import org.apache.rocketmq.client.impl.MQClientAPIImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;

/** One scenario's topic, group and clients. Each client has connections of its own, as if it were a process. */
final class Stage implements AutoCloseable {
    static final String CLUSTER = "DefaultCluster";
    static final int TIMEOUT_MILLIS = 20_000;
    /** The client skips the heartbeat after a rebalance if another is under way, and cannot pull until the next. */
    static final int HEARTBEAT_MILLIS = 2000;

    String topic = unique("topic");
    String group = unique("group");
    /** The broker's {@code host:port}. Clients find it through the name server. */
    final String broker;
    final String nameServer;
    final DefaultMQProducer producer;
    /** The name and password of a user who may only send and consume. Null unless the servers are secured. */
    final String[] application;

    /** The client behind administration and inspection. */
    private final DefaultMQProducer operator;
    private final Deque<Runnable> shutdowns = new ArrayDeque<>();

    /** Each of {@code keys} is {@code NAME:PASSWORD}. With them, every client also uses TLS. */
    Stage(String nameServer, String broker, String... keys) throws MQClientException {
        this.nameServer = nameServer;
        this.broker = broker;
        application = keys.length == 0 ? null : keys[0].split(":");
        producer = start(newProducer("producer"));
        operator = keys.length == 0
            ? producer : start(new DefaultMQProducer(unique("operator"), signer(keys[1].split(":"))));
    }

    private static RPCHook signer(String[] keys) {
        return keys == null ? null : new AclClientRPCHook(new SessionCredentials(keys[0], keys[1]));
    }

    /** Signs as the application, or is null. */
    RPCHook signer() {
        return signer(application);
    }

    DefaultMQProducer newProducer(String prefix) {
        return new DefaultMQProducer(unique(prefix), signer());
    }

    DefaultMQPushConsumer newPushConsumer(String consumerGroup) {
        return new DefaultMQPushConsumer(consumerGroup, signer(), new AllocateMessageQueueAveragely());
    }

    static String unique(String prefix) {
        return prefix + "-" + UUID.randomUUID();
    }

    /** Takes the topic and the group that the acts of one test share. */
    void useLastingNames() {
        topic = "lasting-topic";
        group = "lasting-group";
    }

    /** Starts a producer that does not retry, so that no failure is hidden. */
    <P extends DefaultMQProducer> P start(P newProducer) throws MQClientException {
        configure(newProducer, newProducer::shutdown);
        newProducer.setSendMsgTimeout(TIMEOUT_MILLIS);
        newProducer.setRetryTimesWhenSendFailed(0);
        newProducer.setRetryTimesWhenSendAsyncFailed(0);
        newProducer.start();
        return newProducer;
    }

    /** A push consumer in the scenario's group, not yet started. */
    DefaultMQPushConsumer pushConsumer(String tags) throws MQClientException {
        return subscribe(newPushConsumer(group), tags);
    }

    DefaultMQPushConsumer subscribe(DefaultMQPushConsumer consumer, String tags) throws MQClientException {
        configure(consumer, consumer::shutdown);
        consumer.setConsumeThreadMin(4);
        consumer.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MILLIS);
        consumer.subscribe(topic, tags);
        return consumer;
    }

    /** A lite pull consumer that commits only when told to, not yet started. */
    DefaultLitePullConsumer litePullConsumer(String consumerGroup) {
        DefaultLitePullConsumer consumer = new DefaultLitePullConsumer(consumerGroup, signer());
        configure(consumer, consumer::shutdown);
        consumer.setAutoCommit(false);
        return consumer;
    }

    private void configure(ClientConfig client, Runnable shutdown) {
        client.setNamesrvAddr(nameServer);
        client.setUseTLS(application != null);
        client.setInstanceName(unique("instance"));
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        client.setHeartbeatBrokerInterval(HEARTBEAT_MILLIS);
        shutdowns.push(shutdown);
    }

    private MQClientInstance instance() {
        return MQClientManager.getInstance().getOrCreateMQClientInstance(operator);
    }

    /** The class behind the producer's admin methods, whose own signatures differ between 4.9 and 5. */
    MQAdminImpl admin() {
        return instance().getMQAdminImpl();
    }

    /** The calls that mqadmin and the dashboard are built on. */
    MQClientAPIImpl api() {
        return instance().getMQClientAPIImpl();
    }

    /** The message with this offset id. Version 5 takes the topic too. */
    MessageExt view(String offsetId) throws Exception {
        Method view = Arrays.stream(MQAdminImpl.class.getMethods())
            .filter(method -> method.getName().equals("viewMessage")).findAny().orElseThrow();
        try {
            return (MessageExt) (view.getParameterCount() == 1
                ? view.invoke(admin(), offsetId) : view.invoke(admin(), topic, offsetId));
        } catch (InvocationTargetException failure) {
            throw (Exception) failure.getCause();
        }
    }

    /** Creates the scenario's topic and returns its queues. */
    List<MessageQueue> createTopic(int queueCount) throws Exception {
        awaitRoute(CLUSTER);
        String routed = api().getTopicRouteInfoFromNameServer(CLUSTER, TIMEOUT_MILLIS).getBrokerDatas().get(0)
            .selectBrokerAddr();
        if (routed.equals(nameServer)) {
            // A proxy, which relays no administration.
            api().createTopic(broker, CLUSTER, new TopicConfig(topic, queueCount, queueCount, 6), TIMEOUT_MILLIS);
        } else {
            admin().createTopic(CLUSTER, topic, queueCount);
        }
        List<MessageQueue> queues = awaitRoute(topic);
        Check.equal("queues of the new topic", queueCount, queues.size());
        return queues;
    }

    /** A topic's queues by id, once the name server knows them: a separate one learns a moment late. */
    List<MessageQueue> awaitRoute(String name) throws Exception {
        List<MessageQueue> queues = new ArrayList<>();
        Check.eventually("the route of " + name, "found", () -> {
            try {
                queues.addAll(admin().fetchSubscribeMessageQueues(name));
                return "found";
            } catch (MQClientException missing) {
                return missing;
            }
        });
        queues.sort(Comparator.comparingInt(MessageQueue::getQueueId));
        return queues;
    }

    Message message(String body) {
        return new Message(topic, body.getBytes(StandardCharsets.UTF_8));
    }

    void send(Message message, MessageQueue queue) throws Exception {
        Check.equal("send status", SendStatus.SEND_OK, producer.send(message, queue).getSendStatus());
    }

    /** Sends {@code label-0}, {@code label-1} and so on to the queues in turn, and returns those bodies. */
    List<String> send(String label, int count, List<MessageQueue> queues) throws Exception {
        List<String> bodies = new ArrayList<>();
        for (int i = 0; i < count; i++) {
            bodies.add(label + "-" + i);
            send(message(bodies.get(i)), queues.get(i % queues.size()));
        }
        return bodies;
    }

    /** How many messages the topic holds. */
    long stored() throws Exception {
        long count = 0;
        for (MessageQueue queue : awaitRoute(topic)) {
            count += admin().maxOffset(queue);
        }
        return count;
    }

    /** Reads the whole topic, which must come to hold {@code count} messages. */
    List<MessageExt> readAll(int count) throws Exception {
        Check.eventually("messages stored", (long) count, this::stored);
        DefaultLitePullConsumer reader = litePullConsumer(unique("reader"));
        reader.start();
        reader.assign(awaitRoute(topic));
        return poll(reader, count);
    }

    static List<MessageExt> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        List<MessageExt> messages = new ArrayList<>();
        Check.eventually("messages polled", count, () -> {
            messages.addAll(consumer.poll(100));
            return messages.size();
        });
        return messages;
    }

    /** Waits until the broker holds this offset for the scenario's group on each of the queues. */
    void awaitCommitted(List<MessageQueue> queues, long offset) throws Exception {
        // A light queue has no route by which to find its broker.
        instance().updateTopicRouteInfoFromNameServer(topic);
        OffsetStore store = new RemoteBrokerOffsetStore(instance(), group);
        for (MessageQueue queue : queues) {
            Check.eventually("committed offset of " + queue, offset,
                () -> store.readOffset(queue, ReadOffsetType.READ_FROM_STORE));
        }
    }

    @Override
    public void close() {
        shutdowns.forEach(Runnable::run);
    }
}
