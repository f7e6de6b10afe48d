//! Whole frames that ask for something wrong.

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use serde_json::json;

use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, TOPIC, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    bad_names_are_refused_and_create_nothing,
    bad_numbers_are_refused_by_name,
    malformed_bodies_are_refused,
    a_malformed_batch_stores_none_of_its_messages,
    sizes_pass_up_to_their_limits_and_no_further,
    a_messages_own_property_is_refused_on_a_whole_batch,
);

/// The request must be refused with a short, printable remark that holds `hint`.
#[track_caller]
pub fn assert_refused(connection: &mut Connection, request: &Request, hint: &str) -> i32 {
    let reply = connection.call(request);
    let (code, remark) = (reply.code(), reply.remark());
    let asked: String = format!("{request:?}").chars().take(600).collect();
    assert!(
        ![SUCCESS, PULL_NOT_FOUND, PULL_RETRY_IMMEDIATELY, PULL_OFFSET_MOVED].contains(&code),
        "code {code} for {asked}"
    );
    assert!(remark.contains(hint), "{remark:?} does not mention {hint:?}, for {asked}");
    assert!(remark.len() < 1000 && !remark.contains(char::is_control), "{remark:?}");
    code
}

#[track_caller]
fn assert_nothing_stored(connection: &mut Connection) {
    for queue in 0..4 {
        assert_eq!(connection.ok(&send(queue, "first")).number("queueOffset"), 0);
    }
}

fn bad_names_are_refused_and_create_nothing(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards));
    let catalog = |connection: &mut Connection| {
        [GET_ALL_TOPIC_CONFIG, GET_ALL_SUBSCRIPTIONGROUP_CONFIG]
            .map(|code| connection.ok(&Request::new(code)).json())
    };
    let before = catalog(&mut connection);
    let (long, huge) = ("x".repeat(256), "x".repeat(100_000));
    for name in ["", "../escape", "a b", "a\0b", "a\nforged line", "\u{1b}[31m", "订单", &long, &huge] {
        assert_refused(&mut connection, &send(0, "x").with("topic", name), "topic");
        assert_refused(&mut connection, &create_topic(name, 1), "topic");
        assert_refused(&mut connection, &pull(0, 0).with("topic", name), "topic");
        assert_refused(&mut connection, &commit(0, 0).with("topic", name), "topic");
        assert_refused(&mut connection, &delete_topic(name), "topic");
        assert_refused(&mut connection, &create_group(name), "group");
        assert_refused(&mut connection, &delete_group(name, true), "group");
        assert_refused(&mut connection, &pull(0, 0).with("consumerGroup", name), "group");
        assert_refused(&mut connection, &commit(0, 0).with("consumerGroup", name), "group");
        assert_refused(&mut connection, &locks(LOCK_BATCH_MQ, name, "me", &[0]), "group");
        let mut member = consumer("*", 1);
        member["groupName"] = json!(name);
        // One heartbeat speaks for all of a client's groups, so it may succeed for the others.
        connection.call(&heartbeat("me", member));
    }
    assert_refused(&mut connection, &send(0, "x").with("topic", "x".repeat(128)), "127");
    assert_eq!(catalog(&mut connection), before);
    let log = broker.log();
    assert!(!log.contains("\nforged line") && !log.contains("\u{1b}[31m") && !log.contains(&huge));
    connection.ok(&send(0, "x").with("topic", "x".repeat(127)));
}

fn bad_numbers_are_refused_by_name(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let search = on_queue(SEARCH_OFFSET_BY_TIMESTAMP, 0);
    let fields = [
        (send(0, "x"), &["queueId", "sysFlag", "bornTimestamp", "flag", "reconsumeTimes"][..]),
        (long_poll(0, 0, 1), &["queueId", "queueOffset", "maxMsgNums", "sysFlag", "suspendTimeoutMillis"]),
        (commit(0, 0), &["queueId", "commitOffset"]),
        (max_offset(0), &["queueId"]),
        (search, &["timestamp"]),
        (create_topic("other", 1), &["readQueueNums", "writeQueueNums", "perm"]),
    ];
    for (request, names) in fields {
        for &name in names {
            for value in ["abc", "1.5", "99999999999999999999999"] {
                assert_refused(&mut connection, &request.clone().with(name, value), name);
            }
        }
    }
    for (request, hint) in [
        (send(0, "x").without("queueId"), "queueId"),
        (send(i32::MAX as u32, "x"), "queue"),
        (pull(4, 0), "queue"),
        (pull(0, 0).with("queueId", -1), "queue"),
        (commit(4, 0), "queue"),
        (commit(0, 0).with("commitOffset", -1), "ffset"),
        (create_topic("other", 1).with("readQueueNums", -1), "ueue"),
        (create_topic("other", i32::MAX as u32), "ueue"),
        (create_topic("other", 1).with("perm", 99), "perm"),
    ] {
        assert_refused(&mut connection, &request, hint);
    }
    // Extremes that are legal must not overflow anything.
    for wait in [i64::MIN, -1, i64::MAX] {
        connection.post(&long_poll(0, 0, 0).with("suspendTimeoutMillis", wait));
    }
    assert_nothing_stored(&mut connection);
    for count in [i32::MIN, -1] {
        assert!(connection.call(&pull(0, 0).with("maxMsgNums", count)).messages().len() <= 1);
    }
}

fn malformed_bodies_are_refused(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let nested = format!(r#"{{"x":{}"#, "[".repeat(200_000));
    for code in
        [HEART_BEAT, LOCK_BATCH_MQ, UNLOCK_BATCH_MQ, CHECK_CLIENT_CONFIG, UPDATE_AND_CREATE_SUBSCRIPTIONGROUP]
    {
        for body in [&b"hello"[..], b"{\"clientID\":", b"\xFF\xFE", b"7", nested.as_bytes()] {
            assert_refused(&mut connection, &Request::new(code).body(body), "body");
        }
    }
}

fn a_malformed_batch_stores_none_of_its_messages(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let good = batch_body(&["good"], "k\u{1}v\u{2}");
    let patched = |at: usize, bytes: &[u8]| {
        let mut item = good.clone();
        item[at..at + bytes.len()].copy_from_slice(bytes);
        item
    };
    let (body_length_at, properties_length_at) = (16, 24);
    let mut tails: Vec<_> = (1..good.len()).map(|length| good[..length].to_vec()).collect();
    tails.extend([
        patched(body_length_at, &i32::MAX.to_be_bytes()),
        patched(body_length_at, &(-1_i32).to_be_bytes()),
        patched(properties_length_at, &i16::MAX.to_be_bytes()),
        patched(properties_length_at, &(-1_i16).to_be_bytes()),
    ]);
    let bodies = tails.into_iter().map(|tail| [&good[..], &tail].concat()).chain([Vec::new()]);
    for body in bodies {
        assert_eq!(
            assert_refused(&mut connection, &send(1, body).with("batch", true), "batch"),
            MESSAGE_ILLEGAL
        );
    }
    assert_nothing_stored(&mut connection);
}

fn sizes_pass_up_to_their_limits_and_no_further(shards: usize) {
    const LIMIT: usize = 4 << 20;
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let properties = |bytes: usize| format!("k\u{1}{}\u{2}", "v".repeat(bytes - 3));
    for (request, hint) in [
        (send(1, vec![0; LIMIT + 1]), "maxMessageSize"),
        (send(1, vec![0; 15 << 20]), "maxMessageSize"),
        (send_batch(1, &vec![vec![0; LIMIT / 4]; 5]), "maxMessageSize"),
        (send(1, "x").with("properties", properties(32_768)), "32767"),
        (send(1, "x").with("properties", properties(500_000)), "32767"),
    ] {
        assert_eq!(assert_refused(&mut connection, &request, hint), MESSAGE_ILLEGAL);
    }
    assert_nothing_stored(&mut connection);

    connection.ok(&send(1, vec![7; LIMIT]).with("properties", properties(32_000)));
    let reply = connection.ok(&pull(1, 1));
    assert!(reply.messages()[0].body == vec![7; LIMIT]);
    assert_eq!(reply.messages()[0].property("k").unwrap().len(), 32_000 - 3);
}

fn a_messages_own_property_is_refused_on_a_whole_batch(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    for property in ["__LITE_TOPIC\u{1}a", "INNER_MULTI_DISPATCH\u{1}%LMQ%a"] {
        assert_refused(
            &mut connection,
            &send_batch(1, &["plain"]).with("properties", property),
            "as a whole",
        );
    }
    assert_nothing_stored(&mut connection);
    connection.ok(&send(1, "no delay").with("properties", "DELAY\u{1}0\u{2}TRAN_MSG\u{1}false\u{2}"));
    assert_eq!(connection.bodies_of(TOPIC, 1), ["first", "no delay"]);
}
