// Command scenarios plays one scenario with the official Go client against a running broker:
//
//	scenarios SCENARIO NAME_SERVER BROKER
//
// It exits with status 0 if the scenario held, and otherwise panics with the reason.
package main

import (
	"fmt"
	"os"
)

var scenarios = map[string]func(*stage){
	"sync_sends_arrive_intact":                     syncSendsArriveIntact,
	"async_sends_arrive_intact":                    asyncSendsArriveIntact,
	"oneway_sends_arrive_intact":                   onewaySendsArriveIntact,
	"batches_arrive_intact_at_consecutive_offsets": batchesArriveIntactAtConsecutiveOffsets,
	"compressed_and_large_bodies_arrive_intact":    compressedAndLargeBodiesArriveIntact,
	"a_send_creates_its_topic":                     aSendCreatesItsTopic,
	"a_created_topic_has_the_queues_asked_for":     aCreatedTopicHasTheQueuesAskedFor,
	"light_queues_get_the_messages_that_name_them": lightQueuesGetTheMessagesThatNameThem,
	"a_push_consumer_gets_old_and_new_messages":    aPushConsumerGetsOldAndNewMessages,
	"a_message_wakes_a_long_poll":                  aMessageWakesALongPoll,
	"tags_select_messages":                         tagsSelectMessages,
	"sql_selects_messages_for_a_push_consumer":     sqlSelectsMessagesForAPushConsumer,
	"sql_selects_messages_for_a_pull_consumer":     sqlSelectsMessagesForAPullConsumer,
	"each_requester_gets_its_own_replies":          eachRequesterGetsItsOwnReplies,
	"broadcasting_reaches_every_consumer":          broadcastingReachesEveryConsumer,
	"global_order_survives_a_handover":             globalOrderSurvivesAHandover,
	"partitioned_order_holds_for_each_key":         partitionedOrderHoldsForEachKey,
	"consumers_rebalance_on_join_and_leave":        consumersRebalanceOnJoinAndLeave,
	"offsets_survive_a_consumer_restart":           offsetsSurviveAConsumerRestart,
	"a_pull_consumer_resumes_from_its_commit":      aPullConsumerResumesFromItsCommit,
	"a_pull_consumer_reads_from_any_offset":        aPullConsumerReadsFromAnyOffset,

	"one_message_of_a_batch_is_retried_alone": oneMessageOfABatchIsRetriedAlone,
	"values_and_a_tombstone_are_sent":         valuesAndATombstoneAreSent,
	"the_newest_values_are_read":              theNewestValuesAreRead,

	"only_committed_transactions_are_delivered":             onlyCommittedTransactionsAreDelivered,
	"another_producer_of_the_group_answers_a_check":         anotherProducerOfTheGroupAnswersACheck,
	"delayed_messages_come_when_due_and_never_early":        delayedMessagesComeWhenDueAndNeverEarly,
	"a_failed_message_is_retried_and_then_a_dead_letter":    aFailedMessageIsRetriedAndThenADeadLetter,
	"an_orderly_consumer_gives_up_on_a_message_and_goes_on": anOrderlyConsumerGivesUpOnAMessageAndGoesOn,

	"three_messages_are_consumed_and_five_are_not": threeMessagesAreConsumedAndFiveAreNot,
	"the_topic_is_deleted":                         theTopicIsDeleted,
	"the_topic_is_made_again_and_starts_empty":     theTopicIsMadeAgainAndStartsEmpty,
	"the_new_topic_holds_only_its_own_messages":    theNewTopicHoldsOnlyItsOwnMessages,
	"the_consumer_goes_on_from_what_is_left":       theConsumerGoesOnFromWhatIsLeft,
	"a_message_is_sent_and_consumed_with_tracing":  aMessageIsSentAndConsumedWithTracing,
	"every_topic_and_group_is_listed":              everyTopicAndGroupIsListed,
}

func main() {
	if len(os.Args) != 4 || scenarios[os.Args[1]] == nil {
		fmt.Fprintln(os.Stderr, "usage: scenarios SCENARIO NAME_SERVER BROKER, with a scenario from main.go")
		os.Exit(2)
	}
	scenarios[os.Args[1]](newStage(os.Args[2], os.Args[3]))
}
