package nemesis;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.PopResult;
import org.apache.rocketmq.client.consumer.PopStatus;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.RequestCode;
import org.apache.rocketmq.remoting.protocol.header.AckMessageRequestHeader;
import org.apache.rocketmq.remoting.protocol.header.PopMessageRequestHeader;

/** Receives messages and acknowledges most of them. The others must come again. */
final class PopConsumer {
    static final String CONSUMER_GROUP = "poppers";

    private static final int INVISIBLE_MILLIS = 1000;

    private final Group group;
    private final History history;
    private final Random random;
    private volatile boolean acksAll;

    PopConsumer(Group group, History history, long seed) {
        this.group = group;
        this.history = history;
        random = new Random(seed);
    }

    void ackAllFromNowOn() {
        acksAll = true;
    }

    int step() throws Exception {
        PopMessageRequestHeader header = new PopMessageRequestHeader();
        header.setConsumerGroup(CONSUMER_GROUP);
        header.setTopic(Group.TOPIC);
        header.setQueueId(-1);
        header.setMaxMsgNums(Group.BATCH);
        header.setInvisibleTime(INVISIBLE_MILLIS);
        long began = history.now();
        String server = group.master();
        PopResult result = group.api.popMessageAsync(server, Group.NAME, header, Group.TIMEOUT_MILLIS)
            .get(Group.TIMEOUT_MILLIS, TimeUnit.MILLISECONDS);
        List<MessageExt> found = result.getPopStatus() == PopStatus.FOUND ? result.getMsgFoundList() : List.of();
        List<CompletableFuture<?>> acks = new ArrayList<>();
        for (MessageExt message : found) {
            String value = History.value(message.getBody());
            history.ok(began, server, "pop", message.getQueueId(), message.getQueueOffset(), value);
            if (acksAll || random.nextInt(10) > 0) {
                acks.add(ack(message));
            }
        }
        acks.forEach(CompletableFuture::join);
        return found.size() == Group.BATCH ? 0 : 50;
    }

    /** The client's own method for this hides the response code, which tells a refusal from a timeout. */
    private CompletableFuture<?> ack(MessageExt message) {
        AckMessageRequestHeader header = new AckMessageRequestHeader();
        header.setConsumerGroup(CONSUMER_GROUP);
        header.setTopic(Group.TOPIC);
        header.setQueueId(message.getQueueId());
        header.setOffset(message.getQueueOffset());
        header.setExtraInfo(message.getProperty(MessageConst.PROPERTY_POP_CK));
        RemotingCommand request = RemotingCommand.createRequestCommand(RequestCode.ACK_MESSAGE, header);
        Object[] event = {"ack", message.getQueueId(), message.getQueueOffset()};
        long began = history.now();
        String server = group.master();
        return group.api.invoke(server, request, Group.TIMEOUT_MILLIS)
            .orTimeout(Group.TIMEOUT_MILLIS, TimeUnit.MILLISECONDS)
            .handle((reply, thrown) -> {
                if (thrown == null) {
                    history.answered(began, server, reply.getCode(), reply.getRemark(), event);
                } else {
                    history.thrown(began, server, thrown, event);
                }
                return null;
            });
    }
}
