import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.remoting.exception.RemotingException;

/**
 * Official producers on their default settings, for `rmq-bench cluster`. They run until the process is killed.
 *
 * <p>Arguments: TOPIC COUNT NAME_SERVER... Each name server gets COUNT producers, whose starts, and so whose
 * route polls, are spread evenly over the polling period. Each acknowledged send prints "ack", the indexes of the
 * name server and of the producer, and the time in milliseconds.
 */
public final class Producers {
    private static final int PAUSE_MS = 50;
    private static final int BODY_BYTES = 1024;

    private Producers() {
    }

    public static void main(String[] arguments) throws MQClientException, InterruptedException {
        String topic = arguments[0];
        int count = Integer.parseInt(arguments[1]);
        long spacingMs = new DefaultMQProducer().getPollNameServerInterval() / count;
        long dueMs = 0;
        for (int index = 0; index < count; index++) {
            Thread.sleep(Math.max(0, dueMs - System.currentTimeMillis()));
            for (int server = 0; server < arguments.length - 2; server++) {
                DefaultMQProducer producer = new DefaultMQProducer("rmq-bench");
                producer.setNamesrvAddr(arguments[server + 2]);
                producer.start();
                String prefix = "ack " + server + " " + index + " ";
                new Thread(() -> sendForEver(producer, topic, prefix)).start();
            }
            // The first starts are slow, so the schedule begins after them.
            dueMs = (index == 0 ? System.currentTimeMillis() : dueMs) + spacingMs;
        }
    }

    private static void sendForEver(DefaultMQProducer producer, String topic, String prefix) {
        try {
            while (true) {
                if (isAcknowledged(producer, topic)) {
                    System.out.println(prefix + System.currentTimeMillis());
                }
                Thread.sleep(PAUSE_MS);
            }
        } catch (InterruptedException interrupted) {
            producer.shutdown();
        }
    }

    private static boolean isAcknowledged(DefaultMQProducer producer, String topic) throws InterruptedException {
        try {
            return producer.send(new Message(topic, new byte[BODY_BYTES])).getSendStatus() == SendStatus.SEND_OK;
        } catch (MQClientException | MQBrokerException | RemotingException failure) {
            return false;
        }
    }
}
