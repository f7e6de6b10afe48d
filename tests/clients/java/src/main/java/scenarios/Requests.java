package scenarios;

import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;

/** Request-reply. */
final class Requests {
    private Requests() {
    }

    static void eachRequesterGetsItsOwnReplies(Stage stage) throws Exception {
        stage.createTopic(2);
        List<Object> outcomes = new CopyOnWriteArrayList<>();
        DefaultMQPushConsumer consumer = stage.pushConsumer("*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            try {
                byte[] body = ("re: " + Inbox.body(messages.get(0))).getBytes(StandardCharsets.UTF_8);
                Message reply = MessageUtil.createReplyMessage(messages.get(0), body);
                reply.putUserProperty("note", "\"好\"");
                outcomes.add(stage.producer.send(reply).getSendStatus());
            } catch (Exception failure) {
                outcomes.add(failure);
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();

        // Their connections go to different cores. The second reply is long enough for the client to compress it.
        for (String question : List.of("short", "long ".repeat(2000))) {
            DefaultMQProducer requester = stage.start(stage.newProducer("requester"));
            Message reply = requester.request(stage.message(question), Stage.TIMEOUT_MILLIS);
            Check.equal("the reply", "re: " + question, Inbox.body(reply));
            Check.equal("its property", "\"好\"", reply.getUserProperty("note"));
            Check.equal("the reply to a callback", "re: later", Inbox.body(askLater(requester, stage)));
        }
        SendStatus ok = SendStatus.SEND_OK;
        Check.eventually("what the replier was told", List.of(ok, ok, ok, ok), () -> outcomes);
    }

    private static Message askLater(DefaultMQProducer requester, Stage stage) throws Exception {
        CompletableFuture<Message> reply = new CompletableFuture<>();
        requester.request(stage.message("later"), new RequestCallback() {
            @Override
            public void onSuccess(Message message) {
                // Some versions also call this, with nothing, when the request has been sent.
                if (message != null) {
                    reply.complete(message);
                }
            }

            @Override
            public void onException(Throwable failure) {
                reply.completeExceptionally(failure);
            }
        }, Stage.TIMEOUT_MILLIS);
        return reply.get(Stage.TIMEOUT_MILLIS, TimeUnit.MILLISECONDS);
    }
}
