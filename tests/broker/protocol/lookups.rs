use std::time::Duration;

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;

use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    keys_find_messages_across_shards_segments_and_restarts,
    an_offset_id_finds_its_message_and_no_other_number_does,
);

fn small_segments(shards: usize) -> Broker {
    Broker::new(shards).set("mappedFileSizeCommitLog", "1MiB").set("maxMessageSize", "400KiB")
}

fn query(key: &str) -> Request {
    Request::new(QUERY_MESSAGE)
        .with("topic", TOPIC)
        .with("key", key)
        .with("maxNum", 64)
        .with("beginTimestamp", 0)
        .with("endTimestamp", i64::MAX)
}

/// The flags of the messages found, in the order given.
fn found(connection: &mut Connection, query: &Request) -> Vec<i32> {
    connection.ok(query).messages().iter().map(|message| message.flag).collect()
}

fn keys_find_messages_across_shards_segments_and_restarts(shards: usize) {
    let (mut broker, mut connection) = start_with_topic(small_segments(shards));
    connection.ok(&create_topic("other", 1));
    for number in 0..40 {
        let properties = format!("KEYS\u{1}all  订单-{} all\u{2}UNIQ_KEY\u{1}id-{number}\u{2}", number % 10);
        let message = send(number % 4, vec![0; 150_000]).with("flag", number).with("properties", properties);
        connection.ok(&message);
        connection.ok(&message.with("topic", "other").with("queueId", 0).with("flag", -1).body("x"));
        std::thread::sleep(Duration::from_millis(2));
    }

    let check = |connection: &mut Connection| {
        assert_eq!(found(connection, &query("订单-3")), [33, 23, 13, 3]);
        assert_eq!(found(connection, &query("id-17").with("_UNIQUE_KEY_QUERY", true)), [17]);
        assert_eq!(found(connection, &query("all").with("maxNum", 3)), [39, 38, 37]);
        let all = connection.ok(&query("all"));
        let times: Vec<_> = all.messages().iter().rev().map(|message| message.stored_at_ms).collect();
        assert_eq!((times.len(), all.number("indexLastUpdateTimestamp")), (40, times[39] as u64));
        let span = query("all").with("beginTimestamp", times[5]).with("endTimestamp", times[21]);
        assert_eq!(found(connection, &span), Vec::from_iter((5..=21).rev()));
        for nothing in [
            query("al"),
            query("all").with("topic", "missing"),
            query("all").with("endTimestamp", times[0] - 1),
        ] {
            connection.call(&nothing).expect(QUERY_NOT_FOUND);
        }
    };
    check(&mut connection);
    connection.call(&query("all").with("indexType", "T")).expect(REQUEST_CODE_NOT_SUPPORTED);
    broker.kill();
    broker.start();
    check(&mut connect(&broker));
}

fn an_offset_id_finds_its_message_and_no_other_number_does(shards: usize) {
    let (_broker, mut connection) = start_with_topic(small_segments(shards));
    let view = |position: i64| Request::new(VIEW_MESSAGE_BY_ID).with("offset", position);
    let mut positions = Vec::new();
    for number in 0..24 {
        let reply =
            connection.ok(&send(number % 4, vec![1; 1 + 14_000 * number as usize]).with("flag", number));
        positions.push(i64::from_str_radix(&reply.0.field("msgId").unwrap()[16..], 16).unwrap());
    }
    for (number, &position) in (0..).zip(&positions) {
        assert_eq!(found(&mut connection, &view(position)), [number]);
        connection.call(&view(position + 1)).expect(SYSTEM_ERROR);
    }
    for position in [0, -1, i64::MIN, i64::MAX, (1 << 20) - 1, 1 << 40, 9 << 55, (255 << 55) + 4144] {
        connection.call(&view(position)).expect(SYSTEM_ERROR);
    }
}
