//! What is stored of a sensitive topic's messages, and for how long.

use rmq_client::{Connection, NewMessage, Pull, Request};
use rmq_wire::body::TopicConfig;
use rmq_wire::code::request::{CONSUMER_SEND_MSG_BACK, END_TRANSACTION};
use rmq_wire::message::{property, sys_flag};

use crate::stage::*;
use crate::support::broker::Broker;
use crate::support::cluster::Group;
use crate::support::files::any_file_holds;
use crate::support::wait_until;

const CARDS: &str = "cards";
const NUMBER: &str = "4111-1111-1111-1111";

fn create(admin: &mut Connection, attributes: &[(&str, &str)]) -> rmq_client::Result<()> {
    let attributes = attributes.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    admin.create_topic(&TopicConfig { attributes, ..TopicConfig::new(CARDS, 2) })
}

#[test]
fn nothing_that_a_rule_names_reaches_the_disk() {
    let broker = Broker::new(2);
    let key = file(&broker, "hash.key", &"k".repeat(32));
    let broker = broker.set("maskHashKeyFile", key).started();
    let mut client = broker.connect();
    let rules =
        [("mask.body.card.number", "hash"), ("mask.body.**.cvv", "drop"), ("mask.property.card", "redact")];
    create(&mut client, &rules).unwrap();
    let body = format!(r#"{{"card":{{"number":"{NUMBER}","cvv":"{NUMBER}"}},"sum":5}}"#);
    let packed = miniz_oxide::deflate::compress_to_vec_zlib(body.as_bytes(), 0);
    let plain = NewMessage::new(CARDS, 0, body.as_bytes()).property("card", NUMBER);
    client.send(&plain).unwrap();
    client
        .send(&NewMessage { sys_flag: sys_flag::COMPRESSED, ..NewMessage::new(CARDS, 0, &packed) })
        .unwrap();
    client.send(&plain.property(property::DELAY, "18")).unwrap();
    for unmaskable in [NUMBER, &body[..body.len() - 1]] {
        let error = send(&mut client, CARDS, unmaskable).unwrap_err().to_string();
        assert!(error.contains("not one JSON object") && !error.contains(NUMBER), "{error}");
    }

    let bodies = read(&mut client, CARDS).unwrap();
    assert!(bodies.len() == 2 && bodies[0] == bodies[1], "{bodies:?}");
    assert!(
        bodies[0].starts_with(r#"{"card":{"number":""#) && bodies[0].ends_with(r#""},"sum":5}"#),
        "{bodies:?}"
    );
    assert_eq!(
        client.pull(&Pull::new(GROUP, CARDS, 0, 0)).unwrap().messages().unwrap()[0].property("card"),
        Some("***")
    );
    assert!(any_file_holds(&broker.store(), &bodies[0]) && !any_file_holds(broker.folder(), NUMBER));
    assert!(!broker.log().contains(NUMBER));
}

#[test]
fn a_rule_or_level_that_cannot_be_applied_is_refused() {
    let broker = Broker::new(1).started();
    for (attribute, remedy) in [
        (("mask.body.number", "hash"), "maskHashKeyFile"),
        (("mask.body.$.number", "drop"), "between dots"),
        (("mask.property.card", "hide"), "drop, redact or hash"),
        (("sensitivity", "secret"), "restricted"),
    ] {
        let error = create(&mut broker.connect(), &[attribute]).unwrap_err().to_string();
        assert!(error.contains(remedy), "{error}");
    }
}

/// The topic has a message of each kind that the broker keeps a copy of, among another topic's.
fn no_replica_keeps_a_body_after(delay_level: &str, ending: fn(&mut Connection, u64)) {
    let group = Group::dledger(3, 2)
        .set("sensitivityRetention", "long:1h brief:1s")
        .set("messageDelayLevel", "1s 1h");
    let group = group.set("messageEraseDelay", 100).started();
    let mut client = group[group.master()].connect();
    create(&mut client, &[("sensitivity", "long")]).unwrap();
    let card = |queue| NewMessage::new(CARDS, queue, NUMBER.as_bytes());
    let first = position(&client.send(&card(0)).unwrap());
    send(&mut client, MINE, "ordinary").unwrap();
    client.send(&card(1).property(property::DELAY, delay_level)).unwrap();
    let half = NewMessage { sys_flag: sys_flag::TRANSACTION_PREPARED, ..card(1) };
    let half =
        client.send(&half.property(property::TRAN_MSG, "true").property(property::PGROUP, "w")).unwrap();
    client.call_ok(&send_back(first)).unwrap();
    client
        .call_ok(
            &Request::new(CONSUMER_SEND_MSG_BACK)
                .field("group", GROUP)
                .field("offset", first)
                .field("delayLevel", -1),
        )
        .unwrap();
    for topic in ["%RETRY%readers", "%DLQ%readers"] {
        wait_until(topic, || read(&mut client, topic).is_ok_and(|bodies| bodies == [NUMBER]));
    }
    wait_until("the copies", || group.members.iter().all(|member| any_file_holds(&member.store(), NUMBER)));

    ending(&mut client, position(&half));
    wait_until("the erasure", || !group.members.iter().any(|member| any_file_holds(&member.store(), NUMBER)));
    assert_eq!(read(&mut client, MINE).unwrap(), ["ordinary"]);
    assert!(group.members.iter().all(|member| any_file_holds(&member.store(), "ordinary")));
}

#[test]
fn no_replica_keeps_a_body_after_its_retention() {
    // A timer's held copy may stay for 17 minutes after it fires, and an open transaction until its verdict.
    no_replica_keeps_a_body_after("0", |admin, half| {
        let verdict =
            Request::new(END_TRANSACTION).field("producerGroup", "w").field("commitLogOffset", half);
        admin.call_ok(&verdict.field("commitOrRollback", sys_flag::TRANSACTION_COMMIT)).unwrap();
        create(admin, &[("sensitivity", "brief")]).unwrap();
    });
}

#[test]
fn no_replica_keeps_a_body_after_its_topics_deletion() {
    no_replica_keeps_a_body_after("2", |admin, _| admin.delete_topic(CARDS).unwrap());
}
