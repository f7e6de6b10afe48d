//! The official RocketMQ clients against the real binary. Each scenario is a program in `java/` or
//! `go/`, and a test named `client::shards::scenario` here, with a broker of its own.

#[path = "../support/mod.rs"]
mod support;

mod administration;
mod batch_queues;
mod compaction;
mod console;
mod container;
mod controller;
mod devices;
mod failover;
mod go;
mod import;
mod java;
mod mqadmin;
mod name_server;
mod packages;
mod pop;
mod programs;
mod relay;
mod waits;

use support::broker::Broker;

/// The module `$module`, with a test on one shard and on two for each scenario that every client
/// plays and for each further one that is named.
macro_rules! scenarios {
    ($module:ident: $client:expr $(, $further:ident)*) => {
        mod $module {
            scenarios!(@tests $client;
                sync_sends_arrive_intact,
                async_sends_arrive_intact,
                oneway_sends_arrive_intact,
                batches_arrive_intact_at_consecutive_offsets,
                compressed_and_large_bodies_arrive_intact,
                a_send_creates_its_topic,
                a_created_topic_has_the_queues_asked_for,
                light_queues_get_the_messages_that_name_them,
                a_push_consumer_gets_old_and_new_messages,
                a_message_wakes_a_long_poll,
                tags_select_messages,
                sql_selects_messages_for_a_push_consumer,
                sql_selects_messages_for_a_pull_consumer,
                each_requester_gets_its_own_replies,
                broadcasting_reaches_every_consumer,
                global_order_survives_a_handover,
                partitioned_order_holds_for_each_key,
                consumers_rebalance_on_join_and_leave,
                offsets_survive_a_consumer_restart,
                a_pull_consumer_resumes_from_its_commit,
                a_pull_consumer_reads_from_any_offset
                $(, $further)*
            );
        }
    };
    (@tests $client:expr; $($scenario:ident),+) => {
        $(fn $scenario(shards: usize) {
            let broker = crate::Broker::new(shards).started();
            $client.play(stringify!($scenario), broker.name_server_address(), broker.address());
        })+
        crate::plain_and_secured!($client; $($scenario),+);
    };
}

scenarios!(java_5: crate::java::V5, offsets_are_found_by_time, a_bad_sql_filter_stops_the_consumers_start);
scenarios!(java_4: crate::java::V4, offsets_are_found_by_time, a_bad_sql_filter_stops_the_consumers_start);
scenarios!(java_5_binary_vip: crate::java::V5_BINARY_VIP, offsets_are_found_by_time);
scenarios!(java_4_binary_vip: crate::java::V4_BINARY_VIP, offsets_are_found_by_time);
scenarios!(go_2: crate::go::Go);

mod spring {
    scenarios!(@tests crate::java::SPRING;
        every_kind_of_send_reaches_a_listener,
        an_orderly_listener_gets_each_key_in_order,
        sql_selects_messages_for_a_listener,
        the_template_receives,
        a_listener_replies_to_the_template
    );
}
