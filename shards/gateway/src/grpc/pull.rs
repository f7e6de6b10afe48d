//! Reading by offset, and a group's offsets.

use std::time::Instant;

use rmq_wire::grpc::{
    self, Code, GroupOffsetRequest, OffsetPolicy, OffsetResponse, PullEnd, PullMessageRequest,
    QueryOffsetRequest, Status,
};

use super::backend::{Answer, Backend, Place, Pull, Pulled};
use super::call::{Call, Fault, Reply};
use super::check;
use super::deliver::{self, Responses};
use super::link::Link;

/// The reply is a status, the messages, and the offset to pull next.
pub(super) async fn pull<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    mut request: PullMessageRequest,
) -> Result<Reply, Fault> {
    let (front, (queue, topic)) = (&*link.front, check::queue(&mut request.queue)?);
    let visitor = &call.visitor.clone();
    let mut pull = Pull {
        visitor,
        group: check::group(&request.group)?,
        queue,
        offset: offset(request.offset)?,
        expression: check::expression(&request.filter),
        count_max: check::batch_size(request.batch_size)?,
    };
    let until = check::poll_deadline(call, Some(request.long_polling_timeout.unwrap_or_default()))?;
    pull.count_max = pull.count_max.min(link.await_turn(call, queue.topic, pull.group).await?);
    let reply = |call: &Call, mut responses: Responses<B>, next_offset: u64| {
        grpc::push(&mut responses.bytes, &PullEnd { next_offset: Some(next_offset as i64) });
        Ok(call.raw_reply(responses.bytes))
    };
    let responses =
        |call: &Call, status, count, bytes| Responses::new(front, call, topic).begin(status, count, bytes);

    let mut bytes_needed = None;
    loop {
        let charge = deliver::grant(call, bytes_needed.take()).await?;
        match front.backend.pull(&pull, charge.bytes()).await? {
            Pulled::NeedsGrant(bytes) => {
                bytes_needed = Some(bytes);
                continue;
            }
            Pulled::Moved { nearest } => {
                let text = format!("the queue has no offset {}; the nearest is {nearest}", pull.offset);
                return reply(call, responses(call, Status::new(Code::IllegalOffset, text), 0, 0), nearest);
            }
            Pulled::Records { records, next_offset } => {
                pull.offset = next_offset;
                // The broker has applied any SQL, but only the hashes of tags.
                let tags =
                    Some(front.backend.filter(pull.expression)?).filter(|_| pull.expression.kind == "TAG");
                let wanted = deliver::messages(&records)
                    .filter(|message| tags.as_ref().is_none_or(|tags| tags.wants(message.properties)));
                let wanted = Vec::from_iter(wanted);
                if !wanted.is_empty() {
                    link.note_read(visitor, "Pull", (queue.topic, pull.group), &records);
                    let mut responses = responses(call, Status::ok(), wanted.len(), records.len());
                    for message in wanted {
                        responses.push(message, "", None).await;
                    }
                    return reply(call, responses, next_offset);
                }
            }
        }
        drop(charge);
        if Instant::now() >= until {
            break;
        }
        call.park(call.bytes())?;
        call.visit.note_poll();
        // A filter may be passing over a long backlog, in which no wait would ever have to.
        rmq_runtime::yield_now().await;
        match deliver::poll(call, until, async { Some(front.backend.await_message(&pull, until).await) })
            .await?
        {
            Some(arrived) => arrived?,
            None => break,
        }
        link.check_standing()?;
    }
    reply(call, responses(call, Status::new(Code::MessageNotFound, "no new message"), 0, 0), pull.offset)
}

pub(super) async fn update_offset<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    mut request: GroupOffsetRequest,
) -> Result<Reply, Fault> {
    let (group, (queue, _)) = (check::group(&request.group)?, check::queue(&mut request.queue)?);
    link.front.backend.commit_offset(group, queue, offset(request.offset)?).await?;
    Ok(call.ok())
}

pub(super) async fn get_offset<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    mut request: GroupOffsetRequest,
) -> Result<Reply, Fault> {
    let (group, (queue, _)) = (check::group(&request.group)?, check::queue(&mut request.queue)?);
    let found = link.front.backend.group_offset(group, queue).await?;
    let found =
        found.ok_or_else(|| Status::new(Code::OffsetNotFound, "the group has no offset in this queue"))?;
    Ok(offset_reply(call, found))
}

pub(super) async fn query_offset<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    mut request: QueryOffsetRequest,
) -> Result<Reply, Fault> {
    let place = match (request.policy.try_into(), request.timestamp) {
        (Ok(OffsetPolicy::Beginning), _) => Place::First,
        (Ok(OffsetPolicy::End), _) => Place::End,
        (Ok(OffsetPolicy::Timestamp), Some(time)) => Place::Time(time.millis()),
        _ => {
            return Err(
                Status::new(Code::BadRequest, "ask for BEGINNING, END, or TIMESTAMP with a time").into()
            );
        }
    };
    Ok(offset_reply(call, link.front.backend.offset(check::queue(&mut request.queue)?.0, place).await?))
}

fn offset(asked: i64) -> Answer<u64> {
    asked
        .try_into()
        .map_err(|_| Status::new(Code::IllegalOffset, format!("the offset is {asked}; use 0 or more")))
}

fn offset_reply(call: &Call, offset: u64) -> Reply {
    call.reply(&OffsetResponse { status: Some(Status::ok()), offset: offset as i64 })
}
