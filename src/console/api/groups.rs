//! The list of groups, and one group with its consumers, lag and diagnosis.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use rmq_broker::{Filter, Flow, GroupLag};
use rmq_engine::catalog::{Group, Topic};
use rmq_engine::conflicts::Disputes;
use rmq_engine::membership::Membership;
use rmq_gateway::Agent;
use rmq_guard::access::Resource;
use rmq_wire::name::{BUILT_IN_GROUPS, DEAD_LETTER_PREFIX};
use serde_json::{Value, json};

use super::diagnosis::{Doctor, Finding};
use super::{dead_letters, find_group, rates};
use crate::console::permission::{SEE, need};
use crate::console::refusal::{Outcome, Refusal};
use crate::console::request::Request;

/// While the alerts are off.
const WINDOW_DEFAULT: Duration = Duration::from_secs(60);
const CONSUMERS_MAX: usize = 200;
const FILTER_CHARACTERS_MAX: usize = 500;

pub(super) fn membership(request: &Request) -> Result<Arc<Membership>, Refusal> {
    Ok(request.monitor.broker().ok_or_else(Refusal::not_serving)?.membership())
}

/// Every group, at one moment.
struct Survey<'a> {
    request: &'a Request<'a>,
    /// In the order of their groups.
    lags: Vec<GroupLag>,
    membership: Arc<Membership>,
    disputes: Arc<Disputes>,
}

impl<'a> Survey<'a> {
    async fn take(request: &'a Request<'a>) -> Result<Self, Refusal> {
        let read =
            async |broker: &rmq_broker::Broker| (broker.lags().await, broker.membership(), broker.disputes());
        let ((mut lags, membership, disputes), catalog) = (request.read(read).await?, &request.catalog);
        // Those offsets only say which dead letters have been dealt with.
        let handler = catalog.group_id(rmq_wire::name::DEAD_LETTER_MARK_GROUP);
        let is_dead = |id| {
            catalog.topic_by_id(id).is_some_and(|it| it.config.topic_name.starts_with(DEAD_LETTER_PREFIX))
        };
        lags.retain(|lag| Some(lag.group) != handler || !is_dead(lag.topic));
        let is_online = |group: &Group| membership.contains_key(&*group.config.group_name);
        let by_group = lags.chunk_by(|one, other| one.group == other.group);
        let online = by_group.filter(|lags| catalog.group_by_id(lags[0].group).is_some_and(is_online));
        request.monitor.console.standstills.observe(online.flatten());
        Ok(Self { request, lags, membership, disputes })
    }

    fn lags_of(&self, group: &Group) -> &[GroupLag] {
        let [start, end] = [group.id, group.id + 1].map(|id| self.lags.partition_point(|lag| lag.group < id));
        &self.lags[start..end]
    }

    fn row(&self, group: &'a Group) -> Row<'a> {
        let monitor = self.request.monitor;
        let doctor = Doctor {
            catalog: &self.request.catalog,
            disputes: &self.disputes,
            standstills: &monitor.console.standstills,
            window: monitor.config().monitoring.alerts.map_or(WINDOW_DEFAULT, |limits| limits.window),
        };
        let (online, lags) =
            (self.membership.get(&*group.config.group_name).map(|it| &**it), self.lags_of(group));
        Row {
            group,
            consumers: online.map_or(0, |it| it.members.len()),
            topics: lags.len(),
            lag: lags.iter().map(GroupLag::messages).sum(),
            lag_ms: lags.iter().map(|lag| lag.lag_ms).max().unwrap_or(0),
            findings: doctor.examine(group, online, lags),
        }
    }

    /// Each group's messages a second, in the topics where it has offsets.
    async fn rates(&self, groups: &[&Group]) -> Result<Vec<f64>, Refusal> {
        let lags = groups.iter().flat_map(|group| self.lags_of(group));
        let flows = lags.map(|lag| Flow::Consumed { topic: lag.topic, group: lag.group }).collect();
        let mut rates = rates(self.request, flows).await?.into_iter();
        let sum = |group: &&Group| {
            rates.by_ref().take(self.lags_of(group).len()).fold(0.0, |sum, it| sum + it.messages)
        };
        Ok(groups.iter().map(sum).collect())
    }
}

struct Row<'a> {
    group: &'a Group,
    consumers: usize,
    topics: usize,
    lag: u64,
    lag_ms: u64,
    findings: Vec<Finding>,
}

impl Row<'_> {
    fn name(&self) -> &str {
        &self.group.config.group_name
    }

    fn describe(&self, rate: f64) -> Value {
        json!({
            "name": self.name(),
            "consumers": self.consumers,
            "topics": self.topics,
            "lag": self.lag,
            "lagMs": self.lag_ms,
            "consumedPerSecond": rate,
            "findings": BTreeSet::from_iter(self.findings.iter().map(|finding| finding.kind)),
        })
    }
}

pub(in crate::console) async fn list(request: &Request<'_>) -> Outcome {
    let (sort, matches) = (request.choice("sort", &["trouble", "name", "lag", "time"])?, request.matcher());
    let survey = Survey::take(request).await?;
    let rows = request.catalog.groups().filter(|it| matches(&it.config.group_name)).map(|it| survey.row(it));
    let is_idle_built_in =
        |row: &Row| BUILT_IN_GROUPS.contains(&row.name()) && row.consumers + row.topics == 0;
    let rows = Vec::from_iter(rows.filter(|row| !is_idle_built_in(row)));
    let (total, troubled) = (rows.len(), rows.iter().filter(|row| !row.findings.is_empty()).count());
    let lag: u64 = rows.iter().map(|row| row.lag).sum();
    let rank = |row: &Row| match sort {
        "trouble" => Reverse((!row.findings.is_empty(), row.lag)),
        "lag" => Reverse((false, row.lag)),
        "time" => Reverse((false, row.lag_ms)),
        _ => Reverse((false, 0)),
    };
    let rows = request.page(rows, |one, other| (rank(one), one.name()).cmp(&(rank(other), other.name())))?;
    let rates = survey.rates(&Vec::from_iter(rows.iter().map(|row| row.group))).await?;
    let items = Vec::from_iter(rows.iter().zip(rates).map(|(row, rate)| row.describe(rate)));
    Ok(json!({ "total": total, "troubled": troubled, "lag": lag, "items": items }))
}

/// The groups that read a topic and that the caller may see, furthest behind first.
pub(super) async fn readers(
    request: &Request<'_>,
    topic: &Topic,
    count_max: usize,
) -> Result<Vec<Value>, Refusal> {
    let survey = Survey::take(request).await?;
    let mut lags = Vec::from_iter(survey.lags.iter().filter(|lag| lag.topic == topic.id));
    lags.sort_by_key(|lag| Reverse(lag.messages()));
    let describe = |lag: &GroupLag| {
        let name = &request.catalog.group_by_id(lag.group)?.config.group_name;
        let consumers = survey.membership.get(&**name).map_or(0, |it| it.members.len());
        (request.may(need(SEE, Resource::Group(name)))).then(
            || json!({ "group": name, "consumers": consumers, "lag": lag.messages(), "lagMs": lag.lag_ms }),
        )
    };
    Ok(lags.into_iter().filter_map(describe).take(count_max).collect())
}

pub(in crate::console) async fn show(request: &Request<'_>) -> Outcome {
    let (group, survey) = (find_group(request)?, Survey::take(request).await?);
    let (row, online) = (survey.row(group), survey.membership.get(request.group()));

    let subscribed = online.into_iter().flat_map(|it| it.subscriptions.keys());
    let mut topics = BTreeMap::from_iter(subscribed.map(|topic| (topic, GroupLag::default())));
    let named = |lag: &GroupLag| Some((&request.catalog.topic_by_id(lag.topic)?.config.topic_name, *lag));
    topics.extend(survey.lags_of(group).iter().filter_map(named));
    let total = topics.len();
    let rank = |row: &(&String, GroupLag)| (Reverse(row.1.messages()), row.0.starts_with('%'));
    let topics =
        request.page(Vec::from_iter(topics), |one, other| (rank(one), one.0).cmp(&(rank(other), other.0)))?;
    let items = topics.into_iter().map(|(topic, lag)| {
        let filter =
            online.and_then(|it| it.subscriptions.get(topic)?.filter.as_ref().ok()).map(Filter::to_string);
        json!({
            "topic": topic,
            "exists": request.catalog.topic(topic).is_some(),
            "filter": filter.map(|text| String::from_iter(text.chars().take(FILTER_CHARACTERS_MAX))),
            "lag": lag.messages(),
            "lagMs": lag.lag_ms,
            "inFlight": lag.in_flight,
        })
    });

    let members = online.into_iter().flat_map(|it| it.members.iter().map(|(&at, id)| (at, id.clone())));
    let (members, name) = (Vec::from_iter(members.take(CONSUMERS_MAX)), request.group().to_owned());
    let describe = async move |Agent { core, .. }| {
        let mut consumers = Vec::new();
        for (connection, id) in members {
            consumers.extend(core.describe(connection).await.map(|(address, said)| {
                let heard_ms = Some(said.heard_ms).filter(|&time_ms| time_ms > 0);
                json!({ "clientId": id, "address": address, "language": said.language, "heardMs": heard_ms })
            }));
        }
        Ok((
            consumers,
            core.backlogs(rmq_wire::name::DEAD_LETTER_MARK_GROUP, &[dead_letters::topic_of(&name)]).await[0]
                .unread,
        ))
    };
    let (consumers, dead_letters) = request.on_core(describe).await?;
    Ok(json!({
        "group": row.describe(survey.rates(&[group]).await?[0]),
        "findings": row.findings,
        "isBroadcasting": online.is_some_and(|it| it.broadcasting),
        "retriesMax": group.config.retry_max_times,
        "deadLetters": dead_letters,
        "consumers": consumers,
        "lite": super::lite::of_group(request, group).await?,
        "total": total,
        "items": Vec::from_iter(items),
    }))
}
