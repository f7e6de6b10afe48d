//! The groups that have dead letters, and one group's letters.
//!
//! A letter stays in its topic once it is dealt with. The offset of [`DEAD_LETTER_MARK_GROUP`] there says which still wait.

use std::rc::Rc;

use rmq_broker::{BrokerError, Core, QueueProgress};
use rmq_wire::name::{DEAD_LETTER_MARK_GROUP, DEAD_LETTER_PREFIX};
use serde_json::json;

use super::offsets::place;
use super::{find_group, messages, next};
use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

pub(super) fn topic_of(group: &str) -> String {
    format!("{DEAD_LETTER_PREFIX}{group}")
}

/// It has no queues before the group's first dead letter.
pub(super) async fn progress(core: &Rc<Core>, group: &str) -> Result<Vec<QueueProgress>, BrokerError> {
    match core.progress(&topic_of(group), Some(DEAD_LETTER_MARK_GROUP)).await {
        Err(BrokerError::NoTopic(_)) => Ok(Vec::new()),
        progress => progress,
    }
}

pub(super) fn waiting(queues: &[QueueProgress]) -> u64 {
    queues.iter().map(|queue| queue.bounds.max_offset - place(queue)).sum()
}

fn stored(queues: &[QueueProgress]) -> u64 {
    queues.iter().map(|queue| queue.bounds.max_offset - queue.bounds.min_offset).sum()
}

pub(super) async fn reads_retries(request: &Request<'_>) -> Result<Option<bool>, Refusal> {
    let group = request.group().to_owned();
    request.on_core(async move |agent| Ok(agent.core.reads_retries(&group).await)).await
}

pub(in crate::console) async fn list(request: &Request<'_>) -> Outcome {
    let matches = request.matcher();
    let names =
        request.catalog.topics().filter_map(|it| it.config.topic_name.strip_prefix(DEAD_LETTER_PREFIX));
    let names = Vec::from_iter(names.filter(|name| matches(name) && request.catalog.group(name).is_some()));
    let topics = Vec::from_iter(names.iter().map(|name| topic_of(name)));
    let counts = request
        .on_core(async move |agent| Ok(agent.core.backlogs(DEAD_LETTER_MARK_GROUP, &topics).await))
        .await?;
    let rows = Vec::from_iter(names.into_iter().zip(counts).filter(|(_, count)| count.stored > 0));
    let total = rows.len();
    let rows = request.page(rows, |one, other| other.1.unread.cmp(&one.1.unread).then(one.0.cmp(other.0)))?;
    let items =
        rows.iter().map(|(group, it)| json!({ "group": group, "stored": it.stored, "waiting": it.unread }));
    Ok(json!({ "total": total, "items": Vec::from_iter(items) }))
}

pub(in crate::console) async fn show(request: &Request<'_>) -> Outcome {
    let group = find_group(request)?.config.group_name.clone();
    let topic = topic_of(&group);
    let queues = request.on_core(async move |agent| Ok(progress(&agent.core, &group).await?)).await?;
    let (letters, more) =
        if queues.is_empty() { Default::default() } else { messages::find(request, &topic).await? };
    let items = letters.into_iter().map(|((queue, offset), mut letter)| {
        letter["isWaiting"] = json!(queues.get(queue).is_none_or(|queue| offset >= place(queue)));
        letter
    });
    Ok(json!({
        "stored": stored(&queues),
        "waiting": waiting(&queues),
        "readsRetries": reads_retries(request).await?,
        "items": Vec::from_iter(items),
        "next": next(more),
    }))
}
