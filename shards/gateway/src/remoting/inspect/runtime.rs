//! The broker's system topics and statistics: requests 305 and 315.

use rmq_broker::{Catalog, Figures, Flow, Window};
use rmq_wire::code::response;
use serde_json::json;

use crate::remoting::reply::{Outcome, Refusal, Reply};
use crate::remoting::{Request, Session};

/// The RocketMQ whose protocol is spoken, by number and by name.
pub(crate) const VERSION: (i32, &str) = (513, "V5_5_0");

pub(in crate::remoting) fn system_topics(session: Session) -> Outcome {
    let catalog = session.core.catalog();
    let names =
        catalog.topics().map(|topic| &topic.config.topic_name).filter(|name| catalog.is_system_topic(name));
    Reply::json(&json!({ "topicList": Vec::from_iter(names) }))
}

/// The flow of a statistic, and whether it counts bytes.
fn flow(catalog: &Catalog, name: &str, key: &str) -> Option<(Flow, bool)> {
    let (kind, unit) = name.rsplit_once('_').filter(|(_, unit)| matches!(*unit, "NUMS" | "SIZE"))?;
    let flow = match kind {
        "BROKER_PUT" => Flow::AllSent,
        "BROKER_GET" => Flow::AllConsumed,
        "TOPIC_PUT" => Flow::Sent { topic: catalog.topic(key)?.id },
        "GROUP_GET" | "SNDBCK_PUT" => {
            let (topic, group) = key.split_once('@')?;
            let (topic, group) = (catalog.topic(topic)?.id, catalog.group_id(group)?);
            if kind == "GROUP_GET" {
                Flow::Consumed { topic, group }
            } else {
                Flow::SentBack { topic, group }
            }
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
