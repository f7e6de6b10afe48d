//! What POP does to the records of a read before it hands them out.

use super::{Message, PROPERTIES_BYTES_MAX, Stamp, property, size};

/// Keeps the records that `keep` wants, given each one's queue offset. Nothing moves until one is dropped.
pub fn retain(records: &mut Vec<u8>, mut keep: impl FnMut(u64) -> bool) {
    let (mut start, mut kept) = (0, 0);
    while let Some(record) = size(&records[start..]).and_then(|size| records[start..].get(..size))
        && let Some(stamp) = Stamp::read(record)
    {
        let end = start + record.len();
        if keep(stamp.queue_offset) {
            if kept < start {
                records.copy_within(start..end, kept);
            }
            kept += end - start;
        }
        start = end;
    }
    records.truncate(kept);
    // A reply is charged for its length.
    records.shrink_to_fit();
}

/// Copies records that are delivered again. For a queue offset, `history` gives the failures to add to the reconsume
/// count, and the time of the first delivery, which is left out if the properties have no room for it.
pub fn mark(mut records: &[u8], history: impl Fn(u64) -> Option<(u32, i64)>) -> Vec<u8> {
    let (mut out, mut properties) = (Vec::with_capacity(records.len() + 1024), String::new());
    while let Some(mut message) = Message::decode(&mut records) {
        if let Some((failures, first_popped_at_ms)) = history(message.queue_offset) {
            message.reconsume_times = message.reconsume_times.saturating_add_unsigned(failures);
            properties.replace_range(.., message.properties);
            if !properties.is_empty() && !properties.ends_with('\u{2}') {
                properties.push('\u{2}');
            }
            let time = first_popped_at_ms.to_string();
            property::push(&mut properties, property::FIRST_POP_TIME, &time);
            if properties.len() <= PROPERTIES_BYTES_MAX {
                message.properties = &properties;
            }
        }
        message.encode(&mut out);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    fn records(properties: &[&str]) -> Vec<u8> {
        let (mut out, host) = (Vec::new(), "10.0.0.1:80".parse().unwrap());
        for (queue_offset, properties) in (0..).zip(properties) {
            let message = Message {
                queue_offset,
                born_host: host,
                store_host: host,
                reconsume_times: 1,
                body: b"body",
                topic: "t",
                properties,
                ..Message::default()
            };
            message.encode(&mut out);
        }
        out
    }

    fn decode(mut records: &[u8]) -> Vec<Message<'_>> {
        std::iter::from_fn(|| Message::decode(&mut records)).collect()
    }

    #[test]
    fn only_wanted_records_are_kept() {
        let mut kept = records(&["a", "bb", "ccc", "dddd", "e"]);
        retain(&mut kept, |offset| [0, 2, 3].contains(&offset));
        assert_eq!(
            Vec::from_iter(decode(&kept).iter().map(|message| message.properties)),
            ["a", "ccc", "dddd"]
        );
    }

    #[test]
    fn a_redelivery_says_how_often_and_since_when_if_there_is_room() {
        let full = "x".repeat(PROPERTIES_BYTES_MAX);
        let marked = mark(&records(&["a\u{1}b", &full]), |offset| Some((2 + offset as u32, 77)));
        let [small, full] = decode(&marked)[..] else { panic!("two messages") };
        assert_eq!((small.reconsume_times, small.properties), (3, "a\u{1}b\u{2}1ST_POP_TIME\u{1}77\u{2}"));
        assert_eq!((full.reconsume_times, full.properties.len()), (4, PROPERTIES_BYTES_MAX));
    }
}
