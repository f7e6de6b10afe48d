//! Clients that cancel, break, stall or pass a limit.

use std::io::{Read, Write};
use std::net::TcpStream;

use rmq_client::NewMessage;
use rmq_wire::grpc::{ClientType, Code, HeartbeatRequest};

use crate::frames::{DATA, END_STREAM, GO_AWAY, HEADERS, Peer, RESET};
use crate::stage::{Stage, broker};
use crate::support::wait_until;

const UNKNOWN: u8 = 0xF0;
const CANCEL: [u8; 4] = 8u32.to_be_bytes();

fn heartbeat(peer: &mut Peer) -> Code {
    let stream =
        peer.start("Heartbeat", &HeartbeatRequest { group: None, client_type: ClientType::Producer as i32 });
    peer.code(stream)
}

fn assert_serves(peer: &mut Peer) {
    assert_eq!(heartbeat(peer), Code::Ok);
}

fn assert_receives(stage: &Stage, topic: &str) {
    let mut peer = Peer::connect(stage.endpoint());
    let stream = peer.start_receive(topic);
    assert_eq!(peer.code(stream), Code::Ok);
}

/// Its receive has leased the topic's one message for an hour, and the reply cannot leave.
fn holder(stage: &Stage) -> (Peer, u32) {
    let mut peer = Peer::with_window(stage.endpoint(), 10);
    let stream = peer.start_receive("FromRemoting");
    peer.read_until(|frame| frame.kind == DATA).unwrap();
    (peer, stream)
}

#[test]
fn a_cancelled_receive_gives_its_messages_back() {
    let stage = Stage::new(broker());
    let (mut peer, stream) = holder(&stage);
    peer.write(RESET, 0, stream, &CANCEL);
    assert_receives(&stage, "FromRemoting");
}

#[test]
fn a_broken_receive_gives_its_messages_back_however_often() {
    let stage = Stage::new(broker());
    // A counted attempt each would make a dead letter of it.
    (0..20).for_each(|_| drop(holder(&stage)));
    assert_receives(&stage, "FromRemoting");
}

#[test]
fn a_cancelled_poll_takes_nothing() {
    let stage = Stage::new(broker());
    let mut peer = Peer::connect(stage.endpoint());
    let streams = Vec::from_iter((0..100).map(|_| peer.start_receive("Normal")));
    peer.ping();
    streams.into_iter().for_each(|stream| peer.write(RESET, 0, stream, &CANCEL));
    peer.ping();
    stage.remoting().send(&NewMessage::new("Normal", 0, b"new")).unwrap();
    assert_receives(&stage, "Normal");
}

#[test]
fn a_stop_answers_the_polls_that_wait() {
    let mut stage = Stage::new(broker());
    let mut peer = Peer::connect(stage.endpoint());
    let stream = peer.start_receive("Normal");
    peer.ping();
    stage.broker.terminate();
    peer.read_until(|frame| frame.kind == GO_AWAY).unwrap();
    assert_eq!(peer.code(stream), Code::MessageNotFound);
}

#[test]
fn a_request_may_come_a_byte_at_a_time() {
    let stage = Stage::new(broker());
    let mut peer = Peer::connect(stage.endpoint());
    let stream = peer.open("Heartbeat", "peer");
    for byte in [0, 0, 0, 0, 2, 16, 1] {
        peer.write(DATA, 0, stream, &[byte]);
        if byte != 1 {
            peer.ping();
        }
    }
    assert_eq!(peer.code(stream), Code::Ok);
}

#[test]
fn a_bad_call_ends_alone() {
    let stage = Stage::new(broker());
    let mut peer = Peer::connect(stage.endpoint());
    let long = "x".repeat(20_000);
    for (what, method, client_id, request) in [
        ("an unknown method", "Missing", "peer", &[0, 0, 0, 0, 0][..]),
        ("no request", "SendMessage", "peer", &[]),
        ("half a request", "SendMessage", "peer", &[0, 0, 0, 0, 9, 1]),
        ("no protobuf", "SendMessage", "peer", &[0, 0, 0, 0, 2, 10, 99]),
        ("no protobuf", "AckMessage", "peer", &[0, 0, 0, 0, 2, 10, 99]),
        ("compression", "Heartbeat", "peer", &[1, 0, 0, 0, 0]),
        ("long headers", "Heartbeat", &long, &[0, 0, 0, 0, 0]),
    ] {
        let stream = peer.open(method, client_id);
        peer.write(DATA, END_STREAM, stream, request);
        let answer = peer.read_until(|frame| frame.stream == stream).expect(what);
        assert_eq!((answer.kind, answer.flags & END_STREAM), (HEADERS, END_STREAM), "{what}");
        assert_serves(&mut peer);
    }
    let stream = peer.open("SendMessage", "peer");
    peer.write(DATA, 0, stream, &[0, 255, 255, 255, 255]);
    assert_eq!(peer.code(stream), Code::MessageBodyTooLarge);
}

#[test]
fn calls_past_the_limit_are_refused() {
    let stage = Stage::new(broker().set("memoryBudget", "1GiB"));
    let mut peer = Peer::connect(stage.endpoint());
    let last = (0..=4096).map(|_| peer.open("Heartbeat", "peer")).last().unwrap();
    let refused = peer.read_until(|frame| frame.stream != 0).unwrap();
    assert_eq!((refused.kind, refused.stream, refused.payload), (RESET, last, vec![0, 0, 0, 7]));
}

#[test]
fn polls_past_the_memory_budget_are_refused_and_other_calls_go_on() {
    let stage = Stage::new(broker().set("memoryBudget", "64MiB"));
    let mut peer = Peer::connect(stage.endpoint());
    (0..1000).for_each(|_| _ = peer.start_receive("Normal"));
    assert_eq!(peer.read_until(|frame| frame.kind == DATA).unwrap().code(), Code::TooManyRequests);
    // Until the burst has been dealt with, there is no room for any call.
    wait_until("a heartbeat", || heartbeat(&mut peer) == Code::Ok);
}

#[test]
fn a_client_that_stops_inside_a_request_is_closed_once_others_wait() {
    let stage = Stage::new(broker().set("memoryBudget", "64MiB"));
    // Two for each core.
    let mut peers = [(); 4].map(|()| Peer::connect(stage.endpoint()));
    for peer in &mut peers {
        let stream = peer.open("SendMessage", "peer");
        peer.write(DATA, 0, stream, &[0, 0, 64, 0, 0]);
        peer.ping();
    }
    peers[0].wait_for_close();
    assert!(stage.broker.log().contains("it has stopped in the middle of a request"));
    assert_serves(&mut Peer::connect(stage.endpoint()));
}

#[test]
fn a_client_that_reads_no_replies_is_closed_once_others_wait() {
    let stage = Stage::new(broker().set("memoryBudget", "64MiB"));
    for _ in 0..4 {
        stage.remoting().send(&NewMessage::new("Normal", 0, &vec![0; 4 << 20])).unwrap();
    }
    let mut peers = [(); 4].map(|()| Peer::with_window(stage.endpoint(), 10));
    peers.iter_mut().for_each(|peer| _ = peer.start_receive("Normal"));
    wait_until("a close", || stage.broker.log().contains("it does not read its replies"));
    assert_receives(&stage, "Normal");
}

#[test]
fn frames_that_wait_for_room_keep_only_their_own_bytes() {
    let stage = Stage::new(broker().set("memoryBudget", "4GiB"));
    let mut peer = Peer::connect(stage.endpoint());
    // The first two take all the connection's room.
    let streams = [(); 4].map(|()| {
        let stream = peer.open("SendMessage", "peer");
        peer.write(DATA, 0, stream, &[0, 0, 64, 0, 0]);
        stream
    });
    peer.ping();
    let before = stage.broker.peak_rss_bytes();
    for _ in 0..8000 {
        peer.write(DATA, 0, streams[3], &[0]);
        peer.write(UNKNOWN, 0, 0, &[0; 16_000]);
    }
    peer.ping();
    let growth = stage.broker.peak_rss_bytes().saturating_sub(before);
    assert!(growth < 32 << 20, "{growth} bytes more");
}

#[test]
fn an_idle_connection_is_closed() {
    let stage = Stage::new(broker().set("serverChannelMaxIdleTimeSeconds", 2));
    Peer::connect(stage.endpoint()).wait_for_close();
    assert_serves(&mut Peer::connect(stage.endpoint()));
}

#[test]
fn another_protocol_is_closed_and_named_in_the_log() {
    let stage = Stage::new(broker());
    let mut socket = TcpStream::connect(stage.endpoint()).unwrap();
    socket.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    socket.read_to_end(&mut Vec::new()).unwrap();
    assert!(stage.broker.log().contains("it does not speak HTTP/2"));
}
