//! Transactions, timers and retries, on a broker whose waits are short.

use crate::support::broker::Broker;

pub fn impatient_broker(shards: usize) -> Broker {
    Broker::new(shards)
        .set("messageDelayLevel", "1s")
        .set("transactionTimeOut", 1000)
        .set("transactionCheckInterval", 500)
        .set("transactionCheckMax", 1000)
        .started()
}

macro_rules! tests {
    ($module:ident: $client:expr $(, $further:ident)*) => {
        mod $module {
            tests!(@each $client;
                only_committed_transactions_are_delivered,
                another_producer_of_the_group_answers_a_check,
                delayed_messages_come_when_due_and_never_early,
                a_failed_message_is_retried_and_then_a_dead_letter,
                an_orderly_consumer_gives_up_on_a_message_and_goes_on
                $(, $further)*
            );
        }
    };
    (@each $client:expr; $($scenario:ident),+) => {
        $(fn $scenario(shards: usize) {
            let broker = super::impatient_broker(shards);
            $client.play(stringify!($scenario), broker.name_server_address(), broker.address());
        })+
        crate::plain_and_secured!($client; $($scenario),+);
    };
}

tests!(java_5: crate::java::V5, a_recalled_message_never_comes, a_committed_message_can_be_sent_on_or_join_a_new_transaction);
tests!(java_4: crate::java::V4);
tests!(spring: crate::java::SPRING, a_recalled_message_never_comes);
tests!(go_2: crate::go::Go);

mod java_5_binary_vip {
    tests!(@each crate::java::V5_BINARY_VIP;
        only_committed_transactions_are_delivered,
        delayed_messages_come_when_due_and_never_early,
        a_failed_message_is_retried_and_then_a_dead_letter
    );
}
