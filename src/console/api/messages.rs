//! Searching a topic, by key or by time.

use rmq_broker::Bookmark;
use rmq_gateway::Agent;
use rmq_wire::message::Stamp;
use serde_json::json;

use super::shown::Shown;
use super::{bookmark, cut, next};
use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

/// The index of keys knows only times, so the messages that share a page's last millisecond are found again.
const TIES_MAX: usize = 512;

pub(in crate::console) async fn search(request: &Request<'_>) -> Outcome {
    let (found, more) = find(request, request.topic()).await?;
    Ok(json!({ "items": Vec::from_iter(found.iter().map(|it| &it.1)), "next": next(more) }))
}

pub(in crate::console) async fn at_offset(request: &Request<'_>) -> Outcome {
    let (Ok(queue), Ok(offset)) = (request.name("{queue}").parse(), request.name("{offset}").parse()) else {
        return Err(Refusal::invalid("the queue and the offset must be whole numbers"));
    };
    let topic = request.topic().to_owned();
    let list =
        async move |Agent { core, .. }| Ok(core.index_entries(core.queue(&topic, queue)?, offset, 1).await?);
    let missing =
        || Refusal::missing(format!("the queue has no message at the offset {offset}; it may have expired"));
    let entry = request
        .on_core(list)
        .await?
        .pop()
        .filter(|it| it.stamp.queue_offset == offset)
        .ok_or_else(missing)?;
    Ok(Shown::fetch(request, entry.stamp.position).await?.ok_or_else(missing)?.summary())
}

/// A page, newest first: each one's queue and offset, and its summary. With where the next page begins.
pub(super) async fn find(
    request: &Request<'_>,
    topic: &str,
) -> Result<(Vec<((usize, u64), serde_json::Value)>, Option<Bookmark>), Refusal> {
    let (topic, key, queue) =
        (topic.to_owned(), request.text("key").map(String::from), request.number("queue")?);
    let (before, limit) = (bookmark(request, "before")?.unwrap_or((i64::MAX, 0)), request.limit()?);
    if key.is_some() && queue.is_some() {
        return Err(Refusal::invalid("a search by key covers every queue; give key or queue"));
    }
    let search = async move |agent: Agent| {
        let Some(key) = key else { return Ok(agent.core.newest(&topic, queue, before, limit + 1).await?) };
        let mut stamps = agent.core.find_by_key(&topic, &key, 0..=before.0 - 1, limit + 1).await?;
        if before.1 > 0 {
            stamps.extend(agent.core.find_by_key(&topic, &key, before.0..=before.0, TIES_MAX).await?);
        }
        // Those of the last millisecond that the count has left out may be the ones that come first.
        if let Some(last_ms) = stamps.iter().map(|it| it.stored_at_ms).min().filter(|_| stamps.len() > limit)
        {
            stamps.extend(agent.core.find_by_key(&topic, &key, last_ms..=last_ms, limit + 1).await?);
        }
        Ok(stamps)
    };
    let mark = |stamp: &Stamp| (stamp.stored_at_ms, stamp.position);
    let mut marks = Vec::from_iter(request.on_core(search).await?.iter().map(mark).filter(|&it| it < before));
    marks.sort_unstable_by(|one, other| other.cmp(one));
    marks.dedup();
    let (more, mut found) = (cut(&mut marks, limit), Vec::new());
    for (_, position) in marks {
        let shown = Shown::if_allowed(request, position).await?;
        found.extend(
            shown.map(|it| ((it.message().queue_id as usize, it.message().queue_offset), it.summary())),
        );
    }
    Ok((found, more))
}
