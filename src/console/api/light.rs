//! Light queues. They keep no names, so they are counted, and looked at one by one.

use rmq_broker::Limit;
use rmq_gateway::Agent;
use rmq_wire::message::Message;
use serde_json::json;

use super::shown::Shown;
use crate::console::refusal::Outcome;
use crate::console::request::Request;

const PAGE_BYTES: usize = 1 << 20;

pub(in crate::console) async fn count(request: &Request<'_>) -> Outcome {
    let counts = request.on_core(async |agent| Ok(agent.core.light_queue_counts().await)).await?;
    Ok(json!({ "total": counts.iter().sum::<usize>(), "byShard": counts }))
}

pub(in crate::console) async fn show(request: &Request<'_>) -> Outcome {
    let (name, from, count) = (request.topic().to_owned(), request.number("from")?, request.limit()?);
    let read = async move |Agent { core, .. }| {
        let queue = core.light_queue(&name)?;
        let from = match from {
            Some(offset) => offset,
            None => core.bounds(queue).await.max_offset.saturating_sub(count as u64),
        };
        Ok(core.read_light(queue, from, Limit { count, bytes: PAGE_BYTES }).await?)
    };
    let pulled = request.on_core(read).await?;
    let (mut rest, mut items, mut hidden) = (&pulled.messages[..], Vec::new(), 0);
    while let Some(message) = Message::decode(&mut rest) {
        match Shown::if_allowed(request, message.position).await? {
            Some(shown) => items.push(json!({ "offset": message.queue_offset, "message": shown.summary() })),
            None => hidden += 1,
        }
    }
    Ok(json!({
        "first": pulled.min_offset,
        "end": pulled.max_offset,
        "items": items,
        "hidden": hidden,
        "next": (pulled.next_offset < pulled.max_offset).then_some(pulled.next_offset),
    }))
}
