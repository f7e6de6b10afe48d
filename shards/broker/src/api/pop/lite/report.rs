//! What administrators ask about lite topics. A light queue keeps no name, so a list covers only subscribed ones.

use std::collections::{BTreeMap, BTreeSet};
use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::catalog::LiteRules;
use rmq_engine::lite::{Audience, LiteError, Roll, Subscriber};
use rmq_store::{Bounds, QueueKey};
use rmq_wire::lite;

use super::LiteClient;
use super::sync::lite_topic;
use crate::core::HOME;
use crate::shard::{Shard, now_ms, queue_of};
use crate::{BrokerError, Core, Queue, host};

/// Between yields.
const SLICE_NAMES: usize = 256;

#[derive(Clone, Copy, Debug, Default)]
pub struct LiteTotals {
    pub light_queues: usize,
    pub subscriptions: usize,
    /// Pairs of a group and a light queue in which it has messages out.
    pub leased: usize,
    /// Of all groups, in all queues.
    pub offsets: usize,
    /// Clients that have lite topics to look at.
    pub stirred_clients: usize,
}

#[derive(Clone, Debug)]
pub struct LiteTopicReport {
    pub bounds: Bounds,
    pub last_stored_ms: Option<i64>,
    /// Each with its group. A group that reads all lite topics has the client `*`.
    pub subscribers: Vec<(String, Arc<str>)>,
}

#[derive(Clone, Debug)]
pub struct LiteClientReport {
    /// In order.
    pub light_queues: Vec<Arc<str>>,
    /// Its last sync or receive.
    pub heard_ms: i64,
    pub given_ms: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct LiteLag {
    pub lite_topic: String,
    pub subscriber_count: usize,
    /// The group's offset, or else the first.
    pub consumed: u64,
    pub end: u64,
    pub in_flight: u64,
    /// When the first message that is not acknowledged was stored.
    pub oldest_ms: Option<i64>,
}

impl LiteLag {
    pub fn messages(&self) -> u64 {
        self.end - self.consumed
    }
}

#[derive(Clone, Debug)]
pub struct LiteGroupReport {
    pub rules: LiteRules,
    /// Each with how many lite topics it subscribes to.
    pub clients: Vec<(Arc<str>, usize)>,
    pub lags: Vec<LiteLag>,
}

impl Core {
    async fn read_roll<T: Send + 'static>(
        self: &Rc<Self>,
        read: impl FnOnce(&Roll) -> T + Send + 'static,
    ) -> T {
        self.call(HOME, move |home| ready(read(&home.pop.registrar.roll.borrow()))).await
    }

    async fn ask_shards<T: Send + 'static>(
        self: &Rc<Self>,
        ask: impl Fn(&Shard) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        self.on_shards(move |shard| ready(ask(&shard))).await
    }

    /// The groups that are bound to a parent topic, whether or not that exists.
    pub fn lite_groups(&self) -> Vec<(String, LiteRules)> {
        let catalog = self.catalog();
        catalog
            .groups()
            .filter_map(|it| LiteRules::of(&it.config).map(|rules| (it.config.group_name.clone(), rules)))
            .collect()
    }

    pub async fn lite_totals(self: &Rc<Self>) -> LiteTotals {
        let mut totals =
            LiteTotals { subscriptions: self.read_roll(Roll::count).await, ..LiteTotals::default() };
        let count = |shard: &Shard| {
            let state = &shard.store.machine().0;
            let leased = state.leases.first_offsets().filter(|&(key, _)| queue_of(key).is_light()).count();
            (shard.store.light_queue_count(), leased, state.offset_count(), shard.pop.inboxes.with_ready())
        };
        let mut stirred = BTreeSet::new();
        for (light_queues, leased, offsets, subscribers) in self.ask_shards(count).await {
            totals.light_queues += light_queues;
            totals.leased += leased;
            totals.offsets += offsets;
            stirred.extend(subscribers);
        }
        LiteTotals { stirred_clients: stirred.len(), ..totals }
    }

    /// The parent's groups, by name.
    fn audiences(&self, topic: &str) -> Result<Vec<(String, Audience, LiteRules)>, BrokerError> {
        self.parent_id(topic)?;
        let groups = self.lite_groups().into_iter().filter(|(_, rules)| *rules.parent == *topic);
        Ok(groups
            .filter_map(|(name, _)| self.audience(&name, topic).ok().map(|it| (name, it.0, it.1)))
            .collect())
    }

    /// The parent's groups, and how many of its lite topics any client subscribes to.
    pub async fn lite_parent(self: &Rc<Self>, topic: &str) -> Result<(Vec<String>, usize), BrokerError> {
        let (groups, audiences): (_, Vec<_>) =
            self.audiences(topic)?.into_iter().map(|it| (it.0, it.1)).unzip();
        let names = move |roll: &Roll| {
            Vec::from_iter(
                audiences.into_iter().flat_map(|it| roll.names_of(it)).map(|(name, _)| name.clone()),
            )
        };
        Ok((groups, BTreeSet::from_iter(self.read_roll(names).await).len()))
    }

    pub async fn lite_topic(
        self: &Rc<Self>,
        topic: &str,
        lite_topic: &str,
    ) -> Result<LiteTopicReport, BrokerError> {
        let (audiences, (name, queue)) = (self.audiences(topic)?, self.lite_queue(topic, lite_topic)?);
        let subscribers = move |roll: &Roll| {
            let of_group = |(group, audience, rules): (String, _, LiteRules)| {
                let clients =
                    if rules.is_wildcard { vec!["*".into()] } else { roll.holders(audience, &name).to_vec() };
                clients.into_iter().map(move |client_id| (group.clone(), client_id))
            };
            audiences.into_iter().flat_map(of_group).collect()
        };
        let (subscribers, bounds) = (self.read_roll(subscribers).await, self.bounds(queue).await);
        let last_stored_ms = self.lite_stored_ms(queue, bounds.max_offset.saturating_sub(1)).await?;
        Ok(LiteTopicReport { bounds, last_stored_ms, subscribers })
    }

    fn lite_queue(&self, topic: &str, lite_topic: &str) -> Result<(Arc<str>, Queue), BrokerError> {
        lite::check(lite_topic, lite::NAME_BYTES_MAX).map_err(LiteError::from)?;
        let name = lite::light_queue(topic, lite_topic);
        self.light_queue(&name).map(|queue| (name.into(), queue))
    }

    async fn lite_stored_ms(self: &Rc<Self>, queue: Queue, offset: u64) -> Result<Option<i64>, BrokerError> {
        self.call_shard(
            queue.shard,
            move |shard| async move { shard.light_stored_ms(queue.key, offset).await },
        )
        .await
    }

    /// `None` if it has no subscription.
    pub async fn lite_client(
        self: &Rc<Self>,
        client: LiteClient<'_>,
    ) -> Result<Option<LiteClientReport>, BrokerError> {
        let subscriber = self.subscriber(client)?.0;
        let who = subscriber.clone();
        let read =
            move |roll: &Roll| roll.member(&who).map(|it| (Vec::from_iter(it.names.clone()), it.synced_at));
        let Some((light_queues, synced_at)) = self.read_roll(read).await else { return Ok(None) };
        let heard_ms = now_ms() - host::now().saturating_duration_since(synced_at).as_millis() as i64;
        let mut report = LiteClientReport { light_queues, heard_ms, given_ms: None };
        let times = move |shard: &Shard| {
            shard.pop.inboxes.find(&subscriber).map(|it| (it.received_ms.get(), it.given_ms.get()))
        };
        for (received_ms, given_ms) in self.ask_shards(times).await.into_iter().flatten() {
            report.heard_ms = report.heard_ms.max(received_ms.unwrap_or(0));
            report.given_ms = report.given_ms.max(given_ms);
        }
        Ok(Some(report))
    }

    fn bound_audience(&self, group: &str) -> Result<(Audience, LiteRules), BrokerError> {
        rmq_wire::name::check_group(group)?;
        let found = self.catalog().group(group).map(|found| LiteRules::of(&found.config));
        let rules = found.ok_or_else(|| BrokerError::NoGroup(group.to_owned()))?;
        self.audience(group, &rules.ok_or_else(|| LiteError::NotLiteGroup(group.to_owned()))?.parent)
    }

    /// With the group's lag in each subscribed lite topic, in no order.
    pub async fn lite_group(self: &Rc<Self>, group: &str) -> Result<LiteGroupReport, BrokerError> {
        let (audience, rules) = self.bound_audience(group)?;
        let read = move |roll: &Roll| {
            let clients =
                roll.members_of(audience).map(|(who, member)| (who.client_id.clone(), member.names.len()));
            (
                clients.collect(),
                Vec::from_iter(roll.names_of(audience).map(|(name, count)| (name.clone(), count))),
            )
        };
        let ((clients, names), mut lags) = (self.read_roll(read).await, Vec::new());
        for slice in names.chunks(SLICE_NAMES) {
            let mut by_shard = BTreeMap::<_, Vec<_>>::new();
            for (name, count) in slice {
                let queue = self.light_queue(name)?;
                by_shard.entry(queue.shard).or_default().push((queue, lite_topic(name).to_owned(), *count));
            }
            for (shard, queues) in by_shard {
                lags.extend(
                    self.call_shard(shard, move |shard| shard.lite_lags(audience.group, queues)).await?,
                );
            }
            host::yield_now().await;
        }
        Ok(LiteGroupReport { rules, clients, lags })
    }

    /// The group's parent and its lag in one lite topic, subscribed or not, with the time of the last message that it has
    /// consumed. A group that reads all lite topics has no offset in any.
    pub async fn lite_lag(
        self: &Rc<Self>,
        group: &str,
        lite_topic: &str,
    ) -> Result<(LiteRules, Option<(LiteLag, Option<i64>)>), BrokerError> {
        let (audience, rules) = self.bound_audience(group)?;
        let (name, queue) = self.lite_queue(&rules.parent, lite_topic)?;
        let count = self.read_roll(move |roll| roll.holders(audience, &name).len()).await;
        let queues = vec![(queue, lite_topic.to_owned(), count)];
        let lag =
            self.call_shard(queue.shard, move |shard| shard.lite_lags(audience.group, queues)).await?.pop();
        let Some(lag) = lag.filter(|lag| lag.end > 0 && !rules.is_wildcard) else { return Ok((rules, None)) };
        let consumed_ms = match lag.consumed.checked_sub(1) {
            Some(last) => self.lite_stored_ms(queue, last).await?,
            None => None,
        };
        Ok((rules, Some((lag, consumed_ms))))
    }

    /// Has one client of the group, or all, look at each of their lite topics again.
    pub async fn stir_lite_topics(
        self: &Rc<Self>,
        group: &str,
        client_id: Option<&str>,
    ) -> Result<(), BrokerError> {
        let audience = self.bound_audience(group)?.0;
        let all = self
            .read_roll(move |roll| Vec::from_iter(roll.members_of(audience).map(|it| it.0.clone())))
            .await;
        for who in all.into_iter().filter(|who: &Subscriber| client_id.is_none_or(|id| *id == *who.client_id))
        {
            self.ask_shards(move |shard| {
                shard.pop.inboxes.find(&who).into_iter().for_each(|it| it.stir_all())
            })
            .await;
            host::yield_now().await;
        }
        Ok(())
    }
}

impl Shard {
    async fn lite_lags(
        self: Rc<Self>,
        group: u32,
        queues: Vec<(Queue, String, usize)>,
    ) -> Result<Vec<LiteLag>, BrokerError> {
        let mut lags = Vec::with_capacity(queues.len());
        for (queue, lite_topic, subscriber_count) in queues {
            let (key, Bounds { min_offset, max_offset: end }) =
                (queue.for_group(group), self.store.bounds(queue.key));
            let consumed = self.progress_in(key).offset(key).unwrap_or(0).clamp(min_offset, end);
            let in_flight = self.progress_in(key).leases.in_flight(key).map_or(0, |(_, count)| count);
            let oldest_ms = self.light_stored_ms(queue.key, consumed).await?;
            lags.push(LiteLag { lite_topic, subscriber_count, consumed, end, in_flight, oldest_ms });
        }
        Ok(lags)
    }

    /// `None` if the queue has no such message.
    pub(super) async fn light_stored_ms(
        &self,
        queue: QueueKey,
        offset: u64,
    ) -> Result<Option<i64>, BrokerError> {
        let Bounds { min_offset, max_offset } = self.store.bounds(queue);
        if (min_offset..max_offset).contains(&offset) {
            self.stored_ms(queue, offset).await
        } else {
            Ok(None)
        }
    }
}
