//! `/metrics`, `/healthz`, `/readyz` and JSON logs.

mod prometheus;

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Instant, SystemTime};

use rmq_wire::code::request::*;
use rmq_wire::code::response::*;
use rmq_wire::message::{position_in_offset_id, property};
use serde_json::Value;

use crate::numbered::{BODY_BYTES, small_broker};
use crate::remoting::requests::*;
use crate::remoting::{Connection, GROUP, Reply, Request, TOPIC, connect, start_with_topic};
use crate::support::broker::{BROKER_NAME, Broker};
use crate::support::metrics::{Scrape, get, try_get};
use crate::support::wait_until;

fn send_with(queue: u32, properties: &[(&str, &str)]) -> Request {
    send(queue, "body").with("properties", property::edited("", &[], properties))
}

fn timer(delay_ms: u64) -> Request {
    send_with(2, &[("TIMER_DELAY_MS", &delay_ms.to_string())])
}

fn recall(sent: &Reply) -> Request {
    Request::new(RECALL_MESSAGE)
        .with("topic", TOPIC)
        .with("recallHandle", sent.0.field("recallHandle").unwrap())
}

fn position_of(reply: &Reply) -> u64 {
    position_in_offset_id(reply.0.field("msgId").unwrap()).unwrap()
}

/// Something for every metric. Queue 0 gets ten messages, of which the group has committed three and pulled seven.
/// Gives the bytes of those seven, and the receipts of two timers that wait for an hour.
fn stir(connection: &mut Connection) -> (usize, [Reply; 2]) {
    connection.ok(&producer_heartbeat("writer"));
    connection.ok(&heartbeat("reader", consumer("*", 1)));
    let first = connection.ok(&send(0, vec![b'x'; 2000]));
    connection.ok(&send_batch(0, &["one"; 8]));
    connection.post(&send(0, "one way").one_way());
    connection.ok(&send_with(1, &[("__SHARDINGKEY", "customer")]));
    connection.call(&send(99, "no such queue")).expect(INVALID_PARAMETER);
    for verdict in [Some(8), Some(12), None] {
        let half = send_with(3, &[("TRAN_MSG", "true"), ("PGROUP", "writers")]).with("sysFlag", 4);
        let end = Request::new(END_TRANSACTION).with("commitLogOffset", position_of(&connection.ok(&half)));
        verdict.map(|it| connection.ok(&end.with("producerGroup", "writers").with("commitOrRollback", it)));
    }
    let timers = [(); 2].map(|()| connection.ok(&timer(3_599_000)));
    let send_back = Request::new(CONSUMER_SEND_MSG_BACK).with("group", GROUP).with("delayLevel", -1);
    connection.ok(&send_back.with("offset", position_of(&first)));
    wait_until("the one-way send", || connection.offsets(TOPIC, 0).end == 10);
    let pulled = connection.ok(&pull(0, 0).with("maxMsgNums", 7));
    connection.ok(&commit(0, 3));
    connection.call(&long_poll(1, 1, 1)).expect(PULL_NOT_FOUND);
    (pulled.0.body.len(), timers)
}

#[test]
fn the_figures_are_true_also_after_a_restart_and_go_with_their_topic() {
    let began = Instant::now();
    let (mut broker, mut connection) = start_with_topic(small_broker(2));
    let (pulled_bytes, timers) = stir(&mut connection);
    connection.call(&Request::new(UNKNOWN_CODE));
    let page = Scrape::of(broker.http_address());
    page.assert(&[
        ("rocketmq_messages_in_total cluster=DefaultCluster node_type=broker node_id=broker-a", 16),
        ("rocketmq_messages_in_total topic=orders is_system=false message_type=normal", 10),
        ("rocketmq_messages_in_total message_type=fifo", 1),
        ("rocketmq_messages_in_total message_type=delay", 2),
        ("rocketmq_messages_in_total message_type=transaction", 3),
        ("rocketmq_message_size_bucket message_type=normal le=1024.0", 9),
        ("rocketmq_message_size_bucket message_type=normal le=4096.0", 10),
        ("rocketmq_messages_out_total topic=orders consumer_group=readers", 7),
        ("rocketmq_throughput_out_total", pulled_bytes as u64),
        ("rocketmq_consumer_lag_messages topic=orders consumer_group=readers is_retry=false", 7),
        ("rocketmq_consumer_inflight_messages", 4),
        ("rocketmq_consumer_ready_messages", 3),
        ("rocketmq_send_to_dlq_messages_total topic=orders consumer_group=readers", 1),
        ("rocketmq_commit_messages_total", 1),
        ("rocketmq_rollback_messages_total", 1),
        ("rocketmq_half_messages topic=orders", 1),
        ("rocketmq_timing_messages topic=orders", 2),
        ("rocketmq_delay_message_latency_seconds_bucket le=600.0", 0),
        ("rocketmq_delay_message_latency_bucket le=3600.0", 2),
        ("rocketmq_producer_connections protocol_type=remoting", 1),
        ("rocketmq_consumer_connections consumer_group=readers consume_mode=push", 1),
        ("rocketmq_topic_create_execution_time_count invocation_status=success", 1),
        ("rocketmq_rpc_latency_count request_code=send_message response_code=success result=success", 8),
        ("rocketmq_rpc_latency_count request_code=send_message result=oneway", 1),
        ("rocketmq_rpc_latency_count request_code=send_message response_code=invalid_parameter", 1),
        ("rocketmq_rpc_latency_milliseconds_count response_code=pull_not_found is_long_polling=true", 1),
        ("rocketmq_rpc_latency_count request_code=unknown", 1),
        ("rmq_shard_send_seconds_count", 9),
        // With the committed transaction's copy, and the dead letter.
        ("rmq_shard_appended_messages_total", 18),
        ("rmq_shard_read_messages_total source=memory", 7),
        ("rmq_shard_connections", 1),
        ("rmq_shard_scrape_partial", 0),
    ]);
    assert_eq!(page.all("rmq_shard_sync_seconds_count"), page.all("rmq_shard_log_writes_total"));
    let stored_bytes = connection.ok(&pull(0, 0)).0.body.len() as u64;
    page.assert(&[("rocketmq_throughput_in_total message_type=normal", stored_bytes)]);

    // Timers that a scrape has counted end, and so does one that none has seen.
    connection.ok(&recall(&timers[0]));
    connection.ok(&timer(2000));
    let unseen = connection.ok(&timer(3_599_000));
    connection.ok(&recall(&unseen));
    wait_until("the timer", || {
        Scrape::of(broker.http_address()).all("rocketmq_timer_dequeue_total") == [1.0]
    });
    // A lease that is acknowledged behind an open one is no lag.
    connection.ok(&create_group("poppers"));
    let of_poppers = |code| on_queue(code, 0).with("consumerGroup", "poppers");
    let receive = of_poppers(POP_MESSAGE).with("maxMsgNums", 4).with("invisibleTime", 3_600_000);
    let popped = connection.ok(&receive.with("pollTime", 0).with("bornTime", 0).with("initMode", 0));
    let handle =
        format!("0 {} 3600000 {} 0 {BROKER_NAME} 0 2", popped.number("popTime"), popped.number("reviveQid"));
    connection.ok(&of_poppers(ACK_MESSAGE).with("offset", 2).with("extraInfo", handle));
    let lasting = [
        ("rocketmq_timing_messages", 1),
        ("rocketmq_half_messages", 1),
        ("rocketmq_consumer_lag_messages consumer_group=readers", 7),
        ("rocketmq_consumer_lag_messages consumer_group=poppers", 9),
        ("rocketmq_consumer_inflight_messages consumer_group=poppers", 3),
    ];
    Scrape::of(broker.http_address()).assert(&lasting);

    // The messages leave the open segment, so their times come from an index.
    connection.all_ok((0..80).map(|number| send(1 + number % 2, vec![0; BODY_BYTES])));
    let stored_ms = [0, 3].map(|offset| connection.ok(&pull(0, offset)).messages()[0].stored_at_ms);
    broker.terminate();
    broker.start();
    for _ in 0..2 {
        let now_ms = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
        let (before_ms, page, after_ms) = (now_ms(), Scrape::of(broker.http_address()), now_ms());
        page.assert(&lasting);
        for (selector, stored_ms) in [
            ("rocketmq_storage_message_reserve_time", stored_ms[0]),
            ("rocketmq_consumer_lag_latency_milliseconds consumer_group=readers", stored_ms[1]),
            ("rocketmq_consumer_queueing_latency consumer_group=readers", stored_ms[1]),
        ] {
            assert!((before_ms..=after_ms).contains(&(stored_ms + page.sum(selector) as i64)), "{selector}");
        }
        let busy = page.all("rmq_shard_core_busy_seconds_total");
        assert!(
            busy.iter().all(|&seconds| seconds > 0.0 && seconds < began.elapsed().as_secs_f64()),
            "{busy:?}"
        );
    }

    let mut connection = connect(&broker);
    connection.ok(&send(0, "again"));
    connection.ok(&delete_topic(TOPIC));
    assert!(!Scrape::of(broker.http_address()).0.contains("\"orders\""));
    connection.ok(&create_topic(TOPIC, 1));
    connection.ok(&send(0, "anew"));
    Scrape::of(broker.http_address()).assert(&[("rocketmq_messages_in_total", 1)]);
}

#[test]
fn upstreams_keys_place_label_and_bound_the_page_and_the_log_can_be_json() {
    let broker = Broker::new(2)
        .set("metricsExporterType", "PROM")
        .set("metricsPromExporterHost", "127.0.0.2")
        .set("metricsLabel", "zone:a\"b, topic:x")
        .set("metricsOtelCardinalityLimit", 100)
        .arg("--log-format=json");
    let (mut broker, mut connection) = start_with_topic(broker);
    let address = SocketAddr::from((Ipv4Addr::new(127, 0, 0, 2), broker.http_address().port()));
    assert_eq!(try_get(broker.http_address(), "/healthz"), None);
    assert_eq!(["/healthz", "/readyz"].map(|path| get(address, path).0), [200; 2]);

    let topic = |number| format!("t{number}");
    connection.all_ok((0..150).map(|number| create_topic(&topic(number), 1)));
    connection.all_ok((0..150).chain([149]).map(|number| send(0, "body").with("topic", topic(number))));
    connection.all_ok((0..150).map(|number| commit(0, 0).with("topic", topic(number))));
    let page = Scrape::of(address);
    for name in ["rocketmq_messages_in_total", "rocketmq_consumer_lag_messages"] {
        assert_eq!((page.all(name).len(), page.sum(&format!(r#"{name} zone=a\"b"#))), (100, 151.0), "{name}");
    }
    assert!(page.0.lines().filter(|line| line.starts_with("rocketmq_message_size")).count() <= 100);
    page.assert(&[
        ("rocketmq_message_size_count", 151),
        ("rocketmq_messages_in_total otel_metric_overflow=true", 52),
        ("rocketmq_consumer_lag_messages topic=t149", 2),
    ]);

    broker.terminate();
    let refusal = broker.command().arg("--set=listenPort=\u{1b}x").output().unwrap().stderr;
    let log = broker.log().replace("[exit status: 0]\n", "") + str::from_utf8(&refusal).unwrap();
    let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    for (level, text) in
        [("WARN", "topic:x\" in metricsLabel"), ("INFO", "is ready"), ("ERROR", "listenPort")]
    {
        let line =
            lines.iter().find(|it| it["level"] == level && it["message"].as_str().unwrap().contains(text));
        assert!(line.expect(&log)["time"].as_str().unwrap().ends_with('Z'));
    }
}
