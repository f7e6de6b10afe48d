package main

import "github.com/apache/rocketmq-client-go/v2/primitive"

func lightQueuesGetTheMessagesThatNameThem(s *stage) {
	queues := s.createTopic(2)
	all, odd := unique("%LMQ%all"), unique("%LMQ%odd")
	sent := []string{"zero", "one", "two", "three"}
	for i, body := range sent {
		message := s.message(body, queues[i%2])
		message.WithProperty("INNER_MULTI_DISPATCH", []string{all, all + "," + odd}[i%2])
		s.sendOne(message)
	}
	equal("the topic's content", sorted(sent), sorted(bodiesOf(s.readAll(4))))
	c := s.startPullConsumer(s.topic)
	// A light queue has no route, so the client learns the broker's address from its topic.
	must(c.PullFrom(ctx, queues[0], 0, 1))
	pull := func(name string, offset int64) []*primitive.MessageExt {
		queue := &primitive.MessageQueue{Topic: name, BrokerName: queues[0].BrokerName}
		return must(c.PullFrom(ctx, queue, offset, 32)).GetMessageExts()
	}
	equal("bodies in the one", sent, bodiesOf(pull(all, 0)))
	last := pull(odd, 1)
	equal("bodies in the other", []string{"three"}, bodiesOf(last))
	equal("its offsets", "-1,1", last[0].GetProperty("INNER_MULTI_QUEUE_OFFSET"))
}
