package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// unreachedListener fails the scenario if a refused transaction goes on.
type unreachedListener struct{}

func (unreachedListener) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	panic("the local transaction ran")
}

func (unreachedListener) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	panic("the broker checked a transaction")
}

func transactionsAreRefused(s *stage) {
	queues := s.createTopic(1)
	p := must(rocketmq.NewTransactionProducer(unreachedListener{}, s.producerOptions()...))
	ok(p.Start())
	_, err := p.SendMessageInTransaction(ctx, s.message("half", nil))
	checkRefusal("transaction", err)
	checkNothingStored(s, queues)
}

func delaysAndTimersAreRefused(s *stage) {
	queues := s.createTopic(1)
	checkRefused(s, queues[0], "delay", "DELAY", "2")
	checkRefused(s, queues[0], "time", "TIMER_DELAY_SEC", "5")
	checkRefused(s, queues[0], "time", "TIMER_DELAY_MS", "5000")
	checkRefused(s, queues[0], "time", "TIMER_DELIVER_MS", fmt.Sprint(time.Now().Add(time.Minute).UnixMilli()))
	checkNothingStored(s, queues)
}

func lightQueuesAreRefused(s *stage) {
	queues := s.createTopic(1)
	checkRefused(s, queues[0], "light", "INNER_MULTI_DISPATCH", "%LMQ%first,%LMQ%second")
	checkNothingStored(s, queues)
}

func checkRefused(s *stage, queue *primitive.MessageQueue, feature, property, value string) {
	message := s.message(property, queue)
	message.WithProperty(property, value)
	_, err := s.producer.SendSync(ctx, message)
	checkRefusal(feature, err)
}

func checkRefusal(feature string, err error) {
	check(err != nil, "a refusal")
	remark := strings.ToLower(err.Error())
	check(strings.Contains(remark, feature) && strings.Contains(remark, "not supported"), "a clear remark: "+remark)
}

func checkNothingStored(s *stage, queues []*primitive.MessageQueue) {
	sent := s.send("plain", 1, queues)
	read := s.readAll(1)
	equal("the topic's content", sent, bodiesOf(read))
	equal("the plain message's offset", 0, read[0].QueueOffset)
}
