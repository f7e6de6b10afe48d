package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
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

func onlyCommittedTransactionsAreDelivered(s *stage) {
	s.createTopic(4)
	p := must(rocketmq.NewTransactionProducer(scriptedListener{}, s.producerOptions()...))
	ok(p.Start())
	for _, body := range []string{"rollback unknown", "unknown rollback", "commit unknown", "unknown commit"} {
		must(p.SendMessageInTransaction(ctx, s.message(body, nil)))
	}
	s.consume("*").awaitExactly([]string{"commit unknown", "unknown commit"})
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

	s.topic, s.group = "%DLQ%"+s.group, unique("reader")
	s.awaitRoute()
	equal("the dead letters", []string{"poison-0"}, bodiesOf(s.readAll(1)))
}
