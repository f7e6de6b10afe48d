//! Requests 11 and 361, with long polling.

use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use rmq_broker::{BrokerError, Filter, FilterError, Pull, PullStatus, Pulled, SQL92};
use rmq_wire::body::MASTER_ID;
use rmq_wire::code::response;
use rmq_wire::header::{PullHeader, PullReply};
use rmq_wire::message::empty;
use rmq_wire::message::light;

use super::quotas::await_turn;
use super::reply::{Outcome, Refusal, Reply};
use super::room::{park, with_grant};
use super::{GO_CLIENT_VERSION, Request, Session};

const VERSION_5: i32 = 413;
/// Clients ask for 15 or 20 s.
pub(super) const WAIT_MAX: Duration = Duration::from_secs(600);
/// A follower may be far behind, and its answer is what sends the client back to the master.
const FOLLOWER_WAIT_MAX: Duration = Duration::from_secs(1);

pub(super) async fn pull(session: Session<'_>, request: &Request) -> Outcome {
    let mut header = PullHeader::decode(request)?;
    let names = (header.topic, header.group);
    let count_max = await_turn(session, request, names, response::FLOW_CONTROL).await?;
    header.count_max = header.count_max.min(count_max.try_into().unwrap_or(header.count_max));
    let mut pull = resolve(session, request, &header, header.queue_offset).await?;
    if let Some(offset) = header.commit_offset.and_then(|offset| u64::try_from(offset).ok()) {
        session.core.note_progress(pull.consumer, offset, pull.offset);
    }
    let mut pulled = read(session, header.group, &pull).await?;

    // A light queue may start past the offset, with a first message that is not committed yet.
    let is_before_start = pulled.status == PullStatus::NoMatch
        && pull.consumer.queue().is_light()
        && pulled.min_offset == pulled.max_offset;
    if let Some(wait_ms) = header.wait_ms
        && (pulled.status == PullStatus::NothingNew || is_before_start)
    {
        pull.offset = if is_before_start { pulled.next_offset as i64 } else { pull.offset };
        let deadline = Instant::now() + wait(session, Duration::from_millis(wait_ms.max(0) as u64));
        if !park(session, request, 0) {
            return Err(too_many_waiting());
        }
        loop {
            // A parked pull is charged only for its request, so it must not hold a parsed filter.
            pull.filter = Filter::All;
            let woken = await_message(session, header.topic, &pull, deadline).await;
            session.check_standing()?;
            // The subscription may have changed, and the old one must not skip what the new one wants.
            pull = resolve(session, request, &header, pull.offset).await?;
            pulled = read(session, header.group, &pull).await?;
            if !woken || pulled.status != PullStatus::NoMatch || Instant::now() >= deadline {
                break;
            }
            pull.offset = pulled.next_offset as i64;
        }
    }

    let slow_reader_bytes = session.core.tunables().slow_reader_bytes;
    let suggested_broker = match slow_reader_bytes {
        Some(_) => Box::pin(session.core.suggested_broker(header.group, &pulled)).await,
        None => MASTER_ID,
    };
    let Pulled { status, mut messages, next_offset, min_offset, max_offset } = pulled;
    session.warden.note_read(&request.visitor, "Pull", names, &messages);
    if pull.consumer.queue().is_light() {
        messages = light::label(&messages, header.topic, false);
    }
    if request.version < VERSION_5 && request.version != GO_CLIENT_VERSION {
        empty::compress_bodies(&mut messages);
    }
    let code = match status {
        PullStatus::NothingNew if pull.offset != header.queue_offset => response::PULL_RETRY_IMMEDIATELY,
        status => code_of(status),
    };
    Ok(Reply::Pull {
        code,
        header: PullReply { next_offset, min_offset, max_offset },
        suggested_broker,
        messages,
    })
}

pub(super) fn wait(session: Session, asked: Duration) -> Duration {
    let has_master = session.relay.is_some() && session.core.master_address().is_some();
    let wait = session.connection.site.settings.short_polling.unwrap_or(asked);
    wait.min(if has_master { FOLLOWER_WAIT_MAX } else { WAIT_MAX })
}

pub(super) fn too_many_waiting() -> Refusal {
    Refusal::new(response::SYSTEM_BUSY, "too many pulls are waiting for messages; raise memoryBudget")
}

pub(super) fn code_of(status: PullStatus) -> i32 {
    match status {
        PullStatus::Found => response::SUCCESS,
        PullStatus::NothingNew => response::PULL_NOT_FOUND,
        PullStatus::NoMatch | PullStatus::NeedsGrant(_) => response::PULL_RETRY_IMMEDIATELY,
        PullStatus::OffsetMoved => response::PULL_OFFSET_MOVED,
    }
}

pub(super) fn bytes_needed(pulled: &Pulled) -> Option<usize> {
    match pulled.status {
        PullStatus::NeedsGrant(bytes) => Some(bytes),
        _ => None,
    }
}

pub(super) async fn resolve(
    session: Session<'_>,
    request: &Request,
    header: &PullHeader<'_>,
    offset: i64,
) -> Result<Pull, BrokerError> {
    let consumer = session.core.consumer(header.group, header.topic, header.queue_id).await?;
    let consumer = if unpacks_batches(request) { consumer.taking_batches() } else { consumer };
    let filter = match header.subscription {
        Some(expression) if request.version == GO_CLIENT_VERSION => go_filter(session, header, expression)?,
        Some(expression) => session.core.filter(header.expression_type, expression)?,
        None => session.core.subscribed_filter(header.group, header.topic, header.subscription_version)?,
    };
    // The Go client's pull consumer asks for 0 by default, and RocketMQ gives it one.
    Ok(Pull { consumer, offset, count_max: header.count_max.max(1) as usize, filter })
}

/// Only the Java client does, from version 5 on, and it has sent `maxMsgBytes` for as long. Our own tools and proxy claim
/// its language and version, but do not send that.
fn unpacks_batches(request: &Request) -> bool {
    request.version >= VERSION_5 && request.field("maxMsgBytes").is_some()
}

/// The Go client's pull consumer calls every expression TAG, and only its heartbeat tells the truth. Taken for a tag,
/// an SQL filter would skip every message. So what could be either must wait for the heartbeat, as after a restart.
fn go_filter(
    Session { core, .. }: Session,
    header: &PullHeader,
    expression: &str,
) -> Result<Filter, BrokerError> {
    let stated = core.filter(header.expression_type, expression);
    if !matches!(stated, Ok(Filter::Tags(_))) {
        return Ok(stated?);
    }
    let could_be_sql =
        || expression.trim().contains([' ', '=', '<', '>', '\'']) && core.filter(SQL92, expression).is_ok();
    match core.subscribed_filter(header.group, header.topic, i64::MIN) {
        Ok(Filter::Sql(_)) | Err(BrokerError::Filter(FilterError::Sql(_) | FilterError::SqlDisabled)) => {
            Ok(core.filter(SQL92, expression)?)
        }
        Err(error @ BrokerError::NoSubscription { .. }) if could_be_sql() => Err(error),
        _ => Ok(stated?),
    }
}

async fn read(session: Session<'_>, group: &str, pull: &Pull) -> Result<Pulled, Refusal> {
    let pulled = with_grant(session, |grant| session.core.pull(pull, grant), bytes_needed).await?;
    session.core.note_filtered(group, pull, &pulled);
    Ok(pulled)
}

/// Says whether a message came in time.
async fn await_message(session: Session<'_>, topic: &str, pull: &Pull, deadline: Instant) -> bool {
    let given_up = async {
        let deleted = session.connection.site.topic_deleted(topic);
        session.connection.finishing().or(deleted).or(rmq_runtime::sleep_until(deadline)).await;
        false
    };
    let arrived = async {
        session.core.await_message(pull).await;
        true
    };
    given_up.or(arrived).await
}
