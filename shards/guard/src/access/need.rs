//! What a request needs: an action on a resource.

use std::fmt;

use rmq_wire::name::RETRY_PREFIX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Pub,
    Sub,
    Create,
    Update,
    Delete,
    Get,
    List,
}

impl Action {
    pub const ALL: [Self; 7] =
        [Self::Pub, Self::Sub, Self::Create, Self::Update, Self::Delete, Self::Get, Self::List];

    pub fn name(self) -> &'static str {
        ["Pub", "Sub", "Create", "Update", "Delete", "Get", "List"][self as usize]
    }

    /// In any letter case.
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|action| action.name().eq_ignore_ascii_case(text))
    }

    /// A retry topic belongs to its group, and its consumers are the ones that send to it.
    pub fn on(self, resource: Resource<'_>) -> Need<'_> {
        let (action, resource) = match resource {
            Resource::Topic(topic) if let Some(group) = topic.strip_prefix(RETRY_PREFIX) => {
                (if self == Self::Pub { Self::Sub } else { self }, Resource::Group(group))
            }
            _ => (self, resource),
        };
        Need { action, resource, others: 0 }
    }

    pub(super) fn bit(self) -> u8 {
        1 << self as u8
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// Names are as the client sent them, and may be illegal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
}

impl<'a> Resource<'a> {
    /// Only a rule for every topic matches it.
    pub const ALL_TOPICS: Self = Self::Topic("*");
    pub const ALL_GROUPS: Self = Self::Group("*");

    /// Reads what is displayed.
    pub fn parse(text: &'a str) -> Option<Self> {
        match text.split_once(':') {
            Some(("Topic", name)) => Some(Self::Topic(name)),
            Some(("Group", name)) => Some(Self::Group(name)),
            _ => (text == "Cluster").then_some(Self::Cluster),
        }
    }
}

impl fmt::Display for Resource<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => formatter.write_str("Cluster"),
            Self::Topic(name) => write!(formatter, "Topic:{name}"),
            Self::Group(name) => write!(formatter, "Group:{name}"),
        }
    }
}

/// Made with [`Action::on`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Need<'a> {
    pub action: Action,
    pub resource: Resource<'a>,
    others: u8,
}

impl<'a> Need<'a> {
    /// `other` will do as well, unless a rule denies the first action.
    #[must_use]
    pub fn or(self, other: Action) -> Self {
        Self { others: self.others | other.bit(), ..self }
    }

    pub(super) fn others(self) -> impl Iterator<Item = Action> {
        Action::ALL.into_iter().filter(move |action| self.others & action.bit() != 0)
    }

    /// Reads what is displayed, such as `Sub|Get Topic:orders`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (actions, resource) = text.split_once(' ')?;
        let mut actions = actions.split('|').map(Action::parse);
        let first = actions.next()??.on(Resource::parse(resource)?);
        actions.try_fold(first, |need, other| Some(need.or(other?)))
    }
}

impl fmt::Display for Need<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.action)?;
        self.others().try_for_each(|other| write!(formatter, "|{other}"))?;
        write!(formatter, " {}", self.resource)
    }
}
