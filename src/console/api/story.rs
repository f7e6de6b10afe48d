//! One message, and all that the broker knows of its life.

use rmq_broker::{Filter, Reception, Standing};
use rmq_gateway::Agent;
use rmq_guard::access::Resource;
use rmq_wire::message::{Message, position_in_offset_id, property, sys_flag};
use rmq_wire::name::{DEAD_LETTER_PREFIX, RETRY_PREFIX, UNDECIDED_TOPIC};
use serde_json::{Value, json};

use super::shown::{Shown, id_of};
use crate::console::permission::{READ, SEE, need};
use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

const GROUPS_MAX: usize = 100;
/// Each is a search of the index of keys, in a topic of retries or dead letters.
const SEARCHES_MAX: usize = 32;
const COPIES_MAX: usize = 64;

pub(in crate::console) async fn tell(request: &Request<'_>) -> Outcome {
    let shown = Shown::by_id(request, request.name("{id}").trim()).await?;
    let original = original(request, &shown).await?;
    let first = original.as_ref().unwrap_or(&shown);
    let (mut events, mut groups) = (beginnings(first), groups(request, first).await?);
    let group_count = groups.len();
    groups.truncate(GROUPS_MAX);

    let names = groups.iter().filter_map(|group| group["group"].as_str()).chain(owner(shown.message().topic));
    let mut topics =
        Vec::from_iter(names.flat_map(|it| [RETRY_PREFIX, DEAD_LETTER_PREFIX].map(|to| [to, it].concat())));
    topics.push(first.message().topic.into());
    topics.sort();
    topics.dedup();
    let (copies, is_complete) = copies(request, &first.message(), topics).await?;
    events.extend(copies);
    Ok(json!({
        "message": shown.summary(),
        "properties": shown.properties(),
        "body": shown.body(),
        "events": events,
        "groups": groups,
        "isComplete": is_complete && group_count <= GROUPS_MAX,
    }))
}

/// The group whose retries or dead letters a topic has.
fn owner(topic: &str) -> Option<&str> {
    topic.strip_prefix(RETRY_PREFIX).or(topic.strip_prefix(DEAD_LETTER_PREFIX))
}

/// Of a retry or a dead letter. Clients set these properties too, so both ways are checked like any other read.
async fn original(request: &Request<'_>, copy: &Shown) -> Result<Option<Shown>, Refusal> {
    let copy = copy.message();
    let Some(topic) = copy.property(property::RETRY_TOPIC).filter(|_| owner(copy.topic).is_some()) else {
        return Ok(None);
    };
    let key = copy.property(property::UNIQ_KEY);
    let is_it =
        |found: &Shown| found.message().topic == topic && found.message().property(property::UNIQ_KEY) == key;
    if let Some(position) = copy.property(property::ORIGIN_MESSAGE_ID).and_then(position_in_offset_id)
        && let Some(found) = Shown::if_allowed(request, position).await?.filter(is_it)
    {
        return Ok(Some(found));
    }
    let Some(key) = key else { return Ok(None) };
    match search(request, topic, key, 0..=copy.stored_at_ms).await?.last() {
        Some(&position) => Shown::if_allowed(request, position).await,
        None => Ok(None),
    }
}

/// Newest first. It finds nothing in a topic that is missing, or that the caller may not read.
async fn search(
    request: &Request<'_>,
    topic: &str,
    key: &str,
    stored_ms: std::ops::RangeInclusive<i64>,
) -> Result<Vec<u64>, Refusal> {
    if request.catalog.topic(topic).is_none() || !request.may(need(READ, Resource::Topic(topic))) {
        return Ok(Vec::new());
    }
    let (topic, key) = (topic.to_owned(), key.to_owned());
    let find =
        async move |agent: Agent| Ok(agent.core.find_by_key(&topic, &key, stored_ms, COPIES_MAX).await?);
    Ok(request.on_core(find).await?.iter().map(|stamp| stamp.position).collect())
}

fn stored(kind: &str, message: &Message) -> Value {
    json!({
        "kind": kind,
        "timeMs": message.stored_at_ms,
        "id": id_of(message),
        "topic": message.topic,
        "queue": message.queue_id,
        "offset": message.queue_offset,
        "group": owner(message.topic),
        "failures": message.reconsume_times,
    })
}

fn kind_of_copy(message: &Message) -> &'static str {
    let is_redriven = message.reconsume_times == 0 && message.property(property::ORIGIN_MESSAGE_ID).is_some();
    match message.topic {
        topic if topic.starts_with(DEAD_LETTER_PREFIX) => "dead",
        _ if is_redriven => "redriven",
        topic if topic.starts_with(RETRY_PREFIX) => "retried",
        _ => "repeated",
    }
}

fn beginnings(shown: &Shown) -> Vec<Value> {
    let message = shown.message();
    let mut events = vec![json!({ "kind": "born", "timeMs": message.born_at_ms, "host": message.born_host })];
    let held = |kind| json!({ "kind": kind, "timeMs": message.stored_at_ms, "topic": message.topic });
    let checks = message.property(property::TRANSACTION_CHECK_TIMES).and_then(|it| it.parse::<u32>().ok());
    let has_waited =
        [property::TIMER_OUT_MS, property::DELAY].iter().any(|name| message.property(name).is_some());
    match shown.standing() {
        Standing::Timer { due_ms } => {
            events.extend([held("scheduled"), json!({ "kind": "due", "timeMs": due_ms })])
        }
        Standing::Half { check_at_ms, check_count } => {
            events.extend([
                held("prepared"),
                json!({ "kind": "check", "timeMs": check_at_ms, "checks": check_count }),
            ]);
        }
        Standing::Queued => {
            let kind = match message.topic {
                UNDECIDED_TOPIC => "abandoned",
                _ if kind_of_copy(&message) != "repeated" => kind_of_copy(&message),
                _ if message.sys_flag & sys_flag::TRANSACTION_MASK == sys_flag::TRANSACTION_COMMIT => {
                    "committed"
                }
                _ if has_waited && message.property(property::DELAY) != Some("0") => "fired",
                _ => "stored",
            };
            let mut event = stored(kind, &message);
            event["checks"] = json!(checks);
            events.push(event);
        }
    }
    events
}

/// Those that the caller may see.
async fn groups(request: &Request<'_>, shown: &Shown) -> Result<Vec<Value>, Refusal> {
    let Message { topic, queue_id, queue_offset, properties, .. } = shown.message();
    if shown.standing() != Standing::Queued {
        return Ok(Vec::new());
    }
    let name = topic.to_owned();
    let read =
        async move |Agent { core, .. }| Ok(core.receptions(core.queue(&name, queue_id)?, queue_offset).await);
    let (receptions, membership) = (request.on_core(read).await?, super::groups::membership(request)?);
    let describe = |(group, reception): (String, Reception)| {
        let subscription = membership.get(&*group).and_then(|group| group.subscriptions.get(topic));
        let filter = subscription.and_then(|it| it.filter.as_ref().ok());
        let mut row = match reception {
            Reception::Awaited { ahead } => json!({ "state": "waiting", "ahead": ahead }),
            Reception::Pulled => json!({ "state": "pulled" }),
            Reception::Passed => json!({ "state": "passed" }),
            Reception::Leased(lease) => json!({
                "state": "leased",
                "firstDeliveredMs": lease.first_popped_at_ms,
                "hiddenUntilMs": lease.hidden_until_ms,
                "failures": lease.failures,
            }),
        };
        row["filteredOutBy"] =
            json!(filter.filter(|filter| !filter.wants(properties)).map(Filter::to_string));
        row["isOnline"] = json!(membership.contains_key(&*group));
        row["group"] = json!(group);
        row
    };
    let seen = receptions.into_iter().filter(|(group, _)| request.may(need(SEE, Resource::Group(group))));
    Ok(seen.map(describe).collect())
}

/// Later messages with the same unique id in these topics, oldest first, and whether that is all of them.
async fn copies(
    request: &Request<'_>,
    first: &Message<'_>,
    topics: Vec<String>,
) -> Result<(Vec<Value>, bool), Refusal> {
    let Some(key) = first.property(property::UNIQ_KEY) else { return Ok((Vec::new(), false)) };
    let keep_used = async move |agent: Agent| {
        let backlogs = agent.core.backlogs("", &topics).await;
        let used = topics.into_iter().zip(backlogs).filter(|(_, backlog)| backlog.stored > 0);
        Ok(Vec::from_iter(used.map(|(topic, _)| topic)))
    };
    let (topics, mut positions) = (request.on_core(keep_used).await?, Vec::new());
    for topic in topics.iter().take(SEARCHES_MAX) {
        positions.extend(search(request, topic, key, first.stored_at_ms..=i64::MAX).await?);
    }
    let mut copies = Vec::new();
    for &position in positions.iter().filter(|&&position| position != first.position).take(COPIES_MAX) {
        if let Some(copy) = Shown::if_allowed(request, position).await?
            && let copy = copy.message()
            && copy.property(property::UNIQ_KEY) == Some(key)
        {
            copies.push((copy.stored_at_ms, stored(kind_of_copy(&copy), &copy)));
        }
    }
    copies.sort_by_key(|copy| copy.0);
    let is_complete = topics.len() <= SEARCHES_MAX && positions.len() <= COPIES_MAX;
    Ok((copies.into_iter().map(|copy| copy.1).collect(), is_complete))
}
