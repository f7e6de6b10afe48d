//! Heartbeats, group members and queue locks: requests 34, 35, 38, 41, 42 and 46.

use std::sync::Arc;

use rmq_broker::{BrokerError, Heartbeat, Queue, Style};
use rmq_wire::body::{
    self, CheckClientRequestBody, ConsumerData, ConsumerIdList, HeartbeatData, LockBatchRequestBody,
    LockBatchResponseBody, MessageModel, MessageQueue,
};
use rmq_wire::code::response;

use super::reply::{Outcome, Refusal, Reply};
use super::{Request, Session};

/// The reply does not offer the second heartbeat version, so clients go on sending full ones.
pub(super) async fn heartbeat(session: Session<'_>, request: &Request) -> Outcome {
    let heartbeat: HeartbeatData = body::decode(&request.body)?;
    let client_id: Arc<str> = heartbeat.client_id.into();
    let mut outcome = Ok(Reply::Done);
    let groups: Vec<_> = heartbeat.producer_data_set.into_iter().map(|data| data.group_name.into()).collect();
    if !groups.is_empty()
        && let Err(error) = session.core.producer_heartbeat(session.id, client_id.clone(), groups).await
    {
        outcome = Err(error.into());
    }
    for (index, consumer) in heartbeat.consumer_data_set.into_iter().enumerate() {
        if index > 0 {
            rmq_runtime::yield_now().await;
        }
        // One group's trouble must not cost the client its other groups.
        match join(session, &client_id, consumer, heartbeat.without_sub).await {
            // Its pulls will say so.
            Ok(()) | Err(BrokerError::NoGroup(_)) => {}
            Err(error) => outcome = Err(error.into()),
        }
    }
    outcome
}

async fn join(
    session: Session<'_>,
    client_id: &Arc<str>,
    consumer: ConsumerData,
    without_sub: bool,
) -> Result<(), BrokerError> {
    let subscriptions = session.core.subscriptions(consumer.subscription_data_set).await?;
    let beat = Heartbeat {
        group: consumer.group_name.into(),
        client_id: client_id.clone(),
        broadcasting: consumer.message_model == MessageModel::Broadcasting,
        style: Style { consume_type: consumer.consume_type, from_where: consumer.consume_from_where },
        subscriptions: (!without_sub).then_some(subscriptions),
    };
    session.core.heartbeat(session.id, beat).await
}

pub(super) async fn unregister(session: Session<'_>, request: &Request) -> Outcome {
    if let Some(group) = request.field("producerGroup") {
        session.core.leave_producer_group(session.id, group).await;
    }
    if let Some(group) = request.field("consumerGroup") {
        session.core.leave_group(session.id, group).await;
    }
    Ok(Reply::Done)
}

pub(super) fn consumer_list(session: Session, request: &Request) -> Outcome {
    let group = request.required("consumerGroup")?;
    match session.core.consumer_ids(group) {
        ids if ids.is_empty() => {
            Err(Refusal::new(response::SYSTEM_ERROR, format!("the group {group:?} has no consumers")))
        }
        consumer_id_list => Reply::json(&ConsumerIdList { consumer_id_list }),
    }
}

pub(super) fn check_config(session: Session, request: &Request) -> Outcome {
    let subscription = body::decode::<CheckClientRequestBody>(&request.body)?.subscription_data;
    session
        .core
        .filter(&subscription.expression_type, &subscription.sub_string)
        .map_err(BrokerError::from)?;
    Ok(Reply::Done)
}

pub(super) async fn lock(session: Session<'_>, request: &Request) -> Outcome {
    let body: LockBatchRequestBody = body::decode(&request.body)?;
    let (names, queues) = known_queues(session, &body);
    let held = session.core.lock(&body.consumer_group, &body.client_id, &queues).await?;
    Reply::json(&LockBatchResponseBody {
        lock_ok_mq_set: held.into_iter().map(|place| names[place].clone()).collect(),
    })
}

pub(super) async fn unlock(session: Session<'_>, request: &Request) -> Outcome {
    let body: LockBatchRequestBody = body::decode(&request.body)?;
    session.core.unlock(&body.consumer_group, &body.client_id, &known_queues(session, &body).1).await?;
    Ok(Reply::Done)
}

fn known_queues<'a>(session: Session, body: &'a LockBatchRequestBody) -> (Vec<&'a MessageQueue>, Vec<Queue>) {
    body.mq_set
        .iter()
        .filter_map(|name| Some((name, session.core.lockable_queue(&name.topic, name.queue_id)?)))
        .unzip()
}
