//! Bodies with a map whose keys are queues. fastjson writes those keys as objects, which is not JSON.

use rmq_wire::body::{self, MessageQueue};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Result;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Body<T> {
    #[serde(default = "Table::empty")]
    offset_table: Table<T>,
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields)]
enum Table<T> {
    Pairs(Vec<(MessageQueue, T)>),
    Empty {},
}

impl<T> Table<T> {
    fn empty() -> Self {
        Self::Empty {}
    }
}

/// The entries of the body's `offsetTable`, sorted by queue.
pub(crate) fn offset_table<T: DeserializeOwned>(bytes: &[u8]) -> Result<Vec<(MessageQueue, T)>> {
    let Table::Pairs(mut pairs) = body::decode::<Body<T>>(&with_pairs(bytes))?.offset_table else {
        return Ok(Vec::new());
    };
    pairs.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(pairs)
}

/// Turns `{{..}:a,{..}:b}` into `[[{..},a],[{..},b]]`.
fn with_pairs(input: &[u8]) -> Vec<u8> {
    let (mut output, mut is_text, mut is_escaped) = (Vec::with_capacity(input.len()), false, false);
    // For each open bracket, whether it is such a map's.
    let mut open = Vec::new();
    for (index, &byte) in input.iter().enumerate() {
        let in_map = open.last() == Some(&true);
        let mut replacement = std::slice::from_ref(&byte);
        match byte {
            _ if is_escaped => is_escaped = false,
            b'"' => is_text = !is_text,
            _ if is_text => is_escaped = byte == b'\\',
            b'{' if input[index + 1..].trim_ascii_start().starts_with(b"{") => {
                open.push(true);
                replacement = b"[[";
            }
            b'{' | b'[' => open.push(false),
            b'}' | b']' => replacement = if open.pop() == Some(true) { b"]]" } else { replacement },
            b':' if in_map => replacement = b",",
            b',' if in_map => replacement = b"],[",
            _ => {}
        }
        output.extend_from_slice(replacement);
    }
    output
}

#[test]
fn keys_may_be_objects_and_texts_may_hold_brackets() {
    let table = |text: &str| offset_table::<u64>(text.as_bytes());
    let found = table(
        r#"{"offsetTable":{ {"queueId":1,"topic":"t"}:7, {"queueId":0,"topic":"\"{{:,"}:8},"tps":0.0}"#,
    );
    let found = Vec::from_iter(found.unwrap().into_iter().map(|(queue, offset)| (queue.topic, offset)));
    assert_eq!(found, [("\"{{:,".to_owned(), 8), ("t".to_owned(), 7)]);
    assert!(table(r#"{"offsetTable":{}}"#).unwrap().is_empty() && table("{}").unwrap().is_empty());
    assert!(table(r#"{"offsetTable":{"t":1}}"#).is_err() && table(r#"{"offsetTable":{{"#).is_err());
}
