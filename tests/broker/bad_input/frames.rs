//! Bytes that are not a frame.

use std::io::Write;
use std::net::{Shutdown, SocketAddr};

use fastrand::Rng;
use rmq_wire::code::request::*;
use rmq_wire::code::response::INVALID_PARAMETER;
use rmq_wire::frame::Encoding;

use super::assert_serves_others;
use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, TOPIC, start_with_topic};
use crate::support::broker::Broker;

crate::on_one_and_two_shards!(
    a_frame_that_cannot_be_valid_closes_the_connection_at_once,
    a_topic_that_is_not_utf8_is_refused_like_any_bad_name,
    a_truncated_send_stores_nothing,
    damaged_requests_never_bring_the_broker_down,
);

fn frame(encoding: u8, header: &[u8]) -> Vec<u8> {
    let length = header.len() as u32;
    [&(length + 4).to_be_bytes()[..], &(u32::from(encoding) << 24 | length).to_be_bytes(), header].concat()
}

fn a_frame_that_cannot_be_valid_closes_the_connection_at_once(shards: usize) {
    let (broker, _) = start_with_topic(Broker::new(shards));
    let nested = format!(r#"{{"code":10,"x":{}"#, "[".repeat(200_000));
    let cases = [
        ("a length of 0", vec![0; 8]),
        ("a negative length", vec![0xFF; 8]),
        ("a length of 2 GiB", vec![0x7F, 0xFF, 0xFF, 0xFF, 0, 0, 0, 2]),
        ("a length just over 16 MiB", vec![1, 0, 0, 1, 0, 0, 0, 2]),
        ("a header longer than its frame", vec![0, 0, 0, 10, 0, 0, 0, 11]),
        ("an HTTP request", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("an empty TLS hello", vec![0x16, 3, 1, 0, 4, 1, 0, 0, 0]),
        ("an unknown encoding", frame(7, b"{}")),
        ("an empty header", frame(0, b"")),
        ("a header that is not JSON", frame(0, b"hello")),
        ("a cut JSON header", frame(0, br#"{"code":10,"extFields":{"a":"#)),
        ("endless nesting", frame(0, nested.as_bytes())),
        ("a cut binary header", frame(1, &[0, 10, 0])),
        ("a binary remark of 2 GiB", frame(1, &[&[0; 13][..], &[0x7F, 0xFF, 0xFF, 0xFF]].concat())),
        ("binary fields of negative length", frame(1, &[&[0; 17][..], &[0xFF; 4]].concat())),
    ];
    for address in [broker.address(), broker.vip_address(), broker.name_server_address()] {
        for (what, bytes) in &cases {
            let mut connection = Connection::open(address);
            // The server may close before the last byte.
            let _ = connection.stream.write_all(bytes);
            connection.assert_closed(what);
        }
    }
    assert_serves_others(&broker);
}

/// Java decodes such bytes to U+FFFD and goes on, so the frame itself is sound.
fn a_topic_that_is_not_utf8_is_refused_like_any_bad_name(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    let header = b"{\"code\":10,\"opaque\":77,\"extFields\":{\"queueId\":\"0\",\"topic\":\"a\xFF\"}}";
    connection.stream.write_all(&frame(0, header)).unwrap();
    let refusal = connection.reply_to(77).expect(INVALID_PARAMETER);
    assert!(refusal.remark().contains("topic name"), "{}", refusal.remark());
}

/// Sends the bytes, hangs up, and waits for the server to do the same.
fn say_and_leave(address: SocketAddr, bytes: &[u8]) {
    let mut connection = Connection::open(address);
    let _ = connection.stream.write_all(bytes);
    let _ = connection.stream.shutdown(Shutdown::Write);
    connection.assert_closed("the client left");
}

fn a_truncated_send_stores_nothing(shards: usize) {
    let (broker, mut connection) = start_with_topic(Broker::new(shards));
    for encoding in [Encoding::Json, Encoding::Binary] {
        let whole = send(1, "cut short").encode(encoding, 1);
        for length in 0..whole.len() {
            say_and_leave(broker.address(), &whole[..length]);
        }
    }
    connection.ok(&send(1, "whole"));
    assert_eq!(connection.bodies_of(TOPIC, 1), ["whole"]);
}

fn damaged_requests_never_bring_the_broker_down(shards: usize) {
    let (mut broker, _) = start_with_topic(Broker::new(shards));
    let originals = [
        send_tagged(1, "tag"),
        send_batch(2, &["one", "two"]),
        long_poll(1, 0, 10),
        commit(1, 1),
        on_queue(SEARCH_OFFSET_BY_TIMESTAMP, 1).with("timestamp", 1),
        create_topic("mutant", 2),
        create_group("mutants"),
        heartbeat("me", consumer("a||b", 1)),
        locks(LOCK_BATCH_MQ, GROUP, "me", &[0, 1]),
        route(TOPIC),
    ];
    let mut rng = Rng::with_seed(shards as u64);
    for _ in 0..3000 {
        let original = rng.choice(&originals).unwrap();
        let mut bytes = original.encode(if rng.bool() { Encoding::Json } else { Encoding::Binary }, 1);
        for _ in 0..rng.usize(1..4) {
            let (at, any) = (rng.usize(4..bytes.len()), rng.u8(..));
            bytes[at] = rng.choice([any, any, 0, 0xFF, b'-', b'9', b'"']).unwrap();
        }
        let to_name_server = original.code == GET_ROUTEINFO_BY_TOPIC;
        say_and_leave(if to_name_server { broker.name_server_address() } else { broker.address() }, &bytes);
    }
    assert_serves_others(&broker);
    // Whatever it stored, it can also recover.
    broker.kill();
    broker.start();
    assert_serves_others(&broker);
}
