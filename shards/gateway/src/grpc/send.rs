//! What producers call: SendMessage, EndTransaction and RecallMessage.

use std::borrow::Cow;

use bytes::Bytes;
use rmq_broker::{Payload, Verdict};
use rmq_guard::quota::Usage;
use rmq_wire::grpc::{
    Code, Encoding, EndTransactionRequest, MessageType, RecallMessageRequest, Resolution,
    SendMessageResponse, SendResultEntry, SentMessage, Status, TextResponse, Time, TransactionId,
    TransactionSource, sent_messages,
};
use rmq_wire::message::sys_flag;

use super::backend::{Answer, Backend, Outbound, Queue, Route};
use super::call::{Call, Fault, Reply};
use super::link::Link;
use super::{Front, check, draft, lite, logged, now_ms};

const BATCH_MESSAGES_MAX: usize = 1024;
/// What a message of a batch takes on its way, beside its bytes.
const MESSAGE_BYTES: usize = 512;

/// The messages of a request go to one queue, all or none.
pub(super) async fn send<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: Bytes,
) -> Result<Reply, Fault> {
    let front = &*link.front;
    if call.visit.is_logged() {
        logged::note_send(&call.visit, &request);
    }
    let messages: Vec<_> = sent_messages(&request).take(BATCH_MESSAGES_MAX + 1).collect::<Result<_, _>>()?;
    let first = check_batch(&messages)?;
    // The request, and the records that are made of it.
    call.admit(2 * request.len() + (messages.len() - 1) * MESSAGE_BYTES);
    let (topic, kind) = (check::topic_name(first.topic)?, draft::kind(first)?);
    if kind == MessageType::Lite {
        lite::check_name(first.lite_topic, &front.rules)?;
    }
    let mut drafts = Vec::with_capacity(messages.len());
    for message in &messages {
        drafts.push((draft::properties(message, front.rules.body_bytes_max)?, body(front, message).await?));
    }
    let route = front.backend.route(topic).await?;
    if !route.is_compacted && messages.iter().any(|message| message.body.is_empty()) {
        return Err(Status::new(Code::MessageBodyEmpty, "the body is empty; send at least a byte").into());
    }
    // In any other topic it would never reach its subscribers.
    if front.rules.check_message_type || kind == MessageType::Lite {
        check_type(&route, topic, kind)?;
    }
    let queue =
        choose_queue(&route, topic, if kind == MessageType::Lite { first.lite_topic } else { first.group })?;

    let mut flags = if first.encoding == Some(Encoding::Gzip) { sys_flag::COMPRESSED } else { 0 };
    if kind == MessageType::Transaction {
        flags |= sys_flag::TRANSACTION_PREPARED;
        link.clients.find(&call.client_id).inspect(|client| client.add_topic(topic));
    }
    let payloads =
        &Vec::from_iter(drafts.iter().map(|(properties, body)| Payload { flag: 0, body, properties }));
    let born_at_ms = first.born_at.map_or_else(now_ms, Time::millis);
    let outbound = Outbound { queue, sys_flag: flags, born_at_ms, visitor: &call.visitor, payloads };
    let usage =
        Usage { messages: payloads.len(), bytes: payloads.iter().map(|payload| payload.body.len()).sum() };
    let mut sent = link.meter_send(&call.visitor, (topic, usage), front.backend.send(outbound)).await?;

    let transaction = TransactionId { position: sent.position, offset: sent.offset, broker: queue.broker };
    let entries = messages.iter().zip(sent.offset as i64..).map(|(message, offset)| SendResultEntry {
        status: Some(Status::ok()),
        message_id: message.id.into(),
        transaction_id: if kind == MessageType::Transaction { transaction.encode() } else { String::new() },
        offset,
        recall_handle: sent.recall_handle.take().unwrap_or_default(),
    });
    Ok(call.reply(&SendMessageResponse { status: Some(Status::ok()), entries: entries.collect() }))
}

/// Gives the first message, which the others are like.
fn check_batch<'a, 'b>(messages: &'a [SentMessage<'b>]) -> Answer<&'a SentMessage<'b>> {
    let corrupted = |text: &str| Status::new(Code::MessageCorrupted, text);
    let (first, others) = messages.split_first().ok_or_else(|| corrupted("the request has no message"))?;
    if messages.len() > BATCH_MESSAGES_MAX {
        let text = format!("a batch may have {BATCH_MESSAGES_MAX} messages; split it");
        return Err(Status::new(Code::PayloadTooLarge, text));
    }
    for other in others {
        let is_gzip = |message: &SentMessage| message.encoding == Some(Encoding::Gzip);
        if (other.topic, other.group, is_gzip(other)) != (first.topic, first.group, is_gzip(first)) {
            return Err(corrupted(
                "the messages of a batch must share their topic, message group and encoding",
            ));
        }
        if [first, other]
            .into_iter()
            .any(|one| !matches!(draft::kind(one), Ok(MessageType::Normal | MessageType::Fifo)))
        {
            return Err(Status::new(
                Code::BadRequest,
                "only normal and FIFO messages can be part of a batch",
            ));
        }
    }
    Ok(first)
}

/// A compressed body is stored as Remoting clients expect it.
async fn body<'a, B>(front: &Front<B>, message: &SentMessage<'a>) -> Answer<Cow<'a, [u8]>> {
    match message.encoding {
        Some(Encoding::Gzip) => {
            let rewrapped = Box::pin(front.inflater.to_zlib(message.body));
            Ok(rewrapped.await.map_or(message.body.into(), Cow::Owned))
        }
        Some(_) => Ok(message.body.into()),
        None => {
            Err(Status::new(Code::Unsupported, "this body encoding is not supported; use IDENTITY or GZIP"))
        }
    }
}

fn check_type(route: &Route, topic: &str, kind: MessageType) -> Answer<()> {
    if route.accepted_types.contains(&kind) {
        return Ok(());
    }
    let or_mixed = if matches!(kind, MessageType::Priority | MessageType::Lite) { "" } else { " or MIXED" };
    let kind = format!("{kind:?}").to_uppercase();
    let text =
        format!("the topic {topic} takes no {kind} messages; use one whose message.type is {kind}{or_mixed}");
    Err(Status::new(Code::MessagePropertyConflictWithType, text))
}

/// A message group or a lite topic goes where RocketMQ's proxy would send it, so that its order survives a move from there.
fn choose_queue<'a>(route: &'a Route, topic: &'a str, group: &str) -> Answer<Queue<'a>> {
    let count = route.brokers.iter().map(|queues| queues.writable).sum();
    let mut place = match group {
        "" => fastrand::u32(..u32::max(count, 1)),
        group => jump_hash(rmq_wire::tag::hash(group).into(), count),
    };
    for queues in &route.brokers {
        if place < queues.writable {
            return Ok(Queue { topic, broker: &queues.broker, id: place as i32 });
        }
        place -= queues.writable;
    }
    Err(Status::new(Code::Forbidden, format!("the topic {topic} has no writable queue")))
}

/// Lamping and Veach's consistent hash, with the rounding of Guava's.
fn jump_hash(key: i64, count: u32) -> u32 {
    let (mut state, mut place) = (key as u64, 0);
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let fraction = f64::from(((state >> 33) as i32).wrapping_add(1)) / 2f64.powi(31);
        match u32::try_from((f64::from(place + 1) / fraction) as i32) {
            Ok(next) if next < count => place = next,
            _ => return place,
        }
    }
}

pub(super) async fn end_transaction<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: EndTransactionRequest,
) -> Result<Reply, Fault> {
    let topic = check::topic(&request.topic)?;
    let id = TransactionId::decode(&request.transaction_id).ok_or_else(|| {
        Status::new(
            Code::InvalidTransactionId,
            "give the transaction id that the send or the check came with",
        )
    })?;
    let verdict = match request.resolution() {
        Resolution::Commit => Verdict::Commit,
        Resolution::Rollback => Verdict::Rollback,
        // The producer does not know yet, and will be asked again.
        Resolution::Unspecified => return Ok(call.ok()),
    };
    let was_asked = request.source() == TransactionSource::ServerCheck;
    link.front.backend.end_transaction(topic, id, &request.message_id, verdict, was_asked).await?;
    Ok(call.ok())
}

pub(super) async fn recall<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: RecallMessageRequest,
) -> Result<Reply, Fault> {
    let text = link.front.backend.recall(check::topic(&request.topic)?, &request.recall_handle).await?;
    Ok(call.reply(&TextResponse { status: Some(Status::ok()), text }))
}

/// The places are those that Guava 32.0.1 gives. A change would reorder every message group.
#[test]
fn a_message_group_keeps_its_queue() {
    for (group, places) in [
        ("order-1", [3, 3, 489]),
        ("order-2", [2, 11, 184]),
        ("订单", [1, 7, 50]),
        ("polygenelubricants", [2, 2, 185]),
        ("a-much-longer-message-group", [1, 9, 730]),
    ] {
        assert_eq!([4, 16, 1000].map(|count| jump_hash(rmq_wire::tag::hash(group).into(), count)), places);
    }
}
