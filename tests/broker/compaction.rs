//! Topics with `cleanup.policy=COMPACTION`.

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use rmq_wire::message::position_in_offset_id;

use crate::remoting::compacted::*;
use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Request, TOPIC, connect};
use crate::store_tools::{assert_sound, dump};
use crate::support::broker::Broker;
use crate::support::files::any_file_holds;
use crate::support::metrics::{Scrape, get};
use crate::support::process::{rmq_shard, run};
use crate::support::wait_until;

pub fn start(broker: Broker) -> (Broker, Connection) {
    let broker = broker.set("mappedFileSizeCommitLog", "1MiB").set("maxMessageSize", "400KiB");
    let broker = broker.set("compactionScheduleInternal", 50).set("logFlushInterval", 50).started();
    let mut connection = connect(&broker);
    connection.all_ok([create_compacted(), create_group(GROUP)].into_iter());
    (broker, connection)
}

fn restart(broker: &mut Broker, key: &str, value: &str) -> Connection {
    broker.kill();
    broker.configure(key, value);
    broker.start();
    connect(broker)
}

#[test]
fn each_key_keeps_its_newest_value_and_a_tombstone_has_its_time() {
    let (mut broker, mut connection) = start(Broker::new(2));
    let old = connection.ok(&put("a", "old-a"));
    connection.ok(&put("a", "other queue").with("queueId", 1));
    connection.all_ok([put("a b", "both"), put("b", "old-b"), put("a", "new-a")].into_iter());
    let address = broker.name_server_address().to_string();
    let send = ["send", TOPIC, "", "--key", "b", "--queue", "0"];
    let deleted = run(rmq_shard().env("NAMESRV_ADDR", address).args(send));
    assert!(deleted.status.success(), "{}", deleted.stderr);
    let expected = ["1:a b=both", "3:a=new-a", "4:b="];
    wait_until("compaction", || connection.values() == expected);
    Scrape::of(broker.http_address()).assert(&[("rmq_shard_compacted_messages_total", 2)]);
    assert_eq!(connection.bodies_of(TOPIC, 1), ["other queue"]);
    let position = position_in_offset_id(old.0.field("msgId").unwrap()).unwrap();
    connection.call(&Request::new(VIEW_MESSAGE_BY_ID).with("offset", position)).expect(SYSTEM_ERROR);
    let (_, page) = get(broker.http_address(), &format!("/api/v1/topics/{TOPIC}/messages?queue=0&limit=2"));
    assert!(page.contains("new-a") && !page.contains("old-"), "{page}");

    // What is hidden stays so, though it is still in the open segment.
    let mut connection = restart(&mut broker, "enableCompaction", "false");
    assert_eq!(connection.values(), expected);
    broker.terminate();
    assert_sound(&broker.store());
    assert_eq!([&[][..], &["--all"]].map(|flags| dump(&broker.store(), flags).len()), [4, 6]);

    broker.configure("enableCompaction", true);
    broker.start();
    let mut connection = connect(&broker);
    connection.all_ok(filler());
    wait_until("the rewrite", || !any_file_holds(&broker.store(), "old-"));
    wait_until("compaction", || connection.values() == [&expected[..], &["17:filler=last"]].concat());
    broker.terminate();
    assert_sound(&broker.store());
}

#[test]
fn neither_age_nor_size_takes_a_live_value_and_a_tombstone_goes_at_last() {
    let broker = Broker::new(1).set("compactionTombstoneTime", 200).set("logRetentionBytes", "1MiB");
    let (mut broker, mut connection) =
        start(broker.set("fileReservedTime", 0).set("diskMaxUsedSpaceRatio", 10));
    connection.ok(&create_topic("plain", 1));
    connection.ok(&send(0, "expendable").with("topic", "plain"));
    connection.all_ok([put("kept", "value"), put("gone", "deleted"), put("gone", "")].into_iter());
    wait_until("the tombstone to go", || connection.values() == ["0:kept=value"]);
    connection.all_ok((0..40).map(|_| send(0, vec![0; 100_000]).with("topic", "plain")));
    wait_until("retention", || {
        !["expendable", "deleted"].iter().any(|it| any_file_holds(&broker.store(), it))
    });

    let mut connection = restart(&mut broker, "compactionTombstoneTime", "0");
    assert_eq!(connection.ok(&put("new", "value")).number("queueOffset"), 3);
    assert_eq!(connection.values(), ["0:kept=value", "3:new=value"]);
    connection.ok(&delete_topic(TOPIC));
    wait_until("the erasure", || !any_file_holds(&broker.store(), "KEYS\u{1}kept"));
}

#[test]
fn what_would_break_the_promise_is_refused() {
    let (_broker, mut connection) = start(Broker::new(1));
    let light = put("k", "v").with("properties", "KEYS\u{1}k\u{2}INNER_MULTI_DISPATCH\u{1}%LMQ%a");
    let with = |attributes| create_topic(TOPIC, 2).with("attributes", attributes);
    connection.ok(&create_topic("plain", 1));
    for (request, cause) in [
        (send(0, "v"), "has no key"),
        (put(" ", "v"), "has no key"),
        (send_batch(0, &["v"]), "has no key"),
        (light, "light queues"),
        (with("-cleanup.policy"), "fixed when a topic is created"),
        (create_compacted().with("topic", "plain"), "fixed when a topic is created"),
        (with("+reserve.time=1"), "reserve.time would cost"),
        (with("+sensitivity=internal"), "sensitivity would cost"),
        (with("+mask.property.KEYS=redact"), "KEYS would cost"),
    ] {
        let refusal = connection.call(&request);
        assert!(refusal.code() != SUCCESS && refusal.remark().contains(cause), "{}", refusal.remark());
    }

    connection.ok(&with("+mask.body.card=redact,+queue.type=BatchCQ"));
    connection.all_ok([put("a", r#"{"card":1}"#), put("b", "")].into_iter());
    assert_eq!(connection.values(), [r#"0:a={"card":"***"}"#, "1:b="]);
}
