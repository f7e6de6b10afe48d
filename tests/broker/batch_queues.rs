//! Topics with `queue.type=BatchCQ`, over the raw protocol.

use std::ops::Range;

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::{Message, position_in_offset_id, property};

use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Reply, Request, TOPIC, connect, start_with_topic};
use crate::store_tools::{assert_sound, dump, locate, zero};
use crate::support::broker::Broker;
use crate::support::files::files_ending;
use crate::support::metrics::{Scrape, get};
use crate::support::process::{rmq_shard, run};
use crate::support::wait_until;

pub fn start(broker: Broker) -> (Broker, Connection) {
    let (broker, mut connection) = start_with_topic(broker);
    connection.ok(&create_topic(TOPIC, 4).with("attributes", "+queue.type=BatchCQ"));
    (broker, connection)
}

fn small_segments() -> Broker {
    Broker::new(2).set("mappedFileSizeCommitLog", "1MiB").set("maxMessageSize", "400KiB")
}

fn id(number: u64) -> String {
    format!("7F0000010001{number:020X}")
}

/// As Java 5 sends it to queue 0. Each message has its number as its flag, and in its body, id and keys.
fn batch_with(numbers: Range<u64>, padding: usize, more: &str) -> Request {
    let mut items = Vec::new();
    for number in numbers.clone() {
        let (tag, text) = (["even", "odd"][number as usize % 2], &number.to_string());
        let set =
            [("UNIQ_KEY", &*id(number)), ("TAGS", tag), ("KEYS", &format!("key-{number}")), ("n", text)];
        let (properties, body) = (property::edited(more, &[], &set), format!("m{number};{:padding$}", ""));
        BatchItem { flag: number as i32, body: body.as_bytes(), properties: properties.as_bytes() }
            .encode(&mut items);
    }
    send(0, items)
        .with("batch", true)
        .with("properties", format!("UNIQ_KEY\u{1}batch-{}\u{2}", numbers.start))
}

pub fn batch(numbers: Range<u64>) -> Request {
    batch_with(numbers, 0, "")
}

fn java_5_pull(offset: u64) -> Request {
    pull(0, offset).with("maxMsgBytes", i32::MAX)
}

/// Each record's offsets, and the next offset.
fn spans(reply: &Reply) -> (Vec<Range<u64>>, u64) {
    let span = |record: &Message| record.queue_offset..record.queue_offset + u64::from(record.count());
    (reply.messages().iter().map(span).collect(), reply.number("nextBeginOffset"))
}

fn flags(reply: &Reply) -> Vec<i32> {
    reply.messages().iter().map(|message| message.flag).collect()
}

fn position_of(reply: &Reply) -> u64 {
    position_in_offset_id(reply.0.field("msgId").unwrap()).unwrap()
}

fn query(key: &str) -> Request {
    let request = Request::new(QUERY_MESSAGE).with("topic", TOPIC).with("key", key).with("maxNum", 64);
    request.with("beginTimestamp", 0).with("endTimestamp", i64::MAX)
}

fn view(position: u64) -> Request {
    Request::new(VIEW_MESSAGE_BY_ID).with("offset", position)
}

#[test]
fn a_batch_is_one_record_with_exact_offsets_in_memory_and_on_the_disk() {
    let (mut broker, mut connection) = start(small_segments());
    let first = connection.ok(&batch(0..100));
    assert_eq!((first.0.field("batchUniqId"), first.number("queueOffset")), (Some("batch-0"), 0));
    connection.ok(&send(0, "m100;").with("flag", 100));
    std::thread::sleep(std::time::Duration::from_millis(2));
    assert_eq!(connection.ok(&batch(101..111)).number("queueOffset"), 101);
    // Too large for one record.
    assert_eq!(connection.ok(&batch_with(111..141, 10_000, "")).number("queueOffset"), 111);
    connection.ok(&java_5_pull(0));
    Scrape::of(broker.http_address()).assert(&[
        ("rmq_shard_appended_messages_total", 141),
        ("rocketmq_messages_in_total topic=orders", 141),
        ("rocketmq_messages_out_total topic=orders", 100),
    ]);
    let (_, page) = get(broker.http_address(), &format!("/api/v1/topics/{TOPIC}/messages?key=key-57"));
    assert!(page.contains("m57;") && !page.contains("m58;"), "{page}");

    let check = |connection: &mut Connection| {
        assert_eq!(connection.ok(&max_offset(0)).number("offset"), 141);
        let mut count = 0;
        connection.read_queue(TOPIC, 0, |message| {
            assert!(message.body.starts_with(format!("m{count};").as_bytes()) && !message.is_batch());
            assert_eq!((message.flag, message.property("CLUSTER")), (count, Some("DefaultCluster")));
            count += 1;
        });
        assert_eq!(count, 141);

        let mut spans = |request: Request| spans(&connection.ok(&request));
        assert_eq!(spans(java_5_pull(0)), (vec![0..100; 1], 100));
        assert_eq!(spans(java_5_pull(98).with("maxMsgNums", 5)), (vec![98..99, 99..100], 100));
        assert_eq!(spans(java_5_pull(100).with("maxMsgNums", 5)), (vec![100..101, 101..111], 111));
        assert_eq!(spans(java_5_pull(111).with("maxMsgNums", 1)), (vec![111..123; 1], 123));
        assert_eq!(spans(pull(0, 99).with("maxMsgNums", 3)), (vec![99..100, 100..101, 101..102], 102));

        let odd = connection.ok(&java_5_pull(4).with("subscription", "odd").with("maxMsgNums", 3));
        assert_eq!((flags(&odd), odd.number("nextBeginOffset")), (vec![5, 7, 9], 10));
        let sql = java_5_pull(0).with("expressionType", "SQL92").with("subscription", "n = 77 or n = 140");
        assert_eq!(flags(&connection.ok(&sql)), [77]);

        let stored_ms = connection.ok(&pull(0, 105)).messages()[0].stored_at_ms;
        let search = on_queue(SEARCH_OFFSET_BY_TIMESTAMP, 0).with("timestamp", stored_ms);
        assert_eq!(connection.ok(&search).number("offset"), 101);

        for (key, number) in [(id(0), 0), (id(42), 42), ("key-99".into(), 99), (id(135), 135)] {
            let found = connection.ok(&query(&key));
            let [message] = found.messages()[..] else { panic!("one message has {key}") };
            assert_eq!((message.flag, message.queue_offset), (number, number as u64));
            assert_eq!(connection.ok(&view(message.position)).messages(), [message]);
        }
        assert_eq!(connection.ok(&query("batch-0")).messages()[0].count(), 100);
        connection.call(&query(&id(500))).expect(QUERY_NOT_FOUND);
        connection.call(&view(position_of(&first) + 100)).expect(SYSTEM_ERROR);
    };
    check(&mut connection);
    broker.kill();
    broker.start();
    let mut connection = connect(&broker);
    check(&mut connection);

    // Deleting a topic that shares the segment has it rewritten.
    connection.ok(&create_topic("other", 2));
    connection.all_ok((0..16).map(|count| send(count % 2, vec![0; 300_000]).with("topic", "other")));
    broker.terminate();
    broker.configure("logFlushInterval", 20);
    broker.start();
    connect(&broker).ok(&delete_topic("other"));
    let size =
        || files_ending(&broker.store(), ".log").iter().flat_map(|it| it.metadata()).map(|it| it.len()).min();
    wait_until("the rewrite", || size() < Some(400_000));
    broker.terminate();
    assert_sound(&broker.store());
    assert_eq!(dump(&broker.store(), &["--topic", TOPIC])[42]["body"], "m42;");
    files_ending(&broker.store(), ".index").iter().for_each(|index| std::fs::remove_file(index).unwrap());
    broker.start();
    check(&mut connect(&broker));
}

#[test]
fn a_send_back_takes_only_its_own_message() {
    let (_broker, mut connection) = start(Broker::new(2));
    let first = position_of(&connection.ok(&batch(0..10)));
    let bury = Request::new(CONSUMER_SEND_MSG_BACK).with("group", GROUP).with("delayLevel", -1);
    // Java 5 gives every message the batch's position, and other clients are given each one's own.
    for (position, number) in [(first, 7), (first, 0), (first + 3, 3)] {
        connection.ok(&bury.clone().with("offset", position).with("originMsgId", id(number)));
    }
    connection.ok(&bury.with("offset", first + 9));
    assert_eq!(connection.bodies_of("%DLQ%readers", 0), ["m7;", "m0;", "m3;", "m9;"]);
}

#[test]
fn what_cannot_stay_whole_is_stored_message_by_message_or_refused() {
    let (_broker, mut connection) = start(Broker::new(1));
    let twins = batch_body(&["a", "b"], "UNIQ_KEY\u{1}same");
    for request in [
        batch(0..2).without("properties"),
        batch_with(0..2, 0, "POP_CK\u{1}stale"),
        batch(0..2).body(batch_body(&["a", "b"], "")),
        batch(0..2).body(twins.clone()),
    ] {
        let reply = connection.ok(&request);
        assert_eq!(
            (reply.0.field("batchUniqId"), reply.0.field("msgId").unwrap().split(',').count()),
            (None, 2)
        );
    }
    assert_eq!(connection.ok(&java_5_pull(0)).messages().len(), 8);

    for (request, cause) in [
        (batch(0..2).body(&twins[..twins.len() - 1]), "ends inside a message"),
        (batch(0..0), "has no messages"),
        (batch_with(0..2, 0, "DELAY\u{1}3"), "cannot be part of a batch"),
        (batch(0..2).with("sysFlag", 0xC0), "the broker's own"),
        (send(0, twins).with("sysFlag", 0x80), "the broker's own"),
    ] {
        let refusal = connection.call(&request).expect(MESSAGE_ILLEGAL);
        assert!(refusal.remark().contains(cause), "{}", refusal.remark());
    }
    assert_eq!(connection.ok(&max_offset(0)).number("offset"), 8);

    connection.ok(&create_topic(TOPIC, 4).with("attributes", "+mask.property.n=redact"));
    connection.ok(&batch(0..2));
    let masked = connection.ok(&java_5_pull(8));
    assert_eq!(Vec::from_iter(masked.messages().iter().map(|it| it.property("n"))), [Some("***"); 2]);
}

#[test]
fn a_repair_never_gives_the_offsets_of_a_damaged_batch_again() {
    let (mut broker, mut connection) = start(small_segments());
    connection.all_ok([batch(0..10), batch(10..110)].into_iter());
    broker.terminate();
    let (path, at) = locate(&broker.store(), "m50;");
    zero(&path, at..at + 1);
    assert!(run(rmq_shard().args(["store", "repair", "--yes"]).arg(broker.store())).status.success());
    broker.start();
    let mut connection = connect(&broker);
    let offset = connection.ok(&batch(200..202)).number("queueOffset");
    assert!(offset >= 110, "{offset}");
    assert_eq!(flags(&connection.ok(&pull(0, 8))), [8, 9, 200, 201]);
}
