//! One line of the trail. It is stored as JSON, so that any consumer can read it.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// Fields and values may be added within a version. It changes only when one changes its meaning.
pub const FORMAT_VERSION: u32 = 1;

/// Stands for the names or addresses that were summed together at a bound.
pub const MANY: &str = "*";

/// No legal name is longer.
const NAME_BYTES_MAX: usize = 255;
const DETAIL_BYTES_MAX: usize = 4096;

/// What stands before the colon in [`Record::resource`].
pub mod resource_type {
    pub const TOPIC: &str = "Topic";
    pub const GROUP: &str = "Group";
    pub const CLUSTER: &str = "Cluster";
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Send,
    Consume,
    Delete,
    Permission,
    Config,
    Denial,
    Alert,
    /// Records were lost before this one.
    Gap,
    /// From a newer release.
    #[default]
    #[serde(other)]
    Other,
}

impl Kind {
    pub const KNOWN: [Self; 8] = [
        Self::Send,
        Self::Consume,
        Self::Delete,
        Self::Permission,
        Self::Config,
        Self::Denial,
        Self::Alert,
        Self::Gap,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Consume => "consume",
            Self::Delete => "delete",
            Self::Permission => "permission",
            Self::Config => "config",
            Self::Denial => "denial",
            Self::Alert => "alert",
            Self::Gap => "gap",
            Self::Other => "other",
        }
    }

    pub fn is_summed(self) -> bool {
        matches!(self, Self::Send | Self::Consume | Self::Denial)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    #[default]
    Ok,
    Failed,
    Denied,
    /// An admin action is about to be tried. A second record says how it ended.
    Begun,
    /// A send timed out, and may or may not be stored.
    #[serde(other)]
    Unknown,
}

impl Outcome {
    pub const ALL: [Self; 5] = [Self::Ok, Self::Failed, Self::Denied, Self::Begun, Self::Unknown];

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Denied => "denied",
            Self::Begun => "begun",
            Self::Unknown => "unknown",
        }
    }
}

/// Who did what to which resource. What does not apply is empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Subject<'a> {
    pub kind: Kind,
    pub action: &'static str,
    /// Only a name that was proved.
    pub user: &'a str,
    /// The name that a caller gave, and did not prove.
    pub claimed: &'a str,
    pub address: Option<IpAddr>,
    pub resource_type: &'static str,
    pub resource: &'a str,
    pub group: &'a str,
    /// Why it was refused.
    pub reason: &'static str,
}

/// An empty text points at no mapped page, and there the masked loads of glibc's `memcmp` take about 100 ns.
#[inline]
pub(super) fn is_same(one: &str, other: &str) -> bool {
    one.len() == other.len() && (one.is_empty() || one == other)
}

impl Subject<'_> {
    /// As `==`, and quick where texts are empty.
    #[inline]
    pub(super) fn is(&self, other: &Self) -> bool {
        let texts =
            |it: &Self| [it.resource, it.user, it.group, it.action, it.claimed, it.resource_type, it.reason];
        (self.kind, self.address) == (other.kind, other.address)
            && texts(self).into_iter().zip(texts(other)).all(|(one, other)| is_same(one, other))
    }

    /// A refused request may name anything, at any length.
    pub(super) fn clipped(self) -> Self {
        let [user, claimed, resource, group] =
            [self.user, self.claimed, self.resource, self.group].map(|name| clip(name, NAME_BYTES_MAX));
        Self { user, claimed, resource, group, ..self }
    }
}

fn clip(text: &str, bytes_max: usize) -> &str {
    &text[..text.floor_char_boundary(bytes_max)]
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    #[serde(rename = "v")]
    pub version: u32,
    /// A record that was stored twice has the same id both times.
    pub id: String,
    /// For a sum, the end of its period.
    pub time_ms: i64,
    /// The address of the broker that saw it.
    pub node: String,
    pub kind: Kind,
    pub action: String,
    pub outcome: Outcome,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub user: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub claimed: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// Such as `Topic:orders`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub resource: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// Of messages, or else of requests.
    pub count: u64,
    /// Of the bodies that were sent, or of the whole messages that were read.
    pub bytes: u64,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub detail: String,
    /// In the second record of an admin action, the id of the first.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub begun: String,
}

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("it is not an audit record ({0})")]
    Malformed(#[from] serde_json::Error),
    #[error("its format is version {0}, and this release reads version {FORMAT_VERSION}; use a newer one")]
    Version(u32),
}

impl Record {
    /// One event. The [`Trail`](super::Trail) fills in its id, time and node.
    pub fn new(subject: Subject, outcome: Outcome) -> Self {
        let Subject { kind, action, user, claimed, address, resource_type, resource, group, reason } =
            subject.clipped();
        Self {
            version: FORMAT_VERSION,
            kind,
            action: action.into(),
            outcome,
            user: user.into(),
            claimed: claimed.into(),
            address,
            resource: match resource_type {
                "" => resource.into(),
                _ => [resource_type, ":", resource].concat(),
            },
            group: group.into(),
            count: 1,
            detail: reason.into(),
            ..Self::default()
        }
    }

    /// `detail` must hold no secret.
    pub fn with_detail(self, detail: &str) -> Self {
        let kept = clip(detail, DETAIL_BYTES_MAX);
        Self { detail: [kept, if kept.len() < detail.len() { "..." } else { "" }].concat(), ..self }
    }

    /// One line, without its end.
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a record has no maps")
    }

    pub fn decode(line: &[u8]) -> Result<Self, RecordError> {
        #[derive(Deserialize)]
        struct Versioned {
            v: u32,
        }
        // Another version's fields may have other types.
        match serde_json::from_slice::<Versioned>(line)?.v {
            FORMAT_VERSION => Ok(serde_json::from_slice(line)?),
            other => Err(RecordError::Version(other)),
        }
    }

    /// About the memory that it takes.
    pub(super) fn weight(&self) -> usize {
        let Self { id, node, action, user, claimed, resource, group, detail, begun, .. } = self;
        let texts = [id, node, action, user, claimed, resource, group, detail, begun];
        size_of::<Self>() + texts.map(String::len).iter().sum::<usize>()
    }
}
