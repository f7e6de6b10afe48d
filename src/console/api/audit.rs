//! This broker's audit trail, newest first.

use std::time::Duration;

use rmq_broker::Filter;
use rmq_guard::audit::{Kind, Record};
use rmq_wire::message::Message;
use rmq_wire::name::AUDIT_TOPIC;
use serde_json::json;
use tokio::time::Instant;

use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

const SPAN_RECORDS: u64 = 256;
/// Then the search gives what it has, and where to go on.
const SEARCH_TIME: Duration = Duration::from_secs(1);

pub(in crate::console) async fn list(request: &Request<'_>) -> Outcome {
    let (kinds, limit, before) = (kinds(request)?, request.limit()?, request.number::<u64>("before")?);
    if request.catalog.topic(AUDIT_TOPIC).is_none() {
        return Ok(json!({ "isEnabled": false, "items": [], "next": null }));
    }
    let is_wanted = |record: &Record| {
        request.text("user").is_none_or(|user| user == record.user || user == record.claimed)
            && request.text("resource").is_none_or(|start| record.resource.starts_with(start))
    };
    let (queue, bounds) = (request.on_core(async |agent| {
        agent.await_turn(AUDIT_TOPIC).await?;
        let queue = agent.core.queue(AUDIT_TOPIC, 0)?;
        Ok((queue, agent.core.bounds(queue).await))
    }))
    .await?;
    let (mut end, deadline) =
        (before.unwrap_or(u64::MAX).min(bounds.max_offset), Instant::now() + SEARCH_TIME);
    let (mut items, mut shown) = (Vec::new(), Vec::new());
    while end > bounds.min_offset && items.len() < limit && Instant::now() < deadline {
        let (span, filter) = (end.saturating_sub(SPAN_RECORDS).max(bounds.min_offset)..end, kinds.clone());
        end = span.start;
        let bytes =
            request.on_core(async move |agent| Ok(agent.core.read_span(queue, span, filter).await?)).await?;
        let mut rest = &bytes[..];
        for message in Vec::from_iter(std::iter::from_fn(|| Message::decode(&mut rest))).iter().rev() {
            let Some(record) = Record::decode(message.body).ok().filter(is_wanted) else { continue };
            items.push(record);
            message.encode(&mut shown);
            if items.len() == limit {
                end = message.queue_offset;
                break;
            }
        }
    }
    let note = async move |agent: rmq_gateway::Agent| {
        agent.note_read("Query", AUDIT_TOPIC, &shown);
        Ok(())
    };
    request.on_core(note).await?;
    Ok(
        json!({ "isEnabled": true, "items": items, "next": (end > bounds.min_offset).then(|| end.to_string()) }),
    )
}

/// A record's tag is its kind, so the index can pass over the others.
fn kinds(request: &Request) -> Result<Filter, Refusal> {
    let known = Kind::KNOWN.map(Kind::name);
    let given = request.text("kind").map(|text| text.to_ascii_lowercase());
    let Some(given) = given else { return Ok(Filter::All) };
    match given.split(',').all(|kind| known.contains(&kind.trim())) {
        true => Filter::parse("", &given.replace(',', "||")).map_err(Refusal::invalid),
        false => Err(Refusal::invalid(format!("kind must be some of {}, with commas", known.join(", ")))),
    }
}
