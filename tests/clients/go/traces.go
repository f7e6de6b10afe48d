package main

import (
	"strings"

	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// The client cannot look up by key, so this reads the traces' topic until all have arrived.
func aMessageIsSentAndConsumedWithTracing(s *stage) {
	s.createTopic(1)
	tracing := &primitive.TraceConfig{NamesrvAddrs: []string{s.nameServer}, Credentials: application}
	inbox := s.consume("*", consumer.WithTrace(tracing))
	message := s.message("traced", nil).WithKeys([]string{"traced-key"})
	must(s.startProducer(producer.WithTrace(tracing)).SendSync(ctx, message))
	inbox.awaitExactly([]string{"traced"})

	s.topic, s.group = "RMQ_SYS_TRACE_TOPIC", unique("group")
	traces := s.consume("*")
	for _, step := range []string{"Pub", "SubBefore", "SubAfter"} {
		eventually("a trace of "+step, true, func() bool {
			return strings.Contains(strings.Join(traces.bodies(), ""), step+"\x01")
		})
	}
}
