//! Alert rules, as a state machine that is told the time, the trail's records and the broker's readings.
//!
//! A rule only says what is wrong now, as a [`Finding`]. The [`Board`] turns findings into notices that do not repeat.

mod activity;
mod board;
mod health;
#[cfg(test)]
mod tests;

use std::time::Duration;

use activity::Activity;
use board::Board;
use health::Health;
pub use health::{Certificate, Disk, Lag, Readings, Replicas};

use crate::audit::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rule {
    BulkExport,
    UnauthorizedAccess,
    AbnormalTraffic,
    FrequentDeletions,
    ConsumerLag,
    DiskSpace,
    Replication,
    Certificate,
    AuditTrail,
}

impl Rule {
    pub const ALL: [Self; 9] = [
        Self::BulkExport,
        Self::UnauthorizedAccess,
        Self::AbnormalTraffic,
        Self::FrequentDeletions,
        Self::ConsumerLag,
        Self::DiskSpace,
        Self::Replication,
        Self::Certificate,
        Self::AuditTrail,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::BulkExport => "bulk_export",
            Self::UnauthorizedAccess => "unauthorized_access",
            Self::AbnormalTraffic => "abnormal_traffic",
            Self::FrequentDeletions => "frequent_deletions",
            Self::ConsumerLag => "consumer_lag",
            Self::DiskSpace => "disk_space",
            Self::Replication => "replication",
            Self::Certificate => "certificate",
            Self::AuditTrail => "audit_trail",
        }
    }

    /// How long a finding must last before it fires. A burst, a restart or an election gives these for a moment.
    fn patience(self, window: Duration) -> Duration {
        match self {
            Self::ConsumerLag => window,
            Self::Replication | Self::AuditTrail => window / 2,
            _ => Duration::ZERO,
        }
    }
}

/// A limit of 0 turns its test off. Counts are within one window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub window: Duration,
    pub export_messages: u64,
    pub export_bytes: u64,
    pub denials: u64,
    pub traffic_factor: u64,
    /// In messages a second. Traffic that is below it both before and after a change is never abnormal.
    pub traffic_rate_min: u64,
    pub deletions: u64,
    pub lag_messages: u64,
    pub disk_percent: u64,
    pub certificate_days: u64,
}

fn reaches(value: u64, limit: u64) -> bool {
    limit > 0 && value >= limit
}

struct Finding {
    rule: Rule,
    subject: String,
    text: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub rule: Rule,
    /// Who or what it is about. It may hold a client's text.
    pub subject: String,
    /// Otherwise it is resolved.
    pub is_firing: bool,
    /// What was found: at first, or for a resolved alert at last.
    pub text: String,
}

impl Notice {
    pub fn status(&self) -> &'static str {
        if self.is_firing { "firing" } else { "resolved" }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RuleFigures {
    pub firing: u64,
    /// Since the start.
    pub fired: u64,
}

/// Times are from any fixed moment, and never go back.
pub struct Watch {
    limits: Limits,
    activity: Activity,
    health: Health,
    board: Board,
}

impl Watch {
    pub fn new(limits: Limits, now: Duration) -> Self {
        Self {
            limits,
            activity: Activity::new(limits, now),
            health: Health::default(),
            board: Board::default(),
        }
    }

    /// The records count as of the last check.
    pub fn observe(&mut self, records: &[Record]) {
        records.iter().for_each(|record| self.activity.observe(record));
    }

    /// A broker that changes its role has other traffic, so it learns again what is usual.
    pub fn change_role(&mut self) {
        self.activity.forget_usual();
        self.health.forget_followers();
    }

    pub fn check(&mut self, readings: &Readings, now: Duration) -> Vec<Notice> {
        let mut findings = self.activity.findings(now);
        findings.extend(self.health.findings(readings, &self.limits));
        self.board.update(findings, self.limits.window, now)
    }

    /// The alerts that stand, each with when its cause was first found.
    pub fn firing(&self) -> impl Iterator<Item = (Notice, Duration)> {
        self.board.firing()
    }

    pub fn figures(&self, rule: Rule) -> RuleFigures {
        self.board.figures(rule)
    }
}
