//! Notices two mistakes that cost a consumer group messages, and that only its operator can mend: members that
//! share a client id, and members that subscribe differently.
//!
//! Both happen harmlessly for a while, in a reconnect or a rolling change. So a conflict counts only once the group
//! has stood still for a grace period, and both sides have been heard after that.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rmq_wire::name;

use crate::membership::{ConnectionId, ConsumerGroup, Heartbeat, Subscription};

/// A conflict that lasts is reported again after this many grace periods.
const REPEAT_GRACES: u32 = 5;
const QUOTED_CHARACTERS_MAX: usize = 120;

type Subscriptions = BTreeMap<String, Subscription>;

/// The groups whose members subscribe differently now, each with a count of the messages filtered out meanwhile.
pub type Disputes = imbl::HashMap<Arc<str>, Arc<AtomicU64>>;

#[derive(Debug, PartialEq, Eq)]
pub struct Conflict {
    group: Arc<str>,
    /// The one whose heartbeat showed it, and another.
    pub connections: [ConnectionId; 2],
    client_ids: [Arc<str>; 2],
    kind: Kind,
}

#[derive(Debug, PartialEq, Eq)]
enum Kind {
    SharedId,
    Subscription { topic: String, own: String, in_force: String, skipped: u64 },
}

impl Conflict {
    /// One line for the log, given where the two connections come from.
    pub fn explain(&self, [here, there]: [impl fmt::Display; 2]) -> String {
        let (group, [id, other_id]) = (quoted(&self.group), self.client_ids.each_ref().map(quoted));
        match &self.kind {
            Kind::SharedId => format!(
                "two consumers of the group {group}, at {here} and {there}, have the same client id {id}. They take the same \
                 queues, so messages are consumed twice. Give each process its own instanceName"
            ),
            Kind::Subscription { topic, own, in_force, skipped } => format!(
                "the consumers {id} at {here} and {other_id} at {there}, of the group {group}, subscribe differently. Of the \
                 topic {topic}, the first wants {own} and the group's subscription is now {in_force}. Queues go unread or \
                 messages are skipped; the broker has filtered out {skipped} since the members began to differ. Give all members \
                 the same topics and filters, or give each kind a group of its own"
            ),
        }
    }
}

struct Member {
    client_id: Arc<str>,
    /// Of its subscriptions. `None` if it has none, like a consumer that assigns its own queues.
    digest: Option<u64>,
    heard: Instant,
}

#[derive(Default)]
struct Group {
    members: BTreeMap<ConnectionId, Member>,
    /// When a member last joined or changed its subscriptions, or the first heartbeat after one left.
    changed: Option<Instant>,
    id_reported: Option<Instant>,
    subscription_reported: Option<Instant>,
}

/// It holds a few words for each member of the roster.
#[derive(Default)]
pub(crate) struct ConflictWatch {
    groups: HashMap<Arc<str>, Group>,
    disputes: Disputes,
}

impl ConflictWatch {
    pub fn disputes(&self) -> &Disputes {
        &self.disputes
    }

    pub(crate) fn heartbeat(&mut self, connection: ConnectionId, beat: &Heartbeat, now: Instant) {
        let group = self.groups.entry(beat.group.clone()).or_default();
        let before = group.members.get(&connection).map(|member| member.digest);
        let digest = beat.subscriptions.as_ref().map_or(before.flatten(), digest);
        group.members.insert(connection, Member { client_id: beat.client_id.clone(), digest, heard: now });
        if before != Some(digest) || group.changed.is_none() {
            group.changed = Some(now);
            self.note_dispute(&beat.group);
        }
    }

    pub(crate) fn leave(&mut self, connection: ConnectionId, name: &Arc<str>) {
        let Some(group) = self.groups.get_mut(name) else { return };
        group.members.remove(&connection);
        group.changed = None;
        if group.members.is_empty() {
            self.groups.remove(name);
        }
        self.note_dispute(name);
    }

    fn note_dispute(&mut self, name: &Arc<str>) {
        let members = self.groups.get(name).into_iter().flat_map(|group| group.members.values());
        let mut digests = members.filter_map(|member| member.digest);
        let differ = digests.next().is_some_and(|first| digests.any(|digest| digest != first));
        match (differ, self.disputes.contains_key(name)) {
            (true, false) => _ = self.disputes.insert(name.clone(), Arc::default()),
            (false, true) => _ = self.disputes.remove(name),
            _ => {}
        }
    }

    /// What a heartbeat shows, before it is applied to `in_force`. One that `may_report` refuses comes up again at the next.
    pub(crate) fn conflicts(
        &mut self,
        (connection, beat): (ConnectionId, &Heartbeat),
        in_force: &ConsumerGroup,
        (now, grace): (Instant, Duration),
        mut may_report: impl FnMut() -> bool,
    ) -> Vec<Conflict> {
        let Some(group) = self.groups.get_mut(&beat.group) else { return Vec::new() };
        let (Some(own), Some(changed)) = (group.members.get(&connection), group.changed) else {
            return Vec::new();
        };
        let witnesses = || {
            let others = group.members.iter().filter(|&(&id, _)| id != connection);
            others.filter(|(_, other)| other.heard >= changed + grace)
        };
        let mut conflicts = Vec::new();
        let mut report = |reported: &mut Option<Instant>, (&id, other): (&ConnectionId, &Member), kind| {
            if reported.is_none_or(|reported| now - reported >= grace * REPEAT_GRACES) && may_report() {
                *reported = Some(now);
                let client_ids = [own.client_id.clone(), other.client_id.clone()];
                conflicts.push(Conflict {
                    group: beat.group.clone(),
                    connections: [connection, id],
                    client_ids,
                    kind,
                });
            }
        };
        // Broadcasting members do not divide queues by their ids.
        if let Some(other) =
            witnesses().find(|(_, other)| other.client_id == own.client_id && !beat.broadcasting)
        {
            report(&mut group.id_reported, other, Kind::SharedId);
        }
        if let Some(other) =
            witnesses().find(|(_, other)| other.digest.zip(own.digest).is_some_and(|(a, b)| a != b))
            && let Some(wanted) = beat.subscriptions.as_ref().filter(|wanted| digest(wanted) == own.digest)
            && let Some(topic) = first_difference(wanted, &in_force.subscriptions)
        {
            let kind = Kind::Subscription {
                topic: quoted(topic),
                own: describe(wanted.get(topic)),
                in_force: describe(in_force.subscriptions.get(topic)),
                skipped: self.disputes.get(&beat.group).map_or(0, |count| count.load(Ordering::Relaxed)),
            };
            report(&mut group.subscription_reported, other, kind);
        }
        conflicts
    }
}

/// Clients add their retry topics by themselves, and not all kinds do.
fn chosen(subscriptions: &Subscriptions) -> impl Iterator<Item = (&String, &Subscription)> {
    subscriptions.iter().filter(|(topic, _)| !topic.starts_with(name::RETRY_PREFIX))
}

fn digest(subscriptions: &Subscriptions) -> Option<u64> {
    let mut hasher = None;
    for (topic, subscription) in chosen(subscriptions) {
        (topic, subscription.filter.as_ref().ok()).hash(hasher.get_or_insert_with(DefaultHasher::new));
    }
    hasher.map(|hasher| hasher.finish())
}

fn first_difference<'a>(left: &'a Subscriptions, right: &'a Subscriptions) -> Option<&'a String> {
    let filter = |of: &'a Subscriptions, topic| of.get(topic).map(|subscription| &subscription.filter);
    let mut topics = chosen(left).chain(chosen(right)).map(|(topic, _)| topic);
    topics.find(|&topic| filter(left, topic) != filter(right, topic))
}

fn describe(subscription: Option<&Subscription>) -> String {
    match subscription.map(|subscription| &subscription.filter) {
        None => "nothing".into(),
        Some(Err(_)) => "a filter that is refused".into(),
        Some(Ok(filter)) => quoted(filter),
    }
}

/// A client's text, cut short and escaped.
fn quoted(text: impl fmt::Display) -> String {
    let whole = text.to_string();
    let end = whole.char_indices().nth(QUOTED_CHARACTERS_MAX).map_or(whole.len(), |(end, _)| end);
    format!("{:?}{}", &whole[..end], if end < whole.len() { "…" } else { "" })
}

#[cfg(test)]
mod tests;
