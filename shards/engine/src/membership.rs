//! Who is in each consumer group, and what the group subscribes to. None of it is stored: membership
//! belongs to a connection, and clients say it all again when they reconnect.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rmq_wire::body::{ConsumeFromWhere, ConsumeType};

use crate::conflicts::{Conflict, ConflictWatch, Disputes};
use crate::filter::{Filter, FilterError};

/// All that heartbeats may make the broker remember.
const ROSTER_BYTES_MAX: usize = 64 << 20;
/// Every heartbeat costs its group's size.
pub const GROUP_BYTES_MAX: usize = 2 << 20;
/// About what the maps spend on one member or subscription, beside its text.
const ITEM_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub core: u16,
    pub number: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub version: i64,
    /// A bad expression is reported to the pulls that depend on it.
    pub filter: Result<Filter, FilterError>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsumerGroup {
    /// Each connection's client id.
    pub members: BTreeMap<ConnectionId, Arc<str>>,
    /// By topic.
    pub subscriptions: BTreeMap<String, Subscription>,
    pub broadcasting: bool,
    pub style: Style,
}

/// How a group says that it consumes. It is only shown to administrators.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub consume_type: ConsumeType,
    pub from_where: ConsumeFromWhere,
}

impl ConsumerGroup {
    /// Each id once: a client that has reconnected must not be given two shares of the queues.
    pub fn client_ids(&self) -> BTreeSet<&str> {
        self.members.values().map(|id| &**id).collect()
    }

    fn bytes(&self) -> usize {
        let filter_bytes =
            |subscription: &Subscription| subscription.filter.as_ref().map_or(0, Filter::heap_bytes);
        let subscriptions =
            self.subscriptions.iter().map(|(topic, subscription)| topic.len() + filter_bytes(subscription));
        subscriptions.chain(self.members.values().map(|id| id.len())).map(|bytes| bytes + ITEM_BYTES).sum()
    }
}

/// The groups that have members, by name. A clone costs nothing, and never changes.
pub type Membership = imbl::HashMap<Arc<str>, Arc<ConsumerGroup>>;

/// One group's part of a client's heartbeat.
#[derive(Clone, Debug)]
pub struct Heartbeat {
    pub group: Arc<str>,
    pub client_id: Arc<str>,
    pub broadcasting: bool,
    pub style: Style,
    /// `None` keeps the group's.
    pub subscriptions: Option<BTreeMap<String, Subscription>>,
}

/// These connections must be told to divide the group's queues again.
#[derive(Debug, PartialEq, Eq)]
pub struct Rebalance {
    pub group: Arc<str>,
    pub connections: Vec<ConnectionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "consumers and their subscriptions may take {GROUP_BYTES_MAX} bytes a group and {ROSTER_BYTES_MAX} in all; stop some, or shorten their filters"
)]
pub struct RosterFull;

/// The one writer of [`Membership`].
#[derive(Default)]
pub struct Roster {
    groups: Membership,
    /// When each connection last spoke for each of its groups.
    heard: HashMap<ConnectionId, HashMap<Arc<str>, Instant>>,
    bytes: usize,
    watch: ConflictWatch,
}

impl Roster {
    pub fn membership(&self) -> &Membership {
        &self.groups
    }

    pub fn disputes(&self) -> &Disputes {
        self.watch.disputes()
    }

    /// The conflicts that this heartbeat shows to have lasted for `grace`. Ask before [`Roster::heartbeat`].
    pub fn conflicts(
        &mut self,
        connection: ConnectionId,
        beat: &Heartbeat,
        now: Instant,
        grace: Duration,
        may_report: impl FnMut() -> bool,
    ) -> Vec<Conflict> {
        let Some(in_force) = self.groups.get(&beat.group) else { return Vec::new() };
        self.watch.conflicts((connection, beat), in_force, (now, grace), may_report)
    }

    pub fn heartbeat(
        &mut self,
        connection: ConnectionId,
        beat: Heartbeat,
        now: Instant,
    ) -> Result<Option<Rebalance>, RosterFull> {
        let old = self.groups.get(&beat.group).cloned().unwrap_or_default();
        let mut new = ConsumerGroup { broadcasting: beat.broadcasting, style: beat.style, ..(*old).clone() };
        new.members.insert(connection, beat.client_id.clone());
        if let Some(mut subscriptions) = beat.subscriptions.clone() {
            for (topic, subscription) in &mut subscriptions {
                if let Some(newer) =
                    old.subscriptions.get(topic).filter(|known| known.version > subscription.version)
                {
                    subscription.clone_from(newer);
                }
            }
            new.subscriptions = subscriptions;
        }
        if new.bytes() > GROUP_BYTES_MAX || self.bytes - old.bytes() + new.bytes() > ROSTER_BYTES_MAX {
            return Err(RosterFull);
        }
        self.heard.entry(connection).or_default().insert(beat.group.clone(), now);
        self.watch.heartbeat(connection, &beat, now);
        Ok(self.replace(beat.group, &old, new))
    }

    pub fn leave(&mut self, connection: ConnectionId, group: &str) -> Option<Rebalance> {
        let groups = self.heard.get_mut(&connection)?;
        let (name, _) = groups.remove_entry(group)?;
        if groups.is_empty() {
            self.heard.remove(&connection);
        }
        self.watch.leave(connection, &name);
        let old = self.groups[group].clone();
        let mut new = (*old).clone();
        new.members.remove(&connection);
        self.replace(name, &old, new)
    }

    pub fn disconnect(&mut self, connection: ConnectionId) -> Vec<Rebalance> {
        let groups: Vec<_> =
            self.heard.get(&connection).into_iter().flat_map(HashMap::keys).cloned().collect();
        groups.iter().filter_map(|group| self.leave(connection, group)).collect()
    }

    /// Drops the members that have been silent for `timeout`.
    pub fn expire(&mut self, now: Instant, timeout: Duration) -> Vec<Rebalance> {
        let mut silent = Vec::new();
        for (&connection, groups) in &self.heard {
            silent.extend(
                groups
                    .iter()
                    .filter(|&(_, &heard)| now - heard >= timeout)
                    .map(|(group, _)| (connection, group.clone())),
            );
        }
        silent.iter().filter_map(|(connection, group)| self.leave(*connection, group)).collect()
    }

    fn replace(&mut self, name: Arc<str>, old: &ConsumerGroup, new: ConsumerGroup) -> Option<Rebalance> {
        self.bytes -= old.bytes();
        if new.members.is_empty() {
            self.groups.remove(&name);
            return None;
        }
        self.bytes += new.bytes();
        let reshuffled = old.members != new.members || !old.subscriptions.keys().eq(new.subscriptions.keys());
        let rebalance = (reshuffled && !new.broadcasting)
            .then(|| Rebalance { group: name.clone(), connections: new.members.keys().copied().collect() });
        if *old != new {
            self.groups.insert(name, Arc::new(new));
        }
        rebalance
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const A: ConnectionId = ConnectionId { core: 0, number: 1 };
    const B: ConnectionId = ConnectionId { core: 1, number: 1 };

    fn beat(client: &str, topic: &str, version: i64, tags: &str) -> Heartbeat {
        let subscription = Subscription { version, filter: Filter::parse("TAG", tags) };
        Heartbeat {
            style: Default::default(),
            group: "g".into(),
            client_id: client.into(),
            broadcasting: false,
            subscriptions: Some([(topic.into(), subscription)].into()),
        }
    }

    fn told(connections: &[ConnectionId]) -> Option<Rebalance> {
        Some(Rebalance { group: "g".into(), connections: connections.to_vec() })
    }

    #[test]
    fn all_members_hear_of_a_join_a_leave_or_a_new_topic() {
        let (mut roster, now) = (Roster::default(), Instant::now());
        assert_eq!(roster.heartbeat(A, beat("a", "t", 1, "*"), now), Ok(told(&[A])));
        assert_eq!(roster.heartbeat(A, beat("a", "t", 2, "x"), now), Ok(None));
        assert_eq!(roster.heartbeat(B, beat("b", "t", 1, "*"), now), Ok(told(&[A, B])));
        assert_eq!(roster.membership()["g"].subscriptions["t"].version, 2);
        assert_eq!(roster.heartbeat(B, beat("b", "u", 1, "*"), now), Ok(told(&[A, B])));
        assert_eq!(roster.disconnect(A).pop(), told(&[B]));
        assert_eq!(roster.leave(B, "g"), None);
        assert!(roster.membership().is_empty() && roster.heard.is_empty() && roster.bytes == 0);
    }

    #[test]
    fn a_silent_member_is_dropped_and_a_reconnected_one_counts_once() {
        let (mut roster, now, timeout) = (Roster::default(), Instant::now(), Duration::from_secs(120));
        roster.heartbeat(A, beat("a", "t", 1, "*"), now).unwrap();
        roster.heartbeat(B, beat("a", "t", 1, "*"), now + timeout / 2).unwrap();
        assert_eq!(roster.membership()["g"].client_ids(), ["a"].into());
        assert_eq!(roster.expire(now + timeout, timeout).pop(), told(&[B]));
    }

    #[test]
    fn a_heartbeat_past_the_bound_changes_nothing() {
        let mut roster = Roster::default();
        let huge = beat("a", &"t".repeat(GROUP_BYTES_MAX), 1, "*");
        assert_eq!(roster.heartbeat(A, huge, Instant::now()), Err(RosterFull));
        assert!(roster.membership().is_empty() && roster.heard.is_empty());
    }
}
