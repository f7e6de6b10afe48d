package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

var (
	ctx       = context.Background()
	nameCount int64
	// Both are empty unless the servers are secured.
	application, operator = keys("APPLICATION_KEYS"), keys("OPERATOR_KEYS")
)

func keys(variable string) primitive.Credentials {
	name, password, _ := strings.Cut(os.Getenv(variable), ":")
	return primitive.Credentials{AccessKey: name, SecretKey: password}
}

// A stage holds one scenario's topic, group and clients. Each client has connections of its own.
type stage struct {
	nameServer, broker string
	topic, group       string
	admin              admin.Admin
	// producer sends to the queue that a message names.
	producer rocketmq.Producer
}

func newStage(nameServer, broker string) *stage {
	s := &stage{nameServer: nameServer, broker: broker, topic: unique("topic"), group: unique("group")}
	s.admin = must(admin.NewAdmin(admin.WithResolver(s.resolver()), admin.WithCredentials(operator)))
	if !operator.IsEmpty() {
		// The admin client begins to sign only with this call.
		must(s.admin.GetAllSubscriptionGroup(ctx, broker, time.Minute))
	}
	s.producer = s.startProducer(producer.WithQueueSelector(producer.NewManualQueueSelector()))
	return s
}

func unique(prefix string) string {
	return fmt.Sprintf("%s-%d-%d-", prefix, os.Getpid(), atomic.AddInt64(&nameCount, 1))
}

// useLastingNames takes the topic and the group that the acts of one test share.
func (s *stage) useLastingNames() {
	s.topic, s.group = "lasting-topic", "lasting-group"
}

func (s *stage) resolver() primitive.NsResolver {
	return primitive.NewPassthroughResolver([]string{s.nameServer})
}

// producerOptions turn retries off, so that no failure is hidden.
func (s *stage) producerOptions(more ...producer.Option) []producer.Option {
	return append(more, producer.WithNsResolver(s.resolver()), producer.WithRetry(0), producer.WithCredentials(application),
		producer.WithGroupName(unique("producer")), producer.WithInstanceName(unique("instance")))
}

func (s *stage) startProducer(options ...producer.Option) rocketmq.Producer {
	p := must(rocketmq.NewProducer(s.producerOptions(options...)...))
	ok(p.Start())
	return p
}

func (s *stage) consumerOptions(more ...consumer.Option) []consumer.Option {
	return append(more, consumer.WithNsResolver(s.resolver()), consumer.WithGroupName(s.group),
		consumer.WithInstance(unique("instance")), consumer.WithCredentials(application))
}

// consume starts a push consumer in the scenario's group.
func (s *stage) consume(tags string, options ...consumer.Option) *inbox {
	i := &inbox{consumer: must(rocketmq.NewPushConsumer(s.consumerOptions(options...)...))}
	ok(i.consumer.Subscribe(s.topic, consumer.MessageSelector{Type: consumer.TAG, Expression: tags}, i.add))
	ok(i.consumer.Start())
	return i
}

func (s *stage) startPullConsumer(topic string) rocketmq.PullConsumer {
	c := must(rocketmq.NewPullConsumer(s.consumerOptions()...))
	ok(c.Subscribe(topic, consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}))
	ok(c.Start())
	return c
}

// createTopic creates the scenario's topic and returns its queues.
func (s *stage) createTopic(queueCount int) []*primitive.MessageQueue {
	ok(s.admin.CreateTopic(ctx, admin.WithTopicCreate(s.topic), admin.WithBrokerAddrCreate(s.broker),
		admin.WithReadQueueNums(queueCount), admin.WithWriteQueueNums(queueCount)))
	queues := s.awaitRoute()
	equal("queues of the new topic", queueCount, len(queues))
	return queues
}

func (s *stage) awaitRoute() (queues []*primitive.MessageQueue) {
	eventually("the error in fetching the route", nil, func() (err error) {
		queues, err = s.admin.FetchPublishMessageQueues(ctx, s.topic)
		return err
	})
	return queues
}

func (s *stage) message(body string, queue *primitive.MessageQueue) *primitive.Message {
	message := primitive.NewMessage(s.topic, []byte(body))
	message.Queue = queue
	return message
}

func (s *stage) sendOne(message *primitive.Message) {
	equal("send status", primitive.SendOK, must(s.producer.SendSync(ctx, message)).Status)
}

// send sends label-0, label-1 and so on to the queues in turn, and returns those bodies.
func (s *stage) send(label string, count int, queues []*primitive.MessageQueue) []string {
	var bodies []string
	for i := 0; i < count; i++ {
		bodies = append(bodies, fmt.Sprintf("%s-%d", label, i))
		s.sendOne(s.message(bodies[i], queues[i%len(queues)]))
	}
	return bodies
}

// readAll reads the whole topic, which must come to hold count messages.
func (s *stage) readAll(count int) []*primitive.MessageExt {
	reader := s.consume("*")
	eventually("messages read", count, func() int { return len(reader.messages()) })
	return reader.messages()
}
