//! A batch as Java 5 sends it, which a batch queue stores as one record.

use rmq_client::{Connection, NewMessage};
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::property::UNIQ_KEY;

/// The bodies `b-0`, `b-1` and so on, to queue 0. Their unique keys are `ID-0` and so on.
pub fn send_whole_batch(connection: &mut Connection, topic: &str, count: usize) {
    let mut items = Vec::new();
    for number in 0..count {
        let (body, properties) = (format!("b-{number}"), format!("{UNIQ_KEY}\u{1}ID-{number}"));
        BatchItem { flag: 0, body: body.as_bytes(), properties: properties.as_bytes() }.encode(&mut items);
    }
    let request = NewMessage::new(topic, 0, &items).property(UNIQ_KEY, "BATCH").request().field("m", "true");
    assert_eq!(connection.call_ok(&request).unwrap().field("batchUniqId"), Some("BATCH"));
}
