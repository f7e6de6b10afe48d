//! Who is connected: requests 203, 204, 328 and 345; and 307 and 309, which are put to a consumer.

use std::collections::BTreeMap;

use rmq_broker::{ConnectionId, Filter, Question, SQL92, Subscription};
use rmq_guard::audit::Kind;
use rmq_wire::body::MessageModel;
use rmq_wire::code::response;
use rmq_wire::frame::Frame;
use rmq_wire::message::position_in_offset_id;
use serde_json::{Value, json};

use crate::remoting::lookup::take_turn;
use crate::remoting::reply::{Outcome, Refusal, Reply};
use crate::remoting::room::park;
use crate::remoting::{Request, Session};
use crate::warden::Deed;

/// It has the fields of RocketMQ's `Connection` and of its `ProducerInfo`.
async fn describe(session: Session<'_>, client_id: &str, connection: ConnectionId) -> Option<Value> {
    let (peer, said) = session.core.describe(connection).await?;
    Some(json!({
        "clientId": client_id,
        "clientAddr": peer,
        "remoteIP": peer,
        "language": said.language,
        "version": said.version,
        "lastUpdateTimestamp": said.heard_ms,
    }))
}

fn subscription_data(topic: &str, Subscription { version, filter }: &Subscription) -> Value {
    let expression = filter.as_ref().map(Filter::to_string).unwrap_or_default();
    let tags = expression.split(" || ").filter(|_| matches!(filter, Ok(Filter::Tags(_))));
    json!({
        "topic": topic,
        "subString": expression,
        "subVersion": version,
        "expressionType": if matches!(filter, Ok(Filter::Sql(_))) { SQL92 } else { "TAG" },
        "codeSet": Vec::from_iter(tags.clone().map(rmq_wire::tag::hash)),
        "tagsSet": Vec::from_iter(tags),
    })
}

pub(super) fn subscription(session: Session, group: &str, topic: &str) -> Option<Value> {
    Some(subscription_data(topic, session.core.consumer_group(group)?.subscriptions.get(topic)?))
}

pub(in crate::remoting) fn subscription_of_group(session: Session, request: &Request) -> Outcome {
    let (group, topic) = (request.required("group")?, request.field("topic").unwrap_or_default());
    Reply::json(
        &json!({ "group": group, "topic": topic, "subscriptionData": subscription(session, group, topic) }),
    )
}

pub(in crate::remoting) async fn consumers(session: Session<'_>, request: &Request) -> Outcome {
    let (name, _turn) = (request.required("consumerGroup")?, take_turn(session).await);
    let group = session.core.consumer_group(name).ok_or_else(|| {
        Refusal::new(response::CONSUMER_NOT_ONLINE, format!("the consumer group {name:?} is not online"))
    })?;
    let mut members = Vec::new();
    for (&connection, client_id) in &group.members {
        members.extend(describe(session, client_id, connection).await);
    }
    let subscriptions = group.subscriptions.iter().map(|(topic, it)| (topic, subscription_data(topic, it)));
    Reply::json(&json!({
        "connectionSet": members,
        "subscriptionTable": BTreeMap::from_iter(subscriptions),
        "consumeType": group.style.consume_type,
        "consumeFromWhere": group.style.from_where,
        "messageModel": if group.broadcasting { MessageModel::Broadcasting } else { MessageModel::Clustering },
    }))
}

/// By group.
async fn producers_of(session: Session<'_>, wanted: Option<&str>) -> BTreeMap<String, Vec<Value>> {
    let (_turn, mut by_group) = (take_turn(session).await, BTreeMap::<_, Vec<_>>::new());
    for (group, client_id, connection) in session.core.all_producers() {
        if wanted.is_none_or(|wanted| *wanted == *group) {
            let described = describe(session, &client_id, connection).await;
            by_group.entry(group.to_string()).or_default().extend(described);
        }
    }
    by_group
}

pub(in crate::remoting) async fn producers(session: Session<'_>, request: &Request) -> Outcome {
    let group = request.required("producerGroup")?;
    let members = producers_of(session, Some(group)).await.remove(group).ok_or_else(|| {
        Refusal::new(response::SYSTEM_ERROR, format!("the producer group {group:?} is not online"))
    })?;
    Reply::json(&json!({ "connectionSet": members }))
}

pub(in crate::remoting) async fn all_producers(session: Session<'_>) -> Outcome {
    Reply::json(&json!({ "data": producers_of(session, None).await }))
}

pub(in crate::remoting) async fn running_info(session: Session<'_>, request: &Request) -> Outcome {
    let with_stacks = request.boolean("jstackEnable").unwrap_or(false);
    ask_consumer(session, request, vec![("jstackEnable", with_stacks.to_string())], Vec::new()).await
}

pub(in crate::remoting) fn named_position(frame: &Frame) -> Result<u64, Refusal> {
    position_in_offset_id(frame.required("msgId")?).ok_or_else(|| {
        Refusal::new(response::INVALID_PARAMETER, "msgId is not an offset id; give the message's offsetMsgId")
    })
}

/// The consumer's listener is called with the message, outside of its offsets.
pub(in crate::remoting) async fn consume_directly(session: Session<'_>, request: &Request) -> Outcome {
    let (position, turn) = (named_position(request)?, take_turn(session).await);
    let message = session.core.message_at(position).await?.ok_or_else(|| {
        Refusal::new(response::SYSTEM_ERROR, format!("no message is stored at offset {position}"))
    })?;
    let _charge = session.connection.requests.charge(message.len());
    drop(turn);
    let (id, resource) =
        (request.required("msgId")?, format!("Group:{}", request.required("consumerGroup")?));
    let fields = vec![("msgId", id.to_owned()), ("brokerName", session.core.settings().broker_name.clone())];
    let deed = Deed { kind: Kind::Config, action: "ConsumeDirectly", resource, detail: id };
    session
        .warden
        .scribe
        .witness(&request.visitor, deed, ask_consumer(session, request, fields, message))
        .await
}

/// Only the fields that are given here reach it, so never the asker's signature.
async fn ask_consumer(
    session: Session<'_>,
    request: &Request,
    mut fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
) -> Outcome {
    let (group, client_id) = (request.required("consumerGroup")?, request.required("clientId")?);
    let members = session.core.consumer_group(group).map(|group| group.members.clone()).unwrap_or_default();
    let (&connection, _) = members.iter().rfind(|(_, id)| ***id == *client_id).ok_or_else(|| {
        Refusal::new(response::SYSTEM_ERROR, format!("the consumer {client_id:?} of {group:?} is not online"))
    })?;
    if !park(session, request, 0) {
        return Err(Refusal::new(response::SYSTEM_BUSY, "too many requests are waiting; ask again later"));
    }
    fields.extend([("consumerGroup", group.to_owned()), ("clientId", client_id.to_owned())]);
    let answer =
        session.core.ask(connection, Question { code: request.code, fields, body }).await.ok_or_else(
            || {
                Refusal::new(
                    response::CONSUME_MSG_TIMEOUT,
                    format!("the consumer {client_id:?} did not answer in time"),
                )
            },
        )?;
    match answer.code {
        response::SUCCESS => Ok(Reply::Body(answer.body.into_owned())),
        code => Err(Refusal::new(code, answer.remark.unwrap_or_default())),
    }
}
