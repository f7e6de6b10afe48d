//! Tests in several acts: a client plays each, and the broker is restarted or changed in between.

use rmq_client::Request;
use rmq_wire::body::{SubscriptionGroupConfig, SubscriptionGroupWrapper, TopicConfig};
use rmq_wire::code::request::{GET_ALL_SUBSCRIPTIONGROUP_CONFIG, GET_MIN_OFFSET, QUERY_MESSAGE};

use crate::support::broker::Broker;
use crate::support::{security, wait_until};

/// The topic that the acts share.
const TOPIC: &str = "lasting-topic";
const FIRST_ACT: &str = "three_messages_are_consumed_and_five_are_not";

/// Has a client play an act.
type Play<'a> = &'a dyn Fn(&str, &Broker);

fn play_then_restart(play: Play, broker: &mut Broker, acts: &[&str]) {
    acts.iter().for_each(|act| play(act, broker));
    broker.kill();
    broker.start();
}

fn a_deleted_topic_is_gone_and_starts_empty_when_made_again(play: Play, shards: usize) {
    let mut broker = Broker::new(shards).started();
    play_then_restart(play, &mut broker, &[FIRST_ACT, "the_topic_is_deleted"]);
    play_then_restart(play, &mut broker, &["the_topic_is_made_again_and_starts_empty"]);
    play("the_new_topic_holds_only_its_own_messages", &broker);
}

fn a_deleted_group_keeps_or_loses_its_offsets_as_asked(play: Play, shards: usize) {
    let mut broker = Broker::new(shards).started();
    play_then_restart(play, &mut broker, &[FIRST_ACT, "the_group_is_deleted_but_not_its_offsets"]);
    play_then_restart(play, &mut broker, &["the_group_resumes_and_is_deleted_with_its_offsets"]);
    play("the_group_starts_from_the_beginning", &broker);
}

fn messages_are_found_by_key_id_and_time(play: Play, shards: usize) {
    let mut broker = Broker::new(shards).started();
    let find = "messages_are_found_by_key_id_and_time";
    play_then_restart(play, &mut broker, &["messages_are_sent_with_keys", find]);
    play(find, &broker);
}

fn traces_are_stored_and_found_by_key(play: Play, shards: usize) {
    let broker = Broker::new(shards).set("traceTopicEnable", true).started();
    play("a_message_is_sent_and_consumed_with_tracing", &broker);
    let query = Request::new(QUERY_MESSAGE).field("topic", "RMQ_SYS_TRACE_TOPIC").field("key", "traced-key");
    let query = query.field("maxNum", 64).field("beginTimestamp", 0).field("endTimestamp", i64::MAX);
    let found = String::from_utf8_lossy(&broker.connect().call_ok(&query).unwrap().body).into_owned();
    for step in ["Pub\u{1}", "SubBefore\u{1}", "SubAfter\u{1}"] {
        assert!(found.contains(step), "no {step:?} in {found:?}");
    }
}

fn a_consumer_whose_offset_has_expired_goes_on_from_what_is_left(play: Play, shards: usize) {
    let broker = Broker::new(shards).started();
    play(FIRST_ACT, &broker);
    let keep_for = |time: &str| {
        let attributes = [("reserve.time".into(), time.into())].into();
        broker.connect().create_topic(&TopicConfig { attributes, ..TopicConfig::new(TOPIC, 1) }).unwrap();
    };
    keep_for("2s");
    let (mut admin, first) =
        (broker.connect(), Request::new(GET_MIN_OFFSET).field("topic", TOPIC).field("queueId", 0));
    wait_until("the messages to expire", || admin.call_ok(&first).unwrap().number("offset") == Ok(8));
    // Clients wait up to 10 s before they go on, and what is left must outlast that.
    keep_for("1h");
    play("the_consumer_goes_on_from_what_is_left", &broker);
}

fn conflicts_in_a_group_are_logged(play: Play, shards: usize) {
    let broker = Broker::new(shards).set("channelExpiredTimeout", 3000).started();
    let warned_of = |text| broker.log().lines().any(|line| line.contains("WARN") && line.contains(text));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            wait_until("the warnings", || {
                ["twins", "instanceName", "rivals", "a group of its own"].into_iter().all(warned_of)
            });
            broker.connect().create_topic(&TopicConfig::new("warned", 1)).unwrap();
        });
        play("three_groups_run_until_the_topic_warned_exists", &broker);
    });
    assert!(!warned_of("friends"), "{}", broker.log());
}

/// The counts are one past a whole number of Java 5's pages, where that client is apt to stop short.
fn thousands_of_topics_and_groups_are_listed(play: Play, shards: usize) {
    const WRITERS: usize = 16;
    let broker = Broker::new(shards).started();
    let mut name_server = security::connect(broker.name_server_address(), &security::operator());
    let topics = name_server.topic_list().unwrap().len();
    let groups: SubscriptionGroupWrapper =
        broker.connect().call_json(&Request::new(GET_ALL_SUBSCRIPTIONGROUP_CONFIG)).unwrap();
    let groups = groups.subscription_group_table.len();
    std::thread::scope(|scope| {
        for writer in 0..WRITERS {
            let mut admin = broker.connect();
            scope.spawn(move || {
                for number in (topics + writer..4001).step_by(WRITERS) {
                    admin.create_topic(&TopicConfig::new(format!("t{number}"), 1)).unwrap();
                }
                for number in (groups + writer..2001).step_by(WRITERS) {
                    admin.create_group(&SubscriptionGroupConfig::new(format!("g{number}"))).unwrap();
                }
            });
        }
    });
    play("every_topic_and_group_is_listed", &broker);
}

/// The module `$module`, with a test on one shard and on two for each test above that every client
/// can play and for each further one that is named.
macro_rules! tests {
    ($module:ident: $client:expr $(, $further:ident)*) => {
        mod $module {
            tests!(@each $client;
                a_deleted_topic_is_gone_and_starts_empty_when_made_again,
                a_consumer_whose_offset_has_expired_goes_on_from_what_is_left,
                traces_are_stored_and_found_by_key,
                thousands_of_topics_and_groups_are_listed
                $(, $further)*
            );
        }
    };
    (@each $client:expr; $($test:ident),+) => {
        $(fn $test(shards: usize) {
            super::$test(&|act, broker| $client.play(act, broker.name_server_address(), broker.address()), shards);
        })+
        crate::plain_and_secured!($client; $($test),+);
    };
}

tests!(
    java_5: crate::java::V5,
    a_deleted_group_keeps_or_loses_its_offsets_as_asked,
    messages_are_found_by_key_id_and_time,
    conflicts_in_a_group_are_logged
);
tests!(
    java_4: crate::java::V4,
    a_deleted_group_keeps_or_loses_its_offsets_as_asked,
    messages_are_found_by_key_id_and_time,
    conflicts_in_a_group_are_logged
);
tests!(go_2: crate::go::Go);

mod spring {
    tests!(@each crate::java::SPRING; traces_are_stored_and_found_by_key);
}

#[test]
fn java_5_administers_users_and_rules() {
    security::turn_on();
    let broker = Broker::new(2).started();
    crate::java::V5.play("users_and_rules_are_administered", broker.name_server_address(), broker.address());
}
