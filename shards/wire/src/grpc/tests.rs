use proptest::prelude::*;

use super::field::{Writer, fields, repeated};
use super::*;
use crate::message::Message;

#[test]
fn handles_and_transaction_ids_keep_their_released_form() {
    let text = "5 1700000000000 60000 999 0 broker a 3 7 36028797018963968";
    let handle = ReceiptHandle::decode(text).unwrap();
    let Lease { queue_id, offset, position, .. } = handle.lease;
    assert_eq!((handle.broker, queue_id, offset, position), ("broker a", 3, 7, 1 << 55));
    assert!(handle.lease.is_ordered());
    assert_eq!(handle.lease.hidden_until_ms(), 1_700_000_060_000);
    assert_eq!(handle.encode(), text);
    assert_eq!(ReceiptHandle::decode("5 1 2 0 0 3 7 9"), None);

    let lite = format!("%LMQ%$chat$room {text}");
    assert_eq!(
        ReceiptHandle::decode(&lite),
        Some(ReceiptHandle { light_queue: Some("%LMQ%$chat$room"), ..handle })
    );
    assert_eq!(ReceiptHandle::decode(&lite).unwrap().encode(), lite);

    let id = TransactionId { position: 9, offset: 2, broker: "a:b" };
    assert_eq!(id.encode(), "t1:9:2:a:b");
    assert_eq!(TransactionId::decode("t1:9:2:a:b"), Some(id));
    assert_eq!(TransactionId::decode("01ABCDEF"), None);
}

#[test]
fn a_nested_message_of_any_length_reads_back() {
    for length in [0, 127, 128, 16_383, 16_384, 70_000] {
        let (content, mut out) = (Vec::from_iter((0..length).map(|index| index as u8)), Vec::new());
        Writer(&mut out).nested(20, |inner| inner.0.extend_from_slice(&content));
        let (number, value) = fields(&out).next().unwrap().unwrap();
        assert_eq!((number, value.bytes()), (20, Ok(&content[..])));
    }
}

#[test]
fn a_delivered_record_shows_its_properties_as_fields() {
    let host = "10.0.0.1:80".parse().unwrap();
    let properties = "TAGS=a;KEYS=k1  k2;UNIQ_KEY=ID;__SHARDINGKEY=g;WAIT=true;colour=blue;"
        .replace('=', "\u{1}")
        .replace(';', "\u{2}");
    let message = Message {
        queue_id: 1,
        queue_offset: 2,
        position: 3,
        born_at_ms: i64::MAX,
        born_host: host,
        stored_at_ms: 2000,
        store_host: host,
        body: &[7; 300],
        topic: "t",
        properties: &properties,
        ..Message::default()
    };
    let (topic, mut out) = (&Resource { name: "t".into(), ..Resource::default() }, Vec::new());
    Delivered { topic, message, sha1: [0; 20], receipt_handle: "h", invisible_ms: None }
        .push(&mut out, &mut Vec::new());
    assert_eq!(out[..PREFIX_BYTES], [&[0], &(out.len() as u32 - 5).to_be_bytes()[..]].concat());

    let mut request = Vec::new();
    Writer(&mut request)
        .bytes(1, repeated(&out[PREFIX_BYTES..], 2).next().unwrap().unwrap().bytes().unwrap());
    let read = sent_messages(&request).next().unwrap().unwrap();
    assert_eq!((read.topic, read.tag, read.id, read.group, read.body), ("t", "a", "ID", "g", message.body));
    assert_eq!((read.kind, read.born_host), (MessageType::Fifo, "10.0.0.1"));
    assert_eq!(read.born_at.map(Time::millis), Some(253_402_300_799_999), "the end of the year 9999");
    assert_eq!(Vec::from_iter(read.keys()), [Ok("k1"), Ok("k2")]);
    assert_eq!(Vec::from_iter(read.user_properties()), [Ok(("colour", "blue"))]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(6), ..Default::default() })]

    #[test]
    fn any_bytes_are_read_or_refused(system in prop::collection::vec(prop_oneof![0..32u8, any::<u8>()], 0..40)) {
        let mut request = Vec::new();
        Writer(&mut request).nested(1, |message| {
            message.bytes(3, &system);
            message.0.extend_from_slice(&system);
        });
        for message in sent_messages(&request).chain(sent_messages(&system)).flatten() {
            prop_assert!(message.keys().count() + message.user_properties().count() <= 2 * system.len());
        }
    }
}
