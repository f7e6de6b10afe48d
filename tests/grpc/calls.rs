//! The API call by call. The scenarios are in `python/producing.py` and `python/consuming.py`.

use rmq_wire::code::request::GET_CONSUMER_CONNECTION_LIST;

use crate::programs::Program;
use crate::stage::{Stage, broker};
use crate::support::wait_for;

pub const PRODUCING: Program = Program::Python("producing.py");
pub const CONSUMING: Program = Program::Python("consuming.py");

/// A test for each scenario, with the broker's settings that it needs.
macro_rules! calls {
    ($program:expr; $($scenario:ident $(($($key:literal = $value:expr),+))?),+ $(,)?) => {
        $(#[test]
        fn $scenario() {
            let stage = Stage::new(broker()$($(.set($key, $value))+)?);
            $program.play(stringify!($scenario), stage.endpoint(), &[]);
        })+
    };
}

calls!(PRODUCING;
    a_route_echoes_the_endpoints_that_the_client_used,
    settings_come_back_with_the_servers,
    bad_sends_get_rocketmqs_codes,
    a_batch_keeps_its_order_and_gets_a_result_for_each_message,
    large_sends_share_a_connection_and_a_small_budget("memoryBudget" = "128MiB"),
    the_first_verdict_wins_from_any_connection,
    a_producer_is_asked_about_a_topic_that_its_settings_left_out,
);

calls!(CONSUMING;
    an_idle_receive_wakes_for_any_queue,
    a_poll_ends_before_its_deadline,
    bad_receives_and_receipts_get_rocketmqs_codes,
    filters_select_what_is_received_and_pulled,
    a_message_is_a_dead_letter_once_its_attempts_are_used_up,
    a_repeated_forward_makes_one_dead_letter,
    a_stalled_queue_holds_up_no_other,
    a_push_consumers_message_is_renewed_and_its_handle_stays_valid("defaultInvisibleTimeMills" = 3000),
    a_retry_asked_through_another_connection_is_not_renewed_away("defaultInvisibleTimeMills" = 3000),
    a_push_consumer_that_leaves_or_breaks_gives_its_messages_back("defaultInvisibleTimeMills" = 3_600_000),
    a_push_consumer_that_reconnects_keeps_its_messages("defaultInvisibleTimeMills" = 3000),
    an_ordered_consumer_that_breaks_keeps_its_messages_until_it_counts_as_silent(
        "defaultInvisibleTimeMills" = 3000, "channelExpiredTimeout" = 9000
    ),
    a_silent_push_consumer_loses_its_messages(
        "defaultInvisibleTimeMills" = 3_600_000, "channelExpiredTimeout" = 2000
    ),
    a_pull_reads_from_any_offset_and_waits_at_the_end,
);

#[test]
fn a_huge_route_is_refused() {
    let stage = Stage::new(broker());
    stage.remoting().create_topic(&rmq_wire::body::TopicConfig::new("Wide", 16_384)).unwrap();
    PRODUCING.play("a_huge_route_is_refused", stage.endpoint(), &[]);
}

#[test]
fn a_gzip_body_reaches_remoting_consumers_as_zlib() {
    let stage = Stage::new(broker());
    PRODUCING.play("a_gzip_body_arrives_as_gzip", stage.endpoint(), &[]);
    let seen = stage.read("Normal", |message| {
        (message.sys_flag, miniz_oxide::inflate::decompress_to_vec_zlib(message.body).unwrap())
    });
    assert_eq!(seen, [(1, "squeeze ".repeat(1000).into())]);
}

#[test]
fn both_protocols_share_a_groups_offsets() {
    let stage = Stage::new(broker());
    CONSUMING.play("offsets_are_stored_and_found", stage.endpoint(), &[]);
    assert_eq!(stage.remoting().query_offset("Simple", "FromRemoting", 0).unwrap(), Some(2));
}

#[test]
fn a_receipt_handle_outlasts_a_crash() {
    let mut stage = Stage::new(broker());
    let offset = |stage: &Stage| stage.remoting().query_offset("Simple", "FromRemoting", 0).unwrap();
    let handle = CONSUMING.play("take_one", stage.endpoint(), &[]);
    // A lease is logged without waiting, and a send to the same queue waits for it too.
    stage.remoting().send(&rmq_client::NewMessage::new("FromRemoting", 0, b"later")).unwrap();
    stage.broker.kill();
    stage.broker.start();
    assert_eq!(offset(&stage), Some(0));
    CONSUMING.play("ack_one", stage.endpoint(), &[&handle]);
    assert_eq!(offset(&stage), Some(1));
}

#[test]
fn a_consumer_is_shown_to_administrators_and_takes_no_share_of_the_queues() {
    let stage = Stage::new(broker());
    let (endpoint, mut admin) = (stage.endpoint(), stage.remoting());
    let ask = rmq_client::Request::new(GET_CONSUMER_CONNECTION_LIST).field("consumerGroup", "Retrying");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            Program::Python("scenarios.py").play("a_push_consumer_retries_and_then_gives_up", endpoint, &[])
        });
        let shown: serde_json::Value = wait_for("the consumer", || admin.call_json(&ask).ok());
        assert_eq!(shown["connectionSet"][0]["language"], "PYTHON", "{shown}");
        assert_eq!(shown["subscriptionTable"]["Normal"]["topic"], "Normal", "{shown}");
        assert_eq!(admin.consumer_ids("Retrying").unwrap_or_default(), [""; 0]);
    });
    wait_for("the consumer to go", || admin.call_ok(&ask).err());
}
