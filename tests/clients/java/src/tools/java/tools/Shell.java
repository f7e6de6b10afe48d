package tools;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/**
 * Runs mqadmin once for each line on stdin, all in one JVM, and ends each output with a line of its own.
 *
 * <p>Two more commands give mqadmin something to look at: {@code @consume GROUP TOPIC TAGS} starts a push consumer,
 * and {@code @consumed} prints the bodies that have come since it was last asked.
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
            } else {
                MQAdminStartup.main0(words, null);
            }
            System.out.println("\n@end");
        }
        Runtime.getRuntime().halt(0);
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
