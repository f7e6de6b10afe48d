package main

import (
	"fmt"
	"reflect"
	"time"
)

// patience ends a hang. It is shorter than a queue lock's lease, so a lock that was not freed is noticed.
const patience = 40 * time.Second

func ok(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	ok(err)
	return value
}

func check(condition bool, expectation string) {
	if !condition {
		panic("expected: " + expectation)
	}
}

func equal[T any](what string, expected, actual T) {
	if !reflect.DeepEqual(expected, actual) {
		panic(fmt.Sprintf("%s: expected %v, got %v", what, expected, actual))
	}
}

// eventually waits for actual to yield expected.
func eventually[T any](what string, expected T, actual func() T) {
	deadline := time.Now().Add(patience)
	seen := actual()
	for !reflect.DeepEqual(expected, seen) && time.Now().Before(deadline) {
		time.Sleep(20 * time.Millisecond)
		seen = actual()
	}
	equal(what, expected, seen)
}
