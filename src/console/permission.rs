//! What a route's caller must be allowed. It is checked before the route's handler runs.

use std::fmt;

use rmq_guard::access::{Action, Cause, Denial, Need, Resource};
use rmq_wire::name::{AUDIT_TOPIC, DEAD_LETTER_PREFIX};

use super::request::Request;

/// Any of the actions will do, unless a rule denies the first.
pub(super) type Actions = &'static [Action];

pub(super) const READ: Actions = &[Action::Sub, Action::Get];
pub(super) const SEE: Actions = &[Action::Get, Action::Sub];
pub(super) const MOVE: Actions = &[Action::Update, Action::Sub];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Cluster,
    AllTopics,
    AllGroups,
    Trail,
    /// The one in the path.
    Topic,
    Group,
    /// The topic of dead letters of the group in the path.
    DeadLetters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Permission {
    /// It concerns only the caller's own session.
    AnyUser,
    Has(&'static [(Actions, Target)]),
    /// On the cluster. Where users have no rules, it takes a Super user.
    OnUsers(Action),
    /// [`READ`] on the message's own topic. No handler gets a message but through that check.
    OnMessage,
}

pub(super) fn need<'a>(actions: Actions, resource: Resource<'a>) -> Need<'a> {
    actions[1..].iter().fold(actions[0].on(resource), |need, &other| need.or(other))
}

impl Permission {
    pub fn check(self, request: &Request) -> Result<(), Denial> {
        let (settings, caller) = (&request.monitor.config().access, &request.caller);
        match self {
            Self::AnyUser | Self::OnMessage => Ok(()),
            Self::OnUsers(_) if settings.authenticates && !settings.authorizes && !caller.is_super() => {
                Err(caller.denial(Cause::NotSuper))
            }
            Self::OnUsers(action) => request.allow(action.on(Resource::Cluster)),
            Self::Has(needs) => needs.iter().try_for_each(|&(actions, target)| {
                target.with_resource(request.topic(), request.group(), |it| request.allow(need(actions, it)))
            }),
        }
    }
}

impl Target {
    fn with_resource<T>(self, topic: &str, group: &str, work: impl FnOnce(Resource) -> T) -> T {
        match self {
            Self::Cluster => work(Resource::Cluster),
            Self::AllTopics => work(Resource::ALL_TOPICS),
            Self::AllGroups => work(Resource::ALL_GROUPS),
            Self::Trail => work(Resource::Topic(AUDIT_TOPIC)),
            Self::Topic => work(Resource::Topic(topic)),
            Self::Group => work(Resource::Group(group)),
            Self::DeadLetters => work(Resource::Topic(&format!("{DEAD_LETTER_PREFIX}{group}"))),
        }
    }
}

/// As `docs/api.md` has it.
impl fmt::Display for Permission {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let any = |actions: Actions| Vec::from_iter(actions.iter().map(|it| it.name())).join(" or ");
        let one = |&(actions, target): &(Actions, Target)| {
            target.with_resource("{topic}", "{group}", |it| format!("{} on `{it}`", any(actions)))
        };
        match self {
            Self::AnyUser => formatter.write_str("A user"),
            Self::Has(needs) => formatter.write_str(&Vec::from_iter(needs.iter().map(one)).join("; ")),
            Self::OnUsers(action) => write!(formatter, "{action} on `Cluster`"),
            Self::OnMessage => write!(formatter, "{} on the message's topic", any(READ)),
        }
    }
}
