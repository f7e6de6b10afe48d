//! Turns RocketMQ's topics and groups into a catalog.

use std::collections::BTreeMap;

use rmq_broker::import::{Place, amend};
use rmq_engine::catalog::{BuiltInTopic, Catalog, CatalogError};
use rmq_engine::pop::assignment::RequestMode;
use rmq_store::QueueKey;
use rmq_wire::body::{PERM_INHERIT, PERM_READ, PERM_WRITE, SubscriptionGroupConfig, TopicConfig};

use crate::Findings;
use crate::source::config::Config;
use crate::survey::queues::Queues;
use crate::survey::topics::SYSTEM_GROUP_PREFIX;

type Outcome = Result<(), CatalogError>;

/// Before [`add_topics`], since an ordinary topic cannot become static. Other brokers know this one by its name.
pub(crate) fn add_mappings(
    catalog: &mut Catalog,
    config: &Config,
    broker_name: &str,
    findings: &mut Findings,
) {
    for (name, detail) in &config.mappings {
        let added = match config.topics.get(name) {
            None => Err("it has no settings".into()),
            Some(_) if detail.bname != broker_name => Err(format!("set brokerName={}", detail.bname)),
            Some(own) => {
                let own = TopicConfig::new(name, own.read_queue_nums.min(own.write_queue_nums));
                amend(catalog, |catalog| catalog.put_static_topic(own, detail.clone(), false))
                    .map_err(|it| it.to_string())
            }
        };
        if let Err(cause) = added {
            findings.loss(format!(
                "{name} is a static topic, and becomes an ordinary one with its physical queues' offsets: {cause}"
            ));
        }
    }
}

pub(crate) fn add_topics(catalog: &mut Catalog, config: &Config, queues: &Queues, findings: &mut Findings) {
    for (name, topic) in queues.topics.iter().filter(|(_, topic)| topic.role.is_copied()) {
        let used_count = topic.queues.keys().next_back().map_or(0, |&last| last as u32 + 1);
        let added = match config.topics.get(name) {
            _ if catalog.is_system_topic(name) => add_system_topic(catalog, name, used_count),
            Some(own) => {
                add_topic(catalog, TopicConfig { topic_name: name.clone(), ..own.clone() }, findings)
            }
            None if used_count == 0 => continue,
            None => {
                findings.note(format!("{name} has messages and no settings; it gets {used_count} queues"));
                add_topic(catalog, TopicConfig::new(name, used_count), findings)
            }
        };
        if let Err(error) = added.and_then(|()| widen(catalog, name, used_count)) {
            let count: u64 = topic.queues.values().map(|queue| queue.tally.count).sum();
            // RocketMQ makes topics of its own and its cluster's names, whatever characters those have.
            let report = if count == 0 { Findings::note } else { Findings::loss };
            report(findings, format!("the topic {name} is not carried, with its {count} messages: {error}"));
            // What a later step has refused must not leave half a topic.
            let _ = amend(catalog, |catalog| catalog.delete_topic(name));
        }
    }
}

/// Its settings are the broker's, which a start applies.
fn add_system_topic(catalog: &mut Catalog, name: &str, used_count: u32) -> Outcome {
    if used_count as usize <= catalog.topic(name).map_or(0, |topic| topic.placement.len()) {
        return Ok(());
    }
    let topic = BuiltInTopic { config: TopicConfig::new(name, used_count), enabled: true };
    amend(catalog, |catalog| catalog.put_built_in(topic))
}

fn add_topic(catalog: &mut Catalog, mut config: TopicConfig, findings: &mut Findings) -> Outcome {
    config.perm &= PERM_READ | PERM_WRITE | PERM_INHERIT;
    let attributes = config.attributes.clone();
    // This one cannot be added later.
    let is_compacted = config.is_compacted();
    config.attributes.retain(|key, _| is_compacted && key == "cleanup.policy");
    amend(catalog, |catalog| catalog.put_topic(config.clone()))?;
    for (key, value) in attributes {
        let edit = TopicConfig { attributes: [(key.clone(), value.clone())].into(), ..config.clone() };
        if let Err(error) = amend(catalog, |catalog| catalog.put_topic(edit)) {
            findings.note(format!("{} goes without its attribute {key}={value}: {error}", config.topic_name));
        }
    }
    Ok(())
}

/// Gives a shard to each of the first `count` queues. A topic that has shrunk keeps its other queues' messages.
pub(crate) fn widen(catalog: &mut Catalog, name: &str, count: u32) -> Outcome {
    let Some(topic) = catalog.topic(name).filter(|topic| topic.placement.len() < count as usize) else {
        return Ok(());
    };
    let config = TopicConfig { attributes: BTreeMap::new(), ..topic.config.clone() };
    amend(catalog, |catalog| catalog.put_topic(TopicConfig { read_queue_nums: count, ..config.clone() }))?;
    amend(catalog, |catalog| catalog.put_topic(config))
}

pub(crate) fn add_groups(catalog: &mut Catalog, config: &Config, findings: &mut Findings) {
    for (name, own) in config.groups.iter().filter(|(name, _)| !name.starts_with(SYSTEM_GROUP_PREFIX)) {
        let own = SubscriptionGroupConfig { group_name: name.clone(), ..own.clone() };
        if let Err(error) = amend(catalog, |catalog| catalog.put_group(own)) {
            findings.loss(format!("the settings of the group {name} are not carried: {error}"));
        }
    }
    for (topic, groups) in &config.modes {
        for (group, own) in groups {
            let mode = RequestMode { mode: own.mode, shared_with: own.pop_share_queue_num.max(0) as u32 };
            let set = amend(catalog, |catalog| catalog.ensure_group(group))
                .and_then(|()| amend(catalog, |catalog| catalog.set_request_mode(group, topic, mode)));
            if let Err(error) = set {
                findings.note(format!("the group {group} goes without its mode for {topic}: {error}"));
            }
        }
    }
}

/// The id under which a group's offsets are kept. One that was deleted without them stays deleted.
pub(crate) fn group_id(catalog: &mut Catalog, name: &str) -> Result<u32, CatalogError> {
    if catalog.group_id(name).is_none() {
        amend(catalog, |catalog| catalog.ensure_group(name))?;
        amend(catalog, |catalog| catalog.delete_group(name, false))?;
    }
    Ok(catalog.group_id(name).expect("it was just added"))
}

pub(crate) fn place_of(catalog: &Catalog, topic: &str, queue_id: i32) -> Option<Place> {
    let (topic, queue) = (catalog.topic(topic)?, u32::try_from(queue_id).ok()?);
    Some(Place { shard: *topic.placement.get(queue as usize)?, queue: QueueKey { topic: topic.id, queue } })
}
