//! Requests 10, 310 and 320. A send is checked and copied while its frame is still in the read buffer.

use std::time::Duration;

use rmq_broker::{BrokerError, Catalog, Delivery, Diverted, Outgoing, Payload, SendRequest};
use rmq_guard::quota::{Exceeded, Usage};
use rmq_wire::header::{SendFrame, SendHeader};
use rmq_wire::message::batch::BatchItem;
use rmq_wire::message::sys_flag;
use rmq_wire::name;

use super::Session;
use super::reply::{Asker, Refusal};
use super::sent::{Token, submit};
use crate::in_flight::InFlight;
use crate::warden::{PATIENCE, Visitor};

/// Less than a connection may be idle.
const PAUSE_MAX: Duration = Duration::from_secs(10);

#[derive(PartialEq, Eq)]
pub(super) enum Staged {
    /// Staged, or refused.
    Done,
    /// Its topic must be created first, or it is a retry and may belong among the dead letters.
    MustWait,
}

#[inline]
pub(super) fn stage(
    session: Session,
    catalog: &Catalog,
    frame: &SendFrame,
    visitor: &Visitor,
    outgoing: &mut Outgoing<Token>,
) -> Staged {
    let header = match &frame.header {
        Ok(header) if header.topic.starts_with(name::RETRY_PREFIX) && !header.batch => {
            return Staged::MustWait;
        }
        Ok(header) => header,
        Err(error) => {
            Asker::of_send(frame).refuse(session.connection, error.clone().into());
            return Staged::Done;
        }
    };
    let stage = |token| stage_messages(session, catalog, (frame, header), Delivery::AsAsked, outgoing, token);
    match within_quotas(session, catalog, (frame, header), visitor, stage) {
        Ok(()) => {}
        Err(Unsent::Broker(BrokerError::NoTopic(_))) => return Staged::MustWait,
        Err(unsent) => refuse(session, (frame, header), visitor, unsent),
    }
    Staged::Done
}

enum Unsent {
    Broker(BrokerError),
    Quota(Box<Exceeded>),
}

impl From<BrokerError> for Unsent {
    fn from(error: BrokerError) -> Self {
        Self::Broker(error)
    }
}

#[cold]
fn refuse(session: Session, (frame, header): (&SendFrame, &SendHeader), visitor: &Visitor, unsent: Unsent) {
    session.warden.scribe.note_failed_send(visitor, &header.topic, frame.body.len());
    let refusal = match unsent {
        Unsent::Broker(error) => error.into(),
        Unsent::Quota(exceeded) => Refusal::from(*exceeded),
    };
    Asker::of_send(frame).refuse(session.connection, refusal);
}

/// A one-way send has no reply to hold back or to refuse it in, so its connection pauses instead.
#[inline]
fn within_quotas(
    Session { connection, warden, .. }: Session,
    catalog: &Catalog,
    (frame, header): (&SendFrame, &SendHeader),
    visitor: &Visitor,
    stage: impl FnOnce(Token) -> Result<(), BrokerError>,
) -> Result<(), Unsent> {
    let (meter, asker) = (warden.scribe.send_meter(catalog, visitor, &header.topic), Asker::of_send(frame));
    let token = Token { asker, meter, body_bytes: frame.body.len() as u32, delay_ms: 0 };
    if catalog.quotas().is_empty() {
        return Ok(stage(token)?);
    }
    let (tenant, patience) =
        (visitor.tenant(&header.topic, None), if asker.one_way { Duration::MAX } else { PATIENCE });
    let admitted = warden.admit(catalog, (&connection.passport, visitor), tenant, patience);
    let delay = admitted.map_err(|exceeded| Unsent::Quota(exceeded.into()))?.delay;
    if asker.one_way {
        connection.pause.set(delay.min(PAUSE_MAX));
    }
    stage(Token { delay_ms: if asker.one_way { 0 } else { delay.as_millis() as u16 }, ..token })?;
    let mut rest = frame.body;
    let mut count =
        || if header.batch { std::iter::from_fn(|| BatchItem::decode(&mut rest)).count() } else { 1 };
    warden.charge(catalog, tenant, || Usage { messages: count(), bytes: frame.body.len() });
    Ok(())
}

/// For the bytes of a send that [`stage`] left.
pub(super) async fn send_slowly<'a>(
    session: Session<'a>,
    bytes: &[u8],
    visitor: &Visitor,
    in_flight: &InFlight<'a>,
) {
    let frame = SendFrame::decode(bytes).ok().flatten().expect("a send that was decoded before");
    let mut header = frame.header.clone().expect("a header that was decoded before");
    let (core, mut outgoing) = (session.core, Outgoing::expecting(0));
    let is_retry = header.topic.starts_with(name::RETRY_PREFIX) && !header.batch;
    let staged = async {
        let mut delivery = Delivery::AsAsked;
        if !header.batch
            && let Some(Diverted { topic, properties }) = core
                .divert_retry(
                    &header.topic,
                    &header.properties,
                    header.reconsume_times,
                    header.reconsume_times_max(),
                )
                .await?
        {
            (header.topic, header.queue_id, delivery) = (topic.into(), -1, Delivery::AtOnce);
            header.properties = properties.into();
        } else {
            let (template, queue_count) = header.template();
            core.create_topic_for_send(&header.topic, &template, queue_count).await?;
        }
        let whole = Payload { flag: header.flag, body: frame.body, properties: &header.properties };
        let copy = if is_retry { core.hollow_copy(header.sys_flag, whole).await? } else { None };
        let catalog = core.catalog();
        within_quotas(session, &catalog, (&frame, &header), visitor, |token| match &copy {
            Some(copy) => core.stage_hollow(
                &mut outgoing,
                &send_request(session, &header, delivery),
                header.flag,
                copy,
                token,
            ),
            None => stage_messages(session, &catalog, (&frame, &header), delivery, &mut outgoing, token),
        })
    };
    match staged.await {
        Ok(()) => submit(session, outgoing, in_flight),
        Err(unsent) => refuse(session, (&frame, &header), visitor, unsent),
    }
}

#[inline]
fn stage_messages(
    session: Session,
    catalog: &Catalog,
    (frame, header): (&SendFrame, &SendHeader),
    delivery: Delivery,
    outgoing: &mut Outgoing<Token>,
    token: Token,
) -> Result<(), BrokerError> {
    if header.sys_flag & sys_flag::INNER_BATCH_MASK != 0 {
        return Err(BrokerError::InnerBatchFlags);
    }
    let send = send_request(session, header, delivery);
    let whole = Payload { flag: header.flag, body: frame.body, properties: &header.properties };
    if !header.batch {
        return session.core.stage(outgoing, catalog, &send, [Ok(whole)], token);
    }

    if header.topic.starts_with(name::RETRY_PREFIX) {
        return Err(BrokerError::IllegalMessage(
            "a batch cannot go to a retry topic; send its messages one by one".into(),
        ));
    }
    session.core.check_envelope(&whole)?;
    if send.sys_flag == 0 && catalog.topic(send.topic).is_some_and(|topic| topic.keeps_batches()) {
        let send = SendRequest { sys_flag: sys_flag::INNER_BATCH_MASK, ..send };
        return session.core.stage(outgoing, catalog, &send, [Ok(whole)], token);
    }
    session.core.stage(outgoing, catalog, &send, whole.items(), token)
}

#[inline]
fn send_request<'a>(session: Session, header: &'a SendHeader, delivery: Delivery) -> SendRequest<'a> {
    SendRequest {
        topic: &header.topic,
        queue_id: header.queue_id,
        sys_flag: header.sys_flag,
        born_at_ms: header.born_at_ms,
        born_host: session.connection.peer,
        reconsume_times: header.reconsume_times,
        add_unique_key: !header.batch,
        delivery,
    }
}
