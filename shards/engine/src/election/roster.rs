//! Who of one group is alive, as one controller hears it.
//!
//! A silence is measured against the group's other voices, never against the clock alone. A controller
//! that was paused or cut off has heard nobody, and so blames nobody.

use std::time::Duration;

use super::{MEMBERS_MAX, Refusal, Report};

const VOICES_MAX: usize = 2 * MEMBERS_MAX;
const PAST_RUNS_MAX: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Health {
    /// May be elected.
    Live,
    /// Too quiet to be elected, and not quiet enough to be deposed.
    Doubtful,
    Gone,
}

#[derive(Clone, Debug)]
pub(super) struct Voice {
    pub report: Report,
    /// Since when it has been heard without a break.
    pub since: Duration,
    /// The term in which it was first seen in the set, and when.
    pub in_sync_since: Option<(u64, Duration)>,
    heard_at: Duration,
    is_closed: bool,
    past_runs: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Roster {
    pub voices: Vec<Voice>,
    /// When anybody was last heard.
    pub heard_at: Duration,
    /// Since when somebody has been heard without a break.
    listening_since: Duration,
}

impl Voice {
    fn is_of(&self, report: &Report) -> bool {
        let ids_differ = self.report.id.zip(report.id).is_some_and(|(one, other)| one != other);
        self.report.copy.disk == report.copy.disk && !ids_differ
    }

    fn is_live(&self, now: Duration) -> bool {
        !self.is_closed && now.saturating_sub(self.heard_at) < self.report.inactive_after / 2
    }
}

impl Roster {
    pub fn hear(&mut self, report: &Report, now: Duration) -> Result<(), Refusal> {
        if self.voices.is_empty() || now.saturating_sub(self.heard_at) >= report.inactive_after / 2 {
            self.listening_since = now;
        }
        self.heard_at = now;
        let Some(voice) = self.voices.iter_mut().find(|voice| voice.is_of(report)) else {
            return self.add(report, now);
        };
        let is_new_run = voice.report.run != report.run;
        if is_new_run {
            // A delayed report of a process that has ended, or a second process on a copy of the disk.
            if voice.past_runs.contains(&report.run) && voice.is_live(now) {
                return Err(Refusal::IdInUse { address: voice.report.address.clone() });
            }
            voice.past_runs.insert(0, voice.report.run);
            voice.past_runs.truncate(PAST_RUNS_MAX);
        }
        if is_new_run || !voice.is_live(now) {
            (voice.since, voice.in_sync_since) = (now, None);
        }
        voice.report.clone_from(report);
        (voice.heard_at, voice.is_closed) = (now, false);
        Ok(())
    }

    fn add(&mut self, report: &Report, now: Duration) -> Result<(), Refusal> {
        if self.voices.len() == VOICES_MAX {
            self.voices.retain(|voice| voice.is_live(now));
        }
        if self.voices.len() == VOICES_MAX {
            return Err(Refusal::TooManyMembers);
        }
        self.voices.push(Voice {
            report: report.clone(),
            since: now,
            in_sync_since: None,
            heard_at: now,
            is_closed: false,
            past_runs: Vec::new(),
        });
        Ok(())
    }

    pub fn close(&mut self, run: u64) {
        self.voices
            .iter_mut()
            .filter(|voice| voice.report.run == run)
            .for_each(|voice| voice.is_closed = true);
    }

    /// `None` stands for a member that this controller has never heard.
    pub fn health(&self, voice: Option<&Voice>, now: Duration) -> Health {
        let (heard_at, inactive_after) = match voice {
            Some(voice) if voice.is_closed => return Health::Gone,
            Some(voice) if voice.is_live(now) => return Health::Live,
            Some(voice) => (voice.heard_at, voice.report.inactive_after),
            None => {
                let limits = self.voices.iter().map(|voice| voice.report.inactive_after);
                (Duration::ZERO, limits.max().unwrap_or(Duration::MAX))
            }
        };
        let silence = self.heard_at.saturating_sub(heard_at.max(self.listening_since));
        if silence >= inactive_after { Health::Gone } else { Health::Doubtful }
    }
}
