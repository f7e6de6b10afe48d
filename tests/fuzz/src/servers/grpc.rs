//! Calls of the gRPC API. Each part is a method's name, a line break, and its message.

use std::time::Duration;

use rmq_wire::grpc::*;

use super::stage::on_stage;
use super::talk::{Line, PATIENCE};
use crate::input::{cut_at, join, parts, text};
use crate::parsers::protobuf::{Delivery, Message, Send, System, named};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const FRAME_BYTES_MAX: usize = 16 << 10;
/// For the calls that may wait for a message.
const GLANCE: Duration = Duration::from_millis(10);

pub fn play(input: &[u8]) -> bool {
    on_stage(|ports| converse(ports.grpc(), input))
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Says whether no call was refused. A call that names no handle gets the last that the server gave.
pub(super) fn converse(port: u16, input: &[u8]) -> bool {
    let (mut line, mut handle, mut is_accepted) = (Line::to(port), String::new(), true);
    let window = &(1_u32 << 30).to_be_bytes();
    let settings = frame(SETTINGS, 0, 0, &[&[0, 4], &window[..]].concat());
    line.write(
        &[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), settings, frame(WINDOW_UPDATE, 0, 0, window)]
            .concat(),
    );
    for (part, stream) in parts(input).take(8).zip((1..).step_by(2)) {
        let (method, message) = cut_at(part, b"\n");
        let method =
            &*text(&method[..method.len().min(31)]).replace(|it: char| !it.is_ascii_alphabetic(), "x");
        let path = &*format!("/apache.rocketmq.v2.MessagingService/{method}");
        let mut block = Vec::new();
        for (name, value) in [
            (":method", "POST"),
            (":scheme", "http"),
            (":authority", "localhost:1"),
            (":path", path),
            ("x-mq-client-id", "c"),
        ] {
            block.extend(
                [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat(),
            );
        }
        let mut message = [&with_handle(method, &handle), message].concat();
        message.truncate(FRAME_BYTES_MAX / 2 - PREFIX_BYTES);
        let data = [&[0], &(message.len() as u32).to_be_bytes()[..], &message].concat();
        line.write(
            &[frame(HEADERS, END_HEADERS, stream, &block), frame(DATA, END_STREAM, stream, &data)].concat(),
        );

        let may_wait = matches!(method, "ReceiveMessage" | "PullMessage" | "Telemetry");
        let Some(replies) = read_stream(&mut line, stream, may_wait) else { return false };
        let mut rest = &replies[..];
        while let Some(prefix) = rest.split_off(..PREFIX_BYTES) {
            let Some(reply) = rest.split_off(..u32::from_be_bytes(*prefix.last_chunk().unwrap()) as usize)
            else {
                break;
            };
            let status = StatusResponse::decode(reply).expect("a well-formed response").status;
            is_accepted &= status
                .as_ref()
                .is_none_or(|status| matches!(status.code(), Code::Ok | Code::MessageNotFound));
            if !is_accepted && std::env::var_os("FUZZ_TRACE").is_some() {
                eprintln!("{method}: {status:?}");
            }
            handle = handle_in(method, reply).unwrap_or(handle);
        }
        is_accepted &= may_wait || !replies.is_empty();
        if may_wait && replies.is_empty() {
            break;
        }
    }
    is_accepted
}

/// Its data. `None` if the server closes first.
fn read_stream(line: &mut Line, stream: u32, may_wait: bool) -> Option<Vec<u8>> {
    let mut data = Vec::new();
    loop {
        line.0.set_read_timeout(Some(if may_wait { GLANCE } else { PATIENCE })).unwrap();
        let is_silent = may_wait && line.0.peek(&mut [0]).is_err();
        line.0.set_read_timeout(Some(PATIENCE)).unwrap();
        if is_silent {
            return Some(data);
        }
        let head = line.read(9)?;
        let payload = line.read(u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize)?;
        match (head[3], head[5..] == stream.to_be_bytes()) {
            (DATA, true) => data.extend(payload),
            (HEADERS | RESET, true) if head[3] == RESET || head[4] & END_STREAM != 0 => return Some(data),
            _ => {}
        }
    }
}

fn handle_in(method: &str, reply: &[u8]) -> Option<String> {
    match method {
        "SendMessage" => SendMessageResponse::decode(reply)
            .unwrap()
            .entries
            .pop()
            .map(|it| it.transaction_id + &it.recall_handle),
        "ReceiveMessage" => Some(Delivery::decode(reply).unwrap().message?.system?.receipt_handle),
        "ChangeInvisibleDuration" => Some(TextResponse::decode(reply).unwrap().text),
        _ => None,
    }
}

fn with_handle(method: &str, handle: &str) -> Vec<u8> {
    let handle = handle.to_owned();
    match method {
        "EndTransaction" => {
            EndTransactionRequest { transaction_id: handle, ..Default::default() }.encode_to_vec()
        }
        "RecallMessage" => {
            RecallMessageRequest { recall_handle: handle, ..Default::default() }.encode_to_vec()
        }
        "ChangeInvisibleDuration" | "ForwardMessageToDeadLetterQueue" => {
            ForwardToDeadLettersRequest { receipt_handle: handle, ..Default::default() }.encode_to_vec()
        }
        "AckMessage" => {
            let entries = vec![AckMessageEntry { message_id: "ID".into(), receipt_handle: handle }];
            AckMessageRequest { entries, ..Default::default() }.encode_to_vec()
        }
        _ => Vec::new(),
    }
}

fn call(method: &str, message: impl Protobuf) -> Vec<u8> {
    [method.as_bytes(), b"\n", &message.encode_to_vec()].concat()
}

fn send(topic: &str, kind: MessageType, system: System, body: &[u8]) -> Vec<u8> {
    let system = System { id: "ID".into(), kind: kind as i32, born_at: Some(Time::from_millis(1)), ..system };
    let user_properties = vec![Resource { namespace: "name".into(), name: "1".into() }];
    let message = Message { topic: named(topic), user_properties, system: Some(system), body: body.into() };
    call("SendMessage", Send { messages: vec![message] })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (topic, group, time) = (|| named("mixed"), || named("g"), Some(Time::from_millis(20_000)));
    let broker = Broker { name: "b".into(), ..Default::default() };
    let queue = || Some(MessageQueue { topic: topic(), broker: Some(broker.clone()), ..Default::default() });
    let filter = || Some(FilterExpression { kind: FilterType::Sql as i32, expression: "name > 0".into() });
    let endpoints =
        || Some(Endpoints { scheme: 1, addresses: vec![Address { host: "127.0.0.1".into(), port: 1 }] });
    let plain = send(
        "mixed",
        MessageType::Normal,
        System { tag: "a".into(), keys: vec!["k".into()], ..Default::default() },
        b"body",
    );
    let receive = ReceiveMessageRequest {
        group: group(),
        queue: queue(),
        filter: filter(),
        batch_size: 4,
        invisible_duration: time,
        long_polling_timeout: time,
        ..Default::default()
    };
    let settle = |call| join([plain.clone(), self::call("ReceiveMessage", receive.clone()), call]);
    let subscription = Subscription {
        group: group(),
        entries: vec![SubscriptionEntry { topic: topic(), filter: filter() }],
        ..Default::default()
    };
    let settings = Settings {
        client_type: Some(ClientType::PushConsumer as i32),
        subscription: Some(subscription),
        request_timeout: time,
        ..Default::default()
    };
    let empty_gzip = b"\x1f\x8b\x08\x0c\0\0\0\0\0\xff\x01\0xname\0\x03\0\0\0\0\0\0\0\0\0";
    let offset = GroupOffsetRequest { group: group(), queue: queue(), offset: 1 };
    let seek = Some(OffsetOption { tail_count: Some(1), ..Default::default() });
    vec![
        call("QueryRoute", QueryRouteRequest { topic: topic(), endpoints: endpoints() }),
        call(
            "QueryAssignment",
            QueryAssignmentRequest { topic: topic(), group: group(), endpoints: endpoints() },
        ),
        call("Telemetry", TelemetryCommand { settings: Some(settings), ..Default::default() }),
        call("Heartbeat", HeartbeatRequest { group: None, client_type: ClientType::Producer as i32 }),
        call("NotifyClientTermination", NotifyClientTerminationRequest { group: group() }),
        send(
            "mixed",
            MessageType::Fifo,
            System { group: "key".into(), encoding: Encoding::Gzip as i32, ..Default::default() },
            empty_gzip,
        ),
        send("lite", MessageType::Lite, System { lite_topic: "room".into(), ..Default::default() }, b"body"),
        send("priority", MessageType::Priority, System { priority: Some(1), ..Default::default() }, b"body"),
        send(
            "mixed",
            MessageType::Delay,
            System { deliver_at: Some(Time::from_millis(1_700_000_000_000)), ..Default::default() },
            b"body",
        ),
        join([
            send(
                "mixed",
                MessageType::Transaction,
                System { recover_after: time, ..Default::default() },
                b"body",
            ),
            call(
                "EndTransaction",
                EndTransactionRequest {
                    topic: topic(),
                    message_id: "ID".into(),
                    resolution: 1,
                    source: 1,
                    ..Default::default()
                },
            ),
        ]),
        settle(call("AckMessage", AckMessageRequest { group: group(), topic: topic(), entries: Vec::new() })),
        settle(call(
            "ChangeInvisibleDuration",
            ChangeInvisibleDurationRequest {
                group: group(),
                topic: topic(),
                invisible_duration: time,
                ..Default::default()
            },
        )),
        settle(call(
            "ForwardMessageToDeadLetterQueue",
            ForwardToDeadLettersRequest { group: group(), topic: topic(), ..Default::default() },
        )),
        call(
            "PullMessage",
            PullMessageRequest {
                group: group(),
                queue: queue(),
                offset: 0,
                batch_size: 4,
                filter: filter(),
                long_polling_timeout: time,
            },
        ),
        join(["UpdateOffset", "GetOffset"].map(|method| call(method, offset.clone()))),
        call(
            "QueryOffset",
            QueryOffsetRequest { queue: queue(), policy: OffsetPolicy::Timestamp as i32, timestamp: time },
        ),
        call(
            "SyncLiteSubscription",
            SyncLiteSubscriptionRequest {
                action: 0,
                topic: named("lite"),
                group: named("l"),
                lite_topics: vec!["room".into()],
                offset: seek,
            },
        ),
    ]
}
