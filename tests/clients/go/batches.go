package main

import (
	"context"
	"fmt"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// The topic has queue.type=BatchCQ, and the Java client has sent b-0 to b-99 to it in batches.
func oneMessageOfABatchIsRetriedAlone(s *stage) {
	s.topic = "batched"
	ok(s.admin.CreateTopic(ctx, admin.WithTopicCreate("%RETRY%"+s.group), admin.WithBrokerAddrCreate(s.broker),
		admin.WithReadQueueNums(1), admin.WithWriteQueueNums(1)))
	seen := &inbox{consumer: must(rocketmq.NewPushConsumer(s.consumerOptions()...))}
	listener := func(c context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		result, err := seen.add(c, messages...)
		if messages[0].QueueOffset == 37 {
			return consumer.ConsumeRetryLater, nil
		}
		return result, err
	}
	ok(seen.consumer.Subscribe(s.topic, consumer.MessageSelector{}, listener))
	ok(seen.consumer.Start())
	expected := []string{"b-37"}
	for number := 0; number < 100; number++ {
		expected = append(expected, fmt.Sprint("b-", number))
	}
	seen.awaitExactly(expected)
}
