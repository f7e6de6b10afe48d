//! Sends, recalls and verdicts, and the brokers' questions about transactions.

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::join_all;
use rmq_broker::{Payload, TransactionCheck, Verdict};
use rmq_wire::body::{self, HeartbeatData, ProducerData};
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Frame, FrameWriter};
use rmq_wire::grpc::{Code, MessageType, Status, TransactionId};
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::{Message, position_in_offset_id, property, sys_flag};

use super::{Remote, meaning, number};
use crate::grpc::backend::{Answer, Check, Outbound, Sent};
use crate::proxy::line::{Lines, REPLY_TIMEOUT, Trouble, successful};

pub(super) async fn send(remote: &Remote, send: Outbound<'_>) -> Answer<Sent> {
    let Outbound { queue, sys_flag, born_at_ms, payloads, visitor } = send;
    let is_batch = payloads.len() > 1;
    let write = |frame: FrameWriter| {
        let frame = remote.on_behalf(frame, visitor);
        // The topic is named as its own template, so that a send cannot bring a deleted one back.
        let frame =
            frame.field("a", queue.topic).field("b", queue.topic).field("c", queue.topic).number("d", 1);
        let frame = frame.number("e", queue.id).number("f", sys_flag).number("g", born_at_ms);
        let frame = frame.number("h", payloads[0].flag).number("j", 0).field("n", queue.broker);
        if is_batch {
            frame.field("i", "WAIT\u{1}true\u{2}").field("m", "true").finish(&batch(payloads));
        } else {
            frame.field("i", payloads[0].properties).finish(payloads[0].body);
        }
    };
    let code = if is_batch { request::SEND_BATCH_MESSAGE } else { request::SEND_MESSAGE_V2 };
    let reply = remote.ask(&remote.producing, queue.broker, (code, REPLY_TIMEOUT), write).await;
    reply.and_then(successful).and_then(|reply| sent(&reply)).map_err(|trouble| {
        remote.metadata.doubt_route(queue.topic);
        let is_timed =
            property::pairs(payloads[0].properties).any(|(name, _)| name == property::TIMER_DELIVER_MS);
        meaning(
            response::MESSAGE_ILLEGAL,
            if is_timed { Code::IllegalDeliveryTime } else { Code::BadRequest },
        )(trouble)
    })
}

fn batch(payloads: &[Payload]) -> Vec<u8> {
    let mut batch = Vec::new();
    for &Payload { flag, body, properties } in payloads {
        BatchItem { flag, body, properties: properties.as_bytes() }.encode(&mut batch);
    }
    batch
}

fn sent(reply: &Frame) -> Result<Sent, Trouble> {
    let position = reply.required("msgId")?.split(',').next().and_then(position_in_offset_id);
    Ok(Sent {
        offset: number(reply, "queueOffset")?,
        position: position.ok_or_else(|| Trouble::malformed("its msgId is not an offset id"))?,
        recall_handle: reply.field("recallHandle").map(str::to_owned),
    })
}

pub(super) async fn recall(remote: &Remote, topic: &str, handle: &str) -> Answer<String> {
    let broker = rmq_wire::recall::broker_name(handle).ok_or_else(|| {
        Status::new(
            Code::BadRequest,
            "this is not a recall handle; give the one that the send came back with",
        )
    })?;
    let write = |frame: FrameWriter| {
        frame.field("topic", topic).field("producerGroup", topic).field("recallHandle", handle).finish(&[]);
    };
    let reply =
        remote.ask(&remote.producing, &broker, (request::RECALL_MESSAGE, REPLY_TIMEOUT), write).await?;
    Ok(successful(reply)?.required("msgId").map_err(Trouble::from)?.to_owned())
}

/// Clients send this one-way. Brokers answer it if asked to, so the producer learns that its verdict stands.
pub(super) async fn end_transaction(
    remote: &Remote,
    topic: &str,
    id: TransactionId<'_>,
    message_id: &str,
    verdict: Verdict,
    was_asked: bool,
) -> Answer<()> {
    let verdict = match verdict {
        Verdict::Commit => sys_flag::TRANSACTION_COMMIT,
        Verdict::Rollback => sys_flag::TRANSACTION_ROLLBACK,
    };
    let write = |frame: FrameWriter| {
        frame
            .field("topic", topic)
            .field("producerGroup", topic)
            .number("tranStateTableOffset", id.offset)
            .number("commitLogOffset", id.position)
            .number("commitOrRollback", verdict)
            .field("fromTransactionCheck", if was_asked { "true" } else { "false" })
            .field("msgId", message_id)
            .field("transactionId", message_id)
            .finish(&[]);
    };
    let reply =
        remote.ask(&remote.producing, id.broker, (request::END_TRANSACTION, REPLY_TIMEOUT), write).await?;
    successful(reply).map(drop).map_err(meaning(response::ILLEGAL_OPERATION, Code::InvalidTransactionId))
}

/// A producer has connections of its own, so a broker stops asking it the moment that it or its proxy has gone.
pub(super) fn enlist(remote: &Remote, on_check: Box<dyn Fn(Check)>) -> Lines {
    let on_request = move |_: &_, frame: &Frame, _: &[u8]| {
        if let Some(check) = check(frame) {
            on_check(check);
        }
    };
    Lines::new(&remote.commons, Some(Rc::new(on_request)))
}

fn check(frame: &Frame) -> Option<Check> {
    let message =
        Message::decode(&mut &frame.body[..]).filter(|_| frame.code == request::CHECK_TRANSACTION_STATE)?;
    let half = TransactionCheck {
        position: frame.number("commitLogOffset").ok()?,
        topic: message.topic.into(),
        unique_key: message.property(property::UNIQ_KEY).unwrap_or_default().into(),
        message: frame.body.to_vec(),
    };
    Some(Check {
        broker: frame.field("bname")?.into(),
        offset: frame.number("tranStateTableOffset").ok()?,
        half,
    })
}

/// Tells each broker that can hold half messages of the topics. One that fails costs the others nothing.
pub(super) async fn announce(remote: &Remote, lines: &Lines, client_id: &str, topics: &[&str]) -> Answer<()> {
    let (mut groups, mut outcome) = (BTreeMap::<_, Vec<_>>::new(), Ok(()));
    for &topic in topics {
        match remote.metadata.route(topic).await {
            Ok(route)
                if remote.rules.check_message_type
                    && !route.accepted_types.contains(&MessageType::Transaction) => {}
            Ok(route) => route.brokers.iter().for_each(|queues| {
                groups
                    .entry(queues.broker.clone())
                    .or_default()
                    .push(ProducerData { group_name: topic.into() });
            }),
            Err(trouble) if trouble.is_absence() => {}
            Err(trouble) => outcome = Err(trouble),
        }
    }
    let tell = async |(broker, producer_data_set): (Rc<str>, _)| {
        let heartbeat =
            HeartbeatData { client_id: client_id.into(), producer_data_set, ..HeartbeatData::default() };
        let write = |frame: FrameWriter| frame.finish(&body::encode(&heartbeat));
        successful(remote.ask(lines, &broker, (request::HEART_BEAT, REPLY_TIMEOUT), write).await?).map(drop)
    };
    Ok(join_all(groups.into_iter().map(tell)).await.into_iter().fold(outcome, Result::and)?)
}
