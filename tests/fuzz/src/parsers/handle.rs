//! One line of text, for every reader of handles, ids, credentials and small values.

use rmq_engine::catalog::{Retention, Sensitivities};
use rmq_engine::waits::delay::Delays;
use rmq_guard::access::{Authority, Credentials, Gate, Need, Settings, edit};
use rmq_guard::audit::Record;
use rmq_wire::grpc::{Lease, ReceiptHandle, TransactionId};
use rmq_wire::message::{position_in_offset_id, push_offset_id};
use rmq_wire::recall::{self, RecallHandle};

use crate::input::{address, text};

pub fn play(input: &[u8]) -> bool {
    let text = &*text(input);
    let own = RecallHandle {
        topic: "t".into(),
        broker_name: "b".into(),
        due_ms: 1,
        position: 2,
        unique_key: text.into(),
    };
    assert_eq!(RecallHandle::decode(&own.encode()), Some(own));
    let is_read = [
        ReceiptHandle::decode(text).map(|it| assert_eq!(ReceiptHandle::decode(&it.encode()), Some(it))),
        TransactionId::decode(text).map(|it| assert_eq!(TransactionId::decode(&it.encode()), Some(it))),
        RecallHandle::decode(text)
            .map(|it| assert_eq!(recall::broker_name(&it.encode()), Some(it.broker_name))),
        position_in_offset_id(text).map(drop),
        Need::parse(text).map(|it| assert_eq!(Need::parse(&it.to_string()), Some(it))),
        Record::decode(input).ok().map(|it| assert_eq!(Record::decode(&it.encode()).unwrap(), it)),
        Credentials::parse(text).map(drop),
        Delays::parse_levels(text).map(drop),
        Retention::parse(text).map(drop),
        Sensitivities::parse(text).map(drop),
        rmq_client::parse_addresses(text).ok().map(drop),
        rmq_controller::parse_peers(text).ok().map(drop),
        identify(input),
    ];
    is_read.contains(&Some(()))
}

fn keys() -> Credentials {
    Credentials::new("user", "secret")
}

/// As a gRPC call's `authorization`.
fn identify(header: &[u8]) -> Option<()> {
    thread_local!(static AUTHORITY: Authority = Authority::new(
        &Settings { authenticates: true, ..Settings::default() },
        [("User:user", edit::super_user(&keys()))].into_iter().collect(),
    ));
    AUTHORITY.with(|authority| {
        let gate = &Gate::new(address());
        assert!(authority.identify_grpc(gate, header, b"another time").is_err());
        authority.identify_grpc(gate, header, b"now").ok().map(drop)
    })
}

pub fn seeds() -> Vec<Vec<u8>> {
    let lease =
        Lease { popped_at_ms: 1_700_000_000_000, invisible_ms: 30_000, position: 4144, ..Lease::default() };
    let recall = RecallHandle {
        topic: "t".into(),
        broker_name: "b".into(),
        due_ms: 1,
        position: 2,
        unique_key: "k".into(),
    };
    let mut id = Vec::new();
    push_offset_id(&mut id, address(), 4144);
    let made = [
        ReceiptHandle { broker: "broker a", lease, light_queue: None }.encode(),
        ReceiptHandle { broker: "b", lease, light_queue: Some("%LMQ%$t$l") }.encode(),
        TransactionId { position: 4144, offset: 1, broker: "b" }.encode(),
        recall.encode(),
        keys().sign_grpc("now"),
    ];
    let written = [
        "Sub|Get Topic:orders",
        r#"{"v":1,"id":"a","kind":"send","address":"::1","count":2}"#,
        r#"{"accessKey":"a","secretKey":12}"#,
        "1s 5m 2h 1d",
        "90m",
        Sensitivities::DEFAULT,
        "127.0.0.1:9876;[::1]:1;localhost:2",
        "n0-127.0.0.1:1;n1-localhost:2",
    ];
    made.map(Vec::from).into_iter().chain(written.map(Vec::from)).chain([id]).collect()
}
