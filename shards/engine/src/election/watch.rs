//! One controller's view of the brokers. Every controller keeps one, so a new leader can act at once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::choice::Ballot;
use super::roster::{Health, Roster};
use super::{Command, Election, GROUPS_MAX, Group, Groups, Refusal, Report};
use crate::member::Member;

#[derive(Clone, Debug)]
pub struct Rules {
    /// `enableElectUncleanMaster`.
    pub unclean_election: bool,
    /// How long an election that compares copies waits for further members, after the last one came.
    pub settle: Duration,
    /// How long the preferred member must have been in the set before it takes over.
    pub preferred_after: Duration,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            unclean_election: false,
            settle: Duration::from_secs(2),
            preferred_after: Duration::from_secs(3),
        }
    }
}

/// Why an operator's election does not take place.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ElectError {
    #[error("broker {id} has a damaged segment; try again when it has repaired that")]
    Damaged { id: u64 },
    #[error("no broker of that name has registered; check the brokerName")]
    UnknownGroup,
    #[error("broker {id} is the master already")]
    AlreadyMaster { id: u64 },
    #[error("broker {id} is not alive, or may not lead; getSyncStateSet lists the members")]
    NotLive { id: u64 },
    #[error(
        "broker {id} is not in the in-sync set, and may lack acknowledged messages; let it catch up, \
         or accept the loss with enableElectUncleanMaster=true"
    )]
    NotInSync { id: u64 },
    #[error("no other member of the in-sync set is alive; start one, and let it catch up")]
    NoCandidate,
}

/// `now` is the time since any fixed moment.
#[derive(Clone, Debug)]
pub struct Watch {
    pub rules: Rules,
    rosters: BTreeMap<String, Roster>,
}

impl Watch {
    pub fn new(rules: Rules) -> Self {
        Self { rules, rosters: BTreeMap::new() }
    }

    /// Takes a report. A refusal is for its sender, who should go on reporting: the cause may pass.
    pub fn hear(&mut self, groups: &Groups, report: &Report, now: Duration) -> Result<(), Refusal> {
        groups.admit(report)?;
        if !self.rosters.contains_key(&report.broker_name) {
            if self.rosters.len() >= 2 * GROUPS_MAX {
                self.rosters.retain(|name, _| groups.get(name).is_some());
            }
            self.rosters.insert(report.broker_name.clone(), Roster::default());
        }
        self.rosters.get_mut(&report.broker_name).map_or(Ok(()), |roster| roster.hear(report, now))?;
        self.ballot(groups, &report.broker_name, now)
            .map_or(Ok(()), |ballot| check_id_is_free(&ballot, report))
    }

    /// The process of `run` has closed its last connection. That counts at once, as a full silence does.
    pub fn close(&mut self, group: &str, run: u64) {
        if let Some(roster) = self.rosters.get_mut(group) {
            roster.close(run);
        }
    }

    /// What a leader should commit now: at most one command for each group. Ask again once they are applied,
    /// after every report and close, and several times a second.
    pub fn commands(&mut self, groups: &Groups, now: Duration) -> Vec<Command> {
        for (name, roster) in &mut self.rosters {
            if let Some(group) = groups.get(name) {
                note_who_is_in_sync(roster, group, now);
            }
        }
        let command = |(name, roster): (&String, &Roster)| {
            let ballot = self.ballot(groups, name, now);
            let live = roster.voices.iter().filter(|voice| roster.health(Some(voice), now) == Health::Live);
            let newcomer = live.map(|voice| &voice.report).find(|report| {
                let is_due = |ballot| needs_registering(ballot, report);
                groups.admit(report).is_ok() && ballot.as_ref().is_none_or(is_due)
            });
            newcomer.cloned().map(Command::Register).or_else(|| ballot?.choose().map(Command::Elect))
        };
        self.rosters.iter().filter_map(command).collect()
    }

    /// An operator's election of member `id`, or else of the best member that is not the master.
    pub fn elect(
        &self,
        groups: &Groups,
        name: &str,
        id: Option<u64>,
        now: Duration,
    ) -> Result<Election, ElectError> {
        groups.get(name).ok_or(ElectError::UnknownGroup)?;
        self.ballot(groups, name, now).ok_or(ElectError::NoCandidate)?.designate(id)
    }

    pub fn is_live(&self, groups: &Groups, name: &str, member: Member, now: Duration) -> bool {
        self.ballot(groups, name, now).is_some_and(|ballot| ballot.health(member) == Health::Live)
    }

    fn ballot<'a>(&'a self, groups: &'a Groups, name: &'a str, now: Duration) -> Option<Ballot<'a>> {
        Some(Ballot {
            name,
            group: groups.get(name)?,
            roster: self.rosters.get(name)?,
            rules: &self.rules,
            now,
        })
    }
}

fn note_who_is_in_sync(roster: &mut Roster, group: &Group, now: Duration) {
    for voice in &mut roster.voices {
        let is_in_sync = group.member(&voice.report).is_some_and(|member| group.in_sync.contains(&member));
        let in_this_term = voice.in_sync_since.filter(|(term, _)| *term == group.term);
        voice.in_sync_since = is_in_sync.then(|| in_this_term.unwrap_or((group.term, now)));
    }
}

fn needs_registering(ballot: &Ballot, report: &Report) -> bool {
    let group = ballot.group;
    let is_current = group.member(report).is_some_and(|member| group.members[&member.id] == report.into());
    (!is_current || report.term_seen > group.term) && check_id_is_free(ballot, report).is_ok()
}

/// An id passes to another disk only when its holder is no longer heard.
fn check_id_is_free(ballot: &Ballot, report: &Report) -> Result<(), Refusal> {
    let holder = ballot.group.id_for(report).and_then(|id| Some((id, ballot.group.members.get(&id)?)));
    match holder {
        Some((id, holder))
            if holder.copy.disk != report.copy.disk
                && ballot.health(Member { id, copy: holder.copy }) == Health::Live =>
        {
            Err(Refusal::IdInUse { address: holder.address.clone() })
        }
        _ => Ok(()),
    }
}
