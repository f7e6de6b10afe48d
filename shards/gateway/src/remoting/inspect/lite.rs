//! mqadmin's questions about lite topics: requests 200074 to 200079.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use rmq_broker::{LiteClient, LiteGroupReport, LiteLag, LiteTopicReport};
use serde_json::{Value, json};

use crate::remoting::lookup::take_turn;
use crate::remoting::reply::{Outcome, Reply};
use crate::remoting::{Request, Session};

/// As in RocketMQ.
const LISTED_MAX: usize = 10_000;

fn minutes(expiration: Option<Duration>) -> i64 {
    expiration.map_or(-1, |time| time.as_secs() as i64 / 60)
}

pub(in crate::remoting) async fn of_broker(session: Session<'_>) -> Outcome {
    let (_turn, core) = (take_turn(session).await, session.core);
    let (totals, catalog) = (core.lite_totals().await, core.catalog());
    let parents = catalog.topics().filter(|topic| topic.message_type() == "LITE");
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    core.lite_groups()
        .into_iter()
        .for_each(|(group, rules)| groups.entry(rules.parent).or_default().push(group));
    Reply::json(&json!({
        "storeType": "rmq-shard",
        // No count of light queues is refused.
        "maxLmqNum": -1,
        "currentLmqNum": totals.light_queues,
        "liteSubscriptionCount": totals.subscriptions,
        "orderInfoCount": totals.leased,
        "cqTableSize": totals.light_queues + catalog.topics().map(|topic| topic.placement.len()).sum::<usize>(),
        "offsetTableSize": totals.offsets,
        "eventMapSize": totals.stirred_clients,
        "topicMeta": BTreeMap::from_iter(parents.map(|it| (&it.config.topic_name, minutes(it.lite_expiration())))),
        "groupMeta": groups,
    }))
}

pub(in crate::remoting) async fn of_parent(session: Session<'_>, request: &Request) -> Outcome {
    let (topic, _turn, core) = (request.required("topic")?, take_turn(session).await, session.core);
    let ((groups, subscribed_count), totals) = (core.lite_parent(topic).await?, core.lite_totals().await);
    Reply::json(&json!({
        "topic": topic,
        "ttl": minutes(core.catalog().topic(topic).and_then(|it| it.lite_expiration())),
        "groups": groups,
        "lmqNum": totals.light_queues,
        "liteTopicCount": subscribed_count,
    }))
}

pub(in crate::remoting) async fn of_lite_topic(session: Session<'_>, request: &Request) -> Outcome {
    let (topic, lite_topic) = (request.required("parentTopic")?, request.required("liteTopic")?);
    let _turn = take_turn(session).await;
    let LiteTopicReport { bounds, last_stored_ms, subscribers } =
        session.core.lite_topic(topic, lite_topic).await?;
    let subscribers =
        subscribers.iter().map(|(group, client_id)| json!({ "clientId": client_id, "group": group }));
    Reply::json(&json!({
        "parentTopic": topic,
        "liteTopic": lite_topic,
        "subscriber": Vec::from_iter(subscribers),
        "topicOffset": {
            "minOffset": bounds.min_offset,
            "maxOffset": bounds.max_offset,
            "lastUpdateTimestamp": last_stored_ms.unwrap_or(0),
        },
        // A broker does not know the others' queues, which decide where the next message will go.
        "shardingToBroker": bounds.max_offset > bounds.min_offset,
    }))
}

pub(in crate::remoting) async fn of_client(session: Session<'_>, request: &Request) -> Outcome {
    let (topic, group, client_id) =
        (request.required("parentTopic")?, request.required("group")?, request.required("clientId")?);
    let (count_max, _turn) =
        (request.number_or("maxCount", 1000usize)?.min(LISTED_MAX), take_turn(session).await);
    let report = session.core.lite_client(LiteClient { group, topic, client_id }).await?;
    let report = report.as_ref();
    Reply::json(&json!({
        "parentTopic": topic,
        "group": group,
        "clientId": client_id,
        "lastAccessTime": report.map_or(-1, |it| it.heard_ms),
        "lastConsumeTime": report.and_then(|it| it.given_ms).unwrap_or(-1),
        "liteTopicCount": report.map_or(-1, |it| it.light_queues.len() as i64),
        "liteTopicSet": report.map(|it| Vec::from_iter(it.light_queues.iter().take(count_max))),
    }))
}

pub(in crate::remoting) async fn of_group(session: Session<'_>, request: &Request) -> Outcome {
    let (group, _turn, core) = (request.required("group")?, take_turn(session).await, session.core);
    if let Some(lite_topic) = request.field("liteTopic").filter(|name| !name.is_empty()) {
        let (rules, found) = core.lite_lag(group, lite_topic).await?;
        let offsets = found.as_ref().map(|(lag, consumed_ms)| {
            json!({ "brokerOffset": lag.end, "consumerOffset": lag.consumed, "lastTimestamp": consumed_ms.unwrap_or(0) })
        });
        return Reply::json(&json!({
            "group": group,
            "parentTopic": rules.parent,
            "liteTopic": lite_topic,
            "totalLagCount": found.as_ref().map_or(-1, |(lag, _)| lag.messages() as i64),
            "earliestUnconsumedTimestamp": found.and_then(|(lag, _)| lag.oldest_ms).unwrap_or(-1),
            "liteTopicOffsetWrapper": offsets,
        }));
    }
    let count_max = request.number_or("topK", 0usize)?.min(LISTED_MAX);
    let LiteGroupReport { rules, mut lags, .. } = core.lite_group(group).await?;
    lags.retain(|lag| lag.messages() > 0);
    let mut backlogs = Vec::from_iter(lags.iter().map(|lag| (lag.messages(), lag.oldest_ms)));
    if rules.is_wildcard {
        let queues = core.progress(&rules.parent, Some(group)).await?;
        backlogs.extend(
            queues.iter().map(|it| (it.bounds.max_offset.saturating_sub(it.consumed), it.next_to_consume_ms)),
        );
    }
    lags.sort_by_key(|lag| Reverse(lag.messages()));
    let longest = top(&lags, count_max);
    lags.sort_by_key(|lag| lag.oldest_ms.unwrap_or(i64::MAX));
    Reply::json(&json!({
        "group": group,
        "parentTopic": rules.parent,
        "totalLagCount": backlogs.iter().map(|(count, _)| count).sum::<u64>(),
        "earliestUnconsumedTimestamp": backlogs.iter().filter_map(|&(_, oldest_ms)| oldest_ms).min().unwrap_or(-1),
        "lagCountTopK": longest,
        "lagTimestampTopK": top(&lags, count_max),
    }))
}

fn top(lags: &[LiteLag], count_max: usize) -> Vec<Value> {
    let describe = |lag: &LiteLag| {
        let oldest_ms = lag.oldest_ms.unwrap_or(-1);
        json!({ "liteTopic": lag.lite_topic, "lagCount": lag.messages(), "earliestUnconsumedTimestamp": oldest_ms })
    };
    lags.iter().take(count_max).map(describe).collect()
}

pub(in crate::remoting) async fn trigger_dispatch(session: Session<'_>, request: &Request) -> Outcome {
    let (client_id, _turn) =
        (request.field("clientId").filter(|id| !id.is_empty()), take_turn(session).await);
    session.core.stir_lite_topics(request.required("group")?, client_id).await?;
    Ok(Reply::Done)
}
