//! The rules on the broker's own state.

use super::{Finding, Limits, Rule, reaches};
use crate::audit::Figures;

const DAY_SECONDS: i64 = 24 * 3600;

#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// At least those that reach the limit.
    pub lags: Vec<Lag>,
    pub disks: Vec<Disk>,
    pub replicas: Replicas,
    pub certificates: Vec<Certificate>,
    /// Why changed certificate files are not in use.
    pub reload_fault: Option<String>,
    pub trail: Figures,
}

#[derive(Clone, Debug)]
pub struct Lag {
    pub group: String,
    pub topic: String,
    pub messages: u64,
}

#[derive(Clone, Debug)]
pub struct Disk {
    pub folder: String,
    pub used_percent: u64,
    pub refuses_sends: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Replicas {
    #[default]
    Alone,
    /// A member of a group that serves in no role.
    Waiting,
    Follower {
        is_linked: bool,
    },
    Master {
        in_sync: usize,
        /// The followers that the configuration counts on.
        wanted: usize,
        is_stalled: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Certificate {
    pub name: String,
    /// Negative once it has expired.
    pub seconds_left: i64,
}

#[derive(Default)]
pub(super) struct Health {
    /// No key says how many slaves an `ASYNC_MASTER` has, so it misses those that it once had.
    followers_seen: usize,
    stored_before: u64,
}

impl Health {
    pub fn forget_followers(&mut self) {
        self.followers_seen = 0;
    }

    pub fn findings(&mut self, readings: &Readings, limits: &Limits) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut find =
            |rule, subject: &str, text| findings.push(Finding { rule, subject: subject.into(), text });
        for Lag { group, topic, messages } in &readings.lags {
            if reaches(*messages, limits.lag_messages) {
                let text = format!("the group {group} is {messages} messages behind on {topic}");
                find(Rule::ConsumerLag, &format!("{group}/{topic}"), text);
            }
        }
        for Disk { folder, used_percent, refuses_sends } in &readings.disks {
            if *refuses_sends {
                find(Rule::DiskSpace, "sends", format!("sends are refused for want of space under {folder}"));
            }
            if reaches(*used_percent, limits.disk_percent) {
                find(Rule::DiskSpace, folder, format!("the disk of {folder} is {used_percent}% full"));
            }
        }
        for Certificate { name, seconds_left } in &readings.certificates {
            // Its own subject, so that the expiry is news even while the warning stands.
            if *seconds_left <= 0 {
                find(Rule::Certificate, &format!("{name} (expired)"), format!("{name} has expired"));
            }
            if limits.certificate_days > 0 && *seconds_left < limits.certificate_days as i64 * DAY_SECONDS {
                let hours = seconds_left.max(&0) / 3600;
                find(Rule::Certificate, name, format!("{name} expires in {} d {} h", hours / 24, hours % 24));
            }
        }
        if let Some(fault) = &readings.reload_fault {
            find(Rule::Certificate, "reload", fault.clone());
        }
        for (subject, text) in self.replica_troubles(readings.replicas) {
            find(Rule::Replication, subject, text);
        }
        let Figures { stored, waiting, lost } = readings.trail;
        if std::mem::replace(&mut self.stored_before, stored) == stored && waiting > 0 {
            let text =
                format!("the audit trail cannot be written; {waiting} records wait, and {lost} were lost");
            find(Rule::AuditTrail, "trail", text);
        }
        findings
    }

    fn replica_troubles(&mut self, replicas: Replicas) -> Vec<(&'static str, String)> {
        match replicas {
            Replicas::Alone | Replicas::Follower { is_linked: true } => Vec::new(),
            Replicas::Waiting | Replicas::Follower { is_linked: false } => {
                vec![("master", "this broker is no master, and has no link to one".into())]
            }
            Replicas::Master { in_sync, wanted, is_stalled } => {
                self.followers_seen = self.followers_seen.max(in_sync);
                let wanted = wanted.max(self.followers_seen);
                let missing = ("followers", format!("{in_sync} of {wanted} followers keep up"));
                let stalled =
                    ("sends", "sends are refused, as the disk or the followers have stalled".into());
                (in_sync < wanted)
                    .then_some(missing)
                    .into_iter()
                    .chain(is_stalled.then_some(stalled))
                    .collect()
            }
        }
    }
}
