package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// The client fixes both periods.
const (
	longPollPeriod  = 20 * time.Second
	rebalancePeriod = 20 * time.Second
)

var orderly = []consumer.Option{consumer.WithConsumerOrder(true), consumer.WithRebalanceLockInterval(time.Second)}

func aPushConsumerGetsOldAndNewMessages(s *stage) {
	queues := s.createTopic(4)
	old := s.send("old", 150, queues)
	inbox := s.consume("*")
	inbox.awaitExactly(append(old, s.send("new", 50, queues)...))
}

func aMessageWakesALongPoll(s *stage) {
	queues := s.createTopic(2)
	start := time.Now()
	inbox := s.consume("*")
	first := s.send("first", 2, queues)
	inbox.awaitExactly(first)
	time.Sleep(500 * time.Millisecond)
	inbox.awaitExactly(append(first, s.send("wake", 2, queues)...))
	check(time.Since(start) < longPollPeriod, "woken before the poll ends")
}

func tagsSelectMessages(s *stage) {
	queues := s.createTopic(1)
	inbox := s.consume("Aa || 标签 || 🚀")
	// "BB" has the hash code of "Aa".
	for _, tag := range []string{"Aa", "other", "BB", "标签", "", "aa", "标", "🚀"} {
		s.sendOne(s.message("tagged "+tag, queues[0]).WithTag(tag))
	}
	inbox.awaitExactly([]string{"tagged Aa", "tagged 标签", "tagged 🚀"})
}

func broadcastingReachesEveryConsumer(s *stage) {
	queues := s.createTopic(4)
	broadcasting := consumer.WithConsumerModel(consumer.BroadCasting)
	first, second := s.consume("*", broadcasting), s.consume("*", broadcasting)
	// A broadcasting consumer begins at the end of each queue, so probe until both have begun.
	eventually("queues that each consumer hears", []int{4, 4}, func() []int {
		s.send("probe", 4, queues)
		return []int{len(setOf(first.bodies())), len(setOf(second.bodies()))}
	})
	sent := s.send("news", 40, queues)
	for _, inbox := range []*inbox{first, second} {
		eventually("bodies received", sorted(sent), func() []string { return sorted(inbox.labelled("news")) })
	}
}

func globalOrderSurvivesAHandover(s *stage) {
	queues := s.createTopic(1)
	for turn := 1; turn <= 2; turn++ {
		sent := s.send(fmt.Sprint("turn", turn), 80, queues)
		inbox := s.consume("*", orderly...)
		eventually("bodies in order", sent, inbox.bodies)
		stopWhenCaughtUp(s, inbox, queues, int64(turn*80))
	}
}

func partitionedOrderHoldsForEachKey(s *stage) {
	s.createTopic(4)
	inbox := s.consume("*", orderly...)
	p := s.startProducer(producer.WithQueueSelector(producer.NewHashQueueSelector()))
	sent := map[string][]string{}
	for i := 0; i < 180; i++ {
		key, body := fmt.Sprint("order-", i%6), fmt.Sprint("step-", i)
		must(p.SendSync(ctx, s.message(body, nil).WithShardingKey(key)))
		sent[key] = append(sent[key], body)
	}
	eventually("bodies by key", sent, func() map[string][]string {
		received := map[string][]string{}
		for _, message := range inbox.messages() {
			received[message.GetShardingKey()] = append(received[message.GetShardingKey()], string(message.Body))
		}
		return received
	})
}

func consumersRebalanceOnJoinAndLeave(s *stage) {
	queues := s.createTopic(4)
	start := time.Now()
	stayer := s.consume("*")
	stayer.awaitExactly(s.send("alone", 4, queues))

	leaver := s.consume("*")
	eventually("each member's share of one message a queue", []int{2, 2}, func() []int {
		round := unique("round")
		awaitBetween(s.send(round, 4, queues), stayer, leaver)
		return []int{len(stayer.labelled(round)), len(leaver.labelled(round))}
	})

	inFlight := s.send("leaving", 40, queues)
	ok(leaver.consumer.Shutdown())
	awaitBetween(s.send("left", 40, queues), stayer)
	awaitBetween(inFlight, stayer, leaver)
	check(time.Since(start) < rebalancePeriod, "the broker's notices moved the queues, not the client's timer")
}

func offsetsSurviveAConsumerRestart(s *stage) {
	queues := s.createTopic(4)
	for life := 1; life <= 2; life++ {
		sent := s.send(fmt.Sprint("life", life), 20, queues)
		inbox := s.consume("*")
		inbox.awaitExactly(sent)
		stopWhenCaughtUp(s, inbox, queues, int64(life*5))
	}
}

func aPullConsumerResumesFromItsCommit(s *stage) {
	queues := s.createTopic(4)
	for life := 1; life <= 2; life++ {
		sent := s.send(fmt.Sprint("life", life), 60, queues)
		c := s.startPullConsumer(s.topic)
		var polled []string
		eventually("bodies polled", sorted(sent), func() []string {
			for {
				request, err := c.Poll(ctx, 50*time.Millisecond)
				if errors.Is(err, consumer.ErrNoNewMsg) {
					return sorted(polled)
				}
				polled = append(polled, bodiesOf(must(request, err).GetMsgList())...)
				c.ACK(ctx, request, consumer.ConsumeSuccess)
			}
		})
		ok(c.PersistOffset(ctx, s.topic))
		ok(c.Shutdown())
		awaitCommitted(s, queues, int64(life*15))
	}
}

func aPullConsumerReadsFromAnyOffset(s *stage) {
	queues := s.createTopic(2)
	s.send("elsewhere", 5, queues[:1])
	sent := s.send("here", 25, queues[1:])
	c := s.startPullConsumer(s.topic)
	for _, offset := range []int64{18, 0, 11} {
		result := must(c.PullFrom(ctx, queues[1], offset, 7))
		equal("bodies pulled", sent[offset:offset+7], bodiesOf(result.GetMessageExts()))
		equal("next, min and max offsets", []int64{offset + 7, 0, 25},
			[]int64{result.NextBeginOffset, result.MinOffset, result.MaxOffset})
	}
}

// stopWhenCaughtUp stops a consumer that has been given everything, and waits for its last commits.
func stopWhenCaughtUp(s *stage, i *inbox, queues []*primitive.MessageQueue, offset int64) {
	// The client advances its offsets after the listener returns, and its Shutdown does not wait for that.
	eventually("messages still in hand", 0, func() int64 { return i.consumer.GetOffsetDiffMap()[s.topic] })
	ok(i.consumer.Shutdown())
	awaitCommitted(s, queues, offset)
}

// awaitCommitted waits until the broker holds this offset for the scenario's group on each of the queues.
func awaitCommitted(s *stage, queues []*primitive.MessageQueue, offset int64) {
	eventually("queues with another committed offset", map[int]int64{}, func() map[int]int64 {
		// A consumer asks the broker only once, and commits what it subscribes to: so take a new one, elsewhere.
		observer := s.startPullConsumer("%RETRY%" + s.group)
		others := map[int]int64{}
		for _, queue := range queues {
			if committed := must(observer.CurrentOffset(queue)); committed != offset {
				others[queue.QueueId] = committed
			}
		}
		ok(observer.Shutdown())
		return others
	})
}
