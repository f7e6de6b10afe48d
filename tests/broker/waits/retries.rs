use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use serde_json::json;

use super::*;
use crate::remoting::{GROUP, connect, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    retries_follow_the_groups_policy_and_maximum_across_a_kill,
    retries_back_off_from_the_third_level_and_say_which,
    a_send_to_the_retry_topic_is_a_dead_letter_past_the_maximum_or_under_a_lock,
);

const RETRIES: &str = "%RETRY%readers";
const DEAD_LETTERS: &str = "%DLQ%readers";

fn send_back(position: u64) -> Request {
    Request::new(CONSUMER_SEND_MSG_BACK).with("group", GROUP).with("offset", position).with("delayLevel", 0)
}

fn retries_follow_the_groups_policy_and_maximum_across_a_kill(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    let policy = json!({ "type": "EXPONENTIAL", "exponentialRetryPolicy": { "initial": 200, "multiplier": 3, "max": 9000 } });
    let group = json!({ "groupName": GROUP, "retryMaxTimes": 2, "groupRetryPolicy": policy });
    connection.ok(&create_group(GROUP).body(group.to_string()));
    let sent = connection.ok(&send_tagged(1, "poison"));
    let mut position = position_of(&sent);
    connection.call(&send_back(position + 1)).expect(SYSTEM_ERROR);

    for (times, delay_ms) in [(1, 200), (2, 600)] {
        let asked_ms = now_ms();
        connection.ok(&send_back(position));
        broker.kill();
        broker.start();
        connection = connect(&broker);
        let reply = connection.ok(&long_poll(0, times as u64 - 1, 50_000).with("topic", RETRIES));
        let [retry] = reply.messages()[..] else { panic!("one retry") };
        assert!(retry.stored_at_ms >= asked_ms + delay_ms);
        let properties = ["RETRY_TOPIC", "ORIGIN_MESSAGE_ID", "TAGS"].map(|name| retry.property(name));
        assert_eq!(
            (retry.reconsume_times, properties),
            (times, [Some(TOPIC), sent.0.field("msgId"), Some("poison")])
        );
        position = retry.position;
    }
    connection.ok(&send_back(position));
    connection.ok(&send_back(position_of(&sent)).with("delayLevel", -1));
    connection.ok(&send_back(position_of(&sent)).with("maxReconsumeTimes", 0));
    assert_eq!(connection.bodies_of(DEAD_LETTERS, 0), ["poison"; 3]);
    assert_eq!(connection.offsets(RETRIES, 0), 0..2);
}

fn retries_back_off_from_the_third_level_and_say_which(shards: usize) {
    let (_broker, mut connection) =
        start_with_topic(Broker::new(shards).set("messageDelayLevel", "0s 1h 1s 2s"));
    let mut position = position_of(&connection.ok(&send(1, "poison")));
    for (offset, (asked, level, delay_ms)) in (0..).zip([(0, "3", 1000), (0, "4", 2000), (1, "1", 0)]) {
        let asked_ms = now_ms();
        connection.ok(&send_back(position).with("delayLevel", asked));
        let reply = connection.ok(&long_poll(0, offset, 50_000).with("topic", RETRIES));
        let [retry] = reply.messages()[..] else { panic!("one retry") };
        assert_eq!(retry.property("DELAY"), Some(level));
        assert!(retry.stored_at_ms >= asked_ms + delay_ms);
        position = retry.position;
    }
    connection.ok(&send_back(position).with("maxReconsumeTimes", 3));
    let reply = connection.ok(&pull(0, 0).with("topic", DEAD_LETTERS));
    let [dead] = reply.messages()[..] else { panic!("one dead letter") };
    assert_eq!(
        (dead.reconsume_times, dead.property("DELAY"), dead.property("RETRY_TOPIC")),
        (4, Some("0"), Some(TOPIC))
    );
}

#[test]
fn a_go_clients_send_back_is_answered_only_if_it_succeeds() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1));
    let position = position_of(&connection.ok(&send(1, "poison")));
    connection.post_as_go(&send_back(position + 1));
    let taken = connection.post_as_go(&send_back(position));
    connection.reply_to(taken).expect(SUCCESS);
    connection.assert_silent();
}

fn a_send_to_the_retry_topic_is_a_dead_letter_past_the_maximum_or_under_a_lock(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards).set("messageDelayLevel", "1s"));
    connection.ok(&create_group(GROUP));
    let retry = |body: &str, times| {
        send_with(0, body, &[("DELAY", "3")]).with("topic", RETRIES).with("reconsumeTimes", times)
    };
    connection.ok(&retry("at the maximum", 16));
    connection.ok(&retry("past the group's", 17));
    connection.ok(&retry("past the client's", 3).with("maxReconsumeTimes", 2));
    connection.ok(&locks(LOCK_BATCH_MQ, GROUP, "me", &[1]));
    connection.ok(&retry("in order", 1));
    assert_eq!(connection.bodies_of(DEAD_LETTERS, 0), ["past the group's", "past the client's", "in order"]);
    let dead = connection.ok(&pull(0, 0).with("topic", DEAD_LETTERS));
    assert_eq!(dead.messages()[0].property("DELAY"), Some("-1"), "so that sending it on does not delay it");
    assert_eq!(connection.ok(&long_poll(0, 0, 50_000).with("topic", RETRIES)).bodies(), ["at the maximum"]);
}

/// After a loss of power under `ASYNC_FLUSH`, a consumer may hold a message whose position is another's.
#[test]
fn a_send_back_that_names_another_message_copies_nothing() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1));
    let sent = connection.ok(&send_tagged(1, "innocent"));
    let stored = connection.ok(&long_poll(1, 0, 50_000));
    let unique_key = stored.messages()[0].property("UNIQ_KEY").unwrap();
    let bury = |id: &str| send_back(position_of(&sent)).with("delayLevel", -1).with("originMsgId", id);

    connection.call(&bury("7F00000100002A9F0123456789ABCDEF")).expect(SYSTEM_ERROR);
    connection.ok(&bury(unique_key));
    connection.ok(&bury(sent.0.field("msgId").unwrap()));
    assert_eq!(connection.ok(&long_poll(0, 0, 50_000).with("topic", DEAD_LETTERS)).messages().len(), 2);
}
