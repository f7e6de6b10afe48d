//! Requests that are ten times past a limit, over Remoting, MQTT and HTTP.

use std::io::{Read, Write};
use std::net::TcpStream;

use rmq_wire::body::{self, BatchAck, BatchAckMessageRequestBody};
use rmq_wire::code::request::*;
use serde_json::json;

use super::capped::Capped;
use super::device::{self, CONNACK, DISCONNECT, Device, QUOTA_EXCEEDED, SUBACK, publish, subscribe};
use super::{KIB, MIB, tenfold};
use crate::bad_input::requests::assert_refused;
use crate::pop::pop;
use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Request, TOPIC};
use crate::waits::send_with;

const DAY_MS: u64 = 24 * 3600 * 1000;
/// What a refusal may cost, beside three copies of its request.
const SLACK_BYTES: usize = 8 * MIB;

fn start() -> (Capped, Connection) {
    Capped::start(256, |broker| broker.set("maxMessageSize", MIB))
}

#[test]
fn a_frame_is_judged_by_its_first_bytes() {
    let (mut broker, _) = start();
    let head =
        |frame: usize, header: usize| [frame, header].map(|length| (length as u32).to_be_bytes()).concat();
    broker.assert_cheap("frames", SLACK_BYTES, |broker| {
        for address in [broker.address(), broker.name_server_address()] {
            for (what, head) in [("a frame", head(160 * MIB, 2)), ("a header", head(11 * MIB, 10 * MIB))] {
                let mut connection = Connection::open(address);
                connection.stream.write_all(&head).unwrap();
                connection.assert_closed(what);
            }
        }
    });
}

#[test]
fn remoting_requests_are_refused_with_their_limit() {
    let (mut broker, mut connection) = start();
    connection.ok(&create_topic("lite", 1).with("attributes", "+message.type=LITE"));
    let sql = |text: String| pull(0, 0).with("expressionType", "SQL92").with("subscription", text);
    let group = json!({ "groupName": GROUP, "groupRetryPolicy": { "customizedRetryPolicy": { "next": vec![1; 80 * KIB] } } });
    let acks = vec![BatchAck {
        group: GROUP.into(),
        topic: TOPIC.into(),
        bits: vec![0xFF; 5120],
        ..BatchAck::default()
    }];
    let tags = String::from_iter((0..1_500_000).map(|tag| format!("{tag}||")));
    let check = json!({ "subscriptionData": { "subString": tags } }).to_string();
    for (request, hint) in [
        (send(0, "x").with("topic", tenfold(127)), "127"),
        (pull(0, 0).with("consumerGroup", tenfold(255)), "255"),
        (create_topic("wide", 655_360), "65536"),
        (create_group(GROUP).body(group.to_string()), "16384"),
        (send_with(0, "x", &[("k", &tenfold(32_767))]), "32767"),
        (send_with(0, "x", &[("INNER_MULTI_DISPATCH", &format!("%LMQ%{}", tenfold(1024)))]), "1024"),
        (send_with(0, "x", &[("__LITE_TOPIC", &tenfold(512))]).with("topic", "lite"), "512"),
        (send_with(0, "x", &[("TIMER_DELAY_MS", &(3660 * DAY_MS).to_string())]), "timerMaxDelaySec"),
        (sql(format!("a = '{}'", tenfold(64 * KIB))), "65536"),
        (sql("a=1 OR ".repeat(9000) + "a=1"), "1000"),
        (sql("(".repeat(1000) + "a=1" + &")".repeat(1000)), "100"),
        (pop(1).with("maxMsgNums", 320), "32"),
        (pop(3650 * DAY_MS), "365 days"),
        (pop(1).with("order", true).with("attemptId", tenfold(128)), "128"),
        (Request::new(BATCH_ACK_MESSAGE).body(body::encode(&BatchAckMessageRequestBody { acks })), "4096"),
        (send(0, tenfold(MIB)), "maxMessageSize"),
        (send_batch(0, &vec![[0; KIB]; 10 * KIB]), "maxMessageSize"),
        // No frame holds ten times these.
        (heartbeat("me", consumer(&tags, 1)), "subscriptions"),
        (Request::new(CHECK_CLIENT_CONFIG).body(check), "tag"),
    ] {
        let request_bytes = request.encode(connection.encoding, 0).len();
        broker.assert_cheap(hint, SLACK_BYTES + 3 * request_bytes, |_| {
            assert_refused(&mut connection, &request, hint);
        });
    }
    assert_eq!(connection.ok(&send(0, "first")).number("queueOffset"), 0);
}

#[test]
fn mqtt_packets_are_refused_with_a_reason() {
    const TOO_LARGE: u8 = 0x95;
    let (mut broker, mut connection) = start();
    let user_property = [vec![0x26], device::text("k"), device::text(&tenfold(1638))].concat();
    let alias = [0x23, 1, 64];
    broker.assert_cheap("MQTT", SLACK_BYTES, |broker| {
        assert_eq!(Device::greeting(broker, &tenfold(512)).expect(CONNACK)[1], 0x85);
        // Of the largest, only the start is sent.
        for (packet, reason) in [
            (publish(0, TOPIC, false, &[], tenfold(MIB).as_bytes())[..8].to_vec(), TOO_LARGE),
            (subscribe(vec![tenfold(100); 2560], 0)[..8].to_vec(), TOO_LARGE),
            (publish(0, TOPIC, false, &user_property.repeat(10), b"x"), TOO_LARGE),
            (publish(0, &format!("{TOPIC}/{}", tenfold(1018)), false, &[], b"x"), 0x90),
            (publish(0, TOPIC, false, &alias, b"x"), 0x94),
        ] {
            let mut device = Device::connect(broker, "greedy");
            device.send(&packet);
            assert_eq!(device.expect(DISCONNECT)[0], reason);
        }
    });
    assert_eq!([0, 1, 2, 3].map(|queue| connection.ok(&max_offset(queue)).number("offset")), [0; 4]);

    let (mut device, mut reasons) = (Device::connect(&broker, "eager"), Vec::new());
    for part in 0..10 {
        device.send(&subscribe((0..4096).map(|number| format!("{TOPIC}/{part}/{number}")), 0));
        reasons.extend(device.expect(SUBACK).into_iter().rev().take(4096));
    }
    let count = |reason| reasons.iter().filter(|&&found| found == reason).count();
    assert_eq!((count(0), count(QUOTA_EXCEEDED)), (4096, 9 * 4096));
}

#[test]
fn an_http_body_is_refused() {
    let (mut broker, _) = start();
    broker.assert_cheap("HTTP", SLACK_BYTES, |broker| {
        let (address, body) = (broker.http_address(), tenfold(64 * KIB));
        let mut socket = TcpStream::connect(address).unwrap();
        let head = format!(
            "POST /api/v1/groups/{GROUP}/redrive HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\n\
             Content-Length: {}\r\n\r\n",
            body.len()
        );
        // The server may answer before the last byte.
        let _ = socket.write_all((head + &body).as_bytes());
        let mut status = [0; 12];
        socket.read_exact(&mut status).unwrap();
        assert_eq!(String::from_utf8_lossy(&status), "HTTP/1.1 413");
    });
}
