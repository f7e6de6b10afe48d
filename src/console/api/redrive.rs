//! Sending dead letters again, or marking them as dealt with.

use std::num::NonZeroUsize;

use rmq_broker::{Destination, Letter};
use rmq_gateway::{Agent, Deed};
use rmq_guard::access::{Action, Resource};
use rmq_guard::audit::Kind;
use rmq_wire::message::{Message, Stamp, property};
use serde::Deserialize;
use serde_json::json;

use super::dead_letters::{progress, reads_retries, topic_of, waiting};
use super::find_group;
use super::offsets::place;
use super::shown::Shown;
use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

/// For one request, which so ends well within its time.
const LETTERS_MAX: usize = 200;
const BYTES_MAX: usize = 32 << 20;
const SHAPE: &str = r#"{"to":"group"} or {"to":"topic"}, perhaps with "ids":[OFFSET_ID] or "limit":COUNT"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Redrive {
    to: To,
    /// Without them, the oldest that wait.
    ids: Option<Vec<String>>,
    limit: Option<NonZeroUsize>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum To {
    Group,
    Topic,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

pub(in crate::console) async fn redrive(request: &Request<'_>) -> Outcome {
    let (group, Redrive { to, ids, limit }) =
        (find_group(request)?.config.group_name.clone(), request.body(SHAPE)?);
    request.check_master()?;
    if to == To::Group && reads_retries(request).await? == Some(false) {
        let cause = "the group's consumers do not read its retry topic, as POP, gRPC and pull consumers never do; redrive to the topic";
        return Err(Refusal::conflict(cause));
    }
    let turn = request.on_core(async |agent| Ok(agent.core.await_redrive_turn().await)).await?;
    let letters = match (ids, limit) {
        (Some(_), Some(_)) => return Err(Refusal::invalid("give ids or a limit, and not both")),
        (Some(ids), None) => named(request, &ids, to).await?,
        (None, _) => oldest(request, to, limit.map_or(LETTERS_MAX, |it| it.get().min(LETTERS_MAX))).await?,
    };
    let send = async move |agent: Agent| {
        let count = letters.iter().filter(|letter| letter.destination.is_some()).count();
        let detail = &format!("letters={count} to={}", if to == To::Group { "group" } else { "topic" });
        let deed = Deed { kind: Kind::Config, action: "Redrive", resource: format!("Group:{group}"), detail };
        let count = agent.witness(deed, agent.core.redrive_letters(&turn, &group, &letters)).await?;
        Ok(json!({ "redriven": count, "waiting": waiting(&progress(&agent.core, &group).await?) }))
    };
    request.on_core(send).await
}

/// Every letter is checked before the first is sent.
fn checked(request: &Request, shown: &Shown, to: To) -> Result<Letter, Refusal> {
    let message = shown.message();
    if message.topic != topic_of(request.group()) {
        return Err(Refusal::invalid("an id is not that of one of this group's dead letters"));
    }
    let destination = match (to, message.property(property::RETRY_TOPIC)) {
        (To::Group, _) => Destination::Group,
        (To::Topic, None) => {
            return Err(Refusal::conflict(
                "a letter does not say which topic it came from; dismiss it, or name the others",
            ));
        }
        (To::Topic, Some(topic)) => {
            request.allow(Action::Pub.on(Resource::Topic(topic)))?;
            super::find_topic(request, topic)?;
            Destination::Topic(topic.into())
        }
    };
    let Message { position, queue_id, queue_offset: offset, .. } = message;
    Ok(Letter { position, queue_id, offset, destination: Some(destination), moves_mark: true })
}

/// A mark moves only past an unbroken run of them.
async fn named(request: &Request<'_>, ids: &[String], to: To) -> Result<Vec<Letter>, Refusal> {
    if !(1..=LETTERS_MAX).contains(&ids.len()) {
        return Err(Refusal::invalid(format!("give 1 to {LETTERS_MAX} ids, or leave the list out")));
    }
    let mut letters = Vec::new();
    for id in ids {
        letters.push(checked(request, &Shown::by_id(request, id.trim()).await?, to)?);
    }
    letters.sort_by_key(|letter| (letter.queue_id, letter.offset));
    letters.dedup_by_key(|letter| letter.position);
    let group = request.group().to_owned();
    let queues = request.on_core(async move |agent| Ok(progress(&agent.core, &group).await?)).await?;
    let mut marks = Vec::from_iter(queues.iter().map(place));
    for letter in &mut letters {
        let mark = marks.get_mut(letter.queue_id as usize).filter(|mark| **mark == letter.offset);
        letter.moves_mark = mark.map(|mark| *mark += 1).is_some();
    }
    Ok(letters)
}

/// The marks also pass letters that have gone with their sensitive originals.
async fn oldest(request: &Request<'_>, to: To, limit: usize) -> Result<Vec<Letter>, Refusal> {
    let group = request.group().to_owned();
    let list = async move |Agent { core, .. }| {
        let mut entries = Vec::new();
        for (id, queue) in (0..).zip(progress(&core, &group).await?) {
            if let room @ 1.. = limit - entries.len() {
                let listed =
                    core.index_entries(core.queue(&topic_of(&group), id)?, place(&queue), room).await?;
                entries.extend(listed.into_iter().map(|entry| (id, entry)));
            }
        }
        Ok(entries)
    };
    let (mut letters, mut bytes) = (Vec::new(), 0);
    for (queue_id, entry) in request.on_core(list).await? {
        let Stamp { position, queue_offset: offset, .. } = entry.stamp;
        letters.push(match Shown::fetch(request, position).await? {
            Some(shown) => checked(request, &shown, to)?,
            None => Letter { position, queue_id, offset, destination: None, moves_mark: true },
        });
        bytes += entry.bytes;
        if bytes >= BYTES_MAX {
            break;
        }
    }
    Ok(letters)
}

pub(in crate::console) async fn dismiss(request: &Request<'_>) -> Outcome {
    let group = find_group(request)?.config.group_name.clone();
    // Whoever names some letters must not lose sight of all.
    let Nothing {} = request.body("{}")?;
    request.check_master()?;
    let turn = request.on_core(async |agent| Ok(agent.core.await_redrive_turn().await)).await?;
    let dismiss = async move |agent: Agent| {
        let queues = progress(&agent.core, &group).await?;
        let marks = (0..).zip(&queues).map(|(id, queue)| (id, queue.bounds.max_offset)).collect();
        let (resource, detail) = (format!("Group:{group}"), &format!("letters={}", waiting(&queues)));
        let deed = Deed { kind: Kind::Config, action: "DismissDeadLetters", resource, detail };
        agent.witness(deed, agent.core.mark_letters(&turn, &group, marks)).await?;
        Ok(json!({ "dismissed": waiting(&queues) }))
    };
    request.on_core(dismiss).await
}
