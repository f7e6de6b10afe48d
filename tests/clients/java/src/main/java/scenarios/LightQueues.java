package scenarios;

import java.util.HashSet;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A light queue has no route, so its consumers learn the broker's address from its topic. */
final class LightQueues {
    private LightQueues() {
    }

    static void lightQueuesGetTheMessagesThatNameThem(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(2);
        String all = Stage.unique("%LMQ%all");
        String odd = Stage.unique("%LMQ%odd");
        List<String> sent = List.of("zero", "one", "two", "three");
        for (int i = 0; i < sent.size(); i++) {
            send(stage, sent.get(i), i % 2 == 0 ? all : all + "," + odd, queues.get(i % 2));
        }
        Check.equal("bodies in the one", sent, Inbox.bodies(read(stage, all, queues, 4)));
        List<MessageExt> others = read(stage, odd, queues, 2);
        Check.equal("bodies in the other", List.of("one", "three"), Inbox.bodies(others));
        Check.equal("the last one's topic and offsets", List.of(stage.topic, "-1,1"),
            List.of(others.get(1).getTopic(), others.get(1).getProperty("INNER_MULTI_QUEUE_OFFSET")));
        Check.equal("the topic's content", Inbox.sorted(sent), Inbox.sorted(Inbox.bodies(stage.readAll(4))));
    }

    static void send(Stage stage, String body, String lightQueues, MessageQueue queue) throws Exception {
        Message message = stage.message(body);
        MessageAccessor.putProperty(message, "INNER_MULTI_DISPATCH", lightQueues);
        stage.send(message, queue);
    }

    private static List<MessageExt> read(Stage stage, String name, List<MessageQueue> queues, int count)
        throws Exception {
        DefaultLitePullConsumer consumer = stage.litePullConsumer(stage.group);
        consumer.start();
        MQClientManager.getInstance().getOrCreateMQClientInstance(consumer)
            .updateTopicRouteInfoFromNameServer(stage.topic);
        List<MessageQueue> light = List.of(new MessageQueue(name, queues.get(0).getBrokerName(), 0));
        consumer.assign(light);
        List<MessageExt> messages = Stage.poll(consumer, count);
        consumer.commit(new HashSet<>(light), true);
        consumer.shutdown();
        stage.awaitCommitted(light, count);
        return messages;
    }
}
