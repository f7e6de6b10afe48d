//! Static topics: request 513, and the requests whose queue and offsets are then logical ones. With `lo=false`, as
//! between brokers, they are physical.

mod peers;

use std::time::Duration;

use futures_lite::FutureExt;
pub(crate) use peers::Brokers;
use rmq_broker::{BrokerError, LogicalQueue, Pull, PullStatus, Pulled};
use rmq_guard::audit::Kind;
use rmq_wire::body::{self, MASTER_ID, MappingDetail};
use rmq_wire::code::{request, response};
use rmq_wire::header::PullHeader;

use super::quotas::await_turn;
use super::reply::{Outcome, Refusal, Reply};
use super::room::{park, with_grant};
use super::{Request, Session, admin, offsets, pull, table};
use crate::warden::Deed;

pub(super) async fn put_topic(session: Session<'_>, request: &Request) -> Outcome {
    let (config, told) = (admin::topic_config(request)?, body::decode::<MappingDetail>(&request.body)?);
    let force = request.boolean("force") == Some(true);
    let leaders = told.hosted_queues.iter().filter_map(|(id, items)| {
        items.last().map(|it| format!(" {id}={}:{}@{}", it.bname, it.queue_id, it.logic_offset))
    });
    let detail = &format!(
        "epoch={} queues={} force={force}{}",
        told.epoch,
        told.total_queues,
        String::from_iter(leaders)
    );
    let resource = format!("Topic:{}", config.topic_name);
    let deed = Deed { kind: Kind::Config, action: "PutStaticTopic", resource, detail };
    session
        .warden
        .scribe
        .witness(&request.visitor, deed, session.core.put_static_topic(config, told, force))
        .await?;
    Ok(Reply::Done)
}

#[inline]
pub(super) fn concerns(session: Session, request: &Request) -> bool {
    let catalog = session.core.catalog();
    catalog.has_static_topics()
        && request.field("topic").is_some_and(|topic| catalog.mapping(topic).is_some())
}

pub(super) fn is_physical(request: &Request) -> bool {
    request.boolean("lo") == Some(false)
}

/// For a request that names a static topic.
pub(super) async fn dispatch(session: Session<'_>, request: &Request) -> Outcome {
    use request::*;
    let (core, topic) = (session.core, request.required("topic")?);
    let queue = || Ok::<_, Refusal>(logical_queue(session, topic, request.number("queueId")?)?);
    let offset = |offset: u64| Ok(Reply::Number("offset", offset as i64));
    match (request.code, is_physical(request)) {
        // The asker would take the end of this copy for the end of the queue.
        (PULL_MESSAGE | GET_MAX_OFFSET, true) if core.is_follower() => Err(BrokerError::NotMaster.into()),
        (GET_MAX_OFFSET, true) | (GET_TOPIC_STATS_INFO, _) => {
            core.settle_fences(topic).await;
            table::dispatch(session, request).await
        }
        (PULL_MESSAGE | LITE_PULL_MESSAGE, false) => pull(session, request).await,
        (GET_MIN_OFFSET, false) => offset(queue()?.min_offset().await?),
        (GET_MAX_OFFSET, false) => offset(queue()?.max_offset().await?),
        (SEARCH_OFFSET_BY_TIMESTAMP, false) => {
            offset(queue()?.offset_at_time(request.number("timestamp")?, offsets::boundary(request)).await?)
        }
        (GET_EARLIEST_MSG_STORETIME, false) => {
            Ok(Reply::Number("timestamp", queue()?.earliest_store_time().await?.unwrap_or(-1)))
        }
        (QUERY_CONSUMER_OFFSET, false) => {
            let (group, from_start) = (request.required("consumerGroup")?, offsets::from_start(request));
            offset(queue()?.group_offset(group, from_start).await?.ok_or_else(offsets::not_found)?)
        }
        (UPDATE_CONSUMER_OFFSET, false) => {
            let (group, offset) = (request.required("consumerGroup")?, offsets::to_commit(request)?);
            queue()?.commit_offset(group, offset as i64).await?;
            Ok(Reply::Done)
        }
        _ => table::dispatch(session, request).await,
    }
}

fn logical_queue<'a>(
    session: Session<'a>,
    topic: &str,
    id: i32,
) -> Result<LogicalQueue<'a, Brokers>, BrokerError> {
    session.core.logical_queue(&session.connection.site.brokers, topic, id)
}

/// A group's offset in a physical queue, for request 208. `mqadmin` makes the queue's end a logical offset, and shows
/// this one as it comes.
pub(super) async fn consumed(
    session: Session<'_>,
    (topic, queue_id): (&str, u32),
    group: &str,
    consumed: u64,
) -> Result<u64, BrokerError> {
    let mapping = session.core.catalog().mapping(topic).cloned();
    let Some((id, mapping)) = mapping.and_then(|it| Some((it.logical_id(queue_id)?, it))) else {
        return Ok(consumed);
    };
    if mapping.is_fenced(queue_id) {
        let mut items = mapping.detail.hosted_queues.get(&id).into_iter().flatten();
        let item = items.find(|it| it.bname == mapping.detail.bname && it.queue_id == queue_id);
        return Ok(item.and_then(|it| it.start()).unwrap_or(0).saturating_add(consumed));
    }
    let queue = logical_queue(session, topic, id as i32)?;
    match queue.group_offset(group, false).await? {
        Some(offset) => Ok(offset),
        None => queue.min_offset().await,
    }
}

async fn pull(session: Session<'_>, request: &Request) -> Outcome {
    let mut header = PullHeader::decode(request)?;
    let names = (header.topic, header.group);
    let count_max = await_turn(session, request, names, response::FLOW_CONTROL).await?;
    header.count_max = header.count_max.min(count_max.try_into().unwrap_or(header.count_max));
    let resolve = async || {
        let queue = logical_queue(session, header.topic, header.queue_id)?;
        let header = PullHeader { queue_id: queue.queue_id(), ..header };
        Ok::<_, BrokerError>((pull::resolve(session, request, &header, header.queue_offset).await?, queue))
    };
    let (mut pull, queue) = resolve().await?;
    header.commit_offset.inspect(|&offset| queue.note_progress(&pull, offset));
    let mut read = read_once(session, &queue, header.group, &pull).await?;
    if let (PullStatus::NothingNew, Some(wait_ms)) = (read.0.status, header.wait_ms) {
        if !park(session, request, 0) {
            return Err(pull::too_many_waiting());
        }
        pull.filter = rmq_broker::Filter::All;
        let timed_out = rmq_runtime::sleep(pull::wait(session, Duration::from_millis(wait_ms.max(0) as u64)));
        session.connection.finishing().or(timed_out).or(queue.await_message(&pull)).await;
        session.check_standing()?;
        let (pull, queue) = resolve().await?;
        read = read_once(session, &queue, header.group, &pull).await?;
    }

    let (Pulled { status, messages, next_offset, min_offset, max_offset }, delta) = read;
    session.warden.note_read(&request.visitor, "Pull", names, &messages);
    let numbers = [
        ("nextBeginOffset", next_offset),
        ("minOffset", min_offset),
        ("maxOffset", max_offset),
        ("offsetDelta", delta),
        ("suggestWhichBrokerId", MASTER_ID as u64),
    ];
    let fields = numbers.map(|(name, number)| (name, number.to_string())).into();
    Ok(Reply::Fields { code: pull::code_of(status), fields, body: vec![messages] })
}

async fn read_once(
    session: Session<'_>,
    queue: &LogicalQueue<'_, Brokers>,
    group: &str,
    pull: &Pull,
) -> Result<(Pulled, u64), Refusal> {
    with_grant(session, |grant| queue.pull(group, pull, grant), |read| pull::bytes_needed(&read.0)).await
}
