package main

import (
	"context"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func eachRequesterGetsItsOwnReplies(s *stage) {
	s.createTopic(2)
	replier, statuses := s.startProducer(), make(chan primitive.SendStatus, 100)
	c := must(rocketmq.NewPushConsumer(s.consumerOptions()...))
	ok(c.Subscribe(s.topic, consumer.MessageSelector{},
		func(_ context.Context, requests ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			// The client drops a body that is given here.
			reply := must(consumer.CreateReplyMessage(requests[0], nil))
			reply.Body = append([]byte("re: "), requests[0].Body...)
			if result, err := replier.SendSync(ctx, reply); err == nil {
				statuses <- result.Status
			}
			return consumer.ConsumeSuccess, nil
		}))
	ok(c.Start())

	// Their connections go to different cores. The second reply is long enough for the client to compress it.
	for _, question := range []string{"short", strings.Repeat("long ", 2000)} {
		requester := s.startProducer()
		// No broker can find the requester before its first heartbeat, a second after its start.
		eventually("the reply", "re: "+question, func() string {
			reply, err := requester.Request(ctx, 1500*time.Millisecond, s.message(question, nil))
			if err != nil {
				return err.Error()
			}
			return string(reply.Body)
		})
		equal("what the replier was told", primitive.SendOK, <-statuses)
	}
}
