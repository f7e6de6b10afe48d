package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

var sqlSelector = consumer.MessageSelector{
	Type:       consumer.SQL92,
	Expression: "TAGS IN ('偶') AND n BETWEEN 3 AND 7 OR n > 98 AND missing IS NULL",
}

func sqlSelectsMessagesForAPushConsumer(s *stage) {
	queues := s.createTopic(2)
	sendNumbers(s, queues, 0, 50)
	i := &inbox{consumer: must(rocketmq.NewPushConsumer(s.consumerOptions()...))}
	ok(i.consumer.Subscribe(s.topic, sqlSelector, i.add))
	ok(i.consumer.Start())
	i.awaitExactly([]string{"4", "6"})
	sendNumbers(s, queues, 50, 101)
	i.awaitExactly([]string{"4", "6", "99", "100"})
}

func sqlSelectsMessagesForAPullConsumer(s *stage) {
	sendNumbers(s, s.createTopic(2), 0, 101)
	c := must(rocketmq.NewPullConsumer(s.consumerOptions()...))
	ok(c.Subscribe(s.topic, sqlSelector))
	ok(c.Start())
	var polled []string
	eventually("bodies polled", []string{"100", "4", "6", "99"}, func() []string {
		if request, err := c.Poll(ctx, 50*time.Millisecond); !errors.Is(err, consumer.ErrNoNewMsg) {
			polled = append(polled, bodiesOf(must(request, err).GetMsgList())...)
			c.ACK(ctx, request, consumer.ConsumeSuccess)
		}
		return sorted(polled)
	})
}

func sendNumbers(s *stage, queues []*primitive.MessageQueue, from, to int) {
	for n := from; n < to; n++ {
		message := s.message(fmt.Sprint(n), queues[n%len(queues)]).WithTag([]string{"偶", "奇"}[n%2])
		message.WithProperty("n", fmt.Sprint(n))
		s.sendOne(message)
	}
}
