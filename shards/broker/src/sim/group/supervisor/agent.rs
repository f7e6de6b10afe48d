//! What a node tells its controller, and what it takes from it.

use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use rmq_engine::election::{Assignment, Command, Decision, Report};
use rmq_engine::member::Member;

use super::{Duty, Supervisor};
use crate::Proposal;
use crate::host::address_of;
use crate::sim::Bug;
use crate::sim::group::Mode;
use crate::sim::group::controller::{CONTROLLER, GROUP_NAME};
use crate::sim::group::life::Life;
use crate::sim::group::node::Node;
use crate::sim::process::Process;

const REPORT_PERIOD: Duration = Duration::from_millis(250);
const HEALTH_CHECK_PERIOD: Duration = Duration::from_millis(500);
const STALL_MAX: Duration = Duration::from_secs(4);

impl Supervisor {
    /// Does for the controller what the duty asks. It never ends.
    pub(super) async fn attend<T>(
        self: &Rc<Self>,
        life: &Life,
        duty: &Duty,
        proposed: &async_channel::Receiver<Proposal>,
    ) -> T {
        match *duty {
            Duty::Wait => {
                let progress =
                    life.replication().until(|replication| replication.progress.get().copied()).await;
                self.progress.set(Some(progress));
                self.report();
            }
            Duty::Follow { .. } => {}
            Duty::Lead(Assignment { term, mut version, .. }) => {
                while let Ok(Proposal { mut in_sync, decided }) = proposed.recv().await {
                    if Bug::ShrinkEarly.is_planted() {
                        let _ = decided.try_send(true);
                    } else if Bug::ProposeEarly.is_planted() {
                        in_sync = self.group.nodes.iter().map(Node::member).collect();
                    }
                    let decision;
                    (decision, version) = self.propose(term, version, in_sync).await;
                    if decision == Decision::Superseded {
                        return pending().await;
                    }
                    let _ = decided.try_send(decision == Decision::Accepted);
                }
            }
        }
        pending().await
    }

    /// A master that cannot commit asks for a successor. This ends if it has no controller to ask either.
    pub(super) async fn watch_health(&self, life: &Life, duty: &Duty) {
        let (world, Duty::Lead(_)) = (&self.group.world, duty) else { return pending().await };
        let mut committing_at = world.now();
        while !self.is_stuck_without_controller(committing_at) {
            world.sleep(HEALTH_CHECK_PERIOD).await;
            let status = async |process: &Rc<Process>| process.cores[0].replication().await;
            if life.has_opened()
                && life.run_in(life.process.machine.party, status).await.is_some_and(|it| !it.is_stalled)
            {
                committing_at = world.now();
            }
            self.is_stuck.set(life.has_opened() && world.now() - committing_at >= STALL_MAX);
        }
    }

    fn is_stuck_without_controller(&self, committing_at: Duration) -> bool {
        self.group.world.now() - committing_at.max(self.heard_at.get()) >= STALL_MAX
    }

    /// Tries until it knows.
    async fn propose(&self, term: u64, version: u64, in_sync: Vec<Member>) -> (Decision, u64) {
        let command = Command::Propose { group: GROUP_NAME.into(), term, version, in_sync };
        let (answer, answers) = async_channel::unbounded();
        loop {
            self.group.propose(self.node().host, command.clone(), answer.clone());
            let silence = async {
                self.group.world.sleep(REPORT_PERIOD).await;
                None
            };
            if let Some(outcome) = async { answers.recv().await.ok() }.or(silence).await {
                return outcome;
            }
        }
    }

    pub(super) async fn keep_reporting(self: Rc<Self>) {
        loop {
            self.report();
            self.group.world.sleep(REPORT_PERIOD).await;
        }
    }

    fn report(&self) {
        let (group, node) = (&self.group, self.node());
        let Mode::Elected { copies_min } = group.shape.mode else { unreachable!("only the elected report") };
        let report = Report {
            broker_name: GROUP_NAME.into(),
            id: Some(node.member().id),
            copy: node.copy.get(),
            run: self.run.get(),
            address: self.settings.store_host.to_string(),
            ha_address: address_of(node.host).to_string(),
            progress: self.progress.get(),
            replicas: group.nodes.len(),
            copies_min,
            // A master does not mend a sealed segment of its own, and could serve nobody from it.
            may_lead: !self.is_leaving.get() && !self.is_stuck.get() && !node.is_wounded(),
            term_seen: self.term_seen(),
            ..Report::default()
        };
        group.report(self.index, report);
    }

    fn term_seen(&self) -> u64 {
        self.assignment.borrow().as_ref().map_or(self.node().term.get(), |assignment| assignment.term)
    }

    pub fn assign(&self, assignment: &Assignment) {
        self.heard_at.set(self.group.world.now());
        if assignment.term < self.term_seen() {
            return;
        }
        let order = |assignment: &Assignment| (assignment.term, assignment.version);
        if self.assignment.borrow().as_ref().is_none_or(|held| order(held) < order(assignment)) {
            self.assignment.replace(Some(assignment.clone()));
            self.assigned.notify(usize::MAX);
        }
    }

    /// The kernel closes a dead process's connection to the controller.
    pub fn hang_up(&self) {
        let (group, run) = (self.group.clone(), self.run.get());
        self.group.network.post(self.node().host, CONTROLLER, move || group.controller.close(run));
    }
}
