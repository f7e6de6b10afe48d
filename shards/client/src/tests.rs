use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rmq_wire::frame::{Encoding, FRAME_BYTES_MAX, Frame, FrameWriter};
use rmq_wire::header::{PullHeader, SendFrame};

use super::*;

const PATIENCE: Duration = Duration::from_secs(10);

fn pair() -> (Connection, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = Connection::connect(&listener.local_addr().unwrap().to_string(), PATIENCE).unwrap();
    (client, listener.accept().unwrap().0)
}

fn read_request(server: &mut TcpStream) -> Frame<'static> {
    Frame::decode(&read_frame(server)).unwrap().into_owned()
}

fn read_frame(server: &mut TcpStream) -> Vec<u8> {
    let mut bytes = vec![0; 4];
    server.read_exact(&mut bytes).unwrap();
    bytes.resize(4 + u32::from_be_bytes(bytes[..].try_into().unwrap()) as usize, 0);
    server.read_exact(&mut bytes[4..]).unwrap();
    bytes
}

fn reply(code: i32, opaque: i32, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    FrameWriter::response(&mut bytes, Encoding::Binary, code, opaque, Some("why")).finish(body);
    bytes
}

#[test]
fn replies_find_their_requests_in_any_order_and_notices_are_kept() {
    let (mut client, mut server) = pair();
    let [first, second] = [1, 2].map(|code| client.submit(&Request::new(code)).unwrap());
    let mut notice = Vec::new();
    FrameWriter::one_way(&mut notice, Encoding::Json, 40, first.0).finish(&[]);
    server.write_all(&[notice, reply(0, second.0, b"second"), reply(0, first.0, b"first")].concat()).unwrap();

    assert_eq!(*client.receive(first).unwrap().body, *b"first");
    assert_eq!(client.receive_any().unwrap().0, second);
    assert_eq!(client.server_request(Duration::ZERO).unwrap().unwrap().code, 40);
    assert_eq!(client.server_request(Duration::from_millis(1)).unwrap(), None);
}

#[test]
fn a_timeout_in_the_middle_of_a_reply_leaves_the_connection_usable() {
    let (mut client, mut server) = pair();
    let late = reply(0, 1, b"late");
    server.write_all(&late[..10]).unwrap();
    client.set_timeout(Duration::from_millis(20));
    assert!(matches!(client.call(&Request::new(1)), Err(Error::Timeout(_))));

    client.set_timeout(PATIENCE);
    let ticket = client.submit(&Request::new(1)).unwrap();
    server.write_all(&[&late[10..], &reply(0, ticket.0, b"fresh")].concat()).unwrap();
    assert_eq!(*client.receive_any().unwrap().1.body, *b"fresh");
}

#[test]
fn sends_and_pulls_are_what_a_broker_decodes_in_both_encodings() {
    for encoding in [Encoding::Json, Encoding::Binary] {
        let (mut client, mut server) = pair();
        client.set_encoding(encoding);
        client.one_way(&NewMessage::new("t", 3, b"body").tag("A").request()).unwrap();
        client.submit(&Pull { wait: Duration::from_secs(2), ..Pull::new("g", "t", 1, 7) }.request()).unwrap();

        let bytes = read_frame(&mut server);
        let frame = SendFrame::decode(&bytes).unwrap().unwrap();
        let send = frame.header.unwrap();
        assert_eq!((frame.encoding, frame.one_way, frame.body), (encoding, true, &b"body"[..]));
        assert_eq!((&*send.topic, send.queue_id, &*send.properties), ("t", 3, "TAGS\u{1}A\u{2}"));
        let frame = read_request(&mut server);
        let pull = PullHeader::decode(&frame).unwrap();
        assert_eq!((pull.queue_offset, pull.wait_ms, pull.subscription), (7, Some(2000), Some("*")));
    }
}

#[test]
fn refusals_absences_and_broken_servers_are_told_apart() {
    let (mut client, mut server) = pair();
    server.write_all(&[reply(17, 1, b""), reply(16, 2, b""), b"HTTP/1.1 400".to_vec()].concat()).unwrap();
    assert_eq!(client.route("t").unwrap(), None);
    assert_eq!(client.route("t").unwrap_err().to_string(), "why (response code 16)");
    assert!(matches!(client.route("t"), Err(Error::Frame(_))));

    let (mut client, server) = pair();
    assert!(matches!(client.call(&Request::new(1).body(vec![0; FRAME_BYTES_MAX])), Err(Error::TooLarge)));
    assert!(!client.is_closed());
    drop(server);
    assert!(matches!(client.route("t"), Err(Error::Closed)));
    assert!(client.is_closed());
}

#[test]
fn address_lists_are_tidied_or_refused() {
    assert_eq!(parse_addresses(" a:1; [::1]:2 ;10.0.0.1:3;a:1;").unwrap(), ["a:1", "[::1]:2", "10.0.0.1:3"]);
    for list in ["a", "a:0", "a:65536", ":1", "a:1,b:2", "10.0.0.256:1", "http://a:1"] {
        assert!(parse_addresses(list).is_err(), "{list}");
    }
}
