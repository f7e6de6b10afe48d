//! Topics as brokers describe them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::MappingInfo;
use super::lenient::java_enum;

pub const PERM_READ: u32 = 4;
pub const PERM_WRITE: u32 = 2;
/// The topic may serve as the template of an auto-created one.
pub const PERM_INHERIT: u32 = 1;

/// One topic, and the reply to GET_TOPIC_CONFIG (351).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfig {
    pub topic_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u32,
    pub topic_filter_type: TopicFilterType,
    pub topic_sys_flag: i32,
    pub order: bool,
    pub attributes: BTreeMap<String, String>,
}

impl TopicConfig {
    #[inline]
    pub fn is_compacted(&self) -> bool {
        self.attributes.get("cleanup.policy").is_some_and(|policy| policy == "COMPACTION")
    }

    /// A topic that can be read and written, with `queues` queues.
    pub fn new(name: impl Into<String>, queues: u32) -> Self {
        Self {
            topic_name: name.into(),
            read_queue_nums: queues,
            write_queue_nums: queues,
            perm: PERM_READ | PERM_WRITE,
            topic_filter_type: TopicFilterType::SingleTag,
            topic_sys_flag: 0,
            order: false,
            attributes: BTreeMap::new(),
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::new("", 16)
    }
}

java_enum! {
    TopicFilterType {
        #[default]
        SingleTag = "SINGLE_TAG",
        MultiTag = "MULTI_TAG",
    }
}

/// Names one state of a table. A name server takes in changed topics only when this differs from
/// the last one that it saw.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataVersion {
    pub state_version: i64,
    /// Milliseconds since 1970.
    pub timestamp: i64,
    /// The Go client reads this into 32 bits.
    pub counter: i64,
}

/// Every topic of a broker: the reply to GET_ALL_TOPIC_CONFIG (21).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfigSerializeWrapper {
    pub topic_config_table: BTreeMap<String, TopicConfig>,
    pub data_version: DataVersion,
    /// Only in a registration.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub topic_queue_mapping_info_map: BTreeMap<String, MappingInfo>,
}

/// The body of UPDATE_AND_CREATE_TOPIC_LIST (18).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TopicConfigList {
    pub topic_config_list: Vec<TopicConfig>,
}
