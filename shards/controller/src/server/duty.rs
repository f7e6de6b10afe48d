//! What a controller does with the brokers' reports.

use std::time::Duration;

use futures_util::future::join_all;
use rmq_engine::election::{Command, Election, Outcome, Reason, Refusal, Report};
use tokio::time::{sleep, timeout};

use super::Shared;
use crate::lock;
use crate::protocol::Status;
use crate::raft::{Change, REPORT_AGE_MAX};

/// How often silences are looked at.
const TICK: Duration = Duration::from_millis(50);

impl Shared {
    pub(super) async fn track_leadership(&self) {
        let (mut changes, mut is_fresh) = (self.node.changes(), true);
        loop {
            let is_active = is_fresh && self.node.is_active();
            if self.is_active.send_if_modified(|was| std::mem::replace(was, is_active) != is_active) {
                let role = if is_active { "the active controller" } else { "a standby controller" };
                tracing::info!("{} is now {role}", self.node.identity);
                self.news.notify_one();
            }
            let changed = timeout(REPORT_AGE_MAX, changes.changed()).await;
            if let Ok(Err(_)) = changed {
                self.is_active.send_replace(false);
                return;
            }
            is_fresh = changed.is_ok();
        }
    }

    /// Commits what the watch asks for, whenever this member is the active one.
    pub(super) async fn govern(&self) {
        loop {
            let _ = self.is_active.subscribe().wait_for(|is_active| *is_active).await;
            if self.node.state.borrow().lineage.is_none() {
                self.node.commit(Change::Lineage(fastrand::u64(..))).await;
            }
            let commands = lock(&self.watch).commands(&self.node.state.borrow().groups, self.now());
            let outcomes = join_all(commands.into_iter().map(|command| self.commit(command))).await;
            if outcomes.is_empty() {
                let _ = timeout(TICK, self.news.notified()).await;
            } else if !outcomes.contains(&Some(Outcome::Done)) {
                sleep(TICK).await;
            }
        }
    }

    /// `None` leaves the outcome open.
    pub(super) async fn commit(&self, command: Command) -> Option<Outcome> {
        let outcome = self.node.commit(Change::Command(Box::new(command.clone()))).await?;
        if let (Command::Elect(election), Outcome::Done) = (command, &outcome) {
            log(&election);
        }
        Some(outcome)
    }

    pub(super) fn hear(&self, report: &Report) -> Option<Refusal> {
        lock(&self.watch).hear(&self.node.state.borrow().groups, report, self.now()).err()
    }

    pub(super) fn status(&self, report: &Report, refusal: &Option<Refusal>) -> Status {
        if !*self.is_active.borrow() {
            return Status::default();
        }
        let (watch, state) = (lock(&self.watch), self.node.state.borrow());
        Status {
            is_active: true,
            assignment: state.groups.assignment(report).filter(|_| refusal.is_none()),
            refusal: refusal.clone(),
            has_successor: watch.elect(&state.groups, &report.broker_name, None, self.now()).is_ok(),
        }
    }

    pub(super) fn attach(&self, report: &Report) {
        *lock(&self.connections).entry((report.broker_name.clone(), report.run)).or_default() += 1;
    }

    /// `is_closed` says that the broker's side ended the connection.
    pub(super) fn detach(&self, report: &Report, is_closed: bool) {
        let key = (report.broker_name.clone(), report.run);
        let mut connections = lock(&self.connections);
        match connections.remove(&key) {
            Some(count @ 2..) => drop(connections.insert(key, count - 1)),
            _ if is_closed => {
                lock(&self.watch).close(&report.broker_name, report.run);
                self.news.notify_one();
            }
            _ => {}
        }
    }
}

fn log(Election { group, master, in_sync, reason, .. }: &Election) {
    let ids: Vec<_> = in_sync.iter().map(|member| member.id).collect();
    let Some(master) = master else {
        tracing::warn!("{group} has no master, and waits for its in-sync members {ids:?}");
        return;
    };
    let elected =
        format!("{group}: elected broker {} at {}, with {ids:?} in sync", master.member.id, master.address);
    let (is_grave, why) = match reason {
        Reason::Founded { .. } => (false, "it is the first master"),
        Reason::Failover | Reason::Vacated => (false, "the last master is gone"),
        Reason::Handover => (false, "the last master is stopping, or cannot commit"),
        Reason::Damaged => (true, "the last master has found damage in its copy"),
        Reason::Preferred => (false, "it is the preferred leader"),
        Reason::Operator => (false, "an operator asked for it"),
        Reason::Resized => (false, "the number of copies that a commit needs has changed"),
        Reason::NothingCommitted => (false, "the first master is gone, and had committed nothing"),
        Reason::BestSuspect => (true, "every in-sync member may have lost data, and this one holds the most"),
        Reason::Unclean => (true, "enableElectUncleanMaster allows it; acknowledged messages may be lost"),
        Reason::AllEmpty => (true, "every member's store is empty, so the group starts anew"),
    };
    if is_grave { tracing::warn!("{elected}: {why}") } else { tracing::info!("{elected}: {why}") }
}
