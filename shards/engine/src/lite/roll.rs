//! Every subscription of one broker. A lite topic is known here by the name of its light queue.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use rmq_wire::lite::Action;

use super::{Audience, LiteError, Subscriber};
use crate::catalog::LiteRules;

type Name = Arc<str>;

/// What an action has done.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Edits {
    /// After [`Action::Add`], also those that the client had.
    pub added: Vec<Name>,
    pub removed: Vec<Name>,
    /// Other clients' ids, each with what it has lost to this one.
    pub ousted: Vec<(Arc<str>, Name)>,
    /// The client has listed these, and has missed that they are another's now.
    pub denied: Vec<Name>,
}

/// A client with at least one subscription.
pub struct Member {
    pub names: BTreeSet<Name>,
    pub synced_at: Instant,
}

#[derive(Default)]
pub struct Roll {
    members: BTreeMap<Subscriber, Member>,
    /// Each with the ids of its clients.
    holders: BTreeMap<(Audience, Name), Vec<Arc<str>>>,
    count: usize,
}

impl Roll {
    /// A refusal changes no subscription. `count_max` is the limit on [`Roll::count`].
    pub fn sync(
        &mut self,
        who: &Subscriber,
        (action, names): (Action, &BTreeSet<Name>),
        (rules, count_max): (&LiteRules, usize),
        now: Instant,
    ) -> Result<Edits, LiteError> {
        // A client that is refused is still alive.
        if let Some(member) = self.members.get_mut(who) {
            member.synced_at = now;
        }
        let none = BTreeSet::new();
        let held = self.members.get(who).map_or(&none, |member| &member.names);
        let rivals = |name: &Name| {
            let holders = if rules.is_exclusive { self.holders(who.audience, name) } else { &[] };
            holders.iter().filter(|&other| *other != who.client_id)
        };
        let mut edits = Edits::default();
        match action {
            Action::Add => {
                edits.added.extend(names.iter().cloned());
                for name in names {
                    edits.ousted.extend(rivals(name).map(|other| (other.clone(), name.clone())));
                }
            }
            Action::Remove => edits.removed.extend(names.intersection(held).cloned()),
            Action::Replace => {
                (edits.added, edits.denied) =
                    names.difference(held).cloned().partition(|name| rivals(name).next().is_none());
                edits.removed.extend(held.difference(names).cloned());
            }
            Action::Clear => edits.removed.extend(held.iter().cloned()),
        }
        let new_count = edits.added.iter().filter(|&name| !held.contains(name)).count();
        if new_count > edits.removed.len() && held.len() + new_count - edits.removed.len() > rules.quota {
            return Err(LiteError::ClientQuota(rules.quota));
        }
        let freed_count = edits.removed.len() + edits.ousted.len();
        if new_count > freed_count && self.count + new_count - freed_count > count_max {
            return Err(LiteError::BrokerQuota(count_max));
        }
        for (client_id, name) in &edits.ousted {
            self.remove(&Subscriber { audience: who.audience, client_id: client_id.clone() }, name);
        }
        edits.removed.iter().for_each(|name| self.remove(who, name));
        edits.added.iter().for_each(|name| self.add(who, name, now));
        Ok(edits)
    }

    /// Ends the client's subscriptions, and gives them.
    pub fn dismiss(&mut self, who: &Subscriber) -> Vec<Name> {
        let names = Vec::from_iter(self.members.get(who).into_iter().flat_map(|it| it.names.iter().cloned()));
        names.iter().for_each(|name| self.remove(who, name));
        names
    }

    fn add(&mut self, who: &Subscriber, name: &Name, now: Instant) {
        // So that a client's subscriptions share one copy of its id.
        let known = self.members.get_key_value(who).map_or(who, |(known, _)| known).clone();
        let new = || Member { names: BTreeSet::new(), synced_at: now };
        if self.members.entry(known.clone()).or_insert_with(new).names.insert(name.clone()) {
            self.holders.entry((who.audience, name.clone())).or_default().push(known.client_id);
            self.count += 1;
        }
    }

    fn remove(&mut self, who: &Subscriber, name: &Name) {
        let key = (who.audience, name.clone());
        let (member, holders) =
            self.members.get_mut(who).zip(self.holders.get_mut(&key)).expect("a subscription");
        member.names.remove(name);
        holders.retain(|other| *other != who.client_id);
        if holders.is_empty() {
            self.holders.remove(&key);
        }
        if member.names.is_empty() {
            self.members.remove(who);
        }
        self.count -= 1;
    }

    /// Of pairs of a client and a lite topic.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn member(&self, who: &Subscriber) -> Option<&Member> {
        self.members.get(who)
    }

    pub fn members(&self) -> impl Iterator<Item = (&Subscriber, &Member)> {
        self.members.iter()
    }

    pub fn members_of(&self, audience: Audience) -> impl Iterator<Item = (&Subscriber, &Member)> {
        let first = Subscriber { audience, client_id: "".into() };
        self.members.range(first..).take_while(move |(who, _)| who.audience == audience)
    }

    pub fn holders(&self, audience: Audience, name: &Name) -> &[Arc<str>] {
        self.holders.get(&(audience, name.clone())).map_or(&[], Vec::as_slice)
    }

    /// What the group's clients subscribe to, in order, each with how many do.
    pub fn names_of(&self, audience: Audience) -> impl Iterator<Item = (&Name, usize)> {
        let of_audience = self.holders.range((audience, Name::from(""))..);
        of_audience.map_while(move |((it, name), holders)| (*it == audience).then_some((name, holders.len())))
    }
}
