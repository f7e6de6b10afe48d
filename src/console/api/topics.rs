//! The list of topics, and one topic with its queues and readers.

use rmq_broker::{Catalog, Flow};
use rmq_engine::catalog::{Mapping, Retention, Topic};
use rmq_guard::access::{Action, Resource};
use rmq_wire::body::{PERM_READ, PERM_WRITE};
use rmq_wire::name::{DEAD_LETTER_PREFIX, RETRY_PREFIX};
use serde_json::{Value, json};

use super::{Rate, find_topic, rates};
use crate::console::refusal::Outcome;
use crate::console::request::Request;

const READERS_MAX: usize = 200;

fn kind(catalog: &Catalog, name: &str) -> &'static str {
    match name {
        _ if name.starts_with(RETRY_PREFIX) => "retry",
        _ if name.starts_with(DEAD_LETTER_PREFIX) => "dead-letter",
        _ if catalog.is_system_topic(name) => "system",
        _ => "own",
    }
}

fn describe(catalog: &Catalog, topic: &Topic, rate: Rate, stored: u64) -> Value {
    let (config, retention) = (&topic.config, catalog.retention_of(topic.id));
    json!({
        "name": config.topic_name,
        "kind": kind(catalog, &config.topic_name),
        "messageType": config.attributes.get("message.type"),
        "readQueues": config.read_queue_nums,
        "writeQueues": config.write_queue_nums,
        "isReadable": config.perm & PERM_READ != 0,
        "isWritable": config.perm & PERM_WRITE != 0,
        "isSensitive": matches!(retention, Retention::Sensitive(_)),
        "logicalQueues": topic.mapping.as_ref().map(|it| it.detail.total_queues),
        "isCompacted": topic.is_compacted(),
        "keepsBatches": topic.keeps_batches(),
        "retentionMs": match retention {
            Retention::Own(time) | Retention::Sensitive(time) => Some(time.as_millis() as u64),
            Retention::Default | Retention::Compacted | Retention::Deleted => None,
        },
        "stored": stored,
        "sendsPerSecond": rate.messages,
        "bytesPerSecond": rate.bytes,
    })
}

/// The logical queue that a physical one is part of, with its history as far as this broker knows it.
fn logical(mapping: &Mapping, queue_id: u32) -> Option<Value> {
    let id = mapping.logical_id(queue_id)?;
    let items = mapping.detail.hosted_queues.get(&id)?.iter();
    let history = items.map(|it| json!({ "broker": it.bname, "queue": it.queue_id, "start": it.start() }));
    Some(json!({ "id": id, "isLed": !mapping.is_fenced(queue_id), "history": Vec::from_iter(history) }))
}

pub(in crate::console) async fn list(request: &Request<'_>) -> Outcome {
    let (catalog, matches) = (&request.catalog, request.matcher());
    let (show, sort) = (request.choice("show", &["own", "all"])?, request.choice("sort", &["name", "rate"])?);
    let is_shown = |name: &str| matches(name) && (show == "all" || kind(catalog, name) == "own");
    let mut topics = Vec::from_iter(catalog.topics().filter(|topic| is_shown(&topic.config.topic_name)));
    let (total, by_name) =
        (topics.len(), |one: &Topic, other: &Topic| one.config.topic_name.cmp(&other.config.topic_name));
    if sort == "name" {
        topics = request.page(topics, |one, other| by_name(one, other))?;
    }
    let flows = topics.iter().map(|topic| Flow::Sent { topic: topic.id }).collect();
    let mut rows = Vec::from_iter(topics.into_iter().zip(rates(request, flows).await?));
    if sort == "rate" {
        rows = request.page(rows, |one, other| {
            other.1.messages.total_cmp(&one.1.messages).then_with(|| by_name(one.0, other.0))
        })?;
    }
    let names = Vec::from_iter(rows.iter().map(|(topic, _)| topic.config.topic_name.clone()));
    let backlogs = request.on_core(async move |agent| Ok(agent.core.backlogs("", &names).await)).await?;
    let items =
        rows.into_iter().zip(backlogs).map(|((topic, rate), it)| describe(catalog, topic, rate, it.stored));
    Ok(json!({ "total": total, "items": Vec::from_iter(items) }))
}

pub(in crate::console) async fn show(request: &Request<'_>) -> Outcome {
    let (topic, name) = (find_topic(request, request.topic())?, request.topic().to_owned());
    let progress = request.on_core(async move |agent| Ok(agent.core.progress(&name, None).await?)).await?;
    let stored = progress.iter().map(|queue| queue.bounds.max_offset - queue.bounds.min_offset).sum();
    let rate = rates(request, vec![Flow::Sent { topic: topic.id }]).await?[0];
    let total = progress.len();
    let queues =
        request.page(progress.into_iter().enumerate().collect(), |one, other| one.0.cmp(&other.0))?;
    let queues = queues.into_iter().map(|(id, queue)| {
        json!({
            "queue": id,
            "shard": topic.placement.get(id),
            "logical": topic.mapping.as_ref().and_then(|it| logical(it, id as u32)),
            "first": queue.bounds.min_offset,
            "end": queue.bounds.max_offset,
            "firstStoredMs": queue.first_stored_ms,
            "lastStoredMs": queue.last_stored_ms,
        })
    });
    let readers = match request.may(Action::Get.on(Resource::Topic(request.topic()))) {
        true => Some(super::groups::readers(request, topic, READERS_MAX).await?),
        false => None,
    };
    Ok(json!({
        "topic": describe(&request.catalog, topic, rate, stored),
        "attributes": topic.config.attributes,
        "readers": readers,
        "total": total,
        "items": Vec::from_iter(queues),
    }))
}
