//! An inner batch: one record whose body is a [batch](super::batch), and which takes an offset for each message in it.
//!
//! The messages also take consecutive positions, from the record's own, so each has an offset id that finds it.

use super::batch::BatchItem;
use super::{Message, PROPERTIES_BYTES_MAX, property, size, sys_flag, sys_flag_of};

/// How many messages the record holds.
pub const INNER_NUM: &str = "INNER_NUM";
/// Of a record that rmq-shard makes.
pub const COUNT_MAX: u32 = 1024;
/// An item with nothing but a unique key of one byte, which each needs.
pub const ITEM_BYTES_MIN: usize = 22 + property::UNIQ_KEY.len() + 2;

impl<'a> Message<'a> {
    #[inline]
    pub fn is_batch(&self) -> bool {
        self.sys_flag & sys_flag::INNER_BATCH != 0
    }

    /// How many offsets the record takes. It is 0 only for a batch that does not say.
    #[inline]
    pub fn count(&self) -> u32 {
        match self.is_batch() {
            true => self.property(INNER_NUM).and_then(|text| text.parse().ok()).unwrap_or(0),
            false => 1,
        }
    }

    /// Shows `visit` the record's messages from the offset `from` on, each as if it had been stored alone.
    /// A record that is no batch is its own one message, whatever `from` is.
    pub fn unpack<E>(&self, from: u64, mut visit: impl FnMut(&Message) -> Result<(), E>) -> Result<(), E> {
        use property::{CLUSTER, MSG_REGION, TRACE_ON};
        if !self.is_batch() {
            return visit(self);
        }
        let (mut shared, mut properties, mut rest) = (String::new(), String::new(), self.body);
        property::pairs(self.properties)
            .filter(|(name, _)| matches!(*name, MSG_REGION | TRACE_ON | CLUSTER))
            .for_each(|(name, value)| property::push(&mut shared, name, value));
        let items = (0..).zip(std::iter::from_fn(|| BatchItem::decode(&mut rest)));
        for (index, item) in items.skip(from.saturating_sub(self.queue_offset) as usize) {
            properties.replace_range(.., str::from_utf8(item.properties).unwrap_or_default());
            if properties.len() + 1 + shared.len() <= PROPERTIES_BYTES_MAX {
                properties.extend(properties.ends_with(|last| last != '\u{2}').then_some('\u{2}'));
                properties.push_str(&shared);
            }
            visit(&Message {
                flag: item.flag,
                queue_offset: self.queue_offset + index,
                position: self.position + index,
                sys_flag: self.sys_flag & !sys_flag::INNER_BATCH_MASK,
                body: item.body,
                properties: &properties,
                ..*self
            })?;
        }
        Ok(())
    }

    /// The record's message at `offset`, in the layout of a pull.
    pub fn unpack_one(&self, offset: u64) -> Option<Vec<u8>> {
        let encode = |message: &Message| {
            let mut record = Vec::new();
            message.encode(&mut record);
            Err(record)
        };
        self.unpack(offset, encode).err()
    }
}

/// How many messages the records hold, end to end as in the body of a pull.
#[inline]
pub fn count_all(mut records: &[u8]) -> usize {
    let count = |mut record: &[u8]| match sys_flag_of(record) {
        Some(flags) if flags & sys_flag::INNER_BATCH != 0 => {
            Message::decode(&mut record).map_or(1, |batch| batch.count() as usize)
        }
        _ => 1,
    };
    std::iter::from_fn(|| records.split_off(..size(records).filter(|&size| size > 0)?)).map(count).sum()
}

#[test]
fn a_batch_unpacks_into_messages_with_their_own_offsets_and_positions() {
    let (host, mut body) = ("10.0.0.1:80".parse().unwrap(), Vec::new());
    for (flag, properties) in [(1, "a\u{1}1\u{2}"), (2, "b\u{1}2"), (3, "")] {
        BatchItem { flag, body: b"body", properties: properties.as_bytes() }.encode(&mut body);
    }
    let batch = Message {
        queue_offset: 10,
        position: 500,
        sys_flag: sys_flag::INNER_BATCH_MASK,
        born_at_ms: 1,
        born_host: host,
        stored_at_ms: 2,
        store_host: host,
        body: &body,
        topic: "t",
        properties: "INNER_NUM\u{1}3\u{2}UNIQ_KEY\u{1}whole\u{2}CLUSTER\u{1}c\u{2}",
        ..Message::default()
    };
    let (mut records, properties) = (batch.unpack_one(11).unwrap(), "b\u{1}2\u{2}CLUSTER\u{1}c\u{2}");
    let second =
        Message { flag: 2, queue_offset: 11, position: 501, sys_flag: 0, body: b"body", properties, ..batch };
    assert_eq!(Message::decode(&mut &records[..]), Some(second));
    assert_eq!(batch.unpack_one(13), None);
    batch.encode(&mut records);
    assert_eq!(count_all(&records), 4);
}
