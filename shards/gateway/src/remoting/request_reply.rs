//! Requests 324 and 325, which carry the reply to a request message, and 326, which takes it to the requester.

use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use rmq_broker::{BrokerError, Handover, Outgoing, Payload};
use rmq_wire::code::request;
use rmq_wire::frame::{Encoding, FrameWriter};
use rmq_wire::header::{SendFrame, SendHeader};
use rmq_wire::message::Message;
use rmq_wire::name;

use super::reply::{Outcome, Reply};
use super::send::{self, Staged};
use super::{Request, Session};
use crate::connection::Connection;
use crate::in_flight::InFlight;

/// How long a reply may wait for room on its requester's connection. Clients give up on a send after 3 s.
const WAIT_MAX: Duration = Duration::from_secs(2);

/// The requester gets the reply first, so that it does not wait for the disk, and a reply that it cannot get is not stored.
pub(super) async fn reply(session: Session<'_>, request: &Request) -> Outcome {
    let Session { connection, core, .. } = session;
    let header = SendHeader::of_frame(request)?;
    if header.batch || header.topic.starts_with(name::RETRY_PREFIX) {
        let remark = "a reply is one message to the cluster's reply topic; make it with createReplyMessage";
        return Err(BrokerError::IllegalMessage(remark.into()).into());
    }
    name::check_topic(&header.topic).map_err(BrokerError::from)?;
    core.check_envelope(&Payload { flag: header.flag, body: &request.body, properties: &header.properties })?;
    if core.settings().store_replies && core.catalog().topic(&header.topic).is_none() {
        let (template, queue_count) = header.template();
        core.create_topic_for_send(&header.topic, &template, queue_count).await?;
    }

    let copy = connection.requests.charge(request.bytes);
    core.hand_over_reply(Message {
        queue_id: header.queue_id,
        flag: header.flag,
        sys_flag: header.sys_flag,
        born_at_ms: header.born_at_ms,
        born_host: connection.peer,
        store_host: core.settings().store_host,
        reconsume_times: header.reconsume_times,
        body: &request.body,
        topic: &header.topic,
        properties: &header.properties,
        ..Message::default()
    })
    .await?;
    drop(copy);
    if core.settings().store_replies {
        store(session, request, header).await
    } else {
        Ok(Reply::NotStored { queue_id: header.queue_id })
    }
}

/// From here on it is a send, and is answered as one.
async fn store(session: Session<'_>, request: &Request, header: SendHeader<'_>) -> Outcome {
    let topic = header.topic.clone();
    let frame = SendFrame {
        code: request.code,
        encoding: request.encoding,
        opaque: request.opaque,
        one_way: request.is_one_way(),
        header: Ok(header),
        body: &request.body,
    };
    let (mut outgoing, storing) = (Outgoing::expecting(0), InFlight::default());
    if send::stage(session, &session.core.catalog(), &frame, &request.visitor, &mut outgoing)
        == Staged::MustWait
    {
        return Err(BrokerError::NoTopic(topic.into()).into());
    }
    super::sent::submit(session, outgoing, &storing);
    storing.finished().await;
    Ok(Reply::Answered)
}

/// A reply counts as the requester's own, so one that does not read holds no more than any client that does not.
pub(super) async fn push(requester: &Connection, record: Vec<u8>) -> Handover {
    if !requester.replies.has_room(record.len()) {
        // Once a requester has stood still for the whole wait, further replies are refused at once.
        let deadline = requester.unread_since().unwrap_or_else(Instant::now) + WAIT_MAX;
        requester
            .replies
            .room_for(record.len())
            .or(requester.finishing())
            .or(rmq_runtime::sleep_until(deadline))
            .await;
    }
    if requester.is_finishing() {
        return Handover::Closed;
    }
    if !requester.replies.has_room(record.len()) {
        return Handover::NotReading;
    }
    let reply = Message::decode(&mut &record[..]).expect("a record that the broker encoded");
    requester.outbox().write(|out| {
        FrameWriter::one_way(out, Encoding::Json, request::PUSH_REPLY_MESSAGE_TO_CLIENT, 0)
            // Clients insist on these three, and never read them.
            .field("producerGroup", "CLIENT_INNER_PRODUCER")
            .field("defaultTopic", name::AUTO_CREATE_TEMPLATE)
            .number("defaultTopicQueueNums", 1)
            .field("topic", reply.topic)
            .number("queueId", reply.queue_id)
            .number("sysFlag", reply.sys_flag)
            .number("flag", reply.flag)
            .number("reconsumeTimes", reply.reconsume_times)
            .field("properties", reply.properties)
            .number("bornTimestamp", reply.born_at_ms)
            .field("bornHost", &reply.born_host.to_string())
            .number("storeTimestamp", reply.stored_at_ms)
            .field("storeHost", &reply.store_host.to_string())
            .finish_before(reply.body.len());
    });
    requester.outbox().push(reply.body.to_vec());
    requester.wake();
    Handover::Queued
}
