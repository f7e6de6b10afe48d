//! A master's in-sync set. It is told the time and how its followers stand, and does no I/O.
//!
//! A follower is counted before it is proposed, and until its removal is decided. So whatever set the controller
//! holds, every member of it has all that has committed.

use std::time::{Duration, Instant};

use rmq_engine::member::Member;

use crate::Standing;

/// A follower joins only when it is this close, so that counting it holds no send up for long.
const JOIN_LAG_MAX: Duration = Duration::from_millis(500);

/// Its sets leave the master out.
pub struct Roster {
    decided: Vec<Member>,
    proposed: Option<Vec<Member>>,
    /// They are counted, and are proposed once they are complete.
    joining: Vec<Member>,
    followers_min: usize,
    lag_max: Duration,
    started_at: Instant,
    /// Nobody is blamed for the time before this, when the master itself may have stood still.
    awake_since: Instant,
    observed_at: Instant,
    /// The last time when all who are counted kept up.
    sound_at: Instant,
}

impl Roster {
    pub fn new(mut in_sync: Vec<Member>, followers_min: usize, lag_max: Duration, now: Instant) -> Self {
        in_sync.sort_unstable();
        Self {
            decided: in_sync,
            proposed: None,
            joining: Vec::new(),
            followers_min,
            lag_max,
            started_at: now,
            awake_since: now,
            observed_at: now,
            sound_at: now,
        }
    }

    pub fn in_sync(&self) -> &[Member] {
        &self.decided
    }

    /// Those whom a commit waits for. `None` while the set is too small for any.
    pub fn counted(&self) -> Option<Vec<Member>> {
        let mut counted = [&self.decided, self.proposed.as_ref().unwrap_or(&self.decided), &self.joining]
            .map(Vec::as_slice)
            .concat();
        counted.sort_unstable();
        counted.dedup();
        (self.decided.len() >= self.followers_min).then_some(counted)
    }

    /// Whether commits have waited for longer than any follower may lag.
    pub fn is_stalled(&self) -> bool {
        self.observed_at - self.sound_at >= self.lag_max
    }

    /// Whether the next look should come soon.
    pub fn is_changing(&self, standings: &[Standing]) -> bool {
        standings.iter().any(|standing| !standing.is_learner && !self.decided.contains(&standing.member))
    }

    /// `standings` were taken with the last [`Roster::counted`] in force. Gives a set to propose, and then no other until it is decided.
    pub fn observe(&mut self, standings: &[Standing], now: Instant) -> Option<Vec<Member>> {
        if now - std::mem::replace(&mut self.observed_at, now) > self.lag_max / 2 {
            self.awake_since = now;
        }
        let standing =
            |member: &Member| standings.iter().find(|one| one.member == *member && !one.is_learner);
        let keeps_up = |member: &Member| match standing(member) {
            Some(standing) => {
                standing.lag.unwrap_or(Duration::MAX).min(now - self.awake_since) < self.lag_max
            }
            // After an election the followers are starting too.
            None => now - self.started_at < self.lag_max / 2,
        };
        if self.counted().is_some_and(|counted| counted.iter().all(keeps_up)) {
            self.sound_at = now;
        }
        if self.proposed.is_some() {
            self.joining.retain(|member| standing(member).is_some() && keeps_up(member));
            return None;
        }

        let is_ready = |member: &&Member| standing(member).is_some_and(|standing| standing.is_complete);
        let mut wanted = self.decided.clone();
        wanted.extend(self.joining.iter().filter(is_ready));
        wanted.retain(keeps_up);
        wanted.sort_unstable();

        let may_join = |standing: &&Standing| {
            let is_close = standing.lag.is_some_and(|lag| lag <= JOIN_LAG_MAX.min(self.lag_max / 2));
            let stays = self.joining.contains(&standing.member) && keeps_up(&standing.member);
            !standing.is_learner && !self.decided.contains(&standing.member) && (is_close || stays)
        };
        self.joining = standings.iter().filter(may_join).map(|standing| standing.member).collect();
        // A set that would still be too small commits nothing, and only has fewer members who can be elected.
        self.proposed = (wanted != self.decided && wanted.len() >= self.followers_min).then_some(wanted);
        self.proposed.clone()
    }

    pub fn decide(&mut self, is_accepted: bool) {
        if let Some(proposed) = self.proposed.take().filter(|_| is_accepted) {
            self.joining.retain(|member| !proposed.contains(member));
            self.decided = proposed;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LAG_MAX: Duration = Duration::from_millis(1500);

    fn members(ids: &[u64]) -> Vec<Member> {
        ids.iter().map(|&id| Member { id, ..Member::default() }).collect()
    }

    fn standing(id: u64, lag_ms: u64, is_complete: bool) -> Standing {
        let (address, lag) = (([127, 0, 0, 1], 1).into(), Some(Duration::from_millis(lag_ms)));
        Standing { member: members(&[id])[0], address, is_learner: false, lag, lag_bytes: 0, is_complete }
    }

    /// One whose followers have kept up for three seconds.
    fn settled(ids: &[u64], followers_min: usize) -> (Roster, Instant) {
        let mut now = Instant::now();
        let mut roster = Roster::new(members(ids), followers_min, LAG_MAX, now);
        for _ in 0..30 {
            now += Duration::from_millis(100);
            assert_eq!(
                roster.observe(&Vec::from_iter(ids.iter().map(|&id| standing(id, 0, true))), now),
                None
            );
        }
        (roster, now)
    }

    #[test]
    fn a_follower_is_counted_before_it_is_proposed_and_is_proposed_only_when_complete() {
        let (mut roster, now) = settled(&[1], 1);
        let mut observe =
            |newcomer| (roster.observe(&[standing(1, 0, true), newcomer], now), roster.counted());
        assert_eq!(observe(standing(2, 900, false)), (None, Some(members(&[1]))));
        assert_eq!(observe(standing(2, 10, false)), (None, Some(members(&[1, 2]))));
        assert_eq!(observe(standing(2, 10, false)), (None, Some(members(&[1, 2]))));
        assert_eq!(observe(standing(2, 10, true)), (Some(members(&[1, 2])), Some(members(&[1, 2]))));
        // The controller may have it by now, whatever becomes of its link.
        assert_eq!(
            (roster.observe(&[standing(1, 0, true)], now), roster.counted()),
            (None, Some(members(&[1, 2])))
        );
    }

    #[test]
    fn a_laggard_is_counted_until_its_removal_is_decided() {
        let (mut roster, now) = settled(&[1, 2], 1);
        assert_eq!(
            roster.observe(&[standing(1, 0, true), standing(2, 1600, true)], now),
            Some(members(&[1]))
        );
        assert_eq!(roster.counted(), Some(members(&[1, 2])));
        roster.decide(true);
        assert_eq!(roster.counted(), Some(members(&[1])));
    }

    #[test]
    fn the_set_never_shrinks_below_its_minimum_and_stalls_instead() {
        let (mut roster, mut now) = settled(&[1, 2], 1);
        for _ in 0..15 {
            assert!(!roster.is_stalled());
            now += Duration::from_millis(100);
            assert_eq!(roster.observe(&[], now), None);
        }
        assert!(roster.is_stalled());
        assert_eq!(roster.observe(&[standing(3, 0, false)], now), None);
        assert_eq!(roster.observe(&[standing(3, 0, true)], now), Some(members(&[3])));
    }

    #[test]
    fn nothing_commits_until_a_large_enough_set_is_decided() {
        let now = Instant::now();
        let mut roster = Roster::new(Vec::new(), 1, LAG_MAX, now);
        assert_eq!(roster.observe(&[standing(1, 0, true)], now), None);
        assert_eq!(
            (roster.observe(&[standing(1, 0, true)], now), roster.counted()),
            (Some(members(&[1])), None)
        );
        roster.decide(true);
        assert_eq!(roster.counted(), Some(members(&[1])));
    }

    #[test]
    fn a_master_that_was_paused_blames_no_follower_for_it() {
        let (mut roster, now) = settled(&[1, 2], 1);
        let later = now + Duration::from_secs(9);
        assert_eq!(roster.observe(&[standing(1, 0, true), standing(2, 9000, true)], later), None);
        assert!(!roster.is_stalled());
    }
}
