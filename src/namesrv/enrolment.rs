//! Reads REGISTER_BROKER (103), plain or compressed.

use std::collections::BTreeMap;
use std::time::Duration;

use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use rmq_wire::body::{self, DataVersion, MappingInfo};
use rmq_wire::frame::Frame;
use serde::Deserialize;

use crate::service::Refusal;

pub const ZONE_FIELD: &str = "__ZONE_NAME";
/// For topics, which may be a retry topic's prefix and two names, and for every other name or address.
const NAME_BYTES_MAX: usize = 512;
const INFLATED_BYTES_MAX: usize = 64 << 20;
const ZLIB_START: u8 = 0x78;
const INACTIVE_AFTER_MS: u64 = 120_000;

/// What a broker says of itself.
#[derive(Clone, Debug, Default)]
pub struct Enrolment {
    pub cluster: String,
    pub broker_name: String,
    pub id: i64,
    pub address: String,
    pub ha_address: String,
    pub zone: String,
    /// `None` from RocketMQ 4, whose slaves never stand for their group.
    pub acting_master: Option<bool>,
    pub inactive_after: Duration,
    pub topics: Topics,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Topics {
    pub data_version: DataVersion,
    #[serde(rename = "topicConfigTable")]
    pub queues: BTreeMap<String, Queues>,
    #[serde(rename = "topicQueueMappingInfoMap")]
    pub mappings: BTreeMap<String, MappingInfo>,
}

/// The part of a topic's configuration that a route shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Queues {
    pub perm: u32,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub topic_sys_flag: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Body {
    topic_config_serialize_wrapper: Topics,
}

impl Enrolment {
    pub fn read(request: &Frame) -> Result<Self, Refusal> {
        let checksum = request.number_or("bodyCrc32", 0i64)?;
        if checksum != 0 && checksum != i64::from(crc32fast::hash(&request.body) & 0x7FFF_FFFF) {
            return Err(Refusal::error("the body does not match bodyCrc32"));
        }
        // RocketMQ 5's brokers say `compressed=false` even when they compress, so the body decides.
        let topics = match request.body.first() {
            None => Topics::default(),
            Some(&ZLIB_START) => inflate(&request.body)?,
            _ => body::decode::<Body>(&request.body)?.topic_config_serialize_wrapper,
        };
        let mapping_names =
            topics.mappings.iter().flat_map(|(key, it)| [key, &it.bname, &it.scope, &it.topic]);
        for name in topics.queues.keys().chain(mapping_names) {
            checked("a topic's name", name)?;
        }
        let name = |field| checked(field, request.required(field)?).map(str::to_owned);
        let optional = |field| checked(field, request.field(field).unwrap_or_default()).map(str::to_owned);
        Ok(Self {
            cluster: name("clusterName")?,
            broker_name: name("brokerName")?,
            id: request.number::<u32>("brokerId")?.into(),
            address: name("brokerAddr")?,
            ha_address: optional("haServerAddr")?,
            zone: optional(ZONE_FIELD)?,
            acting_master: request.boolean("enableActingMaster"),
            inactive_after: Duration::from_millis(
                request.number_or("heartbeatTimeoutMillis", INACTIVE_AFTER_MS)?,
            ),
            topics,
        })
    }
}

/// A name that may be kept, and written in a log.
pub fn checked<'a>(what: &str, name: &'a str) -> Result<&'a str, Refusal> {
    if name.len() > NAME_BYTES_MAX || name.contains(char::is_control) {
        return Err(Refusal::error(format!(
            "{what} has over {NAME_BYTES_MAX} bytes, or a control character"
        )));
    }
    Ok(name)
}

fn inflate(compressed: &[u8]) -> Result<Topics, Refusal> {
    let bytes = decompress_to_vec_zlib_with_limit(compressed, INFLATED_BYTES_MAX)
        .map_err(|_| Refusal::error("the compressed body is damaged, or holds more than 64 MiB"))?;
    read_parts(&mut Parts(&bytes)).ok_or_else(|| Refusal::error("the compressed body is not a registration"))
}

/// The version, the counted topics, the filter servers and, since RocketMQ 5, the counted mappings.
fn read_parts(parts: &mut Parts) -> Option<Topics> {
    let mut topics = Topics { data_version: body::decode(parts.part()?).ok()?, ..Topics::default() };
    for _ in 0..parts.count()? {
        let mut words = str::from_utf8(parts.part()?).ok()?.split(' ');
        let name = words.next()?.to_owned();
        let mut number = || words.next()?.parse().ok();
        let (read_queue_nums, write_queue_nums, perm) = (number()?, number()?, number()?);
        topics.queues.insert(name, Queues { perm, read_queue_nums, write_queue_nums, topic_sys_flag: 0 });
        if topics.queues.len() > super::table::ROUTES_MAX {
            return None;
        }
    }
    parts.part()?;
    for _ in 0..parts.count().unwrap_or(0) {
        let mapping: MappingInfo = body::decode(parts.part()?).ok()?;
        topics.mappings.insert(mapping.topic.clone(), mapping);
        if topics.mappings.len() > topics.queues.len() {
            return None;
        }
    }
    Some(topics)
}

struct Parts<'a>(&'a [u8]);

impl<'a> Parts<'a> {
    fn count(&mut self) -> Option<usize> {
        Some(u32::from_be_bytes(*self.0.split_off(..4)?.first_chunk()?) as usize)
    }

    fn part(&mut self) -> Option<&'a [u8]> {
        let length = self.count()?;
        self.0.split_off(..length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(out: &mut Vec<u8>, part: &str) {
        out.extend((part.len() as u32).to_be_bytes());
        out.extend(part.as_bytes());
    }

    fn packed() -> Vec<u8> {
        let mut bytes = Vec::new();
        counted(&mut bytes, r#"{"counter":3,"stateVersion":2,"timestamp":1}"#);
        bytes.extend(1u32.to_be_bytes());
        counted(&mut bytes, r#"orders 4 2 6 SINGLE_TAG {"a":"b c"}"#);
        counted(&mut bytes, "[]");
        bytes.extend(1u32.to_be_bytes());
        counted(&mut bytes, r#"{"bname":"a","currIdMap":{0:1},"topic":"orders"}"#);
        bytes
    }

    #[test]
    fn a_compressed_body_gives_its_topics_and_mappings() {
        let topics = inflate(&miniz_oxide::deflate::compress_to_vec_zlib(&packed(), 6)).unwrap();
        assert_eq!(topics.data_version, DataVersion { counter: 3, state_version: 2, timestamp: 1 });
        let queues = Queues { perm: 6, read_queue_nums: 4, write_queue_nums: 2, topic_sys_flag: 0 };
        assert_eq!(topics.queues["orders"], queues);
        assert_eq!(topics.mappings["orders"].curr_id_map, [(0, 1)].into());
    }

    #[test]
    fn a_damaged_body_never_yields_more_than_it_holds() {
        let mut random = fastrand::Rng::with_seed(103);
        for _ in 0..5000 {
            let mut bytes = packed();
            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
            bytes.truncate(random.usize(place..=bytes.len()));
            assert!(read_parts(&mut Parts(&bytes)).is_none_or(|topics| topics.queues.len() <= 1));
        }
        assert!(inflate(b"not zlib").unwrap_err().remark.contains("damaged"));
    }
}
