//! A group's place in each queue of a topic, and resetting it.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::try_join_all;
use rmq_broker::{Boundary, BrokerError, Core, QueueProgress};
use rmq_gateway::{Agent, Deed};
use rmq_guard::audit::Kind;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::find_group;
use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

/// The resets that share a sync.
const SLICE_QUEUES: usize = 64;
const SHAPE: &str =
    r#"{"to":"earliest"}, {"to":"latest"}, {"to":{"timeMs":TIME}} or {"to":{"offsets":{"QUEUE":OFFSET}}}"#;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reset {
    to: Goal,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
enum Goal {
    Earliest,
    Latest,
    /// The first message that was stored at or after it.
    TimeMs(i64),
    Offsets(BTreeMap<u32, u64>),
}

#[derive(Serialize)]
struct Move {
    queue: u32,
    first: u64,
    end: u64,
    from: u64,
    to: u64,
}

/// Messages that have expired are no longer owed.
pub(super) fn place(queue: &QueueProgress) -> u64 {
    queue.consumed.max(queue.bounds.min_offset).min(queue.bounds.max_offset)
}

pub(in crate::console) async fn show(request: &Request<'_>) -> Outcome {
    let (group, topic) = (find_group(request)?.config.group_name.clone(), request.topic().to_owned());
    let (name, of) = (group.clone(), topic.clone());
    let queues = request.on_core(async move |agent| Ok(agent.core.progress(&of, Some(&name)).await?)).await?;
    let total = queues.len();
    let queues = request.page((0..).zip(queues).collect(), |one: &(i32, _), other| one.0.cmp(&other.0))?;
    let describe = async move |Agent { core, .. }| {
        let mut items = Vec::new();
        for (id, queue) in queues {
            let (end, offset) = (queue.bounds.max_offset, place(&queue));
            items.push(json!({
                "queue": id,
                "first": queue.bounds.min_offset,
                "end": end,
                "offset": offset,
                "lag": end - offset,
                "lagMs": queue.next_to_consume_ms.map_or(0, |stored_ms| (rmq_runtime::now_ms() - stored_ms).max(0)),
                "inFlight": queue.delivered.saturating_sub(offset),
                "lockedBy": core.lock_owner(&group, core.queue(&topic, id)?).await,
            }));
            rmq_runtime::yield_now().await;
        }
        Ok(items)
    };
    Ok(json!({ "total": total, "items": request.on_core(describe).await? }))
}

async fn plan(core: &Rc<Core>, group: &str, topic: &str, goal: &Goal) -> Result<Vec<Move>, BrokerError> {
    if core.consumer_group(group).is_some_and(|group| group.broadcasting) {
        let cause =
            format!("the group {group} broadcasts, so each consumer keeps its own offsets; reset them there");
        return Err(BrokerError::Forbidden(cause));
    }
    let (queues, mut moves) = (core.progress(topic, Some(group)).await?, Vec::new());
    if let Goal::Offsets(offsets) = goal
        && offsets.keys().last().is_none_or(|&last| last as usize >= queues.len())
    {
        return Err(BrokerError::OutOfRange(format!(
            "give offsets for some of the topic's {} queues",
            queues.len()
        )));
    }
    for (queue, progress) in (0..).zip(&queues) {
        let (first, end) = (progress.bounds.min_offset, progress.bounds.max_offset);
        let to = match goal {
            Goal::Earliest => first,
            Goal::Latest => end,
            &Goal::TimeMs(time_ms) => {
                rmq_runtime::yield_now().await;
                core.offset_at_time(core.queue(topic, queue as i32)?, time_ms, Boundary::Lower).await?
            }
            Goal::Offsets(offsets) => match offsets.get(&queue) {
                None => continue,
                Some(&offset) if (first..=end).contains(&offset) => offset,
                Some(offset) => {
                    let cause = format!(
                        "the offset {offset} is not in the queue {queue}; give one from {first} to {end}"
                    );
                    return Err(BrokerError::OutOfRange(cause));
                }
            },
        };
        moves.push(Move { queue, first, end, from: place(progress), to });
    }
    Ok(moves)
}

fn read(request: &Request) -> Result<(String, String, Goal), Refusal> {
    Ok((
        find_group(request)?.config.group_name.clone(),
        request.topic().into(),
        request.body::<Reset>(SHAPE)?.to,
    ))
}

fn outcome(request: &Request, moves: Vec<Move>) -> Outcome {
    let sum = |count: fn(&Move) -> u64| moves.iter().map(count).sum::<u64>();
    Ok(json!({
        "replayed": sum(|it| it.from.saturating_sub(it.to)),
        "skipped": sum(|it| it.to.saturating_sub(it.from)),
        "consumers": super::groups::membership(request)?.get(request.group()).map_or(0, |it| it.members.len()),
        "queues": moves,
    }))
}

pub(in crate::console) async fn preview(request: &Request<'_>) -> Outcome {
    let (group, topic, goal) = read(request)?;
    outcome(
        request,
        request.on_core(async move |agent| Ok(plan(&agent.core, &group, &topic, &goal).await?)).await?,
    )
}

pub(in crate::console) async fn reset(request: &Request<'_>) -> Outcome {
    let (group, topic, goal) = read(request)?;
    request.check_master()?;
    let address = request.caller.address;
    let reset = async move |agent: Agent| {
        let core = &agent.core;
        // Every offset is checked before the first moves.
        let work = async {
            let moves = plan(core, &group, &topic, &goal).await?;
            let apply = async |it: &Move| {
                core.reset_offset(&group, core.queue(&topic, it.queue as i32)?, it.to, false).await
            };
            for slice in moves.chunks(SLICE_QUEUES) {
                try_join_all(slice.iter().map(apply)).await?;
            }
            Ok::<_, BrokerError>(moves)
        };
        let (resource, detail) = (format!("Group:{group}"), &format!("topic={topic} to={}", json!(goal)));
        let moves =
            agent.witness(Deed { kind: Kind::Config, action: "ResetOffset", resource, detail }, work).await?;
        tracing::info!("reset the offsets of {group} in {topic} at the request of {address}");
        Ok(moves)
    };
    outcome(request, request.on_core(reset).await?)
}
