//! Open transactions, and timers.

use rmq_gateway::Agent;
use serde_json::{Value, json};

use super::shown::Shown;
use super::{bookmark, cut, next};
use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

pub(in crate::console) async fn transactions(request: &Request<'_>) -> Outcome {
    let (topic, limit) = (request.text("topic").map(String::from), request.limit()?);
    let after = request.number("after")?.unwrap_or(0);
    let list = async move |agent: Agent| {
        Ok(agent.core.open_transactions(topic.as_deref(), after, limit + 1).await?)
    };
    let mut positions = request.on_core(list).await?;
    let more = cut(&mut positions, limit);
    page(request, positions, json!(more.map(|position| position.to_string()))).await
}

pub(in crate::console) async fn timers(request: &Request<'_>) -> Outcome {
    let (topic, limit) = (request.text("topic").map(String::from), request.limit()?);
    let after = bookmark(request, "after")?.unwrap_or_default();
    let list =
        async move |agent: Agent| Ok(agent.core.next_timers(topic.as_deref(), after, limit + 1).await?);
    let mut timers = request.on_core(list).await?;
    let more = cut(&mut timers, limit);
    page(request, timers.into_iter().map(|(_, position)| position).collect(), next(more)).await
}

async fn page(request: &Request<'_>, positions: Vec<u64>, next: Value) -> Outcome {
    let (mut items, mut hidden) = (Vec::new(), 0);
    for position in positions {
        match Shown::fetch(request, position).await {
            Err(Refusal { denial: Some(_), .. }) => hidden += 1,
            shown => items.extend(shown?.map(|it| it.summary())),
        }
    }
    Ok(json!({ "items": items, "hidden": hidden, "next": next }))
}
