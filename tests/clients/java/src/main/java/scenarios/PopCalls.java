package scenarios;

import java.nio.ByteBuffer;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.AckResult;
import org.apache.rocketmq.client.consumer.AckStatus;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.client.impl.mqclient.DoNothingClientRemotingProcessor;
import org.apache.rocketmq.client.impl.mqclient.MQClientAPIExt;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageDecoder;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.CommandCustomHeader;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ChangeInvisibleTimeRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.ExtraInfoUtil;
import org.apache.rocketmq.remoting.protocol.header.NotificationRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PeekMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PollingInfoRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PollingInfoResponseHeader;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** POP through the class that RocketMQ's proxy calls, which builds and reads the receipt handles. */
final class PopCalls implements AutoCloseable {
    private static final long FOR_EVER_MILLIS = 600_000;

    private final Stage stage;
    private final List<MessageQueue> queues;
    private final String brokerName;
    private final MQClientAPIExt api;

    private PopCalls(Stage stage, int queueCount) throws Exception {
        this.stage = stage;
        queues = stage.createTopic(queueCount);
        brokerName = queues.get(0).getBrokerName();
        NettyClientConfig network = new NettyClientConfig();
        network.setUseTLS(stage.application != null);
        api = new MQClientAPIExt(
            new ClientConfig(), network, new DoNothingClientRemotingProcessor(null), stage.signer());
        api.start();
    }

    static void aBatchAckLeavesOnlyTheOthersToReturn(Stage stage) throws Exception {
        try (PopCalls calls = new PopCalls(stage, 3)) {
            stage.send("m", 30, calls.queues);
            List<MessageExt> all = calls.pop(32, false, null);
            Check.equal("messages popped", 30, all.size());
            List<MessageExt> left = all.stream().filter(one -> one.getQueueOffset() % 4 == 1)
                .collect(Collectors.toList());
            all.removeAll(left);
            Check.equal("batch ack", AckStatus.OK, calls.ack(all));
            stage.awaitCommitted(calls.queues, 1);
            for (MessageExt message : all) {
                Check.equal("renewal after the ack", AckStatus.NO_EXIST, calls.hide(message, 0).getStatus());
            }
            for (MessageExt message : left) {
                calls.hide(message, 0);
            }
            Thread.sleep(10);
            List<MessageExt> again = calls.pop(32, false, null);
            Check.equal("returned", Inbox.sorted(Inbox.bodies(left)), Inbox.sorted(Inbox.bodies(again)));
            Check.equal("batch ack of the returned", AckStatus.OK, calls.ack(again));
            stage.awaitCommitted(calls.queues, 10);
        }
    }

    static void anOrderedPopWaitsForItsAcksOrItsOwnAttempt(Stage stage) throws Exception {
        try (PopCalls calls = new PopCalls(stage, 1)) {
            stage.send("m", 3, calls.queues);
            List<String> lost = Inbox.bodies(calls.pop(2, true, "one"));
            Check.equal("the first batch", List.of("m-0", "m-1"), lost);
            Check.equal("another attempt", List.of(), calls.pop(2, true, "two"));
            List<MessageExt> held = calls.pop(2, true, "one");
            Check.equal("the same attempt", lost, Inbox.bodies(held));
            Check.that(ExtraInfoUtil.isOrder(ExtraInfoUtil.split(handle(held.get(0)))), "the handle is ordered");
            Check.equal("ack", AckStatus.OK, calls.ack(held.get(0), handle(held.get(0))));
            calls.hide(held.get(1), 0);
            Thread.sleep(10);

            MessageExt again = calls.pop(2, true, "three").get(0);
            Check.equal("returned", List.of("m-1", 1), List.of(Inbox.body(again), again.getReconsumeTimes()));
            Check.equal("ack by the old holder", AckStatus.NO_EXIST, calls.ack(again, handle(held.get(1))));
            Check.equal("ack", AckStatus.OK, calls.ack(again, calls.hide(again, FOR_EVER_MILLIS).getExtraInfo()));
            Check.equal("the next batch", List.of("m-2"), Inbox.bodies(calls.pop(2, true, "four")));
        }
    }

    static void aNotificationAndAPeekTakeNothing(Stage stage) throws Exception {
        try (PopCalls calls = new PopCalls(stage, 4)) {
            Check.equal("notification", false, calls.notification(0).get());
            CompletableFuture<Boolean> waiting = calls.notification(Stage.TIMEOUT_MILLIS);
            Check.eventually("long polls", 1, calls::pollingCount);
            List<String> sent = stage.send("m", 1, calls.queues.subList(3, 4));
            Check.equal("notification", true, waiting.get());
            Check.equal("peeked", sent, Inbox.bodies(calls.peek()));
            Check.equal("popped", sent, Inbox.bodies(calls.pop(32, false, null)));
            Check.equal("notification", false, calls.notification(0).get());
        }
    }

    private static String handle(MessageExt message) {
        return message.getProperty(MessageConst.PROPERTY_POP_CK);
    }

    private List<MessageExt> pop(int count, boolean ordered, String attempt) throws Exception {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup(stage.group);
        header.setTopic(stage.topic);
        header.setQueueId(-1);
        header.setMaxMsgNums(count);
        header.setInvisibleTime(FOR_EVER_MILLIS);
        header.setOrder(ordered);
        header.setAttemptId(attempt);
        PopResult result = api.popMessageAsync(stage.broker, brokerName, header, Stage.TIMEOUT_MILLIS).get();
        return result.getPopStatus() == PopStatus.FOUND ? result.getMsgFoundList() : List.of();
    }

    private AckStatus ack(MessageExt message, String handle) throws Exception {
        AckMessageRequestHeader header = new AckMessageRequestHeader();
        header.setConsumerGroup(stage.group);
        header.setTopic(stage.topic);
        header.setQueueId(message.getQueueId());
        header.setOffset(message.getQueueOffset());
        header.setExtraInfo(handle);
        return api.ackMessageAsync(stage.broker, header, Stage.TIMEOUT_MILLIS).get().getStatus();
    }

    private AckStatus ack(List<MessageExt> messages) throws Exception {
        List<String> handles = messages.stream().map(PopCalls::handle).collect(Collectors.toList());
        return api.batchAckMessageAsync(stage.broker, stage.topic, stage.group, handles, Stage.TIMEOUT_MILLIS)
            .get().getStatus();
    }

    private AckResult hide(MessageExt message, long millis) throws Exception {
        ChangeInvisibleTimeRequestHeader header = new ChangeInvisibleTimeRequestHeader();
        header.setConsumerGroup(stage.group);
        header.setTopic(stage.topic);
        header.setQueueId(message.getQueueId());
        header.setOffset(message.getQueueOffset());
        header.setExtraInfo(handle(message));
        header.setInvisibleTime(millis);
        return api.changeInvisibleTimeAsync(stage.broker, brokerName, header, Stage.TIMEOUT_MILLIS).get();
    }

    private CompletableFuture<Boolean> notification(long waitMillis) {
        NotificationRequestHeader header = new NotificationRequestHeader();
        header.setConsumerGroup(stage.group);
        header.setTopic(stage.topic);
        header.setQueueId(-1);
        header.setPollTime(waitMillis);
        header.setBornTime(System.currentTimeMillis());
        return api.notification(stage.broker, header, waitMillis + Stage.TIMEOUT_MILLIS);
    }

    /** The client has headers for this request and the next, but no methods. */
    private List<MessageExt> peek() throws Exception {
        PeekMessageRequestHeader header = new PeekMessageRequestHeader();
        header.setConsumerGroup(stage.group);
        header.setTopic(stage.topic);
        header.setQueueId(-1);
        header.setMaxMsgNums(32);
        return MessageDecoder.decodes(ByteBuffer.wrap(call(RequestCode.PEEK_MESSAGE, header).getBody()));
    }

    private int pollingCount() throws Exception {
        PollingInfoRequestHeader header = new PollingInfoRequestHeader();
        header.setConsumerGroup(stage.group);
        header.setTopic(stage.topic);
        header.setQueueId(-1);
        return call(RequestCode.POLLING_INFO, header).decodeCommandCustomHeader(PollingInfoResponseHeader.class)
            .getPollingNum();
    }

    private RemotingCommand call(int code, CommandCustomHeader header) throws Exception {
        RemotingCommand request = RemotingCommand.createRequestCommand(code, header);
        RemotingCommand reply = api.getRemotingClient().invokeSync(stage.broker, request, Stage.TIMEOUT_MILLIS);
        Check.equal("response code", 0, reply.getCode());
        return reply;
    }

    @Override
    public void close() {
        api.shutdown();
    }
}
