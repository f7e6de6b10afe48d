//! Who is the master of a broker group, and which members hold every committed record.
//!
//! [`Groups`] is what the controllers agree on, and changes only by [`Command`]s. A [`Watch`] is one
//! controller's own knowledge of who is alive. On the leader it turns that knowledge into commands.

mod choice;
mod groups;
#[cfg(test)]
mod model;
mod roster;
#[cfg(test)]
mod tests;
mod watch;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::groups::{Command, Election, Group, Groups, Outcome, Reason, Registered};
pub use self::watch::{ElectError, Rules, Watch};
use crate::member::{CopyId, Member, Progress};

pub const GROUPS_MAX: usize = 1024;
pub const MEMBERS_MAX: usize = 16;
/// For names and addresses.
pub const TEXT_BYTES_MAX: usize = 255;

/// What a broker tells every controller, several times within `inactive_after`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub cluster: String,
    pub broker_name: String,
    /// `None` asks for one. They are issued from 1.
    pub id: Option<u64>,
    pub copy: CopyId,
    /// Random, and drawn anew whenever a master's life must not resume.
    pub run: u64,
    pub address: String,
    pub ha_address: String,
    /// Known only while the broker neither leads nor follows, so that it cannot be out of date.
    pub progress: Option<Progress>,
    /// The size of the group, as far as the configuration gives it.
    pub replicas: usize,
    /// `minInSyncReplicas`.
    pub copies_min: usize,
    /// The lowest is elected first.
    pub priority: i32,
    pub is_preferred: bool,
    pub inactive_after: Duration,
    pub may_lead: bool,
    /// It never joins the set, and so does not count as a replica.
    pub is_learner: bool,
    /// Part of this copy cannot be read, and has not been fetched again yet.
    pub has_damage: bool,
    /// It could not commit when it was last the master, a short while ago.
    pub has_stalled: bool,
    /// The highest term that the broker knows of. Controllers that lost their state go on above it.
    pub term_seen: u64,
}

impl Default for Report {
    fn default() -> Self {
        Self {
            cluster: String::new(),
            broker_name: String::new(),
            id: None,
            copy: CopyId::default(),
            run: 0,
            address: String::new(),
            ha_address: String::new(),
            progress: None,
            replicas: 1,
            copies_min: 1,
            priority: i32::MAX,
            is_preferred: false,
            inactive_after: Duration::from_secs(2),
            may_lead: true,
            is_learner: false,
            has_damage: false,
            has_stalled: false,
            term_seen: 0,
        }
    }
}

impl Report {
    fn check(&self) -> Result<(), Refusal> {
        let texts = [&self.cluster, &self.broker_name, &self.address, &self.ha_address];
        if texts.iter().any(|text| text.len() > TEXT_BYTES_MAX || text.contains(char::is_control)) {
            return Err(Refusal::BadText);
        }
        if self.replicas.max(self.copies_min) > MEMBERS_MAX {
            return Err(Refusal::TooManyMembers);
        }
        // Java reads ids as signed numbers, and terms as 32-bit ones.
        if self.id.is_some_and(|id| id > i64::MAX as u64) || self.term_seen > i32::MAX as u64 {
            return Err(Refusal::BadNumber);
        }
        Ok(())
    }
}

/// A master. Only the process with this `run` may take the seat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub member: Member,
    pub run: u64,
    pub address: String,
    pub ha_address: String,
}

/// What the controller tells one broker. Of two, the one with the higher `(term, version)` holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub term: u64,
    /// Of the in-sync set. A proposal names the version that it replaces.
    pub version: u64,
    /// The broker's own.
    pub id: u64,
    pub master: Option<Seat>,
    pub in_sync: Vec<Member>,
    /// Fixed for the term.
    pub copies_min: usize,
}

/// The fate of a master's proposal for the in-sync set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Decision {
    Accepted,
    /// It is not in force, and no delayed copy of it ever will be.
    Refused,
    /// The term is over.
    Superseded,
}

/// Why a broker is not taken into its group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("a name or address has a control character or over {TEXT_BYTES_MAX} bytes; correct broker.conf")]
    BadText,
    #[error("the broker's id or term is out of range; correct dLegerSelfId, or give it an empty store")]
    BadNumber,
    #[error("a controller serves at most {GROUPS_MAX} groups; remove unused ones with cleanBrokerMetadata")]
    TooManyGroups,
    #[error("a group has at most {MEMBERS_MAX} members; remove unused ones with cleanBrokerMetadata")]
    TooManyMembers,
    #[error("this brokerName belongs to cluster {cluster}; correct brokerClusterName or brokerName")]
    OtherCluster { cluster: String },
    #[error(
        "the live broker at {address} has this id; give each broker a store and a dLegerSelfId of its own"
    )]
    IdInUse { address: String },
}

/// The fewest copies on which a record may commit.
pub fn copies_min(replicas: usize, configured: usize) -> usize {
    configured.max(if replicas >= 3 { replicas / 2 + 1 } else { 1 })
}

/// A set may name a member's old copy beside its new one. They count once.
fn count_copies(set: &[Member]) -> usize {
    set.iter().enumerate().filter(|(at, member)| set[..*at].iter().all(|other| other.id != member.id)).count()
}
