package main

import (
	"context"
	"sort"
	"strings"
	"sync"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
)

// An inbox is a push consumer and what it was given, in the order it was given.
type inbox struct {
	consumer rocketmq.PushConsumer
	mutex    sync.Mutex
	received []*primitive.MessageExt
	failing  bool
}

func (i *inbox) add(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.received = append(i.received, messages...)
	if i.failing {
		return consumer.ConsumeRetryLater, nil
	}
	return consumer.ConsumeSuccess, nil
}

// failAll makes the listener report failures from now on.
func (i *inbox) failAll() {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	i.failing = true
}

func (i *inbox) messages() []*primitive.MessageExt {
	i.mutex.Lock()
	defer i.mutex.Unlock()
	return append([]*primitive.MessageExt(nil), i.received...)
}

func (i *inbox) bodies() []string {
	return bodiesOf(i.messages())
}

func (i *inbox) labelled(label string) []string {
	var bodies []string
	for _, body := range i.bodies() {
		if strings.HasPrefix(body, label) {
			bodies = append(bodies, body)
		}
	}
	return bodies
}

// awaitExactly waits until the inbox holds these bodies, each once, and no others.
func (i *inbox) awaitExactly(expected []string) {
	eventually("bodies received", sorted(expected), func() []string { return sorted(i.bodies()) })
}

// awaitBetween waits until each body has reached one of the inboxes. A rebalance may deliver one twice.
func awaitBetween(bodies []string, inboxes ...*inbox) {
	eventually("bodies that nobody received", map[string]bool{}, func() map[string]bool {
		missing := setOf(bodies)
		for _, inbox := range inboxes {
			for _, body := range inbox.bodies() {
				delete(missing, body)
			}
		}
		return missing
	})
}

func bodiesOf(messages []*primitive.MessageExt) []string {
	var bodies []string
	for _, message := range messages {
		bodies = append(bodies, string(message.Body))
	}
	return bodies
}

func sorted(bodies []string) []string {
	result := append([]string(nil), bodies...)
	sort.Strings(result)
	return result
}

func setOf(bodies []string) map[string]bool {
	set := map[string]bool{}
	for _, body := range bodies {
		set[body] = true
	}
	return set
}
