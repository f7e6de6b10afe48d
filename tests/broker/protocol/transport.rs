use std::io::Write;
use std::net::Shutdown;
use std::time::Duration;

use rmq_wire::code::response::*;
use rmq_wire::frame::Encoding;

use crate::remoting::requests::*;
use crate::remoting::{Connection, Request, TOPIC, connect, start_with_topic};
use crate::support::broker::Broker;
use crate::support::wait_until;

crate::on_one_and_two_shards!(
    requests_that_are_not_built_say_so,
    both_encodings_work_on_both_ports,
    a_one_way_request_gets_no_reply_even_if_refused,
    one_way_requests_sent_just_before_closing_take_effect,
    what_a_client_sent_before_a_reset_takes_effect_though_a_reply_fails,
    a_frame_may_arrive_byte_by_byte,
    an_idle_connection_is_closed,
);

fn requests_that_are_not_built_say_so(shards: usize) {
    let (broker, connection) = start_with_topic(Broker::new(shards));
    for mut server in [connection, Connection::open(broker.name_server_address())] {
        // RocksDB's progress, POP rollback.
        for code in [354, 200_056, UNKNOWN_CODE, -1] {
            let reply = server.call(&Request::new(code)).expect(REQUEST_CODE_NOT_SUPPORTED);
            assert!(reply.remark().contains(&code.to_string()), "{}", reply.remark());
        }
    }
}

fn both_encodings_work_on_both_ports(shards: usize) {
    let (broker, _) = start_with_topic(Broker::new(shards));
    let mut sent = Vec::new();
    for encoding in [Encoding::Json, Encoding::Binary] {
        for address in [broker.address(), broker.vip_address()] {
            let mut connection = Connection::open(address);
            connection.encoding = encoding;
            sent.push(format!("\"{encoding:?}\" \\ 到 {address}"));
            let reply = connection.ok(&send_tagged(1, sent.last().unwrap()));
            assert_eq!((reply.0.encoding, reply.number("queueOffset")), (encoding, sent.len() as u64 - 1));
            let reply = connection.ok(&pull(1, 0));
            assert_eq!(reply.bodies(), sent);
            let newest = *reply.messages().last().unwrap();
            assert_eq!(newest.property("TAGS"), sent.last().map(String::as_str));
            assert_eq!(
                (newest.born_host, newest.store_host),
                (connection.stream.local_addr().unwrap(), broker.address())
            );
        }
        let mut name_server = Connection::open(broker.name_server_address());
        name_server.encoding = encoding;
        assert_eq!(name_server.ok(&route(TOPIC)).json()["queueDatas"][0]["readQueueNums"], 4);
    }
}

fn a_one_way_request_gets_no_reply_even_if_refused(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    for request in [send(1, "stored"), send(99, "refused"), commit(1, 1), Request::new(UNKNOWN_CODE)] {
        connection.post(&request.one_way());
    }
    connection.ok(&send(1, "answered"));
    connection.assert_silent();
    assert_eq!(connection.bodies_of(TOPIC, 1), ["stored", "answered"]);
}

fn one_way_requests_sent_just_before_closing_take_effect(shards: usize) {
    let (broker, mut observer) = start_with_topic(Broker::new(shards));
    let mut hasty = connect(&broker);
    for queue in 0..4 {
        for _ in 0..100 {
            hasty.post(&send(queue, "farewell").one_way());
        }
        hasty.post(&commit(queue, 7).one_way());
    }
    hasty.stream.shutdown(Shutdown::Both).unwrap();
    for queue in 0..4 {
        wait_until("the sends", || observer.ok(&max_offset(queue)).number("offset") == 100);
        wait_until("the commit", || observer.ok(&committed(queue)).number("offset") == 7);
    }
}

/// A client that closes with a reply unread resets its connection, as the Go one may after its last commits.
fn what_a_client_sent_before_a_reset_takes_effect_though_a_reply_fails(shards: usize) {
    let (mut broker, mut observer) = start_with_topic(Broker::new(shards));
    let mut hasty = connect(&broker);
    hasty.post(&max_offset(0));
    hasty.stream.peek(&mut [0]).unwrap();

    broker.freeze();
    hasty.post(&Request::new(UNKNOWN_CODE));
    // The rest waits for this topic to be made, and meanwhile the first reply is written.
    hasty.post(&send(0, "first").with("topic", "New").one_way());
    hasty.post(&send(1, "farewell").one_way());
    hasty.post(&commit(1, 1));
    drop(hasty);
    broker.thaw();

    wait_until("the commit", || observer.ok(&committed(1)).number("offset") == 1);
    wait_until("the send", || observer.bodies_of(TOPIC, 1) == ["farewell"]);
    assert_eq!(observer.bodies_of("New", 0), ["first"]);
}

fn a_frame_may_arrive_byte_by_byte(shards: usize) {
    let (_broker, mut connection) = start_with_topic(Broker::new(shards));
    for byte in send(1, "slowly").encode(Encoding::Json, 77) {
        connection.stream.write_all(&[byte]).unwrap();
        std::thread::sleep(Duration::from_micros(500));
    }
    connection.reply_to(77).expect(SUCCESS);
    assert_eq!(connection.bodies_of(TOPIC, 1), ["slowly"]);
}

fn an_idle_connection_is_closed(shards: usize) {
    let broker = Broker::new(shards).set("serverChannelMaxIdleTimeSeconds", 1).started();
    connect(&broker).assert_closed("a second of silence");
}
