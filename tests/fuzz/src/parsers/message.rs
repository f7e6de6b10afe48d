//! A message in the layout of a pull, whose size is set right, and all that is made of one.

use std::convert::Infallible;

use rmq_engine::mqtt::letter::Letter;
use rmq_engine::waits::delay::Delays;
use rmq_wire::grpc::{self, Delivered, Protobuf, Resource};
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::hollow::{self, Hollow};
use rmq_wire::message::{Message, Stamp, empty, inner, light, property, redelivery, sys_flag};

use super::protobuf::Delivery;
use crate::input::{message, properties};

pub fn play(input: &[u8]) -> bool {
    _ = (inner::count_all(input), hollow::any(input), Message::decode(&mut &*input));
    redelivery::retain(&mut input.to_vec(), |offset| offset % 2 == 0);
    let record = &[&(input.len() as u32).to_be_bytes(), input.get(4..).unwrap_or_default()].concat();
    let Some(message) = Message::decode(&mut &record[..]) else { return false };
    let Message { queue_offset, position, stored_at_ms, .. } = message;
    assert_eq!(Stamp::read(record), Some(Stamp { queue_offset, position, stored_at_ms }));
    let mut again = Vec::new();
    message.encode(&mut again);
    assert_eq!(only(&again), message);

    let pairs = message.properties.split('\u{2}').filter_map(|pair| pair.split_once('\u{1}'));
    assert!(property::pairs(message.properties).eq(pairs.filter(|it| !it.0.is_empty() && !it.1.is_empty())));
    let keys = message.properties.split(' ').map(str::as_bytes).filter(|key| !key.is_empty());
    assert!(property::keys(message.properties).filter(|key| !key.is_empty()).eq(keys));

    let Ok(()) = message.unpack(0, |one| {
        one.encode(&mut Vec::new());
        Ok::<_, Infallible>(())
    });
    assert_eq!(only(&light::label(record, "%LMQ%a", true)).body, message.body);
    assert_eq!(only(&redelivery::mark(record, |_| Some((3, 5)))).body, message.body);
    empty::compress_bodies(&mut again);
    assert!(!only(&again).body.is_empty());
    let Hollow { body, properties } = &Hollow::new(&message, message.properties);
    again.clear();
    hollow::fill(&Message { body, properties, ..message }, &message, &mut again);
    assert_eq!(only(&again).body, message.body);

    let delays = Delays {
        levels: Delays::parse_levels("1s 2h").unwrap(),
        timer_max: std::time::Duration::from_secs(99),
    };
    _ = (delays.wait_of(message.properties, false, 1_700_000_000_000), Letter::of(&message, "#"));
    check_delivery(message);
    true
}

fn only(mut record: &[u8]) -> Message<'_> {
    Message::decode(&mut record).filter(|_| record.is_empty()).expect("one whole record")
}

fn check_delivery(message: Message) {
    let (topic, mut out) = (&Resource::default(), Vec::new());
    let delivered =
        Delivered { topic, message, sha1: [0; 20], receipt_handle: "handle", invisible_ms: Some(1) };
    delivered.push(&mut out, &mut Vec::new());
    let read = Delivery::decode(&out[grpc::PREFIX_BYTES..]).unwrap().message.unwrap();
    let system = read.system.unwrap();
    assert_eq!((&*read.body, &*system.receipt_handle), (message.body, "handle"));
    assert_eq!(system.tag, message.property(property::TAGS).unwrap_or_default());
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (mut batch, long) = (Vec::new(), "t".repeat(130));
    for body in [&b"one"[..], b""] {
        BatchItem { flag: 1, body, properties: b"UNIQ_KEY\x01k" }.encode(&mut batch);
    }
    let [usual, light, counted] = [
        "TAGS=a;KEYS=k1 k2;UNIQ_KEY=ID;TIMER_DELAY_SEC=5;TIMER_OUT_MS=9;__SHARDINGKEY=g;RETRY_TOPIC=t;own=é;",
        "INNER_MULTI_DISPATCH=%LMQ%a,%LMQ%t%b%;qosLevel=1;mqttExpirySeconds=9;DELAY=2;_SYS_MSG_PRIORITY_=1",
        "INNER_NUM=2;CLUSTER=c;",
    ]
    .map(properties);
    let messages = [
        message("%DLQ%g", &usual, b"body"),
        Message { born_host: "[::1]:80".parse().unwrap(), ..message(&long, "", b"") },
        message("t", &light, b"body"),
        Message { sys_flag: sys_flag::INNER_BATCH_MASK, ..message("t", &counted, &batch) },
    ];
    Vec::from(messages.map(|message| {
        let mut record = Vec::new();
        message.encode(&mut record);
        record
    }))
}
