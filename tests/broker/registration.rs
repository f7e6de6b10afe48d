//! The broker and external name servers, which the tests play.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rmq_client::{Connection, NewMessage};
use rmq_wire::body::{
    self, RegisterBrokerBody, SubscriptionGroupConfig, TopicConfigSerializeWrapper, TopicRouteData,
};
use rmq_wire::code::request::{REGISTER_BROKER, REGISTER_TOPIC_IN_NAMESRV, UNREGISTER_BROKER};
use rmq_wire::frame::{Frame, FrameWriter};

use crate::support::broker::{BROKER_NAME, Broker, CLUSTER_NAME};
use crate::support::ports::Ports;
use crate::support::{PATIENCE, wait_for, wait_until};

pub fn accept(listener: &TcpListener) -> TcpStream {
    listener.set_nonblocking(true).unwrap();
    let (stream, _) = wait_for("the broker to connect", || listener.accept().ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// Reads one request and grants it.
pub fn grant(stream: &mut TcpStream) -> Frame<'static> {
    let mut bytes = vec![0; 4];
    stream.read_exact(&mut bytes).unwrap();
    bytes.resize(4 + u32::from_be_bytes(bytes[..].try_into().unwrap()) as usize, 0);
    stream.read_exact(&mut bytes[4..]).unwrap();
    let request = Frame::decode(&bytes).unwrap().into_owned();
    let mut reply = Vec::new();
    FrameWriter::response(&mut reply, request.encoding, 0, request.opaque, None).finish(&[]);
    stream.write_all(&reply).unwrap();
    request
}

pub fn topics(request: &Frame) -> TopicConfigSerializeWrapper {
    assert_eq!(request.code, REGISTER_BROKER);
    assert_eq!(request.number("bodyCrc32"), Ok(crc32fast::hash(&request.body) & 0x7FFF_FFFF));
    body::decode::<RegisterBrokerBody>(&request.body).unwrap().topic_config_serialize_wrapper
}

#[test]
fn the_broker_registers_at_start_and_on_a_new_topic_and_unregisters_at_the_stop() {
    let [hung, live] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let list = format!("{};{}", hung.local_addr().unwrap(), live.local_addr().unwrap());
    let broker = Broker::new(2).set("registerNameServerPeriod", 60_000);
    let mut broker = broker.arg("-n").arg(list).started();
    assert!(TcpStream::connect(broker.name_server_address()).is_err(), "the embedded name server runs");

    let mut stream = accept(&live);
    let first = grant(&mut stream);
    let identity =
        ["clusterName", "brokerName", "brokerId", "brokerAddr"].map(|name| first.field(name).unwrap());
    assert_eq!(identity, [CLUSTER_NAME, BROKER_NAME, "0", &broker.address().to_string()]);
    let before = topics(&first);
    assert_eq!(before.topic_config_table["TBW102"].perm, 7);

    // Half the period: only the change itself can cause the next registration.
    stream.set_read_timeout(Some(PATIENCE / 2)).unwrap();
    let mut producer = Connection::connect(&broker.address().to_string(), PATIENCE).unwrap();
    producer.create_group(&SubscriptionGroupConfig::new("unregistered")).unwrap();
    producer.send(&NewMessage::new("orders", 0, b"x")).unwrap();
    let update = grant(&mut stream);
    assert_eq!((update.code, update.field("topic")), (REGISTER_TOPIC_IN_NAMESRV, Some("orders")));
    assert_eq!(body::decode::<TopicRouteData>(&update.body).unwrap().queue_datas[0].write_queue_nums, 4);

    broker.terminate();
    let last = std::iter::repeat_with(|| grant(&mut stream))
        .find(|request| request.code != REGISTER_BROKER)
        .unwrap();
    assert_eq!((last.code, last.field("brokerName")), (UNREGISTER_BROKER, Some(BROKER_NAME)));
}

#[test]
fn a_name_server_that_starts_late_or_restarts_is_told_again() {
    let ports = Ports::reserve();
    let address = format!("127.0.0.1:{}", ports.name_server());
    let broker = Broker::new(1).set("namesrvAddr", &address).started();
    wait_until("the warning", || {
        broker.log().contains(&format!("not registered with the name server {address}"))
    });

    let listener = TcpListener::bind(&address).unwrap();
    for _ in 0..2 {
        assert!(topics(&grant(&mut accept(&listener))).topic_config_table.contains_key(BROKER_NAME));
    }
}
