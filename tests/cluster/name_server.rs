//! `rmq-shard namesrv`, with real brokers and with ones that the test plays.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rmq_client::{Connection, Request};
use rmq_wire::body::{RegisterBrokerBody, TopicConfig, TopicList};
use rmq_wire::frame::Frame;

use crate::support::broker::BROKER_NAME;
use crate::support::name_server::NameServer;
use crate::support::process::{rmq_shard, run, run_refused};
use crate::support::{wait_for, wait_until};

/// Registers a member of the group `played`, with the topics `t` and `u`.
fn enrolment(id: i64, address: &str) -> Request {
    let mut body = RegisterBrokerBody::default();
    let topics = ["t", "u"].map(|name| (name.to_owned(), TopicConfig::new(name, 4)));
    body.topic_config_serialize_wrapper.topic_config_table = topics.into();
    Request::new(103)
        .field("clusterName", "c")
        .field("brokerName", "played")
        .field("brokerId", id)
        .field("brokerAddr", address)
        .field("haServerAddr", "ha.invalid:1")
        .field("enableActingMaster", true)
        .json(&body)
}

fn key(code: i32, namespace: &str, key: &str) -> Request {
    Request::new(code).field("namespace", namespace).field("key", key)
}

fn await_queues(names: &NameServer, topic: &str, expected: &[u32]) {
    let mut routes = names.connect();
    wait_until(&format!("{topic} to have the queues {expected:?}"), || {
        let queues = routes.route(topic).unwrap().unwrap_or_default().queue_datas;
        queues.iter().map(|data| data.write_queue_nums).eq(expected.iter().copied())
    });
}

#[test]
fn routes_follow_the_groups_of_a_cluster_and_return_after_a_restart() {
    let mut names = NameServer::new().started();
    let mut brokers = [BROKER_NAME, "broker-b"].map(|name| names.broker(1).set("brokerName", name).started());
    for (broker, queues) in brokers.iter().zip([2, 3]) {
        let mut admin = Connection::connect(&broker.address().to_string(), crate::support::PATIENCE).unwrap();
        admin.create_topic(&TopicConfig::new("orders", queues)).unwrap();
    }
    await_queues(&names, "orders", &[2, 3]);
    let through_names =
        |args: &[&str]| run(rmq_shard().args(["-n", &names.address().to_string()]).args(args));
    assert!(through_names(&["send", "orders", "hello"]).status.success());
    assert!(through_names(&["topic", "list"]).stdout.contains("orders"));

    names.kill();
    names.start();
    await_queues(&names, "orders", &[2, 3]);
    brokers[0].kill();
    await_queues(&names, "orders", &[3]);
    brokers[1].terminate();
    await_queues(&names, "orders", &[]);
}

#[test]
fn a_silent_master_expires_and_its_slave_is_told_and_stands_in() {
    let names = NameServer::new()
        .set("supportActingMaster", true)
        .set("notifyMinBrokerIdChanged", true)
        .set("scanNotActiveBrokerInterval", 10)
        .started();
    let slave_port = TcpListener::bind("127.0.0.1:0").unwrap();
    slave_port.set_nonblocking(true).unwrap();
    let slave_address = slave_port.local_addr().unwrap().to_string();
    let (mut master, mut slave) = (names.connect(), names.connect());
    master.call_ok(&enrolment(0, "master.invalid:1")).unwrap();
    let reply = slave.call_ok(&enrolment(1, &slave_address)).unwrap();
    assert_eq!(
        (reply.field("masterAddr"), reply.field("haServerAddr")),
        (Some("master.invalid:1"), Some("ha.invalid:1"))
    );

    master.one_way(&enrolment(0, "master.invalid:1").field("heartbeatTimeoutMillis", 50)).unwrap();
    let mut bytes = Vec::new();
    wait_for("a notice", || slave_port.accept().ok()).0.read_to_end(&mut bytes).unwrap();
    let notice = Frame::decode(&bytes).unwrap();
    assert_eq!((notice.code, notice.field("minBrokerId")), (905, Some("1")));
    assert_eq!(notice.field("offlineBrokerAddr"), Some("master.invalid:1"));
    let route = slave.route("t").unwrap().unwrap();
    assert_eq!((route.master_address("played"), route.queue_datas[0].perm), (Some(&*slave_address), 4));
}

#[test]
fn keys_come_from_upstreams_file_and_survive_a_kill() {
    let mut names = NameServer::new().set("orderMessageEnable", true);
    fs::create_dir(names.keys_file().parent().unwrap()).unwrap();
    fs::write(names.keys_file(), "{\n\t\"configTable\":{\"n\":{\"old\":\"1\",\"gone\":\"2\"}}\n}").unwrap();
    names.start();
    let mut admin = names.connect();
    admin.call_ok(&key(100, "ORDER_TOPIC_CONFIG", "t").field("value", "played:4")).unwrap();
    admin.call_ok(&key(102, "n", "gone")).unwrap();
    names.kill();
    names.start();

    let mut admin = names.connect();
    assert_eq!(admin.call_ok(&key(101, "n", "old")).unwrap().field("value"), Some("1"));
    assert_eq!(admin.call(&key(101, "n", "gone")).unwrap().code, 22);
    assert_eq!(*admin.call_ok(&key(219, "n", "")).unwrap().body, *br#"{"table":{"old":"1"}}"#);
    assert_eq!(
        *admin.call_ok(&enrolment(0, "master.invalid:1")).unwrap().body,
        *br#"{"table":{"t":"played:4"}}"#
    );
    assert_eq!(admin.route("t").unwrap().unwrap().order_topic_conf.unwrap(), "played:4");
}

#[test]
fn a_file_of_keys_that_cannot_be_read_stops_the_start_and_stays() {
    let names = NameServer::new();
    fs::create_dir(names.keys_file().parent().unwrap()).unwrap();
    for (contents, expected) in [
        ("{\"configTable\":{", "damaged"),
        ("", "damaged"),
        ("{}", "damaged"),
        ("{\"formatVersion\":2}", "format 2"),
    ] {
        fs::write(names.keys_file(), contents).unwrap();
        assert!(run_refused(&mut names.command()).contains(expected), "{contents}");
        assert_eq!(fs::read_to_string(names.keys_file()).unwrap(), contents);
    }
}

#[test]
fn a_request_changes_only_allowed_settings_and_all_or_none() {
    let mut names = NameServer::new().set("configBlackList", "enableTopicList").started();
    let mut admin = names.connect();
    for (also, code) in [
        ("kvConfigPath=elsewhere", 16),
        ("configStorePath=elsewhere", 16),
        ("configBlackList=", 16),
        ("ENABLETOPICLIST=false", 16),
        ("orderMessageEnable=perhaps", 1),
    ] {
        let update = Request::new(318).body(format!("enableAllTopicList=false\n{also}"));
        assert_eq!(admin.call(&update).unwrap().code, code, "{also}");
        admin.topic_list().unwrap();
    }
    admin
        .call_ok(
            &Request::new(318)
                .body("enableAllTopicList=false\nneedWaitForService=true\nwaitSecondsForService=9999"),
        )
        .unwrap();
    names.kill();
    names.start();
    let mut admin = names.connect();
    assert!(admin.topic_list().unwrap_err().to_string().contains("enableAllTopicList"));
    assert!(admin.route("t").unwrap_err().to_string().contains("needWaitForService"));
    let listing = admin.call_ok(&Request::new(319)).unwrap().body;
    assert!(String::from_utf8_lossy(&listing).contains("enableAllTopicList=false\n"));
}

#[test]
fn it_leaves_loopback_only_with_a_file() {
    let listing = |args: &[&str]| run(rmq_shard().args(["namesrv", "-p"]).args(args));
    assert!(listing(&[]).stdout.contains("bindAddress=127.0.0.1\n"));
    let sample = listing(&["-c", concat!(env!("CARGO_MANIFEST_DIR"), "/conf/namesrv.conf")]);
    assert!(sample.stdout.contains("bindAddress=0.0.0.0\n") && sample.stderr.is_empty(), "{sample:?}");
    assert!(listing(&["--set", "listenPrt=1"]).stderr.contains("nearest: listenPort"));
    assert!(
        run_refused(rmq_shard().args(["namesrv", "--set", "listenPort=x"]))
            .contains("must be a whole number")
    );
}

#[test]
fn bad_requests_are_refused_and_change_nothing() {
    let names = NameServer::new().started();
    let (mut broker, good) = (names.connect(), || enrolment(0, "master.invalid:1"));
    for (request, expected) in [
        (good().field("bodyCrc32", 7), "bodyCrc32"),
        (good().body([0x78, 0xDA, 0xFF]), "damaged"),
        (good().body("[1"), "JSON"),
        (good().field("brokerId", -1), "brokerId"),
        (good().field("brokerName", "x".repeat(513)), "512 bytes"),
        (good().field("brokerAddr", "a\nforged line"), "control character"),
        (Request::new(217).field("topic", "t").body(r#"{"queueDatas":[{"brokerName":"b"}]}"#), "no broker"),
        (key(100, "n", "k").field("value", "x".repeat(65_537)), "64 KiB"),
        (Request::new(10), "not supported"),
    ] {
        let refusal = broker.call_ok(&request).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
    assert_eq!(broker.cluster_info().unwrap(), Default::default());
    assert!(!names.keys_file().exists());
}

#[test]
fn unfinished_large_requests_do_not_hold_up_clients() {
    let names = NameServer::new().started();
    let mut broker = names.connect();
    broker.call_ok(&enrolment(0, "master.invalid:1")).unwrap();
    let _stalled = [(); 16].map(|()| {
        let mut stream = TcpStream::connect(names.address()).unwrap();
        stream.write_all(&[0, 0xF0, 0, 0, 0, 0, 0, 2]).unwrap();
        stream
    });
    let list: TopicList = names.connect().call_json(&Request::new(224).field("cluster", "c")).unwrap();
    assert_eq!(list.topic_list, ["t", "u"]);
}

#[test]
fn a_controller_inside_the_name_server_elects_a_master() {
    let names = NameServer::new().set("enableControllerInNamesrv", true);
    let controller = names.spare_address();
    let mut names = names.set("controllerDLegerPeers", format!("n0-{controller}"));
    names.start();
    assert!(run_refused(&mut names.command()).contains("already in use"));
    let _broker =
        names.broker(1).set("enableControllerMode", true).set("controllerAddr", controller).started();
    names.await_master(BROKER_NAME);
}
