//! Sending dead letters again, or marking them as dealt with.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::rc::Rc;

use futures_util::future::join_all;
use rmq_broker::{BrokerError, Core, Destination, Durability};
use rmq_gateway::{Agent, Deed};
use rmq_guard::access::{Action, Resource};
use rmq_guard::audit::Kind;
use rmq_wire::message::property;
use rmq_wire::name::DEAD_LETTER_MARK_GROUP;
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
/// The copies that share a sync.
const SLICE_LETTERS: usize = 8;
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

struct Letter {
    position: u64,
    queue: i32,
    offset: u64,
    destination: Destination,
}

/// The offsets of [`DEAD_LETTER_MARK_GROUP`] that are to hold, by queue.
type Marks = BTreeMap<i32, u64>;

pub(in crate::console) async fn redrive(request: &Request<'_>) -> Outcome {
    let (group, Redrive { to, ids, limit }) =
        (find_group(request)?.config.group_name.clone(), request.body(SHAPE)?);
    request.check_master()?;
    if to == To::Group && reads_retries(request)? == Some(false) {
        let cause = "the group's consumers do not read its retry topic, as POP, gRPC and pull consumers never do; redrive to the topic";
        return Err(Refusal::conflict(cause));
    }
    let turn = request.on_core(async |agent| Ok(agent.core.await_redrive_turn().await)).await?;
    let (letters, marks) = match (ids, limit) {
        (Some(_), Some(_)) => return Err(Refusal::invalid("give ids or a limit, and not both")),
        (Some(ids), None) => named(request, &ids, to).await?,
        (None, _) => oldest(request, to, limit.map_or(LETTERS_MAX, |it| it.get().min(LETTERS_MAX))).await?,
    };
    let send = async move |agent: Agent| {
        let (_turn, count) = (turn, letters.len());
        let detail = &format!("letters={count} to={}", if to == To::Group { "group" } else { "topic" });
        let deed = Deed { kind: Kind::Config, action: "Redrive", resource: format!("Group:{group}"), detail };
        agent.witness(deed, send(&agent.core, &group, &letters, marks)).await?;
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
    Ok(Letter {
        position: message.position,
        queue: message.queue_id,
        offset: message.queue_offset,
        destination,
    })
}

/// A mark moves only past an unbroken run of them.
async fn named(request: &Request<'_>, ids: &[String], to: To) -> Result<(Vec<Letter>, Marks), Refusal> {
    if !(1..=LETTERS_MAX).contains(&ids.len()) {
        return Err(Refusal::invalid(format!("give 1 to {LETTERS_MAX} ids, or leave the list out")));
    }
    let mut letters = Vec::new();
    for id in ids {
        letters.push(checked(request, &Shown::by_id(request, id.trim()).await?, to)?);
    }
    letters.sort_by_key(|letter| (letter.queue, letter.offset));
    letters.dedup_by_key(|letter| letter.position);
    let group = request.group().to_owned();
    let queues = request.on_core(async move |agent| Ok(progress(&agent.core, &group).await?)).await?;
    let mut marks = Marks::new();
    for &Letter { queue, offset, .. } in &letters {
        if marks.get(&queue).copied().or(queues.get(queue as usize).map(place)) == Some(offset) {
            marks.insert(queue, offset + 1);
        }
    }
    Ok((letters, marks))
}

/// The marks also pass letters that have gone with their sensitive originals.
async fn oldest(request: &Request<'_>, to: To, limit: usize) -> Result<(Vec<Letter>, Marks), Refusal> {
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
    let (mut letters, mut marks, mut bytes) = (Vec::new(), Marks::new(), 0);
    for (queue, entry) in request.on_core(list).await? {
        if let Some(shown) = Shown::fetch(request, entry.stamp.position).await? {
            letters.push(checked(request, &shown, to)?);
        }
        marks.insert(queue, entry.stamp.queue_offset + 1);
        bytes += entry.bytes;
        if bytes >= BYTES_MAX {
            break;
        }
    }
    Ok((letters, marks))
}

/// The copies are committed before a mark moves, so a failure or a crash repeats letters and never loses one.
async fn send(core: &Rc<Core>, group: &str, letters: &[Letter], marks: Marks) -> Result<(), BrokerError> {
    for slice in letters.chunks(SLICE_LETTERS) {
        for outcome in
            join_all(slice.iter().map(|it| core.redrive(group, it.position, &it.destination))).await
        {
            match outcome? {
                Durability::Committed | Durability::NoSlave => {}
                Durability::Unknown => return Err(BrokerError::DiskStalled),
                Durability::SlaveTimeout => return Err(BrokerError::ReplicasStalled),
            }
        }
    }
    mark(core, group, marks).await
}

async fn mark(core: &Rc<Core>, group: &str, marks: Marks) -> Result<(), BrokerError> {
    core.ensure_group(DEAD_LETTER_MARK_GROUP).await?;
    for (queue, offset) in marks {
        core.commit_offset(DEAD_LETTER_MARK_GROUP, core.queue(&topic_of(group), queue)?, offset).await?;
    }
    Ok(())
}

pub(in crate::console) async fn dismiss(request: &Request<'_>) -> Outcome {
    let group = find_group(request)?.config.group_name.clone();
    // Whoever names some letters must not lose sight of all.
    let Nothing {} = request.body("{}")?;
    request.check_master()?;
    let turn = request.on_core(async |agent| Ok(agent.core.await_redrive_turn().await)).await?;
    let dismiss = async move |agent: Agent| {
        let (_turn, queues) = (turn, progress(&agent.core, &group).await?);
        let marks = (0..).zip(&queues).map(|(id, queue)| (id, queue.bounds.max_offset)).collect();
        let (resource, detail) = (format!("Group:{group}"), &format!("letters={}", waiting(&queues)));
        let deed = Deed { kind: Kind::Config, action: "DismissDeadLetters", resource, detail };
        agent.witness(deed, mark(&agent.core, &group, marks)).await?;
        Ok(json!({ "dismissed": waiting(&queues) }))
    };
    request.on_core(dismiss).await
}
