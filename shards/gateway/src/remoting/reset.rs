//! Request 222: sets a group's offsets in a topic, whether or not its consumers run.

use rmq_broker::{Boundary, BrokerError};
use rmq_guard::audit::Kind;

use super::inspect::{ByQueue, body};
use super::reply::Outcome;
use super::{Request, Session};
use crate::warden::Deed;

/// As a time it means the queue's end. As an offset or a queue, that none is given.
const NONE: i64 = -1;

pub(super) async fn reset(session: Session<'_>, request: &Request) -> Outcome {
    let (core, topic, group) = (session.core, request.required("topic")?, request.required("group")?);
    let (time_ms, only_queue) =
        (request.number_or("timestamp", NONE)?, request.number_or::<i32>("queueId", -1)?);
    let offset = request.number_or("offset", NONE)?;
    let (ids, offset) = match only_queue {
        ..0 => (0..=core.topic_config(topic)?.read_queue_nums as i32 - 1, NONE),
        id => (id..=id, offset),
    };
    // mqadmin never sets the flag for a single queue.
    let only_back = only_queue < 0 && request.boolean("isForce") == Some(false);
    let work = async {
        let mut table = ByQueue::default();
        for id in ids {
            let queue = core.queue(topic, id)?;
            let bounds = core.bounds(queue).await;
            let (first, end) = (bounds.min_offset, bounds.max_offset);
            let target = match (offset, time_ms) {
                (NONE, ..0) => end,
                (NONE, _) => core.offset_at_time(queue, time_ms, Boundary::Lower).await?,
                _ => u64::try_from(offset).ok().filter(|it| (first..=end).contains(it)).ok_or_else(|| {
                    BrokerError::OutOfRange(format!(
                        "the offset {offset} is not in the queue; give one from {first} to {end}"
                    ))
                })?,
            };
            table.add(session, topic, id as usize, core.reset_offset(group, queue, target, only_back).await?);
        }
        Ok::<_, BrokerError>(table)
    };
    let detail = format!("topic={topic} queue={only_queue} time={time_ms} offset={offset}");
    let deed = Deed {
        kind: Kind::Config,
        action: "ResetOffset",
        resource: format!("Group:{group}"),
        detail: &detail,
    };
    let table = session.warden.scribe.witness(&request.visitor, deed, work).await?;
    tracing::info!("reset the offsets of {group} in {topic} at the request of {}", session.connection.peer);
    body(format!(r#"{{"offsetTable":{table}}}"#))
}
