//! Receiving on lease, and looking without taking: requests 200050, 200052, 200054 and 200055. A proxy reads a
//! client's lite topics in the same way, through requests 7501 to 7503.

use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use rmq_broker::{BrokerError, LiteClient, Order, Receive, Received, Source, Start, Woken};
use rmq_wire::code::{request, response};
use rmq_wire::frame::FieldError;
use rmq_wire::header::{ORDERED_REVIVE_QUEUE, OffsetInfo, PopScope};
use rmq_wire::message::light;
use rmq_wire::{body, lite};

use super::pull::WAIT_MAX;
use super::reply::{Outcome, Refusal, Reply};
use super::room::{park, with_grant};
use super::{Request, Session, quotas};

/// What watching one queue takes, on its shard.
const WATCH_BYTES: usize = 256;
/// RocketMQ's `ConsumeInitMode.MIN`.
const START_AT_FIRST: i32 = 0;

pub(super) async fn receive(session: Session<'_>, request: &Request) -> Outcome {
    let mut poll = LongPoll::new(session, request)?;
    let expression = request.field("exp").unwrap_or_default();
    let kind = request.field("expType").filter(|_| !expression.is_empty()).unwrap_or_default();
    let count_max = poll.await_turn().await?;
    let invisible = Duration::from_millis(request.number("invisibleTime")?);
    let start = if request.number_or("initMode", 0)? == START_AT_FIRST { Start::First } else { Start::Last };
    let take = async |source: &Source| {
        // Each time anew, since a request that waits is not charged for a parsed filter.
        let filter = session.core.filter(kind, expression).map_err(BrokerError::from)?;
        let receive = Receive { count_max, invisible, start, filter };
        with_grant(session, |grant| session.core.receive(source, &receive, grant), bytes_needed).await
    };

    let mut source = poll.source().await?;
    let mut received = take(&source).await?;
    let mut empty_code = response::POLLING_TIMEOUT;
    while received.batches.is_empty() {
        let woken = match poll.wait(&source).await {
            Waited::TimeUp => break,
            Waited::NoRoom => {
                empty_code = response::POLLING_FULL;
                break;
            }
            Waited::Ended(woken) => woken,
        };
        session.check_standing()?;
        source = poll.source().await?;
        received = match woken {
            Some(woken) => take(&source.clone().narrowed_to(woken)).await?,
            None => take(&source).await?,
        };
    }

    poll.note_read("Receive", &received);
    poll.label(&source, &mut received);
    let mut info = OffsetInfo::default();
    received.batches.iter().for_each(|batch| info.push(poll.scope.topic, batch.queue_id, &batch.offsets));
    let revive_queue_id = if poll.scope.ordered || poll.is_lite() { ORDERED_REVIVE_QUEUE } else { 0 };
    let mut fields = lease_fields(received.popped_at_ms, invisible.as_millis() as i64, revive_queue_id);
    fields.extend([("startOffsetInfo", info.starts), ("msgOffsetInfo", info.offsets)]);
    if poll.is_lite() {
        let of_messages =
            received.batches.iter().flat_map(|batch| batch.offsets.iter().map(|_| &batch.light_queue));
        let names = of_messages.filter_map(|name| Some(lite::split(name.as_ref()?)?.1));
        fields.push(("liteTopics", Vec::from_iter(names).join(",")));
    }
    Ok(reply(received, empty_code, fields))
}

pub(super) async fn peek(session: Session<'_>, request: &Request) -> Outcome {
    let poll = LongPoll::new(session, request)?;
    let (count_max, source) = (poll.await_turn().await?, poll.source().await?);
    let mut peeked =
        with_grant(session, |grant| session.core.peek(&source, count_max, grant), bytes_needed).await?;
    poll.note_read("Peek", &peeked);
    poll.label(&source, &mut peeked);
    Ok(reply(peeked, response::PULL_NOT_FOUND, lease_fields(0, 0, 0)))
}

pub(super) async fn notification(session: Session<'_>, request: &Request) -> Outcome {
    let mut poll = LongPoll::new(session, request)?;
    let (has_message, is_full) = loop {
        let source = poll.source().await?;
        if session.core.has_offer(&source).await {
            break (true, false);
        }
        match poll.wait(&source).await {
            Waited::TimeUp => break (false, false),
            Waited::NoRoom => break (false, true),
            Waited::Ended(Some(_)) => break (true, false),
            Waited::Ended(None) => {}
        }
    };
    let fields = vec![("hasMsg", has_message.to_string()), ("pollingFull", is_full.to_string())];
    Ok(Reply::Fields { code: response::SUCCESS, fields, body: Vec::new() })
}

pub(super) async fn polling_info(session: Session<'_>, request: &Request) -> Outcome {
    let source = LongPoll::new(session, request)?.source().await?;
    Ok(Reply::Number("pollingNum", session.core.waiting_count(&source).await as i64))
}

pub(super) async fn sync_lite(session: Session<'_>, request: &Request) -> Outcome {
    Reply::json(&session.core.sync_lite(lite_client(request)?, &body::decode(&request.body)?).await?)
}

fn lite_client(request: &Request) -> Result<LiteClient<'_>, FieldError> {
    let [group, topic, client_id] = ["consumerGroup", "topic", "clientId"].map(|name| request.required(name));
    Ok(LiteClient { group: group?, topic: topic?, client_id: client_id? })
}

/// The fields that a client puts in a receipt handle.
pub(super) fn lease_fields(
    popped_at_ms: i64,
    invisible_ms: i64,
    revive_queue_id: i32,
) -> Vec<(&'static str, String)> {
    vec![
        ("popTime", popped_at_ms.to_string()),
        ("invisibleTime", invisible_ms.to_string()),
        ("reviveQid", revive_queue_id.to_string()),
    ]
}

fn reply(received: Received, empty_code: i32, mut fields: Vec<(&'static str, String)>) -> Reply {
    fields.push(("restNum", received.backlog.to_string()));
    let code = if received.batches.is_empty() { empty_code } else { response::SUCCESS };
    Reply::Fields { code, fields, body: received.batches.into_iter().map(|batch| batch.messages).collect() }
}

fn bytes_needed(received: &Received) -> Option<usize> {
    received.bytes_needed
}

struct LongPoll<'a> {
    session: Session<'a>,
    request: &'a Request,
    scope: PopScope<'a>,
    /// By this broker's clock, since the client's `bornTime` may be far off.
    deadline: Instant,
    is_parked: bool,
}

enum Waited {
    /// `None` if the topic has changed.
    Ended(Option<Woken>),
    TimeUp,
    NoRoom,
}

impl<'a> LongPoll<'a> {
    fn new(session: Session<'a>, request: &'a Request) -> Result<Self, FieldError> {
        let wait = Duration::from_millis(request.number_or::<i64>("pollTime", 0)?.max(0) as u64);
        let (scope, deadline) = (PopScope::decode(request)?, Instant::now() + wait.min(WAIT_MAX));
        Ok(Self { session, request, scope, deadline, is_parked: false })
    }

    /// Gives how many messages the request may take.
    async fn await_turn(&self) -> Result<usize, Refusal> {
        let (asked, names) =
            (self.request.number::<usize>("maxMsgNums")?, (self.scope.topic, self.scope.group));
        Ok(asked.min(quotas::await_turn(self.session, self.request, names, response::POLLING_FULL).await?))
    }

    fn note_read(&self, action: &'static str, received: &Received) {
        for batch in &received.batches {
            let names = (self.scope.topic, self.scope.group);
            self.session.warden.note_read(&self.request.visitor, action, names, &batch.messages);
        }
    }

    fn label(&self, source: &Source, received: &mut Received) {
        for batch in received.batches.iter_mut().filter(|_| source.is_light()) {
            batch.messages = light::label(&batch.messages, self.scope.topic, true);
        }
    }

    fn is_lite(&self) -> bool {
        matches!(self.request.code, request::POP_LITE_TOPICS | request::AWAIT_LITE_TOPICS)
    }

    async fn source(&self) -> Result<Source, Refusal> {
        let PopScope { group, topic, queue_id, ordered, attempt } = self.scope;
        if self.is_lite() {
            return Ok(Box::pin(self.session.core.lite_source(lite_client(self.request)?, attempt)).await?);
        }
        let order = if ordered { Order::Queue { attempt } } else { Order::Any };
        Ok(self.session.core.source(group, topic, queue_id, order).await?)
    }

    async fn wait(&mut self, source: &Source) -> Waited {
        let Session { connection, core, .. } = self.session;
        if Instant::now() >= self.deadline {
            return Waited::TimeUp;
        }
        if std::mem::replace(&mut self.is_parked, true) {
            // A filter may be passing over a long backlog, in which no wait would ever have to.
            rmq_runtime::yield_now().await;
        } else if !park(self.session, self.request, source.queue_count() * WATCH_BYTES) {
            return Waited::NoRoom;
        }
        // A client that has gone is given nothing more, since that would only delay it for the others.
        let given_up = async {
            connection.finishing().or(rmq_runtime::sleep_until(self.deadline)).await;
            Waited::TimeUp
        };
        let deleted = async {
            connection.site.topic_deleted(self.scope.topic).await;
            None
        };
        given_up
            .or(async { Waited::Ended(deleted.or(core.await_offer(source, self.scope.topic)).await) })
            .await
    }
}
