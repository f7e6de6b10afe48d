//! How `consume` and `store dump` show a message.

use std::borrow::Cow;
use std::collections::BTreeMap;

use clap::ValueEnum;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use rmq_wire::message::{Message, property, sys_flag};
use serde_json::Value;

use super::terminal::{printable, steers_terminal};

const INFLATED_BYTES_MAX: usize = 64 << 20;
const CODEC_ZLIB: i32 = 0x300;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// The body on one line, with control characters and invalid UTF-8 spelled out
    Text,
    /// One JSON object a line, with the message's place, time and properties
    Json,
    /// The body's exact bytes and a newline
    Raw,
}

impl Format {
    pub fn line(self, message: &Message, broker_name: &str) -> Vec<u8> {
        let body = body(message);
        let mut line = match self {
            Self::Text => printable(&body).into_bytes(),
            Self::Json => safe_json(&whole(message, broker_name, &body)).into_bytes(),
            Self::Raw => body.into_owned(),
        };
        line.push(b'\n');
        line
    }
}

/// The body as its producer's application gave it or, failing that, as stored.
pub fn body<'a>(message: &Message<'a>) -> Cow<'a, [u8]> {
    if message.sys_flag & sys_flag::COMPRESSED == 0 {
        return message.body.into();
    }
    let problem = match message.sys_flag & sys_flag::CODEC_MASK {
        0 | CODEC_ZLIB => match decompress_to_vec_zlib_with_limit(message.body, INFLATED_BYTES_MAX) {
            Ok(inflated) => return inflated.into(),
            Err(_) => "it is not zlib data of at most 64 MiB",
        },
        _ => "only zlib is inflated, not LZ4 or zstd",
    };
    tracing::warn!(
        "queue {} offset {} is shown compressed: {problem}",
        message.queue_id,
        message.queue_offset
    );
    message.body.into()
}

/// All but the body.
pub fn describe(message: &Message) -> Value {
    serde_json::json!({
        "topic": message.topic,
        "queue": message.queue_id,
        "offset": message.queue_offset,
        "storedAtMs": message.stored_at_ms,
        "id": message.property(property::UNIQ_KEY),
        "tag": message.property(property::TAGS),
        "keys": message.property(property::KEYS).unwrap_or_default().split_whitespace().collect::<Vec<_>>(),
        "properties": property::pairs(message.properties).collect::<BTreeMap<_, _>>(),
    })
}

pub fn whole(message: &Message, broker_name: &str, body: &[u8]) -> Value {
    let mut object = describe(message);
    object["broker"] = broker_name.into();
    match str::from_utf8(body) {
        Ok(text) => object["body"] = text.into(),
        Err(_) => {
            object["bodyHex"] = body.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into()
        }
    }
    object
}

/// JSON itself escapes only the controls below U+0020.
pub fn safe_json(object: &Value) -> String {
    let mut text = String::new();
    for character in object.to_string().chars() {
        if steers_terminal(character) {
            text.push_str(&format!("\\u{:04x}", u32::from(character)));
        } else {
            text.push(character);
        }
    }
    text
}
