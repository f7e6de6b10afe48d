package main

import "strings"

// The topic has cleanup.policy=COMPACTION, and one queue.
func valuesAndATombstoneAreSent(s *stage) {
	s.topic = "prices"
	queue := s.awaitRoute()[0]
	for _, pair := range []string{"a=0", "b=1", "a=2", "a=3", "c=4", "c="} {
		key, value, _ := strings.Cut(pair, "=")
		s.sendOne(s.message(value, queue).WithKeys([]string{key}))
	}
}

func theNewestValuesAreRead(s *stage) {
	s.topic = "prices"
	s.consume("*").awaitExactly([]string{"1", "3", ""})
}
