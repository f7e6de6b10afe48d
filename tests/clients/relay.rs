//! Remoting clients through the stand-alone proxy, which they take for their name server and for every broker.

use std::io::Write;
use std::net::{SocketAddr, TcpListener};

use rmq_client::{Connection, Error, NewMessage, Request, Sent};
use rmq_wire::body::{self, BrokerData, ClusterInfo, TopicConfig, TopicRouteData};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Encoding, Frame, FrameWriter};

use crate::java::{V4, V5};
use crate::support::PATIENCE;
use crate::support::broker::Broker;
use crate::support::proxy::Proxy;

macro_rules! scenarios {
    ($module:ident: $client:expr, $($scenario:ident),+) => {
        mod $module {
            use super::*;
            $(#[test]
            fn $scenario() {
                let broker = crate::waits::impatient_broker(2);
                let proxy = Proxy::new(broker.name_server_address(), 2).started();
                $client.play(stringify!($scenario), proxy.remoting_address(), broker.address());
            })+
        }
    };
}

scenarios!(java_5: V5,
    async_sends_arrive_intact,
    oneway_sends_arrive_intact,
    batches_arrive_intact_at_consecutive_offsets,
    compressed_and_large_bodies_arrive_intact,
    a_send_creates_its_topic,
    a_message_wakes_a_long_poll,
    sql_selects_messages_for_a_push_consumer,
    each_requester_gets_its_own_replies,
    global_order_survives_a_handover,
    consumers_rebalance_on_join_and_leave,
    a_pull_consumer_resumes_from_its_commit,
    another_producer_of_the_group_answers_a_check,
    a_recalled_message_never_comes,
    a_pop_consumer_gets_old_and_new_messages
);
scenarios!(go_2: crate::go::Go, a_push_consumer_gets_old_and_new_messages);
scenarios!(java_4: V4, a_push_consumer_gets_old_and_new_messages, only_committed_transactions_are_delivered);

fn connect(address: SocketAddr) -> Connection {
    Connection::connect(&address.to_string(), PATIENCE).unwrap()
}

#[test]
fn routes_name_the_proxy_and_brokers_cannot_be_administered_through_it() {
    let broker = Broker::new(1).started();
    let topic = TopicConfig::new("orders", 1);
    connect(broker.address()).create_topic(&topic).unwrap();
    let plain = Proxy::new(broker.name_server_address(), 1).started();
    let mapped = Proxy::new(broker.name_server_address(), 1)
        .set("remotingAccessAddr", "outside.example:30080")
        .started();
    for (proxy, address) in
        [(&plain, &*plain.remoting_address().to_string()), (&mapped, "outside.example:30080")]
    {
        let mut client = connect(proxy.remoting_address());
        assert_eq!(client.route("orders").unwrap().unwrap().master_address("broker-a"), Some(address));
        assert_eq!(client.route("missing").unwrap(), None);
        assert_eq!(
            client.delete_topic("orders").unwrap_err().code(),
            Some(response::REQUEST_CODE_NOT_SUPPORTED)
        );
    }
}

/// One side of a connection, frame by frame.
struct Peer(std::net::TcpStream);

impl Peer {
    fn accept(listener: &TcpListener) -> Self {
        Self::new(listener.accept().unwrap().0)
    }

    fn new(stream: std::net::TcpStream) -> Self {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(stream)
    }

    fn read(&mut self) -> Frame<'static> {
        use std::io::Read;
        let mut bytes = vec![0; 4];
        self.0.read_exact(&mut bytes).unwrap();
        bytes.resize(4 + u32::from_be_bytes(*bytes.first_chunk().unwrap()) as usize, 0);
        self.0.read_exact(&mut bytes[4..]).unwrap();
        Frame::decode(&bytes).unwrap().into_owned()
    }

    fn ask(&mut self, opaque: i32, request: &Request) {
        let mut out = Vec::new();
        request.write(FrameWriter::request(&mut out, Encoding::Json, request.code, opaque));
        self.0.write_all(&out).unwrap();
    }

    fn answer(&mut self, request: &Frame, body: &[u8]) {
        let mut out = Vec::new();
        FrameWriter::response(&mut out, Encoding::Json, response::SUCCESS, request.opaque, None).finish(body);
        self.0.write_all(&out).unwrap();
    }
}

/// A proxy whose name server lists the brokers `a` and `b`, which the test plays.
fn proxy_of_two_brokers() -> (Proxy, [TcpListener; 2]) {
    let [name_server, brokers @ ..] = [(); 3].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let mut info = ClusterInfo::default();
    for (name, listener) in ["a", "b"].into_iter().zip(&brokers) {
        let broker_addrs = [(0, listener.local_addr().unwrap().to_string())].into();
        let data = BrokerData { broker_addrs, broker_name: name.into(), ..BrokerData::default() };
        info.broker_addr_table.insert(name.into(), data);
    }
    let proxy = Proxy::new(name_server.local_addr().unwrap(), 1).started();
    // Once: the proxy must do without it after that.
    std::thread::spawn(move || {
        let mut proxy = Peer::accept(&name_server);
        let request = proxy.read();
        proxy.answer(&request, &body::encode(&info));
    });
    (proxy, brokers)
}

#[test]
fn every_broker_hears_a_heartbeat_and_gets_the_answer_to_its_own_question() {
    let (proxy, listeners) = proxy_of_two_brokers();
    let mut client = Peer::new(std::net::TcpStream::connect(proxy.remoting_address()).unwrap());
    client.ask(1, &Request::new(request::HEART_BEAT).body("beat"));
    let mut brokers = listeners.each_ref().map(Peer::accept);
    for broker in &mut brokers {
        let heartbeat = broker.read();
        assert_eq!(&*heartbeat.body, b"beat");
        broker.answer(&heartbeat, b"");
    }
    assert_eq!(client.read().code, response::SUCCESS);

    for (broker, name) in brokers.iter_mut().zip(["a", "b"]) {
        broker.ask(7, &Request::new(request::PUSH_REPLY_MESSAGE_TO_CLIENT).field("from", name));
    }
    for question in [client.read(), client.read()] {
        client.answer(&question, question.field("from").unwrap().as_bytes());
    }
    let answers = brokers.each_mut().map(Peer::read).map(|answer| (answer.opaque, answer.body.into_owned()));
    assert_eq!(answers, [(7, b"a".into()), (7, b"b".into())]);
}

#[test]
fn a_send_goes_to_the_broker_that_it_names_and_is_refused_only_if_it_never_left() {
    let (proxy, [a, b]) = proxy_of_two_brokers();
    let (mut client, send) =
        (connect(proxy.remoting_address()), NewMessage::new("orders", 0, b"body").request());
    let mut refusal = |request: &Request| client.call(request).and_then(Sent::from_reply).unwrap_err().code();
    assert_eq!(refusal(&send), Some(response::VERSION_NOT_SUPPORTED));
    drop(a);
    assert_eq!(refusal(&send.clone().field("n", "a")), Some(response::SYSTEM_ERROR));

    let ticket = client.submit(&send.field("n", "b")).unwrap();
    assert_eq!(&*Peer::accept(&b).read().body, b"body");
    assert!(matches!(client.receive(ticket), Err(Error::Closed)));
}

#[test]
fn a_request_that_names_no_broker_is_refused_once_a_second_has_been_seen() {
    let name_server = TcpListener::bind("127.0.0.1:0").unwrap();
    let broker = |name: &str| BrokerData {
        broker_addrs: [(0, name_server.local_addr().unwrap().to_string())].into(),
        broker_name: name.into(),
        ..BrokerData::default()
    };
    let proxy = Proxy::new(name_server.local_addr().unwrap(), 1).started();
    let mut client = Peer::new(std::net::TcpStream::connect(proxy.remoting_address()).unwrap());
    client.ask(1, &Request::new(request::GET_ROUTEINFO_BY_TOPIC).field("topic", "orders"));
    let mut names = Peer::accept(&name_server);
    let (question, route) =
        (names.read(), TopicRouteData { broker_datas: vec![broker("gone")], ..Default::default() });
    names.answer(&question, &body::encode(&route));
    assert_eq!(client.read().code, response::SUCCESS);

    client.ask(2, &Request::new(request::UPDATE_CONSUMER_OFFSET));
    let (question, mut info) = (names.read(), ClusterInfo::default());
    info.broker_addr_table.insert("left".into(), broker("left"));
    names.answer(&question, &body::encode(&info));
    assert_eq!(client.read().code, response::VERSION_NOT_SUPPORTED);
}
