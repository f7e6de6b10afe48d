//! The body of a batch send: messages that share a header, each with its own flag and properties.

use crate::cursor::Cursor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchItem<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: &'a [u8],
}

impl<'a> BatchItem<'a> {
    /// Takes the first item off `batch`. `None` at the end or at a malformed one.
    #[inline]
    pub fn decode(batch: &mut &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(batch);
        // RocketMQ ignores the size, magic and checksum that lead each item, so clients may get them wrong.
        cursor.bytes(12)?;
        let item = Self {
            flag: cursor.i32()?,
            body: cursor.bytes_after_i32()?,
            properties: cursor.bytes_after_i16()?,
        };
        *batch = cursor.0;
        Some(item)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&((22 + self.body.len() + self.properties.len()) as u32).to_be_bytes());
        out.extend_from_slice(&[0; 8]);
        out.extend_from_slice(&self.flag.to_be_bytes());
        out.extend_from_slice(&(self.body.len() as u32).to_be_bytes());
        out.extend_from_slice(self.body);
        out.extend_from_slice(&(self.properties.len() as u16).to_be_bytes());
        out.extend_from_slice(self.properties);
    }
}

#[test]
fn a_cut_item_is_malformed() {
    let item = BatchItem { flag: 7, body: b"body", properties: b"k\x01v\x02" };
    let mut bytes = Vec::new();
    item.encode(&mut bytes);
    assert_eq!(BatchItem::decode(&mut &bytes[..]), Some(item));
    assert!((0..bytes.len()).all(|cut| BatchItem::decode(&mut &bytes[..cut]).is_none()));
}
