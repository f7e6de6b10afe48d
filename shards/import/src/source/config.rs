//! What RocketMQ keeps beside its log: topics, groups, and how far each reader has got.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use rmq_wire::body::{self, MappingDetail, MessageRequestMode, SubscriptionGroupConfig, TopicConfig};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Source, unsupported};
use crate::{Findings, ImportError, Result, unreadable};

const FILE_BYTES_MAX: u64 = 1 << 30;
/// After a crash, RocketMQ rebuilds its queues from this long before its checkpoint.
const REBUILD_MARGIN_MS: i64 = 3000;

type Table<T> = BTreeMap<String, T>;

pub(crate) struct Config {
    pub topics: Table<TopicConfig>,
    pub mappings: Table<MappingDetail>,
    pub groups: Table<SubscriptionGroupConfig>,
    /// By `topic@group`, and then by queue.
    pub offsets: Table<BTreeMap<i32, i64>>,
    /// By topic, and then by group.
    pub modes: Table<Table<Mode>>,
    /// The next message of each delay level's queue.
    pub level_offsets: BTreeMap<i32, i64>,
    /// Of the timers before the offset, those due before the time have had their turn.
    pub timers_filed_before: u64,
    pub timers_fired_before_ms: i64,
    /// A crash may have taken the queues' entries for messages stored from then on.
    pub unlisted_from_ms: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Mode {
    pub mode: MessageRequestMode,
    pub pop_share_queue_num: i32,
}

/// The members of all the JSON files, of which each has one or two.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Tables<Offsets: Default = Table<BTreeMap<i32, i64>>> {
    topic_config_table: Table<TopicConfig>,
    subscription_group_table: Table<SubscriptionGroupConfig>,
    forbidden_table: Table<Table<i64>>,
    offset_table: Offsets,
    message_request_mode_map: Table<Table<Mode>>,
    topic_queue_mapping_info_map: Table<MappingDetail>,
    pub table: Table<IgnoredAny>,
}

impl Config {
    pub fn read(source: &Source, findings: &mut Findings) -> Result<Self> {
        let folder = source.root.join("config");
        let mut tables = |name| read_json::<Tables>(&folder.join(name), findings);
        let topics = match tables("topics.json")? {
            Some(tables) => tables.topic_config_table,
            None if unsupported::config_in_rocksdb(source).is_some() => {
                return Err(ImportError::ConfigInRocksDb(source.root.clone()));
            }
            None => return Err(ImportError::NoStore(source.root.clone())),
        };
        let groups = tables("subscriptionGroup.json")?.unwrap_or_default();
        let offsets = tables("consumerOffset.json")?;
        let modes = tables("messageRequestMode.json")?.unwrap_or_default().message_request_mode_map;
        let mappings = tables("topicQueueMapping.json")?.unwrap_or_default().topic_queue_mapping_info_map;
        let levels: Option<Tables<BTreeMap<i32, i64>>> =
            read_json(&folder.join("delayOffset.json"), findings)?;

        if offsets.is_none() {
            findings.loss("config/consumerOffset.json is missing, so no group has its offsets".into());
        }
        for (group, topics) in &groups.forbidden_table {
            for topic in topics.iter().filter(|&(_, &bits)| bits != 0).map(|(topic, _)| topic) {
                findings.note(format!(
                    "the group {group} is no longer barred from {topic}; deny it with `rmq-shard acl`"
                ));
            }
        }
        if source.has_crashed() {
            findings.note(
                "RocketMQ did not stop cleanly, so its consumer offsets may be some seconds old: what was consumed or \
                 acknowledged in that time comes again, as it would there"
                    .into(),
            );
        }
        unsupported::name_all(source, findings)?;

        let [fired_before_ms, _, filed_before] = read_numbers(&folder.join("timercheck"))?;
        let [_, listed_to_ms] = read_numbers(&source.root.join("checkpoint"))?;
        Ok(Self {
            topics,
            mappings,
            groups: groups.subscription_group_table,
            offsets: offsets.unwrap_or_default().offset_table,
            modes,
            level_offsets: levels.unwrap_or_default().offset_table,
            timers_filed_before: filed_before.max(0) as u64,
            timers_fired_before_ms: fired_before_ms,
            unlisted_from_ms: source.has_crashed().then_some(listed_to_ms.saturating_sub(REBUILD_MARGIN_MS)),
        })
    }

    pub fn offset(&self, topic: &str, group: &str, queue_id: i32) -> Option<u64> {
        (*self.offsets.get(&format!("{topic}@{group}"))?.get(&queue_id)?).try_into().ok()
    }
}

/// As in RocketMQ, the copy before the last stands in for a file that a crash has taken or torn.
pub(super) fn read_json<T: DeserializeOwned>(path: &Path, findings: &mut Findings) -> Result<Option<T>> {
    let newest = match parse(path) {
        Err(error @ ImportError::Unreadable { .. }) => Err(error),
        Ok(None) => Ok(None),
        read => return read,
    };
    let Some(older) = parse(&path.with_extension("json.bak"))? else { return newest };
    findings.note(format!("{} is missing or damaged, so its older copy (.bak) is used", path.display()));
    Ok(Some(older))
}

fn parse<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = read_start(path, FILE_BYTES_MAX)?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    if text.is_empty() {
        return Ok(None);
    }
    let what = |error| match error {
        body::BodyError::Json(error) => format!("it is not the JSON that RocketMQ writes ({error})"),
        body::BodyError::TooDense => "it is not the JSON that RocketMQ writes".into(),
    };
    body::decode(text)
        .map(Some)
        .map_err(|error| ImportError::Unreadable { path: path.into(), what: what(error) })
}

/// The first numbers of a checkpoint; zeros if there is none.
fn read_numbers<const N: usize>(path: &Path) -> Result<[i64; N]> {
    let bytes = read_start(path, 8 * N as u64)?;
    Ok(std::array::from_fn(|index| {
        bytes.as_chunks().0.get(index).map_or(0, |number| i64::from_be_bytes(*number))
    }))
}

/// Nothing if there is no such file. Opening a pipe would wait for ever.
fn read_start(path: &Path, bytes_max: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path.try_exists().map_err(unreadable(path))? && path.is_file() {
        File::open(path)
            .and_then(|file| file.take(bytes_max).read_to_end(&mut bytes))
            .map_err(unreadable(path))?;
    }
    Ok(bytes)
}
