//! The proxy's metrics, health and access log.

use std::fs;
use std::path::Path;

use rmq_client::{Connection, NewMessage, Request};
use rmq_wire::grpc::{self, ClientType, Code, Resource, Settings, Subscription, TelemetryCommand};
use serde_json::{Value, json};

use super::{proxy, stage};
use crate::frames::{DATA, END_STREAM, Peer};
use crate::support::metrics::{Scrape, get};
use crate::support::process::{rmq_shard, run_refused};
use crate::support::{PATIENCE, wait_for, wait_until};

const SPAN: &str = "00f067aa0ba902b7";

fn trace(number: u8) -> String {
    format!("{number:032x}")
}

fn parent(number: u8) -> String {
    format!("00-{}-{SPAN}-01", trace(number))
}

/// A Protobuf field of under 16 KiB, whose number is under 32.
fn field(number: u16, value: &[u8]) -> Vec<u8> {
    let varint = |value: u16| [value as u8 | 0x80, (value >> 7) as u8];
    [&varint(number << 3 | 2), &varint(value.len() as u16), value].concat()
}

fn send(peer: &mut Peer, topic: &str, headers: &[(&str, &str)], property: &str, context: &str) -> Code {
    let system = [field(3, b"01ID"), field(18, context.as_bytes())].concat();
    let user = [field(1, b"traceparent"), field(2, property.as_bytes())].concat();
    let message =
        [field(1, &field(2, topic.as_bytes())), field(2, &user), field(3, &system), field(4, b"body")];
    let (request, stream) = (field(1, &message.concat()), peer.open_with("SendMessage", "peer", headers));
    peer.write(
        DATA,
        END_STREAM,
        stream,
        &[&[0], &(request.len() as u32).to_be_bytes()[..], &request].concat(),
    );
    peer.code(stream)
}

fn await_lines(path: &Path, count: usize) -> Vec<Value> {
    wait_for("the access log", || {
        let text = fs::read_to_string(path).ok().filter(|text| text.matches('\n').count() >= count)?;
        text.lines().map(|line| serde_json::from_str(line).ok()).collect()
    })
}

#[test]
fn requests_of_both_protocols_are_counted_and_logged_with_their_traces() {
    let mut stage = stage();
    let path = stage.broker.folder().join("access.log");
    let unusable = format!("--set=accessLogPath={}", path.join("log").display());
    let refusal = run_refused(rmq_shard().args([
        "proxy",
        "-n",
        &stage.broker.name_server_address().to_string(),
        &unusable,
    ]));
    assert!(refusal.contains("check accessLogPath"), "{refusal}");
    let running = proxy(&stage).set("accessLogPath", path.display()).set("proxyName", "edge").started();

    let mut peer = Peer::connect(running.grpc_address());
    let headers = [("traceparent", &*parent(1)), ("tracestate", "shop=\"1\"")];
    assert_eq!(send(&mut peer, "Normal", &headers, &parent(9), ""), Code::Ok);
    assert_eq!(send(&mut peer, "Normal", &[("traceparent", "00-bad")], &parent(2), ""), Code::Ok);
    assert_eq!(send(&mut peer, "Absent", &[], "none", &parent(3)), Code::TopicNotFound);
    assert_eq!(send(&mut peer, &"a\n".repeat(4000), &[], "none", ""), Code::IllegalTopic);
    let mut remoting = Connection::connect(&running.remoting_address().to_string(), PATIENCE).unwrap();
    remoting.send(&NewMessage::new("Normal", 0, b"body").property("traceparent", &parent(4))).unwrap();
    remoting.call(&Request::new(9999)).unwrap();

    let lines = await_lines(&path, 6);
    let shown =
        |line: &Value| json!(["protocol", "request", "response", "topic", "trace_id"].map(|key| &line[key]));
    assert_eq!(
        Vec::from_iter(lines.iter().map(shown)),
        [
            json!(["grpc", "send_message", "ok", "Normal", trace(1)]),
            json!(["grpc", "send_message", "ok", "Normal", trace(2)]),
            json!(["grpc", "send_message", "topic_not_found", "Absent", trace(3)]),
            json!(["grpc", "send_message", "illegal_topic", "a\n".repeat(128), null]),
            json!(["remoting", "send_message_v2", "success", "Normal", trace(4)]),
            json!(["remoting", "unknown", "request_code_not_supported", null, null]),
        ]
    );
    let first = ["span_id", "trace_flags", "trace_state", "client_id", "peer"].map(|key| &lines[0][key]);
    assert_eq!(first, [SPAN, "01", "shop=\"1\"", "peer", &peer.socket.local_addr().unwrap().to_string()]);

    // A consumer counts for as long as its stream is open, on a proxy and on a broker.
    for (grpc, http) in
        [(running.grpc_address(), running.http_address()), (stage.endpoint(), stage.broker.http_address())]
    {
        let mut peer = Peer::connect(grpc);
        let stream = peer.open_with(
            "Telemetry",
            "reader",
            &[("x-mq-language", "JAVA"), ("x-mq-client-version", "5.2.2")],
        );
        let group = Some(Resource { name: "Simple".into(), ..Resource::default() });
        let (client_type, subscription) =
            (Some(ClientType::PushConsumer as i32), Some(Subscription { group, ..Default::default() }));
        let (settings, mut bytes) =
            (Some(Settings { client_type, subscription, ..Settings::default() }), Vec::new());
        grpc::push(&mut bytes, &TelemetryCommand { unsubscribe: None, status: None, settings });
        peer.write(DATA, 0, stream, &bytes);
        assert_eq!(peer.code(stream), Code::Ok);
        let selector = "rocketmq_consumer_connections protocol_type=grpc language=java version=5.2.2 consumer_group=Simple consume_mode=push";
        Scrape::of(http).assert(&[(selector, 1)]);
        drop(peer);
        wait_until("the consumer to go", || Scrape::of(http).all(selector).is_empty());
    }
    Scrape::of(running.http_address()).assert(&[
        ("rocketmq_proxy_up node_type=proxy node_id=edge cluster=DefaultCluster proxy_mode=cluster", 1),
        ("rocketmq_rpc_latency_count protocol_type=grpc request_code=send_message response_code=ok", 2),
        ("rocketmq_rpc_latency_count protocol_type=remoting request_code=send_message_v2", 1),
        ("rmq_shard_access_log_lost_total", 0),
    ]);
    assert_eq!(["/healthz", "/readyz"].map(|path| get(running.http_address(), path).0), [200; 2]);

    // A file that is moved away is made again, and a stop leaves nothing unwritten.
    await_lines(&path, 7);
    fs::rename(&path, path.with_extension("old")).unwrap();
    remoting.call(&Request::new(9999)).unwrap();
    drop((remoting, peer, running));
    assert_eq!(fs::read_to_string(&path).unwrap().lines().count(), 1);

    stage.broker.kill();
    let lost = proxy(&stage).started();
    let (status, reason) = get(lost.http_address(), "/readyz");
    assert!(status == 503 && reason.contains("namesrvAddr"), "{status} {reason}");
    assert_eq!(get(lost.http_address(), "/healthz").0, 200);
}
