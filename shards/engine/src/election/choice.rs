//! Whom to elect in one group, if anybody.

use std::cmp::Reverse;
use std::time::Duration;

use super::roster::{Health, Roster, Voice};
use super::{ElectError, Election, Group, Reason, Rules, Seat, copies_min, count_copies};
use crate::member::Member;

/// One group at one moment.
pub(super) struct Ballot<'a> {
    pub name: &'a str,
    pub group: &'a Group,
    pub roster: &'a Roster,
    pub rules: &'a Rules,
    pub now: Duration,
}

/// A live, registered member.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    member: Member,
    voice: &'a Voice,
}

impl Candidate<'_> {
    fn has_data(&self) -> bool {
        self.voice.report.progress.is_some_and(|progress| progress.epoch > 0)
    }

    fn has_measured(&self) -> bool {
        self.voice.report.progress.is_some()
    }

    fn may_lead(&self) -> bool {
        self.voice.report.may_lead
    }

    /// Damage keeps it from saying how much it holds, which may be more than anybody else does.
    fn is_unreadable(&self) -> bool {
        self.voice.report.has_damage && !self.has_data()
    }

    /// The lowest is the fittest.
    fn ailments(&self) -> (bool, bool) {
        (self.voice.report.has_damage, self.voice.report.has_stalled)
    }
}

impl<'a> Ballot<'a> {
    pub fn choose(&self) -> Option<Election> {
        let Some(seat) = &self.group.master else {
            return if self.group.in_sync.is_empty() { self.found() } else { self.fill_vacancy() };
        };
        if self.is_seated(seat) {
            return self.improve_on(self.live().find(|live| live.member == seat.member)?);
        }
        Some(self.best_clean(None).map_or_else(|| self.vacate(), |best| self.seat(best, Reason::Failover)))
    }

    /// An operator's choice: member `id`, or else the best one that is not the master.
    pub fn designate(&self, id: Option<u64>) -> Result<Election, ElectError> {
        let master = self.group.master.as_ref().filter(|seat| self.is_seated(seat)).map(|seat| seat.member);
        let Some(id) = id else {
            let best = self.best_clean(master).ok_or(ElectError::NoCandidate)?;
            return Ok(self.seat(best, Reason::Operator));
        };
        if master.is_some_and(|master| master.id == id) {
            return Err(ElectError::AlreadyMaster { id });
        }
        let chosen = self.live().find(|live| live.member.id == id && live.may_lead());
        let chosen = chosen.ok_or(ElectError::NotLive { id })?;
        if master.is_some() && chosen.voice.report.has_damage {
            // It would hand over again at once.
            Err(ElectError::Damaged { id })
        } else if self.group.in_sync.contains(&chosen.member) {
            Ok(self.seat(chosen, Reason::Operator))
        } else if self.rules.unclean_election {
            Ok(self.seat(chosen, Reason::Unclean))
        } else {
            Err(ElectError::NotInSync { id })
        }
    }

    pub fn health(&self, member: Member) -> Health {
        let is_replaced = self.group.members.get(&member.id).is_none_or(|known| known.copy != member.copy);
        if is_replaced { Health::Gone } else { self.roster.health(self.voice(member), self.now) }
    }

    fn voice(&self, member: Member) -> Option<&'a Voice> {
        self.roster.voices.iter().find(|voice| self.group.member(&voice.report) == Some(member))
    }

    fn is_seated(&self, seat: &Seat) -> bool {
        let has_restarted = self.voice(seat.member).is_some_and(|voice| voice.report.run != seat.run);
        !has_restarted && self.health(seat.member) != Health::Gone
    }

    fn live(&self) -> impl Iterator<Item = Candidate<'a>> {
        let live = self
            .roster
            .voices
            .iter()
            .filter(|voice| self.roster.health(Some(voice), self.now) == Health::Live);
        live.filter_map(|voice| Some(Candidate { member: self.group.member(&voice.report)?, voice }))
    }

    /// The lowest wins.
    fn rank(&self, candidate: &Candidate) -> ((bool, bool), bool, i32, bool, u64) {
        let report = &candidate.voice.report;
        let was_master = self.group.master.as_ref().is_some_and(|seat| seat.member == candidate.member);
        (candidate.ailments(), !report.is_preferred, report.priority, !was_master, candidate.member.id)
    }

    fn best_clean(&self, except: Option<Member>) -> Option<Candidate<'a>> {
        let clean = self.live().filter(|live| live.may_lead() && self.group.in_sync.contains(&live.member));
        clean.filter(|clean| Some(clean.member) != except).min_by_key(|clean| self.rank(clean))
    }

    /// The one that holds the most, unless one that may not lead holds more, or one cannot say.
    fn fullest(&self, among: impl Iterator<Item = Candidate<'a>>) -> Option<Candidate<'a>> {
        let among: Vec<_> = among.collect();
        let may_hold_more = |one: &Candidate| one.is_unreadable() && !self.rules.unclean_election;
        if !among.iter().all(Candidate::has_measured) || among.iter().any(may_hold_more) {
            return None;
        }
        let order = |one: &Candidate| (Reverse(one.voice.report.progress), !one.may_lead(), self.rank(one));
        among.into_iter().min_by_key(order).filter(Candidate::may_lead)
    }

    fn copies_min(&self, master: Candidate) -> usize {
        let report = &master.voice.report;
        copies_min(report.replicas.max(self.group.replica_count()), report.copies_min)
    }

    /// Reasons to end the term of a master that is well.
    fn improve_on(&self, master: Candidate<'a>) -> Option<Election> {
        let best_other = self.best_clean(Some(master.member));
        if !master.may_lead() {
            return Some(self.seat(best_other?, Reason::Handover));
        }
        let best_other = best_other.filter(|other| other.ailments() == (false, false));
        if let Some(other) = best_other.filter(|_| master.voice.report.has_damage) {
            return Some(self.seat(other, Reason::Damaged));
        }
        if let Some(other) = best_other
            && other.voice.report.is_preferred
            && !master.voice.report.is_preferred
            && let Some((_, since)) = other.voice.in_sync_since
            && self.now.saturating_sub(since) >= self.rules.preferred_after
        {
            return Some(self.seat(other, Reason::Preferred));
        }
        (self.next_floor(master) != self.group.copies_min).then(|| self.seat(master, Reason::Resized))
    }

    /// A higher floor waits until the set has reached it, so that a new member stalls no send.
    fn next_floor(&self, master: Candidate) -> usize {
        let (wanted, set) = (self.copies_min(master), &self.group.in_sync);
        if set.is_empty() || wanted <= count_copies(set) { wanted } else { wanted.min(self.group.copies_min) }
    }

    fn found(&self) -> Option<Election> {
        let best = self.fullest(self.live())?;
        let count = self.live().filter(|live| !live.voice.report.is_learner).count();
        let replicas = best.voice.report.replicas;
        let is_complete = replicas > 1 && count >= replicas.max(self.group.replica_count());
        // With fewer, nothing could commit, and those who hold the data might all be absent.
        let may_begin = count >= self.copies_min(best) && (is_complete || self.is_settled());
        may_begin.then(|| self.seat(best, Reason::Founded { has_data: best.has_data() }))
    }

    /// Whether members that were started together have had time to appear.
    fn is_settled(&self) -> bool {
        self.live().all(|live| self.now.saturating_sub(live.voice.since) >= self.rules.settle)
    }

    fn fill_vacancy(&self) -> Option<Election> {
        if let Some(best) = self.best_clean(None) {
            return Some(self.seat(best, Reason::Failover));
        }
        // The members of the set whose disks are still there, as the copies that they are now.
        let survivors = self.group.in_sync.iter().filter_map(|member| {
            let copy = self.group.members.get(&member.id)?.copy;
            (copy.disk == member.copy.disk).then_some(Member { id: member.id, copy })
        });
        let survivors: Vec<_> = survivors.collect();
        let present = || self.live().filter(|live| survivors.contains(&live.member));
        let is_suspect_and_here = |member: &Member| {
            !self.group.in_sync.contains(member)
                && present().any(|one| one.member == *member && one.has_measured())
        };
        let is_all_known = survivors.iter().all(is_suspect_and_here);
        if is_all_known && present().any(|suspect| suspect.has_data()) {
            return Some(self.seat(self.fullest(present())?, Reason::BestSuspect));
        }

        let best = self.fullest(self.live())?;
        if !best.has_data() {
            let is_everybody_here = self.live().count() == self.group.members.len();
            return (is_all_known && is_everybody_here).then(|| self.seat(best, Reason::AllEmpty));
        }
        if !self.group.may_have_committed {
            return Some(self.seat(best, Reason::NothingCommitted));
        }
        let may_return = self.group.in_sync.iter().any(|member| self.health(*member) != Health::Gone);
        (self.rules.unclean_election && !may_return && self.is_settled())
            .then(|| self.seat(best, Reason::Unclean))
    }

    fn vacate(&self) -> Election {
        Election {
            group: self.name.to_owned(),
            version: self.group.version,
            master: None,
            in_sync: self.group.in_sync.clone(),
            copies_min: self.group.copies_min,
            reason: Reason::Vacated,
        }
    }

    fn seat(&self, winner: Candidate, reason: Reason) -> Election {
        let (report, copies_min) = (&winner.voice.report, self.next_floor(winner));
        let is_clean = self.group.in_sync.contains(&winner.member);
        let master = Seat {
            member: winner.member,
            run: report.run,
            address: report.address.clone(),
            ha_address: report.ha_address.clone(),
        };
        Election {
            group: self.name.to_owned(),
            version: self.group.version,
            master: Some(master),
            in_sync: if is_clean {
                self.set_without_the_gone(copies_min, reason)
            } else {
                vec![winner.member]
            },
            copies_min,
            reason,
        }
    }

    /// Spares the new master the wait for members that will not answer, as far as the floor allows.
    fn set_without_the_gone(&self, copies_min: usize, reason: Reason) -> Vec<Member> {
        let old_master = self.group.master.as_ref().map(|seat| seat.member);
        let is_leaving = |member: Member| reason == Reason::Handover && Some(member) == old_master;
        let mut gone = self.group.in_sync.clone();
        gone.retain(|member| self.health(*member) == Health::Gone || is_leaving(*member));
        // A copy that is known to be lost goes first: one that is only down may come back whole.
        let may_return =
            |member: &Member| self.group.members.get(&member.id).is_some_and(|it| it.copy == member.copy);
        gone.sort_by_key(|member| (may_return(member), Some(*member) != old_master));

        let mut set = self.group.in_sync.clone();
        for member in gone {
            let smaller: Vec<_> = set.iter().copied().filter(|other| *other != member).collect();
            if count_copies(&smaller) >= copies_min {
                set = smaller;
            }
        }
        set
    }
}
