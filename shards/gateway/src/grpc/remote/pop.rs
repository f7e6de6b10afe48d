//! Receiving on lease. A take is a POP that does not wait, and a wait is a notification, which leases nothing. So a
//! call that is cancelled while it waits, or a proxy that dies then, hides no message from anybody.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_util::future::join_all;
use rmq_broker::Filter;
use rmq_wire::body::{self, SubscriptionGroupConfig};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Frame, FrameWriter};
use rmq_wire::grpc::{Code, Lease, ReceiptHandle, Status};
use rmq_wire::lite;
use rmq_wire::message::{Message, property};
use rmq_wire::name::RETRY_PREFIX;
use rustc_hash::FxBuildHasher;

use super::{Remote, count_within, meaning, number};
use crate::grpc::backend::{Answer, Backend, Receipt, Take, Taken};
use crate::memory::Signal;
use crate::proxy::line::{REPLY_TIMEOUT, Trouble, successful};

/// A wait is asked for in pieces. A Java broker does not wake one for everything that a receive could be given, and
/// one that was dropped here still takes its turn there.
const WAIT_PIECE: Duration = Duration::from_secs(1);
/// Keeps a broker that offers what it will not give from being asked without a pause.
const PAUSE: Duration = Duration::from_millis(10);
const WAIT_BYTES: usize = 1 << 10;
/// RocketMQ's `ConsumeInitMode.MAX`.
const START_AT_LAST: i32 = 1;

/// What a POP and a notification share. With a `bornTime` of 0 the wait is by the broker's own clock.
fn scope<'a>(frame: FrameWriter<'a>, take: &Take, wait: Duration) -> FrameWriter<'a> {
    let frame = frame.field("consumerGroup", take.group).field("topic", take.queue.topic);
    let frame =
        frame.number("queueId", take.queue.id).number("pollTime", wait.as_millis()).number("bornTime", 0);
    let frame = take.lite_client.into_iter().fold(frame, |frame, id| frame.field("clientId", id));
    match take.ordered {
        None => frame,
        // A Java broker would take two empty ids for the same attempt.
        Some("") => frame.field("order", "true"),
        Some(attempt) => frame.field("order", "true").field("attemptId", attempt),
    }
}

pub(super) async fn take(
    remote: &Remote,
    take: &Take<'_>,
    was_offered: bool,
    bytes_granted: usize,
) -> Answer<Taken> {
    let filter = remote.filter(take.expression)?;
    let write = |frame: FrameWriter| {
        scope(remote.on_behalf(frame, take.visitor), take, Duration::ZERO)
            .number("maxMsgNums", count_within(take.count_max, bytes_granted))
            .number("invisibleTime", take.invisible.as_millis())
            .number("initMode", START_AT_LAST)
            .field("expType", take.expression.kind)
            .field("exp", take.expression.text)
            .finish(&[]);
    };
    let code = take.lite_client.map_or(request::POP_MESSAGE, |_| request::POP_LITE_TOPICS);
    let reply = remote.ask(&remote.consuming, take.queue.broker, (code, REPLY_TIMEOUT), write).await?;
    if matches!(reply.code, response::POLLING_TIMEOUT | response::PULL_NOT_FOUND) {
        if was_offered {
            rmq_runtime::sleep(PAUSE).await;
        }
        return Ok(Taken { watch_bytes: WAIT_BYTES, ..Taken::default() });
    }
    let (taken, unwanted) = unpack(&successful(reply)?, take.queue.topic, &filter)?;
    // If this fails, they come here again.
    join_all(unwanted.into_iter().map(|lease| {
        let handle = ReceiptHandle { broker: take.queue.broker, lease, light_queue: None };
        ack(remote, Receipt { group: take.group, topic: take.queue.topic, handle })
    }))
    .await;
    Ok(taken)
}

/// Also gives the leases of messages whose tag only has a wanted hash, which is all that a Java broker compares.
fn unpack(reply: &Frame, topic: &str, filter: &Filter) -> Result<(Taken, Vec<Lease>), Trouble> {
    let common = Lease {
        popped_at_ms: number(reply, "popTime")?,
        invisible_ms: number(reply, "invisibleTime")?,
        revive_queue: number(reply, "reviveQid")?,
        ..Lease::default()
    };
    let (mut records, mut leases, mut unwanted) =
        (Vec::with_capacity(reply.body.len()), Vec::new(), Vec::new());
    let lite_topics = reply.field("liteTopics").unwrap_or_default().split_terminator(',');
    let light_queues = Vec::from_iter(lite_topics.map(|name| lite::light_queue(topic, name).into()));
    let mut rest = &reply.body[..];
    while !rest.is_empty() {
        let record = rest;
        let message =
            Message::decode(&mut rest).ok_or_else(|| Trouble::malformed("a record is malformed"))?;
        let (lease, redeliveries) = lease_of(reply, topic, common, &message)?;
        if matches!(filter, Filter::Tags(_))
            && light_queues.is_empty()
            && filter.matches(rmq_wire::tag::hash(message.property(property::TAGS).unwrap_or_default()))
            && !filter.wants(message.properties)
        {
            unwanted.push(lease);
            continue;
        }
        match redeliveries {
            Some(reconsume_times) => Message { reconsume_times, ..message }.encode(&mut records),
            None => records.extend_from_slice(&record[..record.len() - rest.len()]),
        }
        leases.push(lease);
    }
    Ok((
        Taken { records: vec![records], leases, light_queues, bytes_needed: None, watch_bytes: WAIT_BYTES },
        unwanted,
    ))
}

/// Also gives how often an ordered message has come before, where a Java broker says that beside the record.
fn lease_of(
    reply: &Frame,
    topic: &str,
    common: Lease,
    message: &Message,
) -> Result<(Lease, Option<i32>), Trouble> {
    let (queue_id, offset, position) = (message.queue_id, message.queue_offset, message.position);
    // A Java broker shows a message of a retry topic under the first topic's name, and says where it really is.
    if let Some(words) = message.property(property::POP_CK) {
        let handle = format!("{words} {position}");
        let handle =
            ReceiptHandle::decode(&handle).ok_or_else(|| Trouble::malformed("a POP_CK is malformed"))?;
        return Ok((handle.lease, None));
    }
    let kind = match message.topic.strip_prefix(RETRY_PREFIX) {
        None => 0,
        Some(rest) => 1 + u8::from(rest.contains('+')),
    };
    let of_queue = format!("{kind} {queue_id} ");
    let start_offset = listed(reply, "startOffsetInfo", &of_queue).unwrap_or(offset);
    let retry_kind = if message.topic == topic { 0 } else { kind };
    let redeliveries = common.is_ordered().then(|| {
        listed(reply, "orderCountInfo", &format!("{kind} qo{queue_id}%{offset} "))
            .or_else(|| listed(reply, "orderCountInfo", &of_queue))
    });
    let lease = Lease { start_offset, retry_kind, queue_id, offset, position, ..common };
    Ok((lease, redeliveries.flatten().filter(|&count| count > 0)))
}

/// The number after `key` in a field that is a list.
fn listed<T: std::str::FromStr>(reply: &Frame, field: &str, key: &str) -> Option<T> {
    reply.field(field)?.split(';').find_map(|entry| entry.strip_prefix(key))?.parse().ok()
}

pub(super) async fn await_offer(remote: &Remote, take: &Take<'_>) -> Answer<()> {
    loop {
        let offered = async {
            let write = |frame: FrameWriter| scope(frame, take, WAIT_PIECE).finish(&[]);
            let code = take.lite_client.map_or(request::NOTIFICATION, |_| request::AWAIT_LITE_TOPICS);
            let kind = (code, WAIT_PIECE + REPLY_TIMEOUT);
            let reply = successful(remote.ask(&remote.consuming, take.queue.broker, kind, write).await?)?;
            if reply.boolean("pollingFull") == Some(true) {
                let remark = "the broker holds all the polls that it can; try again later".into();
                return Err(Trouble::Refused { code: response::POLLING_FULL, remark });
            }
            Ok(reply.boolean("hasMsg") == Some(true))
        };
        // A Java broker does not wake a wait when the acks of an ordered batch free its queue.
        let acked = async {
            match take.ordered {
                Some(_) => unblocked(remote, take.group, take.queue.topic, take.queue.id).listen().await,
                None => std::future::pending().await,
            }
            rmq_runtime::sleep(PAUSE).await;
            Ok(false)
        };
        let soonest = std::time::Instant::now() + PAUSE;
        if offered.or(acked).await? {
            return Ok(());
        }
        rmq_runtime::sleep_until(soonest).await;
    }
}

fn unblocked<'a>(remote: &'a Remote, group: &str, topic: &str, queue_id: i32) -> &'a Signal {
    &remote.unblocked[FxBuildHasher.hash_one((group, topic, queue_id)) as usize % remote.unblocked.len()]
}

/// Makes a request about one lease, in the topic where the message really is.
async fn settle(
    remote: &Remote,
    Receipt { group, topic, handle }: Receipt<'_>,
    code: i32,
    fields: impl FnOnce(FrameWriter) -> FrameWriter,
) -> Answer<Frame<'static>> {
    let real_topic: Cow<str> = match handle.lease.retry_kind {
        0 => topic.into(),
        1 => format!("{RETRY_PREFIX}{group}_{topic}").into(),
        _ => format!("{RETRY_PREFIX}{group}+{topic}").into(),
    };
    let write = |frame: FrameWriter| {
        let words = ReceiptHandle { light_queue: None, ..handle }.encode();
        let frame = frame.field("consumerGroup", group).field("topic", &real_topic);
        let lite_topic = handle.light_queue.and_then(lite::split);
        let frame = lite_topic.into_iter().fold(frame, |frame, (_, name)| frame.field("liteTopic", name));
        let frame = frame.number("queueId", handle.lease.queue_id).number("offset", handle.lease.offset);
        fields(frame.field("extraInfo", words.rsplit_once(' ').expect("nine words").0)).finish(&[]);
    };
    let reply = remote.ask(&remote.consuming, handle.broker, (code, REPLY_TIMEOUT), write).await?;
    if handle.lease.is_ordered() {
        [handle.lease.queue_id, -1].into_iter().for_each(|id| unblocked(remote, group, topic, id).raise());
    }
    successful(reply).map_err(meaning(response::MESSAGE_ILLEGAL, Code::InvalidReceiptHandle))
}

pub(super) async fn ack(remote: &Remote, receipt: Receipt<'_>) -> Answer<()> {
    settle(remote, receipt, request::ACK_MESSAGE, |frame| frame).await.map(drop)
}

pub(super) async fn hide(
    remote: &Remote,
    receipt: Receipt<'_>,
    invisible: Duration,
    excused: bool,
) -> Answer<Lease> {
    let reply = settle(remote, receipt, request::CHANGE_MESSAGE_INVISIBLETIME, |frame| {
        let frame = frame.number("invisibleTime", invisible.as_millis());
        if excused { frame.field("suspend", "true") } else { frame }
    });
    let (reply, lease) = (reply.await?, receipt.handle.lease);
    let popped_at_ms = number(&reply, "popTime")?;
    // So a Java broker answers for an ordered message that is already acknowledged.
    if popped_at_ms == 0 {
        let remark = "the message has been acknowledged".into();
        return Err(Trouble::Refused { code: response::NO_MESSAGE, remark }.into());
    }
    // A Java broker has made a new record of the lease, which begins at this message.
    let start_offset = if lease.is_ordered() { lease.start_offset } else { lease.offset };
    let (invisible_ms, revive_queue) = (number(&reply, "invisibleTime")?, number(&reply, "reviveQid")?);
    Ok(Lease { start_offset, popped_at_ms, invisible_ms, revive_queue, ..lease })
}

pub(super) async fn bury(remote: &Remote, receipt: Receipt<'_>) -> Answer<()> {
    // For a group without retry queues a broker says that a send-back succeeded, and stores nothing.
    let write = |frame: FrameWriter| frame.field("group", receipt.group).finish(&[]);
    let kind = (request::GET_SUBSCRIPTIONGROUP_CONFIG, REPLY_TIMEOUT);
    let reply = successful(remote.ask(&remote.producing, receipt.handle.broker, kind, write).await?)?;
    if body::decode::<SubscriptionGroupConfig>(&reply.body).map_err(Trouble::from)?.retry_queue_nums <= 0 {
        let text = "through a proxy, dead letters need a group with retryQueueNums of 1 or more; set it";
        return Err(Status::new(Code::Forbidden, text));
    }

    let write = |frame: FrameWriter| {
        let frame = frame.field("group", receipt.group).field("originTopic", receipt.topic);
        frame.number("offset", receipt.handle.lease.position).number("delayLevel", -1).finish(&[]);
    };
    let kind = (request::CONSUMER_SEND_MSG_BACK, REPLY_TIMEOUT);
    successful(remote.ask(&remote.producing, receipt.handle.broker, kind, write).await?)?;
    ack(remote, receipt).await
}

#[test]
fn a_java_brokers_reply_gives_leases_in_the_topics_where_the_messages_are() {
    let host = "127.0.0.1:1".parse().unwrap();
    let mut body = Vec::new();
    for (topic, queue_offset, properties) in [
        ("T", 6, "TAGS\u{1}Aa\u{2}"),
        ("T", 7, "TAGS\u{1}BB\u{2}"),
        ("T", 3, "TAGS\u{1}Aa\u{2}POP_CK\u{1}2 100 50 999 1 b 0 3\u{2}"),
        ("%RETRY%g+T", 9, "TAGS\u{1}Aa\u{2}"),
    ] {
        let message = Message {
            queue_id: 1,
            queue_offset,
            position: 1000 + queue_offset,
            born_host: host,
            store_host: host,
            body: b"body",
            topic,
            properties,
            ..Message::default()
        };
        message.encode(&mut body);
    }
    let fields = [
        ("popTime", "100"),
        ("invisibleTime", "50"),
        ("reviveQid", "999"),
        ("startOffsetInfo", "0 11 4;0 1 5;2 1 8"),
        ("orderCountInfo", "0 1 1;0 qo1%6 2"),
    ];
    let fields = fields.map(|(name, value)| (name.into(), value.into())).into();
    let reply = Frame { fields, body: body.into(), ..Frame::default() };

    let (taken, unwanted) = unpack(&reply, "T", &Filter::parse("TAG", "Aa").unwrap()).unwrap();
    let handles = |leases: &[Lease]| {
        Vec::from_iter(
            leases.iter().map(|&lease| ReceiptHandle { broker: "b", lease, light_queue: None }.encode()),
        )
    };
    let wanted = ["5 100 50 999 0 b 1 6 1006", "2 100 50 999 1 b 0 3 1003", "8 100 50 999 2 b 1 9 1009"];
    assert_eq!(handles(&taken.leases), wanted);
    assert_eq!(handles(&unwanted), ["5 100 50 999 0 b 1 7 1007"]);
    let counts = crate::grpc::deliver::messages(&taken.records[0]).map(|message| message.reconsume_times);
    assert_eq!(Vec::from_iter(counts), [2, 0, 0]);
}
