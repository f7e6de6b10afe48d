//! Quotas, which are rmq-shard's own. The catalog stores them in this form too.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::name;

const USER_BYTES_MAX: usize = 255;
const LIMIT_MAX: u64 = 1 << 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SubjectKind {
    User,
    Topic,
    /// A consumer group.
    Group,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct QuotaSubject {
    pub kind: SubjectKind,
    pub name: String,
}

impl fmt::Display for SubjectKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(["user", "topic", "group"][*self as usize])
    }
}

impl fmt::Display for QuotaSubject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.kind, self.name.escape_debug())
    }
}

/// All but the last are a second's worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    SendMessages,
    SendBytes,
    ConsumeMessages,
    ConsumeBytes,
    Connections,
}

impl Measure {
    pub const ALL: [Self; 5] =
        [Self::SendMessages, Self::SendBytes, Self::ConsumeMessages, Self::ConsumeBytes, Self::Connections];

    pub fn name(self) -> &'static str {
        ["send-messages", "send-bytes", "consume-messages", "consume-bytes", "connections"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quota {
    pub subject: QuotaSubject,
    pub limits: BTreeMap<Measure, u64>,
}

impl Quota {
    /// The error has the cause and the remedy.
    pub fn check(&self) -> Result<(), String> {
        let QuotaSubject { kind, name } = &self.subject;
        match kind {
            SubjectKind::Topic if name::is_light(name) => {
                name::check_light(name).map_err(|error| error.to_string())?
            }
            SubjectKind::Topic => name::check_topic(name).map_err(|error| error.to_string())?,
            SubjectKind::Group => name::check_group(name).map_err(|error| error.to_string())?,
            SubjectKind::User if name == "*" || !(1..=USER_BYTES_MAX).contains(&name.len()) => {
                return Err(format!("a quota is for one user; give a name of 1 to {USER_BYTES_MAX} bytes"));
            }
            SubjectKind::User => {}
        }
        self.limits.iter().try_for_each(|(measure, limit)| match (kind, measure) {
            (SubjectKind::Group, Measure::SendMessages | Measure::SendBytes) => {
                Err(format!("a consumer group sends nothing; set {} on a user or a topic", measure.name()))
            }
            _ if (1..=LIMIT_MAX).contains(limit) => Ok(()),
            _ => Err(format!("{} is {limit}; use 1 to {LIMIT_MAX}", measure.name())),
        })
    }
}

/// The body of request 7201. `None` lifts a limit, and one that is not named stays.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaEdit {
    pub subject: QuotaSubject,
    pub limits: BTreeMap<Measure, Option<u64>>,
}

/// The reply to request 7202 is a list of these.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QuotaUse {
    pub quota: Quota,
    /// Counted only while they are limited.
    pub connections: u64,
    /// Requests, since the quota was made or the broker started.
    pub slowed: u64,
    pub refused: u64,
}
