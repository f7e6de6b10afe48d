package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand"
	"strings"
	"sync"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

func syncSendsArriveIntact(s *stage) {
	s.createTopic(4)
	messages := samples(s, 20)
	checkStored(s, messages, sendEach(s, messages))
}

func asyncSendsArriveIntact(s *stage) {
	s.createTopic(4)
	p := s.startProducer()
	messages := samples(s, 200)
	results := make([]*primitive.SendResult, len(messages))
	var pending sync.WaitGroup
	pending.Add(len(messages))
	for i, message := range messages {
		result := &results[i]
		ok(p.SendAsync(ctx, func(_ context.Context, sent *primitive.SendResult, err error) {
			defer pending.Done()
			*result = must(sent, err)
		}, message))
	}
	pending.Wait()
	checkStored(s, messages, results)
}

func onewaySendsArriveIntact(s *stage) {
	s.createTopic(4)
	p := s.startProducer()
	messages := samples(s, 50)
	for _, message := range messages {
		ok(p.SendOneWay(ctx, message))
	}
	readBack(s, messages)
}

func batchesArriveIntactAtConsecutiveOffsets(s *stage) {
	queues := s.createTopic(2)
	messages := samples(s, 40)
	var results []*primitive.SendResult
	for batch := 0; batch < 4; batch++ {
		messages[batch*10].Queue = queues[batch%2]
		result := must(s.producer.SendSync(ctx, messages[batch*10:batch*10+10]...))
		equal("offset of the batch", int64(batch/2*10), result.QueueOffset)
		ids := strings.Split(result.OffsetMsgID, ",")
		equal("offset ids in the reply", 10, len(ids))
		for i, id := range ids {
			// This client gives the messages of a batch no ids, so consumers see their offset ids.
			results = append(results, &primitive.SendResult{Status: result.Status, MsgID: id, OffsetMsgID: id,
				MessageQueue: queues[batch%2], QueueOffset: result.QueueOffset + int64(i)})
		}
	}
	checkStored(s, messages, results)
}

func compressedAndLargeBodiesArriveIntact(s *stage) {
	s.createTopic(1)
	messages := samples(s, 2)
	messages[0].Body = bytes.Repeat([]byte("squeeze me "), 10_000)
	messages[1].Body = make([]byte, 3<<20)
	must(rand.New(rand.NewSource(1)).Read(messages[1].Body))
	check(checkStored(s, messages, sendEach(s, messages))[0].StoreSize < 2000, "stored compressed")
}

func aSendCreatesItsTopic(s *stage) {
	messages := samples(s, 1)
	results := sendEach(s, messages)
	equal("queues of the new topic", 4, len(s.awaitRoute()))
	checkStored(s, messages, results)
}

func aCreatedTopicHasTheQueuesAskedFor(s *stage) {
	s.send("queue", 11, s.createTopic(11))
	for _, read := range s.readAll(11) {
		equal("body", fmt.Sprint("queue-", read.Queue.QueueId), string(read.Body))
	}
}

// samples returns messages that differ in every field an application can set.
func samples(s *stage, count int) []*primitive.Message {
	var messages []*primitive.Message
	for i := 0; i < count; i++ {
		message := s.message(fmt.Sprint("body \x00\x01\x02 消息 ", i), nil)
		message.WithTag(fmt.Sprint("tag-", i)).WithKeys([]string{fmt.Sprint("key-", i), fmt.Sprint("订单-", i)})
		message.Flag = int32(i - 3)
		message.WithProperty("note", fmt.Sprint("\"quoted\" \\ / \t\n é 🚀 <&> ", i))
		message.WithProperty("名", fmt.Sprint("值", i))
		messages = append(messages, message)
	}
	return messages
}

// sendEach leaves the choice of queue to the client.
func sendEach(s *stage, messages []*primitive.Message) []*primitive.SendResult {
	p := s.startProducer()
	var results []*primitive.SendResult
	for _, message := range messages {
		results = append(results, must(p.SendSync(ctx, message)))
	}
	return results
}

// readBack checks that the topic holds just these messages, and returns them as read, in the same order.
func readBack(s *stage, messages []*primitive.Message) []*primitive.MessageExt {
	byTag := map[string]*primitive.MessageExt{}
	for _, read := range s.readAll(len(messages)) {
		byTag[read.GetTags()] = read
	}
	var found []*primitive.MessageExt
	for _, sent := range messages {
		read := byTag[sent.GetTags()]
		check(read != nil, "a message with "+sent.GetTags())
		equal("topic", s.topic, read.Topic)
		check(bytes.Equal(sent.Body, read.Body), "the body with "+sent.GetTags()+" is intact")
		equal("flag", sent.Flag, read.Flag)
		equal("reconsume times", 0, read.ReconsumeTimes)
		equal("store host", s.broker, read.StoreHost)
		for name, value := range sent.GetProperties() {
			equal(name, value, read.GetProperty(name))
		}
		found = append(found, read)
	}
	return found
}

// checkStored is readBack, and each message lies where its acknowledgement said.
func checkStored(s *stage, messages []*primitive.Message, results []*primitive.SendResult) []*primitive.MessageExt {
	found := readBack(s, messages)
	for i, read := range found {
		equal("send status", primitive.SendOK, results[i].Status)
		equal("message id", results[i].MsgID, read.MsgId)
		equal("offset message id", results[i].OffsetMsgID, read.OffsetMsgId)
		equal("queue", results[i].MessageQueue.QueueId, read.Queue.QueueId)
		equal("queue offset", results[i].QueueOffset, read.QueueOffset)
	}
	return found
}
