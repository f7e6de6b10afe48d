package tools;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/**
 * Runs mqadmin once for each line on stdin, all in one JVM, and ends each output with a line of its own.
 *
 * <p>More commands give mqadmin something to look at: {@code @consume GROUP TOPIC TAGS} starts a push consumer,
 * and {@code @consumed} prints the bodies that have come since it was last asked. {@code @send TOPIC} sends a traced
 * message and prints its id, {@code @start COMMAND} starts one that never ends,
 * {@code @boards TOPIC GROUP} is {@link Boards}, and {@code @traffic ACTION TOPIC} is {@link Traffic}.
 */
public final class Shell {
    private static final BlockingQueue<String> BODIES = new LinkedBlockingQueue<>();

    private Shell() {
    }

    public static void main(String[] args) throws Exception {
        System.setErr(System.out);
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = lines.readLine(); line != null; line = lines.readLine()) {
            String[] words = line.split(" ");
            if (words[0].equals("@consume")) {
                consume(words[1], words[2], words[3]);
            } else if (words[0].equals("@consumed")) {
                List<String> bodies = new ArrayList<>();
                BODIES.drainTo(bodies);
                bodies.forEach(System.out::println);
            } else if (words[0].equals("@boards")) {
                attempt(() -> Boards.look(words[1], words[2]));
            } else if (words[0].equals("@traffic")) {
                attempt(() -> Traffic.act(words[1], words[2]));
            } else if (words[0].equals("@send")) {
                attempt(() -> sendTraced(words[1]));
            } else if (words[0].equals("@list")) {
                MQAdminStartup.main0(new String[0], null);
            } else if (words[0].equals("@start")) {
                new Thread(() -> MQAdminStartup.main0(Arrays.copyOfRange(words, 1, words.length), null)).start();
            } else {
                MQAdminStartup.main0(words, null);
            }
            System.out.println("\n@end");
        }
        Runtime.getRuntime().halt(0);
    }

    private interface Work {
        void run() throws Exception;
    }

    private static void attempt(Work work) {
        try {
            work.run();
        } catch (Exception failure) {
            failure.printStackTrace();
        }
    }

    private static void sendTraced(String topic) throws Exception {
        DefaultMQProducer producer = new DefaultMQProducer("traced", true, null);
        producer.start();
        System.out.println(producer.send(new Message(topic, new byte[1]), 30_000).getMsgId());
    }

    private static void consume(String group, String topic, String tags) throws MQClientException {
        DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
        consumer.setInstanceName(group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setPersistConsumerOffsetInterval(200);
        consumer.setHeartbeatBrokerInterval(1000);
        consumer.subscribe(topic, tags);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> BODIES.add(new String(message.getBody(), StandardCharsets.UTF_8)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }
}
