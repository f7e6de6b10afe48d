//! A copy that holds nothing of its message but where to find it, so that erasing the message erases the copy.
//! It is as long as the whole copy would be, so whatever has made room for it has room for that.

use std::collections::HashSet;

use super::{Message, PROPERTIES_BYTES_MAX, property, sys_flag, sys_flags_among};
use crate::cursor::Cursor;

const BODY_FLAGS: i32 = sys_flag::COMPRESSED | sys_flag::CODEC_MASK;

/// Names the message that a hollow copy stands for. After a loss of power its position may be another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub position: u64,
    pub stored_at_ms: i64,
}

impl Origin {
    /// `None` for a message that is whole.
    pub fn of(copy: &Message) -> Option<Self> {
        let mut body = Cursor(Some(copy.body).filter(|_| copy.sys_flag & sys_flag::HOLLOW != 0)?);
        Some(Self { position: body.i64()? as u64, stored_at_ms: body.i64()? })
    }
}

/// What is stored in place of a copy's body and properties.
#[derive(Debug)]
pub struct Hollow {
    pub body: Vec<u8>,
    pub properties: String,
}

impl Hollow {
    /// Of `properties`, it keeps those that `original` lacks, and the two that find and filter a message.
    pub fn new(original: &Message, properties: &str) -> Self {
        let shared = HashSet::<_>::from_iter(property::pairs(original.properties));
        let mut own = String::new();
        for pair @ (name, value) in property::pairs(properties) {
            if !shared.contains(&pair)
                || matches!(name, property::UNIQ_KEY | property::TAGS | property::DELAY)
            {
                property::push(&mut own, name, value);
            }
        }
        let mut body = [original.position.to_be_bytes(), original.stored_at_ms.to_be_bytes()].concat();
        body.resize(body.len() + original.body.len() + original.properties.len(), 0);
        Self { body, properties: own }
    }

    /// For a copy of a message that has left already. It is never delivered.
    pub fn of_nothing() -> Self {
        Self { body: vec![0xFF; 16], properties: String::new() }
    }
}

/// Whether any of the records is hollow.
#[inline]
pub fn any(records: &[u8]) -> bool {
    sys_flags_among(records) & sys_flag::HOLLOW != 0
}

/// Appends the whole record that `copy` stands for.
pub fn fill(copy: &Message, original: &Message, out: &mut Vec<u8>) {
    let own = || property::pairs(copy.properties).filter(|&(name, _)| name != property::TRACE_ON);
    let names = HashSet::<_>::from_iter(own().map(|(name, _)| name));
    let mut properties = String::with_capacity(copy.properties.len() + original.properties.len());
    for (name, value) in
        own().chain(property::pairs(original.properties).filter(|(name, _)| !names.contains(name)))
    {
        if properties.len() + name.len() + value.len() + 2 <= PROPERTIES_BYTES_MAX {
            property::push(&mut properties, name, value);
        }
    }
    let sys_flag = copy.sys_flag & !(sys_flag::HOLLOW | BODY_FLAGS) | original.sys_flag & BODY_FLAGS;
    Message { sys_flag, body: original.body, properties: &properties, ..*copy }.encode(out);
}

#[test]
fn a_hollow_copy_is_filled_within_its_own_length() {
    let (host, wire) =
        ("10.0.0.1:80".parse().unwrap(), |text: &str| text.replace('=', "\u{1}").replace(';', "\u{2}"));
    let original = Message {
        queue_offset: 1,
        position: 2,
        sys_flag: 0x301,
        born_host: host,
        stored_at_ms: 3,
        store_host: host,
        body: b"secret",
        topic: "t",
        properties: &wire("TAGS=a;KEYS=secret;TRACE_ON=false;n=1"),
        ..Message::default()
    };
    let Hollow { body, properties } = &Hollow::new(&original, &wire("TAGS=a;KEYS=secret;TRACE_ON=true;n=2"));
    let copy = Message { sys_flag: sys_flag::HOLLOW, queue_offset: 9, body, properties, ..original };
    let (mut stored, mut filled) = (Vec::new(), Vec::new());
    original.encode(&mut stored);
    let start = stored.len();
    assert!(!any(&stored) && Origin::of(&original).is_none());
    copy.encode(&mut stored);
    assert!(any(&stored) && !String::from_utf8_lossy(&stored[start..]).contains("secret"));
    assert_eq!(Origin::of(&copy), Some(Origin { position: 2, stored_at_ms: 3 }));

    fill(&copy, &original, &mut filled);
    assert!(filled.len() <= stored.len() - start);
    let properties = &wire("TAGS=a;n=2;KEYS=secret;TRACE_ON=false;");
    assert_eq!(Message::decode(&mut &filled[..]), Some(Message { queue_offset: 9, properties, ..original }));
}
