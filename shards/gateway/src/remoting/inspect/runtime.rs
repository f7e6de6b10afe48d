//! The broker's settings and traffic: requests 26, 28, 305 and 315.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use rmq_broker::{Catalog, Figures, Flow, Totals, Window};
use rmq_wire::code::response;
use serde_json::json;

use crate::remoting::reply::{Outcome, Refusal, Reply};
use crate::remoting::{Request, Session};

/// The RocketMQ whose protocol is spoken, by number and by name.
const VERSION: (i32, &str) = (513, "V5_5_0");
/// No request here waits for a thread or for a lock on the page cache, and no index lags its log.
const ALWAYS_ZERO: [&str; 8] = [
    "sendThreadPoolQueueSize",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "ackThreadPoolQueueSize",
    "ackThreadPoolQueueHeadWaitTimeMills",
    "pageCacheLockTimeMills",
    "dispatchBehindBytes",
];

pub(in crate::remoting) fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

pub(in crate::remoting) fn settings(session: Session) -> Outcome {
    let body = vec![session.connection.site.settings.properties.as_bytes().to_vec()];
    let version =
        String::from_utf8_lossy(&rmq_wire::body::encode(&session.core.catalog().data_version())).into();
    Ok(Reply::Fields { code: response::SUCCESS, fields: vec![("version", version)], body })
}

pub(in crate::remoting) fn system_topics(session: Session) -> Outcome {
    let catalog = session.core.catalog();
    let names =
        catalog.topics().map(|topic| &topic.config.topic_name).filter(|name| catalog.is_system_topic(name));
    Reply::json(&json!({ "topicList": Vec::from_iter(names) }))
}

pub(in crate::remoting) async fn status(Session { core, .. }: Session<'_>) -> Outcome {
    let Totals { started_ms, sent, consumed, mornings: [today, yesterday] } = core.totals().await;
    let rates = |figures: Figures| {
        let windows = [figures.ten_seconds, figures.minute, figures.ten_minutes];
        windows.map(|window| format!("{:.2}", window.messages_per_second())).join(" ")
    };
    let minutes = (now_ms() - started_ms).max(0) / 60_000;
    let mut table = BTreeMap::from([
        ("brokerVersion", VERSION.0.to_string()),
        ("brokerVersionDesc", VERSION.1.into()),
        ("rmqShardVersion", env!("CARGO_PKG_VERSION").into()),
        ("brokerActive", (!core.is_follower() || core.is_acting_master()).to_string()),
        ("bootTimestamp", started_ms.to_string()),
        (
            "runtime",
            format!("[ {} days, {} hours, {} minutes ]", minutes / 1440, minutes / 60 % 24, minutes % 60),
        ),
        ("putTps", rates(sent)),
        ("getTransferredTps", rates(consumed)),
        // RocketMQ 4 spells it so.
        ("getTransferedTps", rates(consumed)),
        ("getTotalTps", rates(consumed)),
    ]);
    let counts = [
        ("putMessageTimesTotal", sent.total.messages),
        ("putMessageSizeTotal", sent.total.bytes),
        ("msgPutTotalTodayNow", sent.total.messages),
        ("msgPutTotalTodayMorning", today[0]),
        ("msgPutTotalYesterdayMorning", yesterday[0]),
        ("msgGetTotalTodayNow", consumed.total.messages),
        ("msgGetTotalTodayMorning", today[1]),
        ("msgGetTotalYesterdayMorning", yesterday[1]),
        ("commitLogMaxOffset", core.replication().await.bytes),
    ];
    table.extend(
        counts
            .into_iter()
            .chain(ALWAYS_ZERO.map(|key| (key, 0)))
            .map(|(key, count)| (key, count.to_string())),
    );
    let fullest = core.disk_readings().await.into_iter().map(|disk| disk.used_percent).max();
    table.extend(fullest.map(|percent| ("commitLogDiskRatio", (percent as f64 / 100.0).to_string())));
    Reply::json(&json!({ "table": table }))
}

/// The flow of a statistic, and whether it counts bytes.
fn flow(catalog: &Catalog, name: &str, key: &str) -> Option<(Flow, bool)> {
    let (kind, unit) = name.rsplit_once('_').filter(|(_, unit)| matches!(*unit, "NUMS" | "SIZE"))?;
    let flow = match kind {
        "BROKER_PUT" => Flow::AllSent,
        "BROKER_GET" => Flow::AllConsumed,
        "TOPIC_PUT" => Flow::Sent { topic: catalog.topic(key)?.id },
        "GROUP_GET" => {
            key.split_once('@').and_then(|(topic, group)| Flow::consumed(catalog, topic, group))?
        }
        _ => return None,
    };
    Some((flow, unit == "SIZE"))
}

pub(in crate::remoting) async fn statistic(session: Session<'_>, request: &Request) -> Outcome {
    let (name, key) = (request.required("statsName")?, request.required("statsKey")?);
    let found = flow(&session.core.catalog(), name, key);
    let (flow, is_bytes) = found.ok_or_else(|| {
        Refusal::new(response::SYSTEM_ERROR, format!("the statistic {name:?} of {key:?} does not exist"))
    })?;
    let item = |Window { amount, seconds }| {
        let sum = if is_bytes { amount.bytes } else { amount.messages };
        json!({ "sum": sum, "tps": sum as f64 / seconds, "avgpt": sum as f64 / amount.requests.max(1) as f64 })
    };
    let Figures { minute, hour, day, .. } = session.core.traffic(flow).await;
    Reply::json(&json!({ "statsMinute": item(minute), "statsHour": item(hour), "statsDay": item(day) }))
}
