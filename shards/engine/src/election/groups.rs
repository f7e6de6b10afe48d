//! The state that the controllers replicate. Commands may come late, twice or from a deposed leader.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Assignment, Decision, GROUPS_MAX, MEMBERS_MAX, Refusal, Report, Seat, count_copies};
use crate::member::{CopyId, Member};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Groups {
    by_name: BTreeMap<String, Group>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub cluster: String,
    pub members: BTreeMap<u64, Registered>,
    /// The highest id that a member ever had.
    pub id_last: u64,
    pub term: u64,
    pub master: Option<Seat>,
    /// Sorted. Empty until the first election.
    pub in_sync: Vec<Member>,
    /// Grows with every term and with every proposal, accepted or not.
    pub version: u64,
    pub copies_min: usize,
    /// Whether there is anything to lose: a master brought data, or the set once reached `copies_min`.
    pub may_have_committed: bool,
}

/// A member, as it last presented itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registered {
    pub copy: CopyId,
    pub address: String,
    pub is_learner: bool,
}

impl From<&Report> for Registered {
    fn from(report: &Report) -> Self {
        Self { copy: report.copy, address: report.address.clone(), is_learner: report.is_learner }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    Register(Report),
    Elect(Election),
    /// From the master of `term`, to replace the set of `version`.
    Propose {
        group: String,
        term: u64,
        version: u64,
        in_sync: Vec<Member>,
    },
    /// An operator's word that these members are gone for good. A group ends with its last member.
    Clean {
        group: String,
        ids: Vec<u64>,
    },
}

/// A new term, which begins only if the group is still at `version`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Election {
    pub group: String,
    pub version: u64,
    pub master: Option<Seat>,
    pub in_sync: Vec<Member>,
    pub copies_min: usize,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// The group's first master.
    Founded {
        has_data: bool,
    },
    /// The master is gone or has restarted, and a member of the set follows it.
    Failover,
    /// The master is gone, and nobody may follow it yet.
    Vacated,
    /// The master is stopping, or cannot commit.
    Handover,
    /// The master steps back, to fetch what is damaged in its copy.
    Damaged,
    Preferred,
    Operator,
    /// The same master goes on under another `copies_min`.
    Resized,
    /// Every member of the set may have lost data, and this one holds the most.
    BestSuspect,
    /// A member from outside the set, in a group that never committed anything.
    NothingCommitted,
    /// A member from outside the set. Committed records may be lost.
    Unclean,
    /// Every member has an empty disk.
    AllEmpty,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Done,
    /// The group had changed since the command was made, and the command did nothing.
    Outdated,
    Refused(Refusal),
    /// `version` is the one that the master's next proposal must name.
    Decided {
        decision: Decision,
        version: u64,
    },
}

impl Groups {
    pub fn get(&self, name: &str) -> Option<&Group> {
        self.by_name.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Group)> {
        self.by_name.iter().map(|(name, group)| (name.as_str(), group))
    }

    /// What to tell the broker that sent `report`, once it is registered.
    pub fn assignment(&self, report: &Report) -> Option<Assignment> {
        let group = self.get(&report.broker_name)?;
        Some(Assignment {
            term: group.term,
            version: group.version,
            id: group.member(report)?.id,
            master: group.master.clone(),
            in_sync: group.in_sync.clone(),
            copies_min: group.copies_min,
        })
    }

    pub fn apply(&mut self, command: &Command) -> Outcome {
        match command {
            Command::Register(report) => {
                self.register(report).map_or_else(Outcome::Refused, |()| Outcome::Done)
            }
            Command::Elect(election) => match self.by_name.get_mut(&election.group) {
                Some(group) if group.version == election.version => group.elect(election),
                _ => Outcome::Outdated,
            },
            Command::Propose { group, term, version, in_sync } => match self.by_name.get_mut(group) {
                Some(group) => {
                    let decision = group.decide(*term, *version, sorted(in_sync));
                    Outcome::Decided { decision, version: group.version }
                }
                None => Outcome::Decided { decision: Decision::Superseded, version: 0 },
            },
            Command::Clean { group, ids } => self.clean(group, ids),
        }
    }

    pub(super) fn admit(&self, report: &Report) -> Result<(), Refusal> {
        report.check()?;
        let Some(group) = self.get(&report.broker_name) else {
            return if self.by_name.len() < GROUPS_MAX { Ok(()) } else { Err(Refusal::TooManyGroups) };
        };
        if group.cluster != report.cluster {
            return Err(Refusal::OtherCluster { cluster: group.cluster.clone() });
        }
        let is_known = group.id_for(report).is_some_and(|id| group.members.contains_key(&id));
        if is_known || group.members.len() < MEMBERS_MAX { Ok(()) } else { Err(Refusal::TooManyMembers) }
    }

    fn register(&mut self, report: &Report) -> Result<(), Refusal> {
        self.admit(report)?;
        let group = self.by_name.entry(report.broker_name.clone()).or_default();
        group.cluster.clone_from(&report.cluster);
        let id = group.id_for(report).unwrap_or(group.id_last + 1);
        group.id_last = group.id_last.max(id);
        group.members.insert(id, report.into());
        if report.term_seen > group.term {
            // Terms were issued that this state knows nothing of, so its set proves nothing.
            group.term = report.term_seen + 1;
            group.version += 1;
            group.master = None;
            group.in_sync.clear();
        }
        Ok(())
    }

    /// The set stays as it is: it belongs to the master, and a cleaned member counts as an empty disk.
    fn clean(&mut self, name: &str, ids: &[u64]) -> Outcome {
        let Some(group) = self.by_name.get_mut(name) else { return Outcome::Outdated };
        group.members.retain(|id, _| !ids.contains(id));
        if group.members.is_empty() {
            self.by_name.remove(name);
        }
        Outcome::Done
    }
}

impl Group {
    /// The member that sent `report`, if it is registered with that very copy.
    pub fn member(&self, report: &Report) -> Option<Member> {
        let id = self.id_for(report)?;
        let is_registered = self.cluster == report.cluster && self.members.get(&id)?.copy == report.copy;
        is_registered.then_some(Member { id, copy: report.copy })
    }

    pub(super) fn replica_count(&self) -> usize {
        self.members.values().filter(|member| !member.is_learner).count()
    }

    /// A broker without an id keeps the one of its disk. With a new disk, it inherits the one of its address.
    pub(super) fn id_for(&self, report: &Report) -> Option<u64> {
        let by_disk = || self.members.iter().find(|(_, known)| known.copy.disk == report.copy.disk);
        let by_address = || self.members.iter().find(|(_, known)| known.address == report.address);
        report.id.or_else(|| by_disk().or_else(by_address).map(|(id, _)| *id))
    }

    fn elect(&mut self, election: &Election) -> Outcome {
        self.term += 1;
        self.version += 1;
        self.master.clone_from(&election.master);
        self.copies_min = election.copies_min;
        self.may_have_committed |= election.reason == Reason::Founded { has_data: true };
        self.replace_set(sorted(&election.in_sync));
        Outcome::Done
    }

    fn decide(&mut self, term: u64, version: u64, proposed: Vec<Member>) -> Decision {
        let Some(master) = self.master.as_ref().filter(|_| term == self.term) else {
            return Decision::Superseded;
        };
        if version == self.version {
            // A refusal uses the version up too, so that a delayed copy cannot be accepted later.
            self.version += 1;
            let is_large_enough = count_copies(&proposed) >= self.copies_min.min(count_copies(&self.in_sync));
            if is_large_enough && proposed.contains(&master.member) && proposed.len() <= 2 * MEMBERS_MAX {
                self.replace_set(proposed.clone());
            }
        }
        // Within a term only the master changes the set, one proposal at a time. So the set answers a retry.
        if proposed == self.in_sync { Decision::Accepted } else { Decision::Refused }
    }

    fn replace_set(&mut self, in_sync: Vec<Member>) {
        self.may_have_committed |= count_copies(&in_sync) >= self.copies_min;
        self.in_sync = in_sync;
    }
}

fn sorted(set: &[Member]) -> Vec<Member> {
    let mut set = set.to_vec();
    set.sort_unstable();
    set.dedup();
    set
}
