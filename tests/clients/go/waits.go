package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// A scriptedListener takes its first answer, and its answer to a check, from the message's body.
type scriptedListener struct{}

func verdict(body []byte, index int) primitive.LocalTransactionState {
	return map[string]primitive.LocalTransactionState{
		"commit":   primitive.CommitMessageState,
		"rollback": primitive.RollbackMessageState,
		"unknown":  primitive.UnknowState,
	}[strings.Fields(string(body))[index]]
}

func (scriptedListener) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return verdict(message.Body, 0)
}

func (scriptedListener) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	return verdict(message.Body, 1)
}

func (s *stage) startTransactionProducer(group string) rocketmq.TransactionProducer {
	options := append(s.producerOptions(), producer.WithGroupName(group))
	p := must(rocketmq.NewTransactionProducer(scriptedListener{}, options...))
	ok(p.Start())
	return p
}

func onlyCommittedTransactionsAreDelivered(s *stage) {
	s.createTopic(4)
	p := s.startTransactionProducer(unique("transactions"))
	ids := map[string]string{}
	for _, body := range []string{"rollback unknown", "unknown rollback", "commit unknown", "unknown commit"} {
		ids[body] = must(p.SendMessageInTransaction(ctx, s.message(body, nil))).MsgID
	}
	inbox := s.consume("*")
	inbox.awaitExactly([]string{"commit unknown", "unknown commit"})
	for _, message := range inbox.messages() {
		equal("the transaction's id", ids[string(message.Body)], message.TransactionId)
	}
}

func anotherProducerOfTheGroupAnswersACheck(s *stage) {
	s.createTopic(1)
	group, start := unique("transactions"), time.Now().UnixMilli()
	first := s.startTransactionProducer(group)
	message := s.message("unknown commit", nil)
	message.WithProperty("CHECK_IMMUNITY_TIME_IN_SECONDS", "3")
	must(first.SendMessageInTransaction(ctx, message))
	ok(first.Shutdown())
	// A producer sends heartbeats only to brokers that it has used.
	must(s.startTransactionProducer(group).SendMessageInTransaction(ctx, s.message("rollback unknown", nil)))
	committed := s.readAll(1)[0]
	equal("the body", "unknown commit", string(committed.Body))
	check(committed.StoreTimestamp >= start+3000, "no check while it was immune")
}

func delayedMessagesComeWhenDueAndNeverEarly(s *stage) {
	queues := s.createTopic(1)
	due := time.Now().UnixMilli() + 1000
	waits := map[string]string{
		"DELAY": "1", "TIMER_DELAY_SEC": "1", "TIMER_DELAY_MS": "1000", "TIMER_DELIVER_MS": fmt.Sprint(due),
	}
	for property, value := range waits {
		message := s.message(property, queues[0])
		message.WithProperty(property, value)
		s.sendOne(message)
	}
	for _, message := range s.readAll(len(waits)) {
		check(message.StoreTimestamp >= due, string(message.Body)+" is not early")
	}
}

func aFailedMessageIsRetriedAndThenADeadLetter(s *stage) {
	queues := s.createTopic(1)
	// A new group's consumer would otherwise find its retry topic only after half a minute.
	ok(s.admin.CreateTopic(ctx, admin.WithTopicCreate("%RETRY%"+s.group), admin.WithBrokerAddrCreate(s.broker),
		admin.WithReadQueueNums(1), admin.WithWriteQueueNums(1)))
	inbox := s.consume("*", consumer.WithMaxReconsumeTimes(2))
	inbox.failAll()
	s.send("poison", 1, queues)
	inbox.awaitExactly([]string{"poison-0", "poison-0", "poison-0"})
	for times, message := range inbox.messages() {
		equal("the count and topic of a delivery", fmt.Sprint(times, s.topic), fmt.Sprint(message.ReconsumeTimes, message.Topic))
	}
	stopWhenCaughtUp(s, inbox, queues, 1)
	equal("the dead letter", "poison-0", deadLetter(s))
}

func anOrderlyConsumerGivesUpOnAMessageAndGoesOn(s *stage) {
	s.send("step", 2, s.createTopic(1))
	options := append(s.consumerOptions(orderly...),
		consumer.WithMaxReconsumeTimes(1), consumer.WithSuspendCurrentQueueTimeMillis(10*time.Millisecond))
	seen := &inbox{consumer: must(rocketmq.NewPushConsumer(options...))}
	listener := func(c context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		result, err := seen.add(c, messages...)
		if string(messages[0].Body) == "step-0" {
			return consumer.SuspendCurrentQueueAMoment, nil
		}
		return result, err
	}
	ok(seen.consumer.Subscribe(s.topic, consumer.MessageSelector{}, listener))
	ok(seen.consumer.Start())
	// This client tries once more than Java's.
	eventually("the deliveries", []string{"step-0", "step-0", "step-0", "step-1"}, seen.bodies)
	equal("the dead letter", "step-0", deadLetter(s))
}

// deadLetter reads the group's only dead letter, and leaves the stage on its topic.
func deadLetter(s *stage) string {
	s.topic, s.group = "%DLQ%"+s.group, unique("reader")
	s.awaitRoute()
	return string(s.readAll(1)[0].Body)
}
