//! Requests 10, 310 and 320. A send is checked and copied while its frame is still in the read buffer,
//! and all the sends of one read are submitted and answered together.

use rmq_broker::{BrokerError, Catalog, Delivery, Durability, Outgoing, Payload, SendRequest};
use rmq_wire::code::response;
use rmq_wire::header::{SendFrame, SendHeader, SendReply};
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::property;
use rmq_wire::name;

use super::Session;
use super::reply::Asker;
use crate::connection::InFlight;

const USUAL_REPLY_BYTES: usize = 224;

#[derive(PartialEq, Eq)]
pub(super) enum Staged {
    /// Staged, or refused.
    Done,
    /// Its topic must be created first, or it is a retry and may belong among the dead letters.
    NeedsTopic,
}

#[inline]
pub(super) fn stage(
    session: Session,
    catalog: &Catalog,
    frame: &SendFrame,
    outgoing: &mut Outgoing<Asker>,
) -> Staged {
    if frame.header.as_ref().is_ok_and(|header| header.topic.starts_with(name::RETRY_PREFIX) && !header.batch)
    {
        return Staged::NeedsTopic;
    }
    let refusal = match frame
        .header
        .as_ref()
        .map(|header| stage_messages(session, catalog, frame, header, Delivery::AsAsked, outgoing))
    {
        Ok(Ok(())) => return Staged::Done,
        Ok(Err(BrokerError::NoTopic(_))) => return Staged::NeedsTopic,
        Ok(Err(error)) => error.into(),
        Err(error) => error.clone().into(),
    };
    Asker::of_send(frame).refuse(session.connection, refusal);
    Staged::Done
}

/// For the bytes of a send that [`stage`] left.
pub(super) async fn create_topic_and_send<'a>(session: Session<'a>, bytes: &[u8], in_flight: &InFlight<'a>) {
    let frame = SendFrame::decode(bytes).ok().flatten().expect("a send that was decoded before");
    let mut header = frame.header.clone().expect("a header that was decoded before");
    let (core, mut outgoing) = (session.core, Outgoing::expecting(0));
    let staged = async {
        let mut delivery = Delivery::AsAsked;
        if !header.batch
            && let Some(topic) =
                core.divert_retry(&header.topic, header.reconsume_times, header.reconsume_times_max()).await?
        {
            (header.topic, header.queue_id, delivery) = (topic.into(), -1, Delivery::AtOnce);
            header.properties = property::edited(&header.properties, &[], &[(property::DELAY, "-1")]).into();
        } else {
            let (template, queue_count) = header.template();
            core.create_topic_for_send(&header.topic, &template, queue_count).await?;
        }
        stage_messages(session, &core.catalog(), &frame, &header, delivery, &mut outgoing)
    };
    match staged.await {
        Ok(()) => submit(session, outgoing, in_flight),
        Err(error) => Asker::of_send(&frame).refuse(session.connection, error.into()),
    }
}

pub(super) fn submit<'a>(session: Session<'a>, outgoing: Outgoing<Asker>, in_flight: &InFlight<'a>) {
    let Session { connection, core, .. } = session;
    for sends in outgoing.into_sends() {
        let charge = connection.requests.charge(sends.byte_count());
        let stored = core.submit(sends);
        in_flight.add(async move {
            let stored = stored.await;
            connection.outbox().write(|out| {
                out.reserve(stored.send_count() * USUAL_REPLY_BYTES);
                stored.for_each(|asker, outcome| match outcome {
                    Ok((receipt, durability)) => {
                        let code = code_of(durability);
                        let recall_handle = receipt.held.and_then(|_| core.recall_handle(&receipt));
                        let reply = SendReply {
                            positions: receipt.positions,
                            queue_id: receipt.queue_id,
                            queue_offset: receipt.first_offset,
                            recall_handle: recall_handle.as_deref(),
                        };
                        let replier = &connection.site.send_replier;
                        match receipt.held.and_then(|_| core.transaction_id(&receipt)) {
                            _ if asker.one_way => {}
                            None => replier.write(out, asker.encoding, code, asker.opaque, reply),
                            Some(id) => {
                                replier.write_half(out, asker.encoding, code, asker.opaque, reply, id)
                            }
                        }
                    }
                    Err(error) => asker.write_refusal(out, connection, error.clone().into()),
                });
            });
            drop(charge);
        });
    }
}

#[inline]
fn stage_messages(
    session: Session,
    catalog: &Catalog,
    frame: &SendFrame,
    header: &SendHeader,
    delivery: Delivery,
    outgoing: &mut Outgoing<Asker>,
) -> Result<(), BrokerError> {
    let send = SendRequest {
        topic: &header.topic,
        queue_id: header.queue_id,
        sys_flag: header.sys_flag,
        born_at_ms: header.born_at_ms,
        born_host: session.connection.peer,
        reconsume_times: header.reconsume_times,
        add_unique_key: !header.batch,
        delivery,
    };
    let whole = Payload { flag: header.flag, body: frame.body, properties: &header.properties };
    if !header.batch {
        return session.core.stage(outgoing, catalog, &send, [Ok(whole)], Asker::of_send(frame));
    }

    if header.topic.starts_with(name::RETRY_PREFIX) {
        return Err(BrokerError::IllegalMessage(
            "a batch cannot go to a retry topic; send its messages one by one".into(),
        ));
    }
    session.core.check_envelope(&whole)?;
    let mut rest = whole.body;
    let items = std::iter::from_fn(|| (!rest.is_empty()).then(|| next_item(&mut rest)));
    session.core.stage(outgoing, catalog, &send, items, Asker::of_send(frame))
}

fn next_item<'a>(batch: &mut &'a [u8]) -> Result<Payload<'a>, BrokerError> {
    let item = BatchItem::decode(batch)
        .ok_or_else(|| BrokerError::IllegalMessage("the batch ends inside a message".into()))?;
    let properties = str::from_utf8(item.properties).map_err(|_| {
        BrokerError::IllegalMessage("a message of the batch has properties that are not UTF-8".into())
    })?;
    Ok(Payload { flag: item.flag, body: item.body, properties })
}

pub(super) fn code_of(durability: Durability) -> i32 {
    match durability {
        Durability::Committed => response::SUCCESS,
        Durability::Unknown => response::FLUSH_DISK_TIMEOUT,
        Durability::SlaveTimeout => response::FLUSH_SLAVE_TIMEOUT,
        Durability::NoSlave => response::SLAVE_NOT_AVAILABLE,
    }
}
