//! What a group's page shows of its lite topics.

use std::cmp::Reverse;

use rmq_broker::{BrokerError, LiteGroupReport, LiteLag, LiteRules};
use rmq_engine::catalog::Group;
use rmq_gateway::Agent;
use rmq_guard::access::Resource;
use serde_json::{Value, json};

use crate::console::permission::{SEE, need};
use crate::console::refusal::Outcome;
use crate::console::request::Request;

const LISTED_MAX: usize = 50;

/// Null for an ordinary group, or for a caller who may not see its parent topic.
pub(super) async fn of_group(request: &Request<'_>, group: &Group) -> Outcome {
    let rules = LiteRules::of(&group.config).filter(|it| request.may(need(SEE, Resource::Topic(&it.parent))));
    let (Some(rules), name) = (rules, group.config.group_name.clone()) else { return Ok(Value::Null) };
    let read = async move |Agent { core, .. }| {
        let (report, problem) = match core.lite_group(&name).await {
            Ok(report) => (report, None),
            Err(error @ (BrokerError::Lite(_) | BrokerError::NoTopic(_) | BrokerError::NotMaster)) => {
                (LiteGroupReport { rules, clients: Vec::new(), lags: Vec::new() }, Some(error.to_string()))
            }
            Err(error) => return Err(error.into()),
        };
        Ok((report, problem))
    };
    let (LiteGroupReport { rules, mut clients, mut lags }, problem) = request.on_core(read).await?;
    lags.sort_unstable_by(|one, other| {
        (other.messages(), &one.lite_topic).cmp(&(one.messages(), &other.lite_topic))
    });
    clients.sort_by_key(|&(_, count)| Reverse(count));
    let topics = lags.iter().take(LISTED_MAX).map(|lag| {
        json!({
            "liteTopic": lag.lite_topic,
            "subscribers": lag.subscriber_count,
            "lag": lag.messages(),
            "inFlight": lag.in_flight,
            "oldestMs": lag.oldest_ms,
        })
    });
    let listed =
        clients.iter().take(LISTED_MAX).map(|(id, count)| json!({ "clientId": id, "liteTopics": count }));
    Ok(json!({
        "parent": rules.parent,
        "model": if rules.is_wildcard { "Wildcard" } else if rules.is_exclusive { "Exclusive" } else { "Shared" },
        "problem": problem,
        "lag": lags.iter().map(LiteLag::messages).sum::<u64>(),
        "topicCount": lags.len(),
        "topics": Vec::from_iter(topics),
        "clientCount": clients.len(),
        "clients": Vec::from_iter(listed),
    }))
}
