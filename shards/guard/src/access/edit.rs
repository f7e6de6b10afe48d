//! What requests 3001 to 3010 change and show.

use rmq_wire::body::access::{AclInfo, PolicyEntry, PolicyInfo, ROLE_PREFIX, USER_PREFIX, UserInfo};

use super::network::Network;
use super::policy::{self, ALL_ACTIONS, ALLOW, DENY, Kind};
use super::{Action, Credentials, Subject, Subjects};

const NAME_BYTES_MAX: usize = 128;
const PASSWORD_BYTES_MAX: usize = 1024;
const RESOURCE_BYTES_MAX: usize = 256;
const SOURCES_MAX: usize = 256;
const ENTRIES_MAX: usize = 4096;

pub enum Edit {
    CreateUser(UserInfo),
    UpdateUser(UserInfo),
    DeleteUser(String),
    /// Each entry replaces those of its policy for the same resource. It makes a role that does not exist.
    Grant(AclInfo),
    /// Without a resource, every entry goes, and a role goes with its last.
    Revoke {
        subject: String,
        policy_type: String,
        resource: String,
    },
}

/// The subject of this name as it is to be, or `None` if it is to go.
pub type Outcome = (String, Option<Subject>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EditError {
    #[error("{0}")]
    Invalid(String),
    #[error("only a Super user may make, change or delete a Super user")]
    NotSuper,
}

fn invalid<T>(text: impl Into<String>) -> Result<T, EditError> {
    Err(EditError::Invalid(text.into()))
}

impl Edit {
    /// The full name of the subject that it is about.
    pub fn subject(&self) -> Result<String, EditError> {
        match self {
            Self::CreateUser(UserInfo { username, .. })
            | Self::UpdateUser(UserInfo { username, .. })
            | Self::DeleteUser(username) => full_name(&format!("{USER_PREFIX}{username}")),
            Self::Grant(AclInfo { subject, .. }) | Self::Revoke { subject, .. } => full_name(subject),
        }
    }

    pub fn decide(self, subjects: &Subjects, by_super: bool) -> Result<Outcome, EditError> {
        let name = self.subject()?;
        let (old, is_role) = (subjects.get(&*name).map(|old| (**old).clone()), name.starts_with(ROLE_PREFIX));
        let (was_super, fresh) = (
            old.as_ref().is_some_and(|old| old.is_super),
            Subject { name: name.clone(), ..Subject::default() },
        );
        let new = match (self, old) {
            (Self::CreateUser(_), Some(_)) => return invalid(format!("{name} exists already; update it")),
            (Self::CreateUser(info), None) if info.password.expose().trim().is_empty() => {
                return invalid("a user needs a password; give one");
            }
            (Self::CreateUser(info), None) => Some(updated(fresh, info)?),
            (Self::UpdateUser(info), Some(old)) => Some(updated(old, info)?),
            (Self::Grant(acl), Some(old)) => Some(granted(old, acl, subjects)?),
            (Self::Grant(acl), None) if is_role => Some(granted(fresh, acl, subjects)?),
            (Self::UpdateUser(_) | Self::Grant(_), None) => {
                return invalid(format!("{name} does not exist; create it first"));
            }
            (Self::DeleteUser(_), _) | (Self::Revoke { .. }, None) => None,
            (Self::Revoke { policy_type, resource, .. }, Some(old)) => {
                revoked(old, &policy_type, resource.trim(), subjects)?
            }
        };
        if !by_super && (was_super || new.as_ref().is_some_and(|new| new.is_super)) {
            return Err(EditError::NotSuper);
        }
        Ok((name, new))
    }
}

pub fn super_user(credentials: &Credentials) -> Subject {
    let (name, password) = (format!("{USER_PREFIX}{}", credentials.access_key), credentials.secret.clone());
    Subject { name, password, is_super: true, ..Subject::default() }
}

/// Checks `User:name` or `Role:name`, and spells its prefix as it is stored.
pub fn full_name(subject: &str) -> Result<String, EditError> {
    let (kind, name) = subject.split_at(subject.find(':').map_or(0, |at| at + 1));
    let Some(prefix) = [USER_PREFIX, ROLE_PREFIX].iter().find(|known| known.eq_ignore_ascii_case(kind))
    else {
        return invalid("the subject must be User:name or Role:name");
    };
    // A gRPC header could not carry the first three.
    let is_legal =
        |letter: char| !"/,=*:".contains(letter) && !letter.is_whitespace() && !letter.is_control();
    if !(1..=NAME_BYTES_MAX).contains(&name.len()) || !name.chars().all(is_legal) {
        return invalid(format!("a name has 1 to {NAME_BYTES_MAX} bytes, and no space or any of / , = * :"));
    }
    Ok(format!("{prefix}{name}"))
}

/// Whether `text` is the first of two words, in any letter case. `None` if it is empty.
fn is_first(what: &str, text: &str, words: [&str; 2]) -> Result<Option<bool>, EditError> {
    match words.iter().position(|word| word.eq_ignore_ascii_case(text.trim())) {
        None if !text.trim().is_empty() => invalid(format!("the {what} must be {}", words.join(" or "))),
        place => Ok(place.map(|place| place == 0)),
    }
}

fn updated(mut user: Subject, info: UserInfo) -> Result<Subject, EditError> {
    if info.password.expose().len() > PASSWORD_BYTES_MAX {
        return invalid(format!("a password has at most {PASSWORD_BYTES_MAX} bytes"));
    }
    if !info.password.expose().trim().is_empty() {
        user.password = info.password;
    }
    user.is_super = is_first("user type", &info.user_type, ["Super", "Normal"])?.unwrap_or(user.is_super);
    user.is_disabled =
        is_first("user status", &info.user_status, ["disable", "enable"])?.unwrap_or(user.is_disabled);
    Ok(user)
}

fn policy_of<'a>(subject: &'a mut Subject, kind: &str) -> Result<&'a mut Vec<PolicyEntry>, EditError> {
    let is_default = is_first("policy type", kind, ["Default", "Custom"])? == Some(true);
    Ok(if is_default { &mut subject.default } else { &mut subject.custom })
}

fn granted(mut subject: Subject, acl: AclInfo, subjects: &Subjects) -> Result<Subject, EditError> {
    let too_many = || invalid(format!("a subject has at most {ENTRIES_MAX} entries; use prefixes or roles"));
    match acl.policies.iter().map(|policy| policy.entries.len()).sum() {
        0 => return invalid("the request has no entry; give at least one"),
        1..=ENTRIES_MAX if acl.policies.len() <= 2 => {}
        1..=ENTRIES_MAX => return invalid("give at most two policies, a Custom and a Default one"),
        _ => return too_many(),
    }
    for PolicyInfo { policy_type, entries } in acl.policies {
        let new: Vec<_> = entries.iter().map(|entry| checked(entry, subjects)).collect::<Result<_, _>>()?;
        let replaced = std::collections::HashSet::<_>::from_iter(new.iter().map(|entry| &entry.resource));
        let policy = policy_of(&mut subject, &policy_type)?;
        policy.retain(|old| !replaced.contains(&old.resource));
        policy.extend(new);
    }
    if subject.custom.len() + subject.default.len() > ENTRIES_MAX { too_many() } else { Ok(subject) }
}

fn revoked(
    mut subject: Subject,
    policy_type: &str,
    resource: &str,
    subjects: &Subjects,
) -> Result<Option<Subject>, EditError> {
    if resource.is_empty() {
        (subject.custom, subject.default) = Default::default();
    } else {
        let resource = checked_resource(resource)?;
        policy_of(&mut subject, policy_type)?.retain(|entry| entry.resource != resource);
    }
    if subject.name.starts_with(USER_PREFIX) || !subject.custom.is_empty() || !subject.default.is_empty() {
        return Ok(Some(subject));
    }
    // A role that is held stays, empty, or a later one of its name would find holders that nobody gave it.
    let holds = |holder: &Subject| policy::roles_of(holder).any(|role| role == subject.name);
    let is_held = subjects.values().any(|holder| holder.name != subject.name && holds(holder));
    Ok(is_held.then_some(subject))
}

fn checked_resource(text: &str) -> Result<String, EditError> {
    let is_name = |name: &str| {
        (1..=RESOURCE_BYTES_MAX).contains(&name.len())
            && !name
                .strip_suffix('*')
                .unwrap_or(name)
                .contains(|letter: char| letter == '*' || letter.is_control())
    };
    match Kind::split(text) {
        Some((Kind::Role, name)) => full_name(&format!("{ROLE_PREFIX}{name}")),
        Some((Kind::Topic, name)) if name.starts_with(rmq_wire::name::RETRY_PREFIX) => {
            invalid("a retry topic is checked as its group; write Group:name")
        }
        Some((kind, name)) if is_name(name) => Ok(format!("{}:{name}", kind.name())),
        _ if text == "*" => Ok(text.into()),
        _ => invalid(format!(
            "the resource {text:?} must be *, Role:name, or Cluster:, Topic: or Group: with a name, prefix* or *"
        )),
    }
}

/// In the spelling that is stored. What is not understood is refused, since leaving it out could allow more.
fn checked(entry: &PolicyEntry, subjects: &Subjects) -> Result<PolicyEntry, EditError> {
    let resource = checked_resource(entry.resource.trim())?;
    let action = |name: &str| match Action::parse(name.trim()) {
        Some(action) => Ok(action.name().to_owned()),
        None if name.trim().eq_ignore_ascii_case(ALL_ACTIONS) => Ok(ALL_ACTIONS.to_owned()),
        None => invalid(format!(
            "{name:?} is not an action; use Pub, Sub, Create, Update, Delete, Get, List or All"
        )),
    };
    let actions: Vec<_> = entry.actions.iter().map(|name| action(name)).collect::<Result<_, _>>()?;
    let source_ips = Vec::from_iter(
        entry.source_ips.iter().map(|text| text.trim().to_owned()).filter(|ip| !ip.is_empty()),
    );
    if let Some(text) = source_ips.iter().find(|text| Network::parse(text).is_none()) {
        return invalid(format!("the source {text:?} must be an address, or a block such as 10.0.0.0/8"));
    }
    let allows = is_first("decision", &entry.decision, [ALLOW, DENY])?;
    if allows.is_none()
        || !(1..=Action::ALL.len() + 1).contains(&actions.len())
        || source_ips.len() > SOURCES_MAX
    {
        return invalid(format!(
            "an entry has a decision, 1 to 8 actions, and at most {SOURCES_MAX} sources"
        ));
    }
    if resource.starts_with(ROLE_PREFIX) {
        if allows == Some(false) || actions != [ALL_ACTIONS] || !source_ips.is_empty() {
            return invalid("a role is held whole; give it with the action All, Allow and no source");
        }
        if !subjects.contains_key(&*resource) {
            return invalid(format!("{resource} does not exist; give it an entry first"));
        }
    }
    Ok(PolicyEntry {
        resource,
        actions,
        source_ips,
        decision: if allows == Some(true) { ALLOW } else { DENY }.into(),
    })
}

/// `None` for a role.
pub fn user_info(subject: &Subject) -> Option<UserInfo> {
    Some(UserInfo {
        username: subject.name.strip_prefix(USER_PREFIX)?.into(),
        user_type: if subject.is_super { "Super" } else { "Normal" }.into(),
        user_status: if subject.is_disabled { "disable" } else { "enable" }.into(),
        ..UserInfo::default()
    })
}

/// The entries whose resources contain `filter`. `None` if there are none.
pub fn acl_info(subject: &Subject, filter: &str) -> Option<AclInfo> {
    let policy = |(kind, entries): (&str, &Vec<PolicyEntry>)| PolicyInfo {
        policy_type: kind.into(),
        entries: entries.iter().filter(|entry| entry.resource.contains(filter)).cloned().collect(),
    };
    let policies = [("Custom", &subject.custom), ("Default", &subject.default)].into_iter().map(policy);
    let policies = Vec::from_iter(policies.filter(|policy| !policy.entries.is_empty()));
    (!policies.is_empty()).then(|| AclInfo { subject: subject.name.clone(), policies })
}
