package main

import (
	"strings"

	"github.com/apache/rocketmq-client-go/v2/primitive"
)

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
