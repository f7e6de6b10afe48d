//! A subject's entries, arranged so that the one that decides is found at once.

use std::collections::HashMap;
use std::net::IpAddr;

use rmq_wire::body::access::{PolicyEntry, Subject};

use super::Action;
use super::network::Network;

/// No wildcard reaches these, as they hold what the broker knows of everybody.
const SYSTEM_TOPIC_PREFIX: &str = "rmq_sys_";
pub(super) const ALL_ACTIONS: &str = "All";
pub(super) const ALLOW: &str = "Allow";
pub(super) const DENY: &str = "Deny";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Cluster,
    Topic,
    Group,
    /// RocketMQ accepts such rules, and no request needs one.
    Namespace,
    Role,
}

impl Kind {
    pub fn name(self) -> &'static str {
        ["Cluster", "Topic", "Group", "Namespace", "Role"][self as usize]
    }

    /// Splits `Topic:orders`. The kind may be in any letter case.
    pub fn split(resource: &str) -> Option<(Self, &str)> {
        let (kind, name) = resource.split_once(':')?;
        let kinds = [Self::Cluster, Self::Topic, Self::Group, Self::Namespace, Self::Role];
        Some((kinds.into_iter().find(|known| known.name().eq_ignore_ascii_case(kind.trim()))?, name.trim()))
    }
}

/// Of those that match, the greatest decides: custom over default, then the more specific, then a denial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Verdict {
    is_custom: bool,
    /// 0 for `*`, one more than its length for a prefix, and most for a whole name.
    specificity: usize,
    pub denies: bool,
}

struct Rule {
    actions: u8,
    /// Empty for any.
    sources: Vec<Network>,
    verdict: Verdict,
}

impl Rule {
    fn verdict_on(&self, action: Action, ip: IpAddr) -> Option<Verdict> {
        let is_source = || self.sources.is_empty() || self.sources.iter().any(|source| source.contains(ip));
        (self.actions & action.bit() != 0 && is_source()).then_some(self.verdict)
    }
}

#[derive(Default)]
struct OfKind {
    exact: HashMap<Box<str>, Vec<Rule>>,
    prefixed: Vec<(Box<str>, Rule)>,
}

#[derive(Default)]
pub(super) struct Rules {
    by_kind: [OfKind; 3],
    everything: Vec<Rule>,
}

impl Rules {
    /// The entries were checked when they were made.
    pub fn of(subject: &Subject) -> Self {
        let mut rules = Self::default();
        subject.custom.iter().for_each(|entry| rules.add(entry, true));
        subject.default.iter().for_each(|entry| rules.add(entry, false));
        rules
    }

    fn add(&mut self, entry: &PolicyEntry, is_custom: bool) {
        let bits =
            |name: &str| if name == ALL_ACTIONS { !0 } else { Action::parse(name).map_or(0, Action::bit) };
        let rule = |specificity| Rule {
            actions: entry.actions.iter().fold(0, |all, name| all | bits(name)),
            sources: entry.source_ips.iter().filter_map(|text| Network::parse(text)).collect(),
            verdict: Verdict { is_custom, specificity, denies: entry.decision != ALLOW },
        };
        if entry.resource == "*" {
            return self.everything.push(rule(0));
        }
        let Some((kind, name)) = Kind::split(&entry.resource) else { return };
        let Some(rules) = self.by_kind.get_mut(kind as usize) else { return };
        match name.strip_suffix('*') {
            Some(prefix) => rules.prefixed.push((prefix.into(), rule(1 + prefix.len()))),
            None => rules.exact.entry(name.into()).or_default().push(rule(usize::MAX)),
        }
    }

    /// `kind` is a cluster, topic or group.
    pub fn verdict(&self, action: Action, kind: Kind, name: &str, ip: IpAddr) -> Option<Verdict> {
        let OfKind { exact, prefixed } = &self.by_kind[kind as usize];
        let prefixed =
            prefixed.iter().filter(|(prefix, _)| name.starts_with(&**prefix)).map(|(_, rule)| rule);
        let wildcards = prefixed.chain(&self.everything).filter(|_| !is_system(kind, name));
        exact
            .get(name)
            .into_iter()
            .flatten()
            .chain(wildcards)
            .filter_map(|rule| rule.verdict_on(action, ip))
            .max()
    }
}

pub(super) fn is_system(kind: Kind, name: &str) -> bool {
    kind == Kind::Topic && name.starts_with(SYSTEM_TOPIC_PREFIX)
}

/// The roles that a subject holds directly, with their prefix.
pub(super) fn roles_of(subject: &Subject) -> impl Iterator<Item = &str> {
    let resources = subject.custom.iter().chain(&subject.default).map(|entry| &*entry.resource);
    resources.filter(|resource| matches!(Kind::split(resource), Some((Kind::Role, _))))
}
