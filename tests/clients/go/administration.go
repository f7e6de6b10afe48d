package main

import (
	"time"

	"github.com/apache/rocketmq-client-go/v2/admin"
)

// Each of these is one act of a test in administration.rs.

func threeMessagesAreConsumedAndFiveAreNot(s *stage) {
	s.useLastingNames()
	queues := s.createTopic(1)
	sent := s.send("read", 3, queues)
	inbox := s.consume("*")
	inbox.awaitExactly(sent)
	stopWhenCaughtUp(s, inbox, queues, 3)
	s.send("unread", 5, queues)
}

func theTopicIsDeleted(s *stage) {
	s.useLastingNames()
	ok(s.admin.DeleteTopic(ctx, admin.WithTopicDelete(s.topic)))
	for _, topic := range must(s.admin.FetchAllTopicList(ctx)).TopicList {
		check(topic != s.topic, "the topic is no longer listed")
	}
}

func theTopicIsMadeAgainAndStartsEmpty(s *stage) {
	s.useLastingNames()
	_, err := s.admin.FetchPublishMessageQueues(ctx, s.topic)
	check(err != nil, "no route")
	queues := s.createTopic(1)
	sent := s.send("new", 4, queues)
	inbox := s.consume("*")
	inbox.awaitExactly(sent)
	stopWhenCaughtUp(s, inbox, queues, 4)
}

func theNewTopicHoldsOnlyItsOwnMessages(s *stage) {
	s.useLastingNames()
	awaitCommitted(s, s.awaitRoute(), 4)
	s.group = unique("reader")
	s.consume("*").awaitExactly([]string{"new-0", "new-1", "new-2", "new-3"})
}

func theConsumerGoesOnFromWhatIsLeft(s *stage) {
	s.useLastingNames()
	queues := s.awaitRoute()
	awaitCommitted(s, queues, 3)
	left := s.send("left", 4, queues)
	inbox := s.consume("*")
	eventually("bodies received", left, func() []string {
		// The client drops the queue until its next rebalance. Resuming runs one, which saves the wait.
		inbox.consumer.Resume()
		time.Sleep(500 * time.Millisecond)
		return sorted(inbox.bodies())
	})
}

func everyTopicAndGroupIsListed(s *stage) {
	equal("topics", 4001, len(must(s.admin.FetchAllTopicList(ctx)).TopicList))
	equal("groups", 2001, len(must(s.admin.GetAllSubscriptionGroup(ctx, s.broker, patience)).SubscriptionGroupTable))
}
