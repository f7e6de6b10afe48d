// The official Go client. Usage: scenarios SCENARIO ENDPOINT
package main

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
)

var background = context.Background()

var scenarios = map[string]func(){
	"lite_topics_and_priority": func() {
		sender, heard := producer("Priority"), make(chan string, 10)
		for _, priority := range []int32{1, 0, 9, 2} {
			sent := message("Priority", fmt.Sprint(priority))
			check(sent.SetPriority(priority), nil)
			must(sender.Send(background, sent))
		}
		check(bodies(receive(consumer("Priority", "Simple", "*"), 4)), []string{"9", "2", "1", "0"})

		listener := rmq.WithPushMessageListener(&rmq.FuncMessageListener{Consume: func(got *rmq.MessageView) rmq.ConsumerResult {
			heard <- got.GetLiteTopic() + " " + string(got.GetBody())
			return rmq.SUCCESS
		}})
		subscriber := must(rmq.NewLitePushConsumer(config("Shared"), rmq.NewLitePushConsumerConfig("Lite", 30*time.Second), listener))
		check(subscriber.Start(), nil)
		check(subscriber.SubscribeLite("room"), nil)
		send := func(liteTopic, body string) {
			sent := message("Lite", body)
			sent.SetLiteTopic(liteTopic)
			must(sender.Send(background, sent))
		}
		send("elsewhere", "unwanted")
		for _, body := range []string{"first", "last"} {
			send("room", body)
			check(<-heard, "room "+body)
		}
	},

	"messages_arrive_intact": func() {
		sender, receiver := producer("Normal"), consumer("Normal", "Simple", "wanted")
		other, sent := message("Normal", "filtered out"), message("Normal", strings.Repeat("0123456789", 100_000))
		other.SetTag("other")
		sent.SetTag("wanted")
		sent.SetKeys("k1", "k2")
		sent.AddProperty("colour", "grün")
		must(sender.Send(background, other))
		id := must(sender.Send(background, sent))[0].MessageID
		fmt.Println("sent", id)
		checkIntact(receive(receiver, 1), id, string(sent.Body), "wanted")
		check(sender.GracefulStop(), nil)
		check(receiver.GracefulStop(), nil)
	},

	"a_compressed_remoting_message_arrives_intact": func() {
		got := receive(consumer("FromRemoting", "Simple", "*"), 1)
		checkIntact(got, "0A0B0C0D", strings.Repeat("squeeze ", 1000), "old")
	},

	"values_and_a_tombstone_are_sent": func() {
		sender := producer("Prices")
		for _, pair := range []string{"a0", "b1", "a2", "b"} {
			sent := message("Prices", pair[1:])
			sent.SetKeys(pair[:1])
			must(sender.Send(background, sent))
		}
	},

	"fifo_messages_arrive_in_order": func() {
		sender, sent := producer("Fifo"), []string{}
		for number := range 20 {
			sent = append(sent, strconv.Itoa(number))
			must(sender.Send(background, message("Fifo", sent[number])))
		}
		check(bodies(receive(consumer("Fifo", "Ordered", "*"), 20)), sent)
	},

	"a_delayed_message_waits_unless_recalled": func() {
		sender, receiver := producer("Delay"), consumer("Delay", "Simple", "*")
		recalled, kept := message("Delay", "recalled"), message("Delay", "kept")
		due := time.Now().Add(4 * time.Second).Truncate(time.Millisecond)
		recalled.SetDelayTimestamp(due.Add(-500 * time.Millisecond))
		kept.SetDelayTimestamp(due)
		receipt := must(sender.Send(background, recalled))[0]
		check(must(sender.Recall(background, "Delay", receipt.RecallHandle)), receipt.MessageID)
		must(sender.Send(background, kept))
		check(bodies(receive(receiver, 1)), []string{"kept"})
		check(time.Now().Before(due), false)
	},

	"transactions_follow_their_verdicts": func() {
		sender := producer("Transaction", rmq.WithTransactionChecker(&rmq.TransactionChecker{
			Check: func(half *rmq.MessageView) rmq.TransactionResolution {
				if string(half.GetBody()) == "orphan" {
					return rmq.COMMIT
				}
				return rmq.UNKNOWN
			},
		}))
		begin := func(body string) rmq.Transaction {
			transaction := sender.BeginTransaction()
			must(sender.SendWithTransaction(background, message("Transaction", body), transaction))
			return transaction
		}
		check(begin("rollback").RollBack(), nil)
		check(begin("commit").Commit(), nil)
		begin("orphan")
		got := bodies(receive(consumer("Transaction", "Simple", "*"), 2))
		check(slices.Sorted(slices.Values(got)), []string{"commit", "orphan"})
	},

	"a_message_comes_again_when_its_invisible_time_ends": func() {
		must(producer("Normal").Send(background, message("Normal", "again")))
		receiver := consumer("Normal", "Simple", "*")
		first := must(receiver.Receive(background, 1, time.Hour))[0]
		check(receiver.ChangeInvisibleDuration(first, time.Second), nil)
		second := receive(receiver, 1)[0]
		check([]any{second.GetMessageId(), second.GetDeliveryAttempt()}, []any{first.GetMessageId(), int32(2)})
	},

	"a_push_consumer_retries_and_then_gives_up": func() {
		check(slices.Sorted(slices.Values(push("Normal", "Retrying"))), []string{"first", "last", "poison", "poison"})
	},

	"an_ordered_push_consumer_retries_in_place": func() {
		check(push("Fifo", "Ordered"), []string{"first", "poison", "poison", "last"})
	},
}

// push gives what a listener that fails on "poison" has seen, once that is a dead letter.
func push(topic, group string) (seen []string) {
	heard := make(chan string, 100)
	listener := &rmq.FuncMessageListener{Consume: func(got *rmq.MessageView) rmq.ConsumerResult {
		heard <- string(got.GetBody())
		if string(got.GetBody()) == "poison" {
			return rmq.FAILURE
		}
		return rmq.SUCCESS
	}}
	all := rmq.WithPushSubscriptionExpressions(map[string]*rmq.FilterExpression{topic: rmq.SUB_ALL})
	check(must(rmq.NewPushConsumer(config(group), all, rmq.WithPushMessageListener(listener))).Start(), nil)
	sender := producer(topic)
	for _, body := range []string{"first", "poison"} {
		must(sender.Send(background, message(topic, body)))
	}
	// Within one reply this client goes on past a failed FIFO message, so "last" must come in another.
	for !slices.Contains(seen, "poison") {
		seen = append(seen, <-heard)
	}
	must(sender.Send(background, message(topic, "last")))
	check(bodies(receive(consumer("%DLQ%"+group, "Simple", "*"), 1)), []string{"poison"})
	for len(heard) > 0 || !slices.Contains(seen, "last") {
		seen = append(seen, <-heard)
	}
	return seen
}

func config(group string) *rmq.Config {
	name, password, _ := strings.Cut(os.Getenv("APPLICATION_KEYS"), ":")
	keys := &credentials.SessionCredentials{AccessKey: name, AccessSecret: password}
	return &rmq.Config{Endpoint: os.Args[2], ConsumerGroup: group, Credentials: keys}
}

func producer(topic string, options ...rmq.ProducerOption) rmq.Producer {
	started := must(rmq.NewProducer(config(""), append(options, rmq.WithTopics(topic))...))
	check(started.Start(), nil)
	return started
}

func consumer(topic, group, tags string) rmq.SimpleConsumer {
	filters := map[string]*rmq.FilterExpression{topic: rmq.NewFilterExpression(tags)}
	started := must(rmq.NewSimpleConsumer(config(group),
		rmq.WithSimpleSubscriptionExpressions(filters), rmq.WithSimpleAwaitDuration(20*time.Second)))
	check(started.Start(), nil)
	return started
}

func message(topic, body string) *rmq.Message {
	made := &rmq.Message{Topic: topic, Body: []byte(body)}
	if topic == "Fifo" {
		made.SetMessageGroup("order-1")
	}
	return made
}

func receive(receiver rmq.SimpleConsumer, count int) (received []*rmq.MessageView) {
	for len(received) < count {
		for _, got := range must(receiver.Receive(background, 8, 30*time.Second)) {
			check(receiver.Ack(background, got), nil)
			received = append(received, got)
		}
	}
	return received
}

func bodies(messages []*rmq.MessageView) (texts []string) {
	for _, got := range messages {
		texts = append(texts, string(got.GetBody()))
	}
	return texts
}

func checkIntact(received []*rmq.MessageView, id, body, tag string) {
	got := received[0]
	check(bodies(received), []string{body})
	check([]any{got.GetMessageId(), *got.GetTag(), got.GetKeys()}, []any{id, tag, []string{"k1", "k2"}})
	check(got.GetProperties(), map[string]string{"colour": "grün"})
}

func check(got, expected any) {
	if !reflect.DeepEqual(got, expected) {
		panic(fmt.Sprintf("expected %v, got %v", expected, got))
	}
}

func must[T any](value T, err error) T {
	check(err, nil)
	return value
}

func main() {
	scenarios[os.Args[1]]()
}
