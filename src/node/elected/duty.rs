//! What the controller's assignment asks of this node, and the life that is launched for it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rmq_broker::{CommitRule, FollowerRole, MasterRole, Proposal, Role};
use rmq_controller::Assignment;
use rmq_engine::member::Member;
use rmq_runtime::Throttle;
use tokio::time::timeout;

use super::{Candidate, RETRY, UNKNOWN_ID};
use crate::node::life::Life;
use crate::node::{Node, look_up};
use crate::routes::Identity;

const LAUNCH_MAX: Duration = Duration::from_secs(25);

/// What a life is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    /// There is no master to follow. The life serves reads, and says how much it holds.
    Wait,
    Follow {
        term: u64,
        master: SocketAddr,
        /// What `master` was looked up by.
        name: String,
    },
    Lead(Assignment),
}

impl Candidate {
    /// Ends when the controller wants something else than `current`.
    pub(super) async fn next_duty(&self, current: &Duty) -> Duty {
        let (mut assignments, warnings) = (self.agent.assignments(), Throttle::default());
        loop {
            let assignment = assignments.borrow_and_update().clone();
            let duty = match assignment {
                Some(assignment) => self.duty_for(assignment, current, &warnings).await,
                None => Duty::Wait,
            };
            if duty != *current {
                return duty;
            }
            // A master's name may resolve the next time.
            let _ = timeout(RETRY, assignments.changed()).await;
        }
    }

    async fn duty_for(&self, assignment: Assignment, current: &Duty, warnings: &Throttle) -> Duty {
        let (term, run) = (assignment.term, self.reports.borrow().run);
        let me = Member { id: assignment.id, copy: self.file.copy() };
        match (&assignment.master, current) {
            (_, Duty::Lead(Assignment { term: held, .. }) | Duty::Follow { term: held, .. })
                if *held == term =>
            {
                current.clone()
            }
            (Some(seat), _) if seat.member == me && seat.run == run => Duty::Lead(assignment),
            (Some(seat), _) if seat.member.id != me.id => {
                let addresses = look_up(&seat.ha_address, warnings).await;
                let name = seat.ha_address.clone();
                addresses.first().map_or(Duty::Wait, |&master| Duty::Follow { term, master, name })
            }
            _ => Duty::Wait,
        }
    }

    pub(super) async fn launch(
        &mut self,
        node: &mut Node,
        duty: &Duty,
    ) -> Result<(Life, async_channel::Receiver<Proposal>)> {
        let assignment = self.agent.assignments().borrow().clone();
        let known = self.reports.borrow().id;
        let id = assignment.as_ref().map(|assignment| assignment.id).or(known);
        if id != known {
            self.file.keep_id(id).await?;
            self.reports.send_modify(|report| report.id = id);
        }
        let me = Member { id: id.unwrap_or(UNKNOWN_ID), copy: self.file.copy() };
        // A member of the set was whole when it joined, so what is found from then on is new damage.
        self.may_repair &= !assignment.is_some_and(|assignment| assignment.in_sync.contains(&me));
        let follow = |term, master| {
            Role::Follower(FollowerRole {
                term,
                me,
                master,
                may_repair: self.may_repair,
                is_learner: self.is_learner,
            })
        };
        let (proposals, proposed) = async_channel::bounded(1);
        let (role, broker_id, term, news) = match *duty {
            Duty::Wait => (follow(0, None), me.id, 0, node.has_served.then(|| "now without a master".into())),
            Duty::Follow { term, master, .. } => (
                follow(term, Some(master)),
                me.id,
                term,
                Some(format!("now following {master}, in term {term}")),
            ),
            Duty::Lead(Assignment { term, ref in_sync, copies_min, .. }) => {
                let commit = CommitRule::Elected { in_sync: in_sync.clone(), copies_min, proposals };
                let replication = &node.config.replication;
                let (lag_max, slave_timeout) = (replication.lag_max, replication.slave_timeout);
                let role = Role::Master(MasterRole { term, me, commit, lag_max, slave_timeout });
                (role, 0, term, Some(format!("now the master, in term {term}")))
            }
        };
        // A full disk must not keep a member from serving. The running process remembers the term anyway.
        if let Err(error) = self.file.keep_term(term).await {
            tracing::warn!("{error:#}");
        }
        let identity = Identity { broker_id: broker_id as i64, term, ..Identity::new(&node.config) };
        // This node goes on reporting meanwhile, so a hung disk would keep it in its seat.
        let life = timeout(LAUNCH_MAX, Life::launch(node, role, identity, news)).await;
        let life =
            life.map_err(|_| anyhow!("the store has not opened in {LAUNCH_MAX:?}; check its disks"))?;
        Ok((life?, proposed))
    }
}
