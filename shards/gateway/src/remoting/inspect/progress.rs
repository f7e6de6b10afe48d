//! Queues' offsets and groups' lag: requests 202, 208, 300, 303, 317, 321 and 343.

use std::collections::{BTreeMap, BTreeSet};

use rmq_broker::{BrokerError, Flow, QueueProgress};
use rmq_runtime::now_ms;
use serde_json::json;

use super::connections::subscription;
use super::{ByQueue, body, check_size, queue_name};
use crate::remoting::lookup::take_turn;
use crate::remoting::reply::{Outcome, Refusal, Reply};
use crate::remoting::{Request, Session, logical};

const INDEX_ENTRIES_MAX: usize = 10_000;

pub(in crate::remoting) async fn of_topic(session: Session<'_>, request: &Request) -> Outcome {
    let (topic, _turn, mut table) =
        (request.required("topic")?, take_turn(session).await, ByQueue::default());
    for (id, QueueProgress { bounds, last_stored_ms, .. }) in
        session.core.progress(topic, None).await?.iter().enumerate()
    {
        let offsets = json!({
            "minOffset": bounds.min_offset,
            "maxOffset": bounds.max_offset,
            "lastUpdateTimestamp": last_stored_ms.unwrap_or(0),
        });
        table.add(session, topic, id, offsets);
    }
    let flow = session.core.catalog().topic(topic).map(|topic| Flow::Sent { topic: topic.id });
    body(format!(r#"{{"offsetTable":{table},"topicPutTps":{:?}}}"#, rate(session, flow).await))
}

async fn rate(session: Session<'_>, flow: Option<Flow>) -> f64 {
    let Some(flow) = flow else { return 0.0 };
    session.core.traffic(flow).await.minute.messages_per_second()
}

/// RocketMQ's `ConsumeStats`.
#[derive(Default)]
struct Lag {
    /// A static topic's `consumerOffset` is to be a logical one.
    is_logical: bool,
    table: ByQueue,
    rate: f64,
    messages: u64,
    in_flight: u64,
}

impl Lag {
    /// A topic that does not exist adds nothing.
    async fn add(&mut self, session: Session<'_>, group: &str, topic: &str) -> Result<(), Refusal> {
        let queues = match session.core.progress(topic, Some(group)).await {
            Err(BrokerError::NoTopic(_)) => return Ok(()),
            queues => queues?,
        };
        let readable = session.core.catalog().topic(topic).map_or(0, |topic| topic.config.read_queue_nums);
        for (id, queue) in queues.iter().take(readable as usize).enumerate() {
            let consumed = match self.is_logical {
                true => logical::consumed(session, (topic, id as u32), group, queue.consumed).await?,
                false => queue.consumed,
            };
            let offsets = json!({
                "brokerOffset": queue.bounds.max_offset,
                "consumerOffset": consumed,
                "pullOffset": queue.delivered,
                "lastTimestamp": queue.last_consumed_ms.unwrap_or(0),
            });
            self.table.add(session, topic, id, offsets);
            self.messages += queue.bounds.max_offset.saturating_sub(queue.consumed);
            self.in_flight += queue.delivered - queue.consumed;
        }
        let flow = Flow::consumed(&session.core.catalog(), topic, group);
        self.rate += rate(session, flow).await;
        check_size(self.table.0.len())
    }

    fn json(&self) -> String {
        format!(r#"{{"consumeTps":{:?},"offsetTable":{}}}"#, self.rate, self.table)
    }
}

/// A running group has left a topic that it no longer subscribes to.
fn is_current(session: Session, group: &str, topic: &str) -> bool {
    let running = session.core.consumer_group(group);
    running.is_none_or(|it| it.subscriptions.is_empty() || it.subscriptions.contains_key(topic))
}

pub(in crate::remoting) async fn of_group(session: Session<'_>, request: &Request) -> Outcome {
    let (group, _turn) = (request.required("consumerGroup")?, take_turn(session).await);
    let mut lag = Lag { is_logical: !logical::is_physical(request), ..Lag::default() };
    let named =
        ["topicList", "topic"].into_iter().find_map(|name| request.field(name).filter(|it| !it.is_empty()));
    let topics = match named {
        Some(list) => BTreeSet::from_iter(list.split(';').filter(|it| !it.is_empty()).map(String::from)),
        None => {
            let topics = session.core.readers(Some(group), None).await.into_iter().map(|(_, topic)| topic);
            topics.filter(|topic| is_current(session, group, topic)).collect()
        }
    };
    for topic in topics {
        lag.add(session, group, &topic).await?;
    }
    body(lag.json())
}

pub(in crate::remoting) async fn of_all_groups(session: Session<'_>, request: &Request) -> Outcome {
    let (only_ordered, _turn) = (request.boolean("isOrder") == Some(true), take_turn(session).await);
    let (mut by_group, mut bytes, mut messages, mut in_flight) = (BTreeMap::<_, Vec<_>>::new(), 0, 0, 0);
    for (group, topic) in session.core.readers(None, None).await {
        let is_ordered = session.core.catalog().topic(&topic).is_some_and(|topic| topic.config.order);
        if is_current(session, &group, &topic) && (is_ordered || !only_ordered) {
            let mut lag = Lag::default();
            lag.add(session, &group, &topic).await?;
            (bytes, messages, in_flight) =
                (bytes + lag.table.0.len(), messages + lag.messages, in_flight + lag.in_flight);
            check_size(bytes)?;
            by_group.entry(group).or_default().push(lag.json());
        }
    }
    let groups = by_group.iter().map(|(group, lags)| format!("{{{}:[{}]}}", json!(group), lags.join(",")));
    let (groups, address) = (Vec::from_iter(groups).join(","), session.core.settings().store_host);
    body(format!(
        r#"{{"brokerAddr":"{address}","consumeStatsList":[{groups}],"totalDiff":{messages},"totalInflightDiff":{in_flight}}}"#
    ))
}

pub(in crate::remoting) async fn in_time(session: Session<'_>, request: &Request) -> Outcome {
    let (topic, group, _turn) =
        (request.required("topic")?, request.required("group")?, take_turn(session).await);
    let span = |(id, queue): (usize, QueueProgress)| {
        json!({
            "messageQueue": queue_name(session, topic, id),
            "minTimeStamp": queue.first_stored_ms.unwrap_or(-1),
            "maxTimeStamp": queue.last_stored_ms.unwrap_or(-1),
            "consumeTimeStamp": queue.last_consumed_ms.or(queue.first_stored_ms).unwrap_or(-1),
            "delayTime": queue.next_to_consume_ms.map_or(0, |stored_ms| (now_ms() - stored_ms).max(0)),
        })
    };
    let spans = session.core.progress(topic, Some(group)).await?.into_iter().enumerate().map(span);
    Reply::json(&json!({ "consumeTimeSpanSet": Vec::from_iter(spans) }))
}

pub(in crate::remoting) async fn groups_of_topic(session: Session<'_>, request: &Request) -> Outcome {
    let (topic, _turn) = (request.required("topic")?, take_turn(session).await);
    let mut groups = BTreeSet::from_iter(session.core.subscribers(topic).iter().map(|name| name.to_string()));
    groups.extend(session.core.readers(None, Some(topic)).await.into_iter().map(|(group, _)| group));
    Reply::json(&json!({ "groupList": groups }))
}

pub(in crate::remoting) async fn topics_of_group(session: Session<'_>, request: &Request) -> Outcome {
    let (group, _turn) = (request.required("group")?, take_turn(session).await);
    let topics = session.core.readers(Some(group), None).await.into_iter().map(|(_, topic)| topic);
    Reply::json(
        &json!({ "topicList": Vec::from_iter(topics), "brokerAddr": session.core.settings().store_host }),
    )
}

pub(in crate::remoting) async fn index(session: Session<'_>, request: &Request) -> Outcome {
    let (topic, _turn) = (request.required("topic")?, take_turn(session).await);
    let queue = session.core.queue(topic, request.number("queueId")?)?;
    let count = request.number::<usize>("count")?.min(INDEX_ENTRIES_MAX);
    let entries = session.core.index_entries(queue, request.number("index")?, count).await?;
    let entries = entries.iter().map(
        |it| json!({ "physicOffset": it.stamp.position, "physicSize": it.bytes, "tagsCode": it.tag_hash }),
    );
    let (bounds, group) =
        (session.core.bounds(queue).await, request.field("consumerGroup").unwrap_or_default());
    Reply::json(&json!({
        "minQueueIndex": bounds.min_offset,
        "maxQueueIndex": bounds.max_offset,
        "queueData": Vec::from_iter(entries),
        "subscriptionData": subscription(session, group, topic),
    }))
}
