//! Messages that wait or come again: requests 36, 37, 39, 323 and 370.

use rmq_broker::{BrokerError, Durability, SendBack, TransactionCheck, Verdict};
use rmq_guard::audit::Kind;
use rmq_wire::code::{request, response};
use rmq_wire::frame::{Encoding, Frame, FrameWriter};
use rmq_wire::message::{position_in_offset_id, property, push_offset_id, sys_flag};
use rmq_wire::name::UNDECIDED_TOPIC;

use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session, permission};
use crate::connection::Connection;
use crate::warden::Deed;

pub(super) async fn send_back(session: Session<'_>, request: &Request) -> Outcome {
    match store_again(session, request).await {
        Err(refusal) => {
            permission::refuse(session, request, refusal);
            Ok(Reply::Answered)
        }
        outcome => outcome,
    }
}

async fn store_again(session: Session<'_>, request: &Request) -> Outcome {
    let back = SendBack {
        group: request.required("group")?,
        position: request.number("offset")?,
        message_id: request.field("originMsgId"),
        delay_level: request.number("delayLevel")?,
        retries_max: request
            .field("maxReconsumeTimes")
            .map(|_| request.number("maxReconsumeTimes"))
            .transpose()?,
    };
    copy(session, session.core.send_back(back)).await
}

/// The request is small, and the message that it copies may not be.
async fn copy(session: Session<'_>, work: impl Future<Output = Result<Durability, BrokerError>>) -> Outcome {
    let _charge = session.connection.replies.charge(session.core.settings().message_bytes_max);
    match work.await? {
        Durability::Committed => Ok(Reply::Done),
        unsure => Err(Refusal::new(super::sent::code_of(unsure), "the copy may or may not have been stored")),
    }
}

pub(super) async fn end_transaction(session: Session<'_>, request: &Request) -> Outcome {
    let verdict = match request.number("commitOrRollback")? {
        sys_flag::TRANSACTION_COMMIT => Verdict::Commit,
        sys_flag::TRANSACTION_ROLLBACK => Verdict::Rollback,
        // The producer does not know yet, and will be asked again.
        0 => return Ok(Reply::Done),
        other => {
            return Err(Refusal::new(
                response::INVALID_PARAMETER,
                format!("commitOrRollback is {other}; use 8, 12 or 0"),
            ));
        }
    };
    let (position, group) = (request.number("commitLogOffset")?, request.required("producerGroup")?);
    // Clients give the unique key here or, if the message had none, its offset id.
    let unique_key =
        request.field("msgId").filter(|id| !id.is_empty() && position_in_offset_id(id) != Some(position));
    session.core.end_transaction(position, unique_key, group, verdict).await?;
    Ok(Reply::Done)
}

pub(super) fn set_aside_position(request: &Frame) -> Result<u64, Refusal> {
    position_in_offset_id(request.required("msgId")?)
        .ok_or_else(|| Refusal::new(response::INVALID_PARAMETER, "msgId must be the message's offset id"))
}

pub(super) async fn resume_checks(session: Session<'_>, request: &Request) -> Outcome {
    let work = session.core.resume_checks(set_aside_position(request)?);
    let resource = format!("Topic:{UNDECIDED_TOPIC}");
    let deed =
        Deed { kind: Kind::Config, action: "ResumeChecks", resource, detail: request.required("msgId")? };
    copy(session, session.warden.scribe.witness(&request.visitor, deed, work)).await
}

pub(super) async fn recall(session: Session<'_>, request: &Request) -> Outcome {
    let unique_key =
        session.core.recall(request.required("topic")?, request.required("recallHandle")?).await?;
    let region = session.core.settings().region_id.clone();
    let fields = vec![("msgId", unique_key), (property::MSG_REGION, region)];
    Ok(Reply::Fields { code: response::SUCCESS, fields, body: Vec::new() })
}

pub(super) fn check_transaction(connection: &Connection, check: TransactionCheck) {
    let TransactionCheck { position, topic, unique_key, message } = check;
    let is_backed_up = !connection.outbox().is_empty() && !connection.replies.has_room(message.len());
    if is_backed_up || !connection.site.warden.may_be_asked(&connection.passport, &topic) {
        return;
    }
    let (settings, mut id) = (connection.site.core.settings(), Vec::new());
    push_offset_id(&mut id, settings.store_host, position);
    let mut outbox = connection.outbox();
    outbox.write(|out| {
        FrameWriter::one_way(out, Encoding::Json, request::CHECK_TRANSACTION_STATE, 0)
            .number("tranStateTableOffset", position)
            .number("commitLogOffset", position)
            .field("msgId", &unique_key)
            .field("transactionId", &unique_key)
            .field("offsetMsgId", &String::from_utf8_lossy(&id))
            .field("topic", &topic)
            .field("bname", &settings.broker_name)
            .finish_before(message.len());
    });
    outbox.push(message);
    drop(outbox);
    connection.wake();
}
