//! Consumer groups' members. One core writes the roster, and publishes it before it answers,
//! so that every core gives the same list once a heartbeat is acknowledged.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rmq_engine::conflicts::Conflict;
use rmq_engine::filter::{Filter, FilterError};
use rmq_engine::membership::{
    ConnectionId, GROUP_BYTES_MAX, Heartbeat, Rebalance, Roster, RosterFull, Subscription,
};
use rmq_runtime::Throttle;
use rmq_wire::body::{SubscriptionData, TopicConfig};
use rmq_wire::message::Message;
use rmq_wire::name;

use crate::core::HOME;
use crate::{BrokerError, Core, Pull, PullStatus, Pulled, host};

/// After parsing a longer one, other tasks get a turn.
const LONG_EXPRESSION_BYTES: usize = 1 << 10;

#[derive(Default)]
pub(crate) struct MembersWriter {
    roster: RefCell<Roster>,
    /// The task that drops silent members runs only while there are members.
    expiring: Cell<bool>,
    warnings: Throttle,
}

impl Core {
    /// Parses one group's part of a heartbeat, and stops as soon as no group could hold it.
    pub async fn subscriptions(
        &self,
        given: Vec<SubscriptionData>,
    ) -> Result<BTreeMap<String, Subscription>, BrokerError> {
        let (mut subscriptions, mut bytes) = (BTreeMap::new(), 0);
        for data in given {
            let filter = self.filter(&data.expression_type, &data.sub_string);
            bytes += filter.as_ref().map_or(0, Filter::heap_bytes);
            if bytes > GROUP_BYTES_MAX || filter == Err(FilterError::TooManyTags) {
                return Err(RosterFull.into());
            }
            if data.sub_string.len() > LONG_EXPRESSION_BYTES {
                host::yield_now().await;
            }
            subscriptions.insert(data.topic, Subscription { version: data.sub_version, filter });
        }
        Ok(subscriptions)
    }

    /// Makes the connection a member of the group, creating the group and its retry topic if need be.
    pub async fn heartbeat(
        self: &Rc<Self>,
        connection: ConnectionId,
        beat: Heartbeat,
    ) -> Result<(), BrokerError> {
        // The same heartbeat makes the master create them, and a follower must know the member by then.
        if self.is_follower() {
            name::check_group(&beat.group)?;
        } else {
            self.ensure_group(&beat.group).await?;
            let retry_queues =
                self.catalog().group(&beat.group).map_or(1, |group| group.config.retry_queue_nums as u32);
            let retry_topic = format!("{}{}", name::RETRY_PREFIX, beat.group);
            self.ensure_topic(TopicConfig::new(retry_topic, retry_queues)).await?;
        }
        self.call(HOME, move |home| {
            home.report_conflicts(connection, &beat);
            let joined = home.members_writer.roster.borrow_mut().heartbeat(connection, beat, host::now());
            std::future::ready(
                joined.map(|rebalance| home.publish_members(rebalance)).map_err(BrokerError::from),
            )
        })
        .await
    }

    pub async fn leave_group(self: &Rc<Self>, connection: ConnectionId, group: &str) {
        let group = group.to_owned();
        self.call(HOME, move |home| {
            let rebalance = home.members_writer.roster.borrow_mut().leave(connection, &group);
            home.publish_members(rebalance);
            std::future::ready(())
        })
        .await;
    }

    pub fn disconnect(self: &Rc<Self>, connection: ConnectionId) {
        self.clients.borrow_mut().remove(&connection.number);
        self.post(HOME, move |home| {
            let rebalances = home.members_writer.roster.borrow_mut().disconnect(connection);
            home.publish_members(rebalances);
            home.change_guests(|roster| roster.disconnect(connection));
            home.change_producers(|roster| roster.disconnect(connection));
        });
    }

    /// Sorted, and each once.
    pub fn consumer_ids(&self, group: &str) -> Vec<String> {
        let membership = self.shared.membership.load();
        membership
            .get(group)
            .map(|group| group.client_ids().into_iter().map(String::from).collect())
            .unwrap_or_default()
    }

    /// Counts what the filter has left out of a pull, if the group's members subscribe differently.
    pub fn note_filtered(&self, group: &str, pull: &Pull, pulled: &Pulled) {
        if pull.filter.needs_properties()
            && matches!(pulled.status, PullStatus::Found | PullStatus::NoMatch)
            && let Some(count) = self.shared.disputes.load().get(group)
        {
            let examined = pulled.next_offset.saturating_sub(pulled.min_offset.max(pull.offset as u64));
            let mut messages = &pulled.messages[..];
            let given = std::iter::from_fn(|| Message::decode(&mut messages)).count();
            count.fetch_add(examined.saturating_sub(given as u64), Ordering::Relaxed);
        }
    }

    /// A member that has died stays on the roster for the heartbeat timeout, so that is the grace.
    fn report_conflicts(self: &Rc<Self>, connection: ConnectionId, beat: &Heartbeat) {
        let (writer, grace) = (&self.members_writer, self.settings().heartbeat_timeout);
        let conflicts = writer
            .roster
            .borrow_mut()
            .conflicts(connection, beat, host::now(), grace, || writer.warnings.allows());
        for conflict in conflicts {
            host::spawn(self.clone().log_conflict(conflict));
        }
    }

    async fn log_conflict(self: Rc<Self>, conflict: Conflict) {
        let [here, there] = conflict.connections.map(|connection| {
            self.call(connection.core.into(), move |core| {
                std::future::ready(core.client(connection).map(|client| client.peer()))
            })
        });
        if let (Some(here), Some(there)) = (here.await, there.await) {
            tracing::warn!("{}", conflict.explain([here, there]));
        }
    }

    fn publish_members(self: &Rc<Self>, rebalances: impl IntoIterator<Item = Rebalance>) {
        let membership = self.members_writer.roster.borrow().membership().clone();
        if !membership.is_empty() && !self.members_writer.expiring.replace(true) {
            host::spawn(self.clone().expire_members());
        }
        if !membership.ptr_eq(&self.shared.membership.load()) {
            self.shared.membership.store(Arc::new(membership));
        }
        let disputes = self.members_writer.roster.borrow().disputes().clone();
        if !disputes.ptr_eq(&self.shared.disputes.load()) {
            self.shared.disputes.store(Arc::new(disputes));
        }
        rebalances.into_iter().for_each(|rebalance| self.notify_members(rebalance));
    }

    pub(crate) fn notify_members(self: &Rc<Self>, Rebalance { group, connections }: Rebalance) {
        let wanted =
            self.catalog().group(&group).is_some_and(|group| group.config.notify_consumer_ids_changed_enable);
        for connection in connections.into_iter().filter(|_| wanted && self.tunables().notify_rebalance) {
            let group = group.clone();
            self.with_client(connection, move |client| client.rebalance(&group));
        }
    }

    async fn expire_members(self: Rc<Self>) {
        let (writer, timeout) = (&self.members_writer, self.settings().heartbeat_timeout);
        while !writer.roster.borrow().membership().is_empty() {
            host::sleep(timeout / 8).await;
            let rebalances = writer.roster.borrow_mut().expire(host::now(), timeout);
            self.publish_members(rebalances);
        }
        writer.expiring.set(false);
    }
}
