//! MQTT's clients, sessions and retained messages.

use std::sync::Arc;

use rmq_broker::mqtt::{NEVER, Qos, topic};
use rmq_gateway::{Agent, Deed};
use rmq_guard::access::Resource;
use rmq_guard::audit::Kind;
use rmq_guard::quota::Usage;
use serde_json::{Value, json};

use crate::console::permission::{READ, need};
use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

const PREVIEW_BYTES: usize = 160;

fn search(request: &Request) -> Result<(String, usize), Refusal> {
    Ok((request.text("prefix").unwrap_or_default().to_owned(), request.limit()?))
}

fn subscriptions(list: &[(Arc<str>, Qos)]) -> Value {
    list.iter().map(|(filter, qos)| json!({ "filter": filter, "qos": *qos as u8 })).collect()
}

pub(in crate::console) async fn show(request: &Request<'_>) -> Outcome {
    let totals = request.on_core(async |agent: Agent| Ok(agent.core.mqtt_totals().await)).await?;
    let ports = request.monitor.config().mqtt.iter();
    Ok(json!({
        "ports": Vec::from_iter(ports.map(|port| json!({ "key": port.key, "address": port.listen }))),
        "clients": totals.clients,
        "sessions": totals.sessions,
        "retained": totals.retained,
        "retainedBytes": totals.retained_bytes,
        "received": totals.received,
        "delivered": totals.delivered,
    }))
}

pub(in crate::console) async fn clients(request: &Request<'_>) -> Outcome {
    let (prefix, limit) = search(request)?;
    let views =
        request.on_core(async move |agent| Ok(agent.core.mqtt_clients(&prefix, limit + 1).await)).await?;
    let items = views.iter().take(limit).map(|it| {
        json!({
            "client": it.client,
            "user": it.user,
            "address": it.peer,
            "protocol": it.protocol,
            "connectedMs": it.connected_at_ms,
            "expirySeconds": Some(it.expiry_seconds).filter(|&seconds| seconds != NEVER),
            "inFlight": it.in_flight,
            "subscriptionCount": it.subscription_count,
            "subscriptions": subscriptions(&it.subscriptions),
        })
    });
    Ok(json!({ "items": Vec::from_iter(items), "hasMore": views.len() > limit }))
}

pub(in crate::console) async fn sessions(request: &Request<'_>) -> Outcome {
    let (prefix, limit) = search(request)?;
    let views =
        request.on_core(async move |agent| Ok(agent.core.mqtt_sessions(&prefix, limit + 1).await)).await?;
    let items = views.iter().take(limit).map(|it| {
        json!({
            "client": it.client,
            "user": it.user,
            "leftMs": it.left_at_ms,
            "endsMs": it.ends_at_ms,
            "willTopic": it.will_topic,
            "inFlight": it.in_flight,
            "subscriptionCount": it.subscription_count,
            "subscriptions": subscriptions(&it.subscriptions),
        })
    });
    Ok(json!({ "items": Vec::from_iter(items), "hasMore": views.len() > limit }))
}

pub(in crate::console) async fn retained(request: &Request<'_>) -> Outcome {
    let (prefix, limit) = search(request)?;
    let mut page =
        request.on_core(async move |agent| Ok(agent.core.mqtt_retained(&prefix, limit + 1).await)).await?;
    let has_more = page.messages.len() > limit || page.resume_after.is_some();
    page.messages.truncate(limit);
    let count = page.messages.len();
    page.messages.retain(|it| request.may(need(READ, Resource::Topic(topic::parent_of(&it.letter.topic)))));
    let items = Vec::from_iter(page.messages.iter().map(|it| {
        let (letter, shown) = (&it.letter, it.letter.body.len().min(PREVIEW_BYTES));
        json!({
            "topic": letter.topic,
            "qos": letter.qos as u8,
            "client": letter.client,
            "storedMs": it.stored_at_ms,
            "bytes": letter.body.len(),
            "preview": String::from_utf8_lossy(&letter.body[..shown]),
        })
    }));
    let note = async move |agent: Agent| {
        agent.await_turn("").await?;
        for it in &page.messages {
            let usage = Usage { messages: 1, bytes: it.letter.body.len().min(PREVIEW_BYTES) };
            agent.note_shown("View", topic::parent_of(&it.letter.topic), usage);
        }
        Ok(())
    };
    request.on_core(note).await?;
    Ok(json!({ "hidden": count - items.len(), "items": items, "hasMore": has_more }))
}

pub(in crate::console) async fn end_session(request: &Request<'_>) -> Outcome {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        client: String,
    }
    let Body { client } = request.body(r#"{"client":"ID"}"#)?;
    request.check_master()?;
    let end = async move |agent: Agent| {
        let deed = Deed {
            kind: Kind::Delete,
            action: "EndMqttSession",
            resource: "Cluster".into(),
            detail: &client,
        };
        Ok(agent.witness(deed, agent.core.mqtt_remove_session(&client)).await?)
    };
    match request.on_core(end).await? {
        true => Ok(json!({})),
        false => Err(Refusal::missing("no MQTT client has this id, and no session")),
    }
}
