use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use rmq_wire::message::Message;
use rmq_wire::name::UNDECIDED_TOPIC;

use super::*;
use crate::numbered::{marker, small_broker};
use crate::remoting::{connect, start_with_topic};
use crate::support::broker::Broker;
use crate::support::files::any_file_holds;

crate::on_one_and_two_shards!(
    the_first_verdict_wins_also_across_a_kill,
    a_verdict_that_names_another_message_changes_nothing,
    the_answer_to_a_check_wins_over_a_slow_producers_own_verdict,
    a_half_without_a_verdict_is_checked_set_aside_and_can_be_resumed,
    a_half_outlives_retention_only_while_it_is_open,
);

pub const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;

pub fn half(body: &str) -> Request {
    send_with(1, body, &[("TRAN_MSG", "true"), ("PGROUP", "writers"), ("KEYS", "1/0")]).with("sysFlag", 4)
}

pub fn verdict(position: u64, verdict: i32) -> Request {
    Request::new(END_TRANSACTION)
        .with("producerGroup", "writers")
        .with("commitLogOffset", position)
        .with("commitOrRollback", verdict)
}

fn a_verdict_that_names_another_message_changes_nothing(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let [by_key, by_offset_id] = ["one", "two"].map(|key| {
        let properties = [("TRAN_MSG", "true"), ("PGROUP", "writers"), ("UNIQ_KEY", key)];
        connection.ok(&send_with(1, key, &properties).with("sysFlag", 4))
    });
    let position = position_of(&by_key);
    connection.call(&verdict(position, ROLLBACK).with("msgId", "lost")).expect(ILLEGAL_OPERATION);
    connection.ok(&verdict(position, COMMIT).with("msgId", "one"));
    let offset_id = by_offset_id.0.field("msgId").unwrap();
    connection.ok(&verdict(position_of(&by_offset_id), COMMIT).with("msgId", offset_id));
    assert_eq!(connection.bodies_of(TOPIC, 1), ["one", "two"]);
}

fn the_first_verdict_wins_also_across_a_kill(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(Broker::new(shards));
    let pairs = [(COMMIT, COMMIT), (COMMIT, ROLLBACK), (ROLLBACK, COMMIT), (ROLLBACK, ROLLBACK)];
    let halves = pairs.map(|pair| (position_of(&connection.ok(&half(&format!("{pair:?}")))), pair));
    let undecided = position_of(&connection.ok(&half("undecided")));
    assert_eq!((connection.offsets(TOPIC, 1), connection.find_numbered(TOPIC, 1, 0)), (0..0, None));
    connection.call(&verdict(undecided, COMMIT).with("producerGroup", "strangers")).expect(NO_PERMISSION);
    connection.call(&verdict(undecided + 1, COMMIT)).expect(ILLEGAL_OPERATION);

    for (position, (first, second)) in halves {
        let posted = [first, second].map(|each| connection.post(&verdict(position, each)));
        assert_eq!(posted.map(|opaque| connection.reply_to(opaque).code()), [SUCCESS, ILLEGAL_OPERATION]);
    }
    broker.kill();
    broker.start();
    let mut connection = connect(&broker);
    for (position, (_, second)) in halves {
        connection.call(&verdict(position, second)).expect(ILLEGAL_OPERATION);
        assert!(!connection.has_message_at(position));
    }
    // These two read the half message from the disk at the same time.
    let posted = [COMMIT; 2].map(|each| connection.post(&verdict(undecided, each)));
    assert_eq!(
        posted.map(|opaque| connection.reply_to(opaque).code()).iter().sum::<i32>(),
        ILLEGAL_OPERATION
    );
    assert_eq!(connection.bodies_of(TOPIC, 1), ["(8, 8)", "(8, 12)", "undecided"]);
}

fn the_answer_to_a_check_wins_over_a_slow_producers_own_verdict(shards: usize) {
    let broker = Broker::new(shards).set("transactionTimeOut", 50).set("transactionCheckInterval", 600_000);
    let (_broker, mut producer) = start_with_topic(broker);
    producer.ok(&producer_heartbeat("p"));
    for (answer, own) in [(COMMIT, COMMIT), (COMMIT, ROLLBACK), (ROLLBACK, COMMIT), (ROLLBACK, ROLLBACK)] {
        let sent = producer.ok(&half(&format!("{answer} {own}")));
        let check = producer.notice();
        assert_eq!(check.field("transactionId"), sent.0.field("transactionId"));
        producer.ok(&verdict(check.number("commitLogOffset").unwrap(), answer).with("fromTransactionCheck", true));
        producer.call(&verdict(position_of(&sent), own)).expect(ILLEGAL_OPERATION);
    }
    assert_eq!(producer.bodies_of(TOPIC, 1), ["8 8", "8 12"]);
    assert_eq!(producer.ok(&pull(1, 0)).messages()[0].property("TRANSACTION_CHECK_TIMES"), Some("1"));
}

/// Clients give a consumed message its transaction id only if it has `TRAN_MSG`.
#[test]
fn a_committed_message_says_that_it_was_a_transaction_and_does_not_wait_again() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1));
    let properties = [("TRAN_MSG", "true"), ("PGROUP", "writers"), ("UNIQ_KEY", "AB"), ("DELAY", "18")];
    let sent = connection.ok(&send_with(1, "paid", &properties).with("sysFlag", 4));
    assert_eq!(sent.0.field("transactionId"), Some("AB"));
    connection.ok(&verdict(position_of(&sent), COMMIT));
    let reply = connection.ok(&pull(1, 0));
    let [message] = reply.messages()[..] else { panic!("one message") };
    assert_eq!((message.sys_flag, message.prepared_position), (COMMIT, position_of(&sent)));
    assert_eq!(
        ["TRAN_MSG", "PGROUP", "__transactionId__", "TRANSACTION_CHECK_TIMES"]
            .map(|name| message.property(name)),
        [Some("TRUE"), Some("writers"), Some("AB"), None]
    );
}

#[test]
fn a_committed_message_that_is_sent_on_is_stored_at_once_alone_or_in_a_batch() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1));
    let position = position_of(&connection.ok(&half("paid")));
    connection.ok(&verdict(position, COMMIT));
    let properties = connection.ok(&pull(1, 0)).messages()[0].properties.to_owned();
    connection.ok(&send(2, "alone").with("properties", &properties).with("sysFlag", 4));
    for bodies in [&["one"][..], &["two", "three"]] {
        connection.ok(&send(2, batch_body(bodies, &properties)).with("batch", true));
    }
    assert_eq!(connection.bodies_of(TOPIC, 2), ["alone", "one", "two", "three"]);
    assert_eq!(connection.ok(&pull(2, 0)).messages()[0].sys_flag, 0);
}

#[test]
fn a_half_whose_properties_are_at_their_limit_commits() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1));
    let mut send_key = |bytes| {
        let properties = [("TRAN_MSG", "true"), ("PGROUP", "writers"), ("UNIQ_KEY", &"K".repeat(bytes))];
        Some(connection.call(&send_with(1, "long", &properties))).filter(|reply| reply.code() == SUCCESS)
    };
    let sent = (32_100..32_256).rev().find_map(&mut send_key).expect("a length inside the limit");
    connection.ok(&verdict(position_of(&sent), COMMIT));
    assert_eq!(connection.bodies_of(TOPIC, 1), ["long"]);
}

#[test]
fn transactions_can_be_turned_off() {
    let (_broker, mut connection) = start_with_topic(Broker::new(1).set("rejectTransactionMessage", true));
    assert!(connection.call(&half("x")).expect(NO_PERMISSION).remark().contains("rejectTransactionMessage"));
}

fn a_half_without_a_verdict_is_checked_set_aside_and_can_be_resumed(shards: usize) {
    let broker = Broker::new(shards)
        .set("transactionTimeOut", 50)
        .set("transactionCheckInterval", 300)
        .set("transactionCheckMax", 3);
    let (broker, mut connection) = start_with_topic(broker);
    let mut producer = connect(&broker);
    producer.ok(&producer_heartbeat("p"));
    let mut next_check = || {
        let check = producer.notice();
        let message = Message::decode(&mut &*check.body).unwrap();
        assert_eq!(
            (check.code, message.topic, message.sys_flag, message.body),
            (CHECK_TRANSACTION_STATE, TOPIC, 0, &b"silent"[..])
        );
        (
            check.number::<u64>("commitLogOffset").unwrap(),
            message.property("TRANSACTION_CHECK_TIMES").unwrap().to_owned(),
        )
    };

    connection.ok(&send_with(
        1,
        "immune",
        &[("TRAN_MSG", "true"), ("PGROUP", "writers"), ("CHECK_IMMUNITY_TIME_IN_SECONDS", "600")],
    ));
    let position = position_of(&connection.ok(&half("silent")));
    for times in ["1", "2", "3"] {
        assert_eq!(next_check(), (position, times.into()));
    }
    let read_aside = pull(0, 0).with("topic", UNDECIDED_TOPIC);
    let aside = crate::support::wait_for("the copy", || {
        Some(connection.call(&read_aside)).filter(|reply| reply.code() == SUCCESS)
    });
    connection.call(&verdict(position, COMMIT)).expect(ILLEGAL_OPERATION);
    connection.call(&send(0, "forged").with("topic", UNDECIDED_TOPIC)).expect(NO_PERMISSION);

    assert_eq!(aside.messages()[0].property("TRANSACTION_CHECK_TIMES"), Some("3"));
    let id = format!("{:032X}", aside.messages()[0].position);
    connection.ok(&Request::new(RESUME_CHECK_HALF_MESSAGE).with("msgId", id));
    connection.ok(&verdict(next_check().0, COMMIT));
    assert_eq!(connection.bodies_of(TOPIC, 1), ["silent"]);
}

fn a_half_outlives_retention_only_while_it_is_open(shards: usize) {
    let (broker, mut connection) = start_with_topic(small_broker(shards).set("messageEraseDelay", 0));
    connection.ok(&create_topic(TOPIC, 4).with("attributes", "+reserve.time=1ms"));
    let [dropped, kept] =
        ["<rolled back>", "<committed>"].map(|body| position_of(&connection.ok(&half(body))));
    connection.send_numbered(&[TOPIC], 0..20);
    connection.ok(&verdict(dropped, ROLLBACK));
    wait_until("the erasure", || {
        [&marker(TOPIC), "<rolled back>"].iter().all(|text| !any_file_holds(&broker.store(), text))
    });

    connection.ok(&create_topic(TOPIC, 4).with("attributes", "-reserve.time"));
    connection.ok(&verdict(kept, COMMIT));
    assert_eq!(connection.ok(&pull(1, 20)).bodies(), ["<committed>"]);
}
