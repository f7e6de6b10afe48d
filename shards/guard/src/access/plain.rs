//! ACL 1.0's `plain_acl.yml`, read into the same subjects as ACL 2.0 has.

use std::collections::BTreeMap;
use std::net::IpAddr;

use rmq_wire::body::access::{PolicyEntry, USER_PREFIX};
use rmq_wire::name::RETRY_PREFIX;

use super::network::Network;
use super::policy::{ALLOW, DENY};
use super::yaml::Node;
use super::{Action, Secret, Subject, edit};

#[derive(Default)]
pub(super) struct Accounts {
    whitelist: Vec<Network>,
    /// Each with its own whitelist, by access key.
    accounts: BTreeMap<String, (Subject, Vec<Network>)>,
    has_whitelist: bool,
}

impl Accounts {
    pub fn subject(&self, access_key: &str) -> Option<&Subject> {
        self.accounts.get(access_key).map(|(subject, _)| subject)
    }

    pub fn subjects(&self) -> impl Iterator<Item = &Subject> {
        self.accounts.values().map(|(subject, _)| subject)
    }

    pub fn has_whitelist(&self) -> bool {
        self.has_whitelist
    }

    /// Whether the address is on the global whitelist, or on that of the account that the request names.
    #[inline]
    pub fn lists(&self, ip: IpAddr, access_key: Option<&str>) -> bool {
        self.has_whitelist && {
            let own =
                access_key.and_then(|key| self.accounts.get(key)).into_iter().flat_map(|(_, list)| list);
            self.whitelist.iter().chain(own).any(|network| network.contains(ip))
        }
    }

    pub fn lists_at_all(&self, ip: IpAddr) -> bool {
        let own = self.accounts.values().flat_map(|(_, list)| list);
        self.whitelist.iter().chain(own).any(|network| network.contains(ip))
    }

    /// Adds one file's. An account that an earlier file has stays as it is, as in RocketMQ.
    pub fn read(&mut self, text: &str) -> Result<(), String> {
        let [whitelist, accounts, _] = Node::parse(text.trim_start_matches('\u{feff}'))?.fields([
            "globalWhiteRemoteAddresses",
            "accounts",
            "dataVersion",
        ])?;
        for pattern in whitelist.list()? {
            self.whitelist.extend(networks(pattern)?);
        }
        self.has_whitelist |= !self.whitelist.is_empty();
        for node in accounts.list()? {
            let (subject, whitelist) = account(node)?;
            self.has_whitelist |= !whitelist.is_empty();
            self.accounts.entry(subject.name[USER_PREFIX.len()..].into()).or_insert((subject, whitelist));
        }
        Ok(())
    }
}

fn networks(node: &Node) -> Result<Vec<Network>, String> {
    let fault = || node.fault("give addresses as 10.0.0.1, 10.0.0.{1,2}, 10.0.*.*, 10.0.0.1-9 or 10.0.0.0/8");
    Network::parse_pattern(node.text()?.trim()).map_or_else(fault, Ok)
}

fn account(node: &Node) -> Result<(Subject, Vec<Network>), String> {
    let [key, secret, whitelist, admin, topic_default, group_default, topics, groups] = node.fields([
        "accessKey",
        "secretKey",
        "whiteRemoteAddress",
        "admin",
        "defaultTopicPerm",
        "defaultGroupPerm",
        "topicPerms",
        "groupPerms",
    ])?;
    let name = edit::full_name(&format!("{USER_PREFIX}{}", key.text()?))
        .or_else(|error| key.fault(format_args!("check the accessKey: {error}")))?;
    if secret.text()?.trim().is_empty() {
        return secret.fault("the account needs a secretKey");
    }
    let is_super = match &*admin.text()?.trim().to_ascii_lowercase() {
        "true" | "yes" | "on" => true,
        "false" | "no" | "off" | "" => false,
        _ => return admin.fault("admin must be true or false"),
    };
    let mut subject = Subject { name, password: Secret::new(secret.text()?), is_super, ..Subject::default() };
    for (kind, default, list) in [("Topic", topic_default, topics), ("Group", group_default, groups)] {
        let all = format!("{kind}:*");
        subject.default.extend(entries(&all, default.text()?).or_else(|fault| default.fault(fault))?);
        // In ACL 1.0 any account may look at settings and offsets.
        subject.default.push(entry(&all, &[Action::Get, Action::List], ALLOW));
        for item in list.list()? {
            let pair = item.text()?.split_once('=').map(|(name, permission)| (name.trim(), permission));
            let Some((name, permission)) = pair.filter(|(name, _)| !name.is_empty() && !name.contains('*'))
            else {
                return item.fault("write name=PERMISSION, with a whole name");
            };
            let resource = match name.strip_prefix(RETRY_PREFIX) {
                Some(group) => format!("Group:{group}"),
                None => format!("{kind}:{name}"),
            };
            subject.custom.extend(entries(&resource, permission).or_else(|fault| item.fault(fault))?);
        }
    }
    Ok((subject, networks(&whitelist)?))
}

/// What a permission leaves out it denies, so that a listed name never falls back on the default.
fn entries(resource: &str, permission: &str) -> Result<Vec<PolicyEntry>, &'static str> {
    let (allowed, denied): (&[_], &[_]) = match &*permission.replace(' ', "").to_ascii_uppercase() {
        "PUB" => (&[Action::Pub], &[Action::Sub]),
        "SUB" => (&[Action::Sub], &[Action::Pub]),
        "PUB|SUB" | "SUB|PUB" => (&[Action::Pub, Action::Sub], &[]),
        "DENY" | "" => (&[], &[Action::Pub, Action::Sub]),
        _ => return Err("a permission is DENY, PUB, SUB or PUB|SUB"),
    };
    let parts = [(allowed, ALLOW), (denied, DENY)].into_iter().filter(|(actions, _)| !actions.is_empty());
    Ok(parts.map(|(actions, decision)| entry(resource, actions, decision)).collect())
}

fn entry(resource: &str, actions: &[Action], decision: &str) -> PolicyEntry {
    let actions = actions.iter().map(Action::to_string).collect();
    PolicyEntry { resource: resource.into(), actions, source_ips: Vec::new(), decision: decision.into() }
}
