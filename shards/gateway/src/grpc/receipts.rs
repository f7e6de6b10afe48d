//! What a consumer does with a receipt handle.

use std::time::Duration;

use futures_util::future::join_all;
use rmq_wire::grpc::{
    AckMessageEntry, AckMessageRequest, AckMessageResponse, AckMessageResultEntry,
    ChangeInvisibleDurationRequest, Code, ForwardToDeadLettersRequest, ReceiptHandle, Resource, Status,
    TextResponse,
};

use super::backend::{Answer, Backend, Receipt};
use super::call::{Call, Fault, Reply};
use super::check;
use super::link::Link;

const ACKS_MAX: usize = 1024;
/// What an ack takes on its way to its shard and back. In the request it may be two bytes.
const ACK_BYTES: usize = 512;

/// Whatever the consumer does next, the message is its own affair from now on.
fn receipt<'a, B>(
    link: &Link<B>,
    group: &'a Option<Resource>,
    topic: &'a Option<Resource>,
    handle: &'a str,
) -> Answer<Receipt<'a>> {
    let (group, topic) = (check::group(group)?, check::topic(topic)?);
    Ok(link.renewals.end(Receipt { group, topic, handle: check::receipt_handle(handle, topic)? }))
}

/// Each ack takes effect by itself.
pub(super) async fn ack<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: AckMessageRequest,
) -> Result<Reply, Fault> {
    let (group, topic, count) =
        (check::group(&request.group)?, check::topic(&request.topic)?, request.entries.len());
    if !(1..=ACKS_MAX).contains(&count) {
        let text = format!("the request has {count} acks; send 1 to {ACKS_MAX}");
        return Err(Status::new(Code::BadRequest, text).into());
    }
    let _charge = call.flow.replies.charge(count * ACK_BYTES);
    let acks = request.entries.iter().map(|entry| {
        let handle = check::receipt_handle(&entry.receipt_handle, topic);
        let acked =
            handle.map(|handle| link.front.backend.ack(link.renewals.end(Receipt { group, topic, handle })));
        async { acked?.await }
    });
    let statuses =
        Vec::from_iter(join_all(acks).await.into_iter().map(|ack| ack.err().unwrap_or_else(Status::ok)));
    let status = match statuses.iter().all(|status| status.code == statuses[0].code) {
        true => statuses[0].clone(),
        false => Status::new(Code::MultipleResults, "see each entry's status"),
    };
    let result = |(AckMessageEntry { message_id, receipt_handle }, status)| AckMessageResultEntry {
        message_id,
        receipt_handle,
        status: Some(status),
    };
    let entries = request.entries.into_iter().zip(statuses).map(result).collect();
    Ok(call.reply(&AckMessageResponse { status: Some(status), entries }))
}

pub(super) async fn change_invisible_time<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: ChangeInvisibleDurationRequest,
) -> Result<Reply, Fault> {
    let changed = async {
        let invisible = check::invisible_time(request.invisible_duration, Duration::ZERO)?;
        let receipt = receipt(link, &request.group, &request.topic, &request.receipt_handle)?;
        let lease = link.front.backend.hide(receipt, invisible, request.suspend).await?;
        Ok(ReceiptHandle { lease, ..receipt.handle }.encode())
    };
    // Some clients keep the answer's handle before they look at its status.
    let (status, text) = match changed.await {
        Ok(handle) => (Status::ok(), handle),
        Err(refusal) => (refusal, request.receipt_handle),
    };
    Ok(call.reply(&TextResponse { status: Some(status), text }))
}

pub(super) async fn forward_to_dead_letters<B: Backend>(
    link: &Link<B>,
    call: &mut Call<'_>,
    request: ForwardToDeadLettersRequest,
) -> Result<Reply, Fault> {
    // The request is small, and the message that it copies may not be.
    let bytes = link.front.rules.body_bytes_max;
    call.room_for_reply(bytes).await?;
    let _charge = call.flow.replies.charge(bytes);
    link.front.backend.bury(receipt(link, &request.group, &request.topic, &request.receipt_handle)?).await?;
    Ok(call.ok())
}
