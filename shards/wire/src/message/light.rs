//! What RocketMQ's Remoting clients expect of the records that they read from a light queue.

use std::fmt::Write;

use super::property::{self, INNER_MULTI_DISPATCH, INNER_MULTI_QUEUE_OFFSET};
use super::{Message, PROPERTIES_BYTES_MAX};

/// Copies records that were read from the light queue `name`, each with its offset there in a list that runs
/// beside the names. Those of the other queues are not known, and are -1.
///
/// Java acknowledges a message that is delivered again by its record's topic and queue. So with `is_leased` those are the light queue's.
pub fn label(mut records: &[u8], name: &str, is_leased: bool) -> Vec<u8> {
    let mut out = Vec::with_capacity(records.len() + 1024);
    while let Some(message) = Message::decode(&mut records) {
        let with_names = |names: &str| {
            let mut offsets = String::new();
            for other in names.split(',') {
                let offset = if other == name { message.queue_offset as i64 } else { -1 };
                let _ = write!(offsets, ",{offset}");
            }
            let lists = [(INNER_MULTI_DISPATCH, names), (INNER_MULTI_QUEUE_OFFSET, &offsets[1..])];
            Some(property::edited(message.properties, &[], &lists))
                .filter(|properties| properties.len() <= PROPERTIES_BYTES_MAX)
        };
        let names = message.property(INNER_MULTI_DISPATCH).filter(|all| all.split(',').any(|it| it == name));
        let properties = (names.and_then(with_names).or_else(|| with_names(name)))
            .unwrap_or_else(|| property::edited(message.properties, &[INNER_MULTI_DISPATCH], &[]));
        let (topic, queue_id) = if is_leased { (name, 0) } else { (message.topic, message.queue_id) };
        Message { topic, queue_id, properties: &properties, ..message }.encode(&mut out);
    }
    out
}

#[test]
fn a_reader_finds_its_offset_beside_its_name_however_full_the_properties_are() {
    let labelled = |properties: &str, name, is_leased| {
        let (mut record, host) = (Vec::new(), "10.0.0.1:80".parse().unwrap());
        let message = Message {
            queue_id: 3,
            queue_offset: 17,
            born_host: host,
            store_host: host,
            body: b"body",
            topic: "parent",
            properties,
            ..Message::default()
        };
        message.encode(&mut record);
        let record = label(&record, name, is_leased);
        let message = Message::decode(&mut &*record).unwrap();
        let list = |name| message.property(name).unwrap_or("none");
        let (names, offsets) = (list(INNER_MULTI_DISPATCH), list(INNER_MULTI_QUEUE_OFFSET));
        format!("{} {} {names} {offsets}", message.topic, message.queue_id)
    };
    let both = "INNER_MULTI_DISPATCH\u{1}%LMQ%a,%LMQ%b\u{2}";
    assert_eq!(labelled(both, "%LMQ%b", false), "parent 3 %LMQ%a,%LMQ%b -1,17");
    assert_eq!(labelled(both, "%LMQ%+", true), "%LMQ%+ 0 %LMQ%+ 17");
    let leaving = |room: usize| {
        format!("{both}k\u{1}{}\u{2}", "v".repeat(PROPERTIES_BYTES_MAX - both.len() - 3 - room))
    };
    assert_eq!(labelled(&leaving(25), "%LMQ%b", false), "parent 3 %LMQ%b 17");
    assert_eq!(labelled(&leaving(0), "%LMQ%b", true), "%LMQ%b 0 none none");
}
