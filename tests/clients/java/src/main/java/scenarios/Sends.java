package scenarios;

import java.net.InetSocketAddress;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Every way to send, each checked by reading the topic back. */
final class Sends {
    private Sends() {
    }

    static void syncSendsArriveIntact(Stage stage) throws Exception {
        stage.createTopic(4);
        List<Message> messages = samples(stage, 20);
        List<SendResult> results = new ArrayList<>();
        long before = System.currentTimeMillis();
        for (Message message : messages) {
            results.add(stage.producer.send(message));
        }
        long after = System.currentTimeMillis();
        for (MessageExt read : checkStored(stage, messages, results)) {
            Check.that(before <= read.getBornTimestamp() && read.getBornTimestamp() <= after, "born while sending");
            Check.that(before <= read.getStoreTimestamp() && read.getStoreTimestamp() <= after, "stored while sending");
            Check.equal("body CRC", UtilAll.crc32(read.getBody()), read.getBodyCRC());
            Check.equal("cluster", "DefaultCluster", read.getProperty("CLUSTER"));
        }
    }

    static void asyncSendsArriveIntact(Stage stage) throws Exception {
        stage.createTopic(4);
        List<Message> messages = samples(stage, 200);
        List<CompletableFuture<SendResult>> pending = new ArrayList<>();
        for (Message message : messages) {
            CompletableFuture<SendResult> outcome = new CompletableFuture<>();
            pending.add(outcome);
            stage.producer.send(message, new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    outcome.complete(result);
                }

                @Override
                public void onException(Throwable failure) {
                    outcome.completeExceptionally(failure);
                }
            });
        }
        List<SendResult> results = new ArrayList<>();
        for (CompletableFuture<SendResult> outcome : pending) {
            results.add(outcome.get(Check.PATIENCE.toSeconds(), TimeUnit.SECONDS));
        }
        checkStored(stage, messages, results);
    }

    static void onewaySendsArriveIntact(Stage stage) throws Exception {
        stage.createTopic(4);
        List<Message> messages = samples(stage, 50);
        for (Message message : messages) {
            stage.producer.sendOneway(message);
        }
        readBack(stage, messages);
    }

    static void batchesArriveIntactAtConsecutiveOffsets(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(2);
        List<Message> messages = samples(stage, 40);
        List<SendResult> results = new ArrayList<>();
        for (int batch = 0; batch < 4; batch++) {
            MessageQueue queue = queues.get(batch % 2);
            SendResult result = stage.producer.send(messages.subList(batch * 10, batch * 10 + 10), queue);
            Check.equal("offset of the batch", batch / 2 * 10L, result.getQueueOffset());
            String[] ids = result.getMsgId().split(",");
            String[] offsetIds = result.getOffsetMsgId().split(",");
            Check.equal("offset ids in the reply", 10, offsetIds.length);
            for (int i = 0; i < 10; i++) {
                long offset = result.getQueueOffset() + i;
                results.add(new SendResult(result.getSendStatus(), ids[i], offsetIds[i], queue, offset));
            }
        }
        checkStored(stage, messages, results);
    }

    static void compressedAndLargeBodiesArriveIntact(Stage stage) throws Exception {
        stage.createTopic(1);
        List<Message> messages = samples(stage, 2);
        messages.get(0).setBody(stage.message("squeeze me ".repeat(10_000)).getBody());
        byte[] noise = new byte[3 << 20];
        new Random(1).nextBytes(noise);
        messages.get(1).setBody(noise);
        List<SendResult> results = List.of(stage.producer.send(messages.get(0)), stage.producer.send(messages.get(1)));
        Check.that(checkStored(stage, messages, results).get(0).getStoreSize() < 2000, "stored compressed");
    }

    static void aSendCreatesItsTopic(Stage stage) throws Exception {
        stage.awaitRoute("TBW102");
        List<Message> messages = samples(stage, 1);
        SendResult result = stage.producer.send(messages.get(0));
        Check.equal("queues of the new topic", 4, stage.awaitRoute(stage.topic).size());
        checkStored(stage, messages, List.of(result));
    }

    static void aCreatedTopicHasTheQueuesAskedFor(Stage stage) throws Exception {
        List<MessageQueue> queues = stage.createTopic(11);
        Check.equal("queues to send to", queues, stage.producer.fetchPublishMessageQueues(stage.topic));
        stage.send("queue", 11, queues);
        for (MessageExt read : stage.readAll(11)) {
            Check.equal("body", "queue-" + read.getQueueId(), Inbox.body(read));
        }
    }

    /** Messages that differ in every field an application can set. */
    private static List<Message> samples(Stage stage, int count) {
        return IntStream.range(0, count).mapToObj(i -> {
            Message message = stage.message("body \u0000\u0001\u0002 消息 " + i);
            message.setTags("tag-" + i);
            message.setKeys(List.of("key-" + i, "订单-" + i));
            message.setFlag(i - 3);
            message.putUserProperty("note", "\"quoted\" \\ / \t\n é 🚀 " + i);
            message.putUserProperty("名", "值" + i);
            return message;
        }).collect(Collectors.toList());
    }

    /** Checks that the topic holds just these messages, and returns them as read, in the same order. */
    private static List<MessageExt> readBack(Stage stage, List<Message> messages) throws Exception {
        Map<String, MessageExt> byId = new HashMap<>();
        stage.readAll(messages.size()).forEach(read -> byId.put(read.getMsgId(), read));
        List<MessageExt> found = new ArrayList<>();
        for (Message sent : messages) {
            MessageExt read = byId.get(MessageClientIDSetter.getUniqID(sent));
            Check.that(read != null, "the message with " + sent.getTags() + " keeps its id");
            Check.equal("topic", stage.topic, read.getTopic());
            Check.that(Arrays.equals(sent.getBody(), read.getBody()), "the body with " + sent.getTags() + " is intact");
            Check.equal("flag", sent.getFlag(), read.getFlag());
            Check.equal("reconsume times", 0, read.getReconsumeTimes());
            for (String name : List.of("TAGS", "KEYS", "note", "名")) {
                Check.equal(name, sent.getProperty(name), read.getProperty(name));
            }
            InetSocketAddress host = (InetSocketAddress) read.getStoreHost();
            Check.equal("store host", stage.broker, host.getAddress().getHostAddress() + ":" + host.getPort());
            found.add(read);
        }
        return found;
    }

    /** As {@link #readBack}, and each message lies where its acknowledgement said. */
    private static List<MessageExt> checkStored(Stage stage, List<Message> messages, List<SendResult> results)
        throws Exception {
        List<MessageExt> found = readBack(stage, messages);
        for (int i = 0; i < found.size(); i++) {
            SendResult result = results.get(i);
            MessageClientExt read = (MessageClientExt) found.get(i);
            Check.equal("send status", SendStatus.SEND_OK, result.getSendStatus());
            Check.equal("message id", result.getMsgId(), read.getMsgId());
            Check.equal("offset message id", result.getOffsetMsgId(), read.getOffsetMsgId());
            Check.equal("queue", result.getMessageQueue().getQueueId(), read.getQueueId());
            Check.equal("queue offset", result.getQueueOffset(), read.getQueueOffset());
        }
        return found;
    }
}
