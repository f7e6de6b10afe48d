//! Roles that Raft gives: a DLedger group's own, or that of controllers.

mod follower;
mod master;

use std::cell::RefCell;
use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use rmq_broker::{CommitRule, FollowerRole, MasterRole, Proposal, Role, StartError, StoreError};
use rmq_clock::Throttle;
use rmq_controller::{Agent, Assignment, Report, Server, ServerSettings};
use rmq_engine::member::Member;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::master::Stalls;
use super::life::{Ending, Life};
use super::member_file::MemberFile;
use super::{Node, Stop, look_up};
use crate::config::{Config, Election};
use crate::routes::Identity;

/// Under the store's root.
const RAFT_FOLDER: &str = "raft";
/// How long a master that is stopping waits for its clients' requests before it hands over.
const DRAIN_MAX: Duration = Duration::from_secs(1);
const LAUNCH_MAX: Duration = Duration::from_secs(25);
const HEALTH_CHECK_PERIOD: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(1);
/// What a node that serves reads registers as, until a controller has given it an id.
const UNKNOWN_ID: u64 = i32::MAX as u64;

/// What a life is for.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Duty {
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

/// Why a life ends.
enum Turn {
    Stop,
    Assigned(Duty),
    /// A master gives up, before it has heard of another.
    Resigned,
    Ended(Ending),
    Broken(Error),
}

/// The node as its controllers know it.
struct Candidate {
    file: MemberFile,
    reports: watch::Sender<Report>,
    agent: Agent,
    /// A DLedger member's share of the controller.
    server: Option<Server>,
    /// Whether damage was found in this copy, and it has not been in the in-sync set since.
    may_repair: bool,
    has_found_damage: bool,
    /// Where earlier lives met damage that the start does not look for.
    damaged_segments: RefCell<Vec<u64>>,
    stalls: RefCell<Stalls>,
    is_learner: bool,
}

pub async fn take_part(mut node: Node, election: Election, mut stop: Stop<'_>) -> Result<()> {
    // Nothing is written, and no controller hears of this node, before the store is claimed.
    let mut file = MemberFile::read(&node.config).await?;
    let waiting =
        FollowerRole { term: 0, me: Member::default(), master: None, may_repair: false, is_learner: false };
    let id = election.peer.as_ref().map(|peer| peer.id).or(file.issued_id());
    let first = Identity { broker_id: id.unwrap_or(UNKNOWN_ID) as i64, ..Identity::new(&node.config) };
    let life = Life::launch(&mut node, Role::Follower(waiting), first, None).await?;
    file.write().await?;
    let mut candidate = Candidate::start(&mut node, election, id, file).await?;

    let (mut life, mut duty, mut proposals) = (life, Duty::Wait, async_channel::bounded(1).1);
    loop {
        let turn = tokio::select! {
            biased;
            () = &mut stop => Turn::Stop,
            duty = candidate.next_duty(&duty) => Turn::Assigned(duty),
            failure = candidate.server_fails() => Turn::Broken(failure),
            turn = candidate.attend(&life, &duty, &proposals) => turn,
            ending = life.run(&mut node) => Turn::Ended(ending),
        };
        candidate.reports.send_if_modified(|report| report.progress.take().is_some());
        match turn {
            Turn::Stop => return candidate.stop(node, life).await,
            Turn::Assigned(assigned) => duty = assigned,
            Turn::Ended(Ending::Relaunch) => {}
            Turn::Resigned => duty = candidate.resign(),
            Turn::Ended(Ending::CannotOpen(error)) if error.is_damage() => {
                candidate.note_damage(&error).await?;
                duty = candidate.resign();
            }
            Turn::Ended(ending) => return Err(candidate.fail(life, ending).await),
            Turn::Broken(error) => return life.abandon().await.and(Err(error)),
        }
        life.abandon().await?;
        candidate.offer_to_lead(true);
        (life, proposals) = candidate.launch(&mut node, &duty).await?;
    }
}

impl Candidate {
    async fn start(node: &mut Node, election: Election, id: Option<u64>, file: MemberFile) -> Result<Self> {
        let server = match election.peer.clone().zip(node.listeners.raft.take()) {
            Some((peer, listener)) => {
                let folder = node.config.store_root.join(RAFT_FOLDER);
                let settings = ServerSettings::new(peer.group, peer.name, peer.all, folder);
                Some(
                    Server::start(
                        ServerSettings { perimeter: node.config.perimeter.clone(), ..settings },
                        listener,
                    )
                    .await?,
                )
            }
            None => None,
        };
        let reports = watch::Sender::new(Report {
            id,
            copy: file.copy(),
            term_seen: file.term(),
            ..report(&node.config, &election)
        });
        let agent = Agent::start(election.controllers, &node.config.perimeter, reports.subscribe());
        Ok(Self {
            file,
            reports,
            agent,
            server,
            may_repair: false,
            has_found_damage: false,
            damaged_segments: RefCell::default(),
            stalls: RefCell::default(),
            is_learner: election.is_learner,
        })
    }

    /// Ends when the controller wants something else than `current`.
    async fn next_duty(&self, current: &Duty) -> Duty {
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

    async fn launch(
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

    /// Does for the controller what the duty asks.
    async fn attend(&self, life: &Life, duty: &Duty, proposals: &async_channel::Receiver<Proposal>) -> Turn {
        match duty {
            Duty::Wait => match life.broker.progress().await {
                Ok(progress) => self.reports.send_modify(|report| report.progress = Some(progress)),
                Err(error) => return Turn::Ended(Ending::CannotOpen(error)),
            },
            Duty::Follow { term, master, name } => {
                let master = self.watch_master(life, *master, name).await;
                return Turn::Assigned(Duty::Follow { term: *term, master, name: name.clone() });
            }
            Duty::Lead(assignment) => tokio::select! {
                never = self.propose(assignment.term, proposals) => match never {},
                () = self.watch_health(life) => return Turn::Resigned,
            },
        }
        pending().await
    }

    /// A master's life never resumes in the same term, so the controller must hear that it is over.
    fn resign(&self) -> Duty {
        self.reports.send_modify(|report| report.run = fastrand::u64(..));
        Duty::Wait
    }

    async fn note_damage(&mut self, error: &StartError) -> Result<()> {
        tracing::error!("{error}");
        tracing::warn!("this copy leaves the in-sync set, and will fetch what is damaged from the master");
        self.file.raise_generation().await?;
        // An unfinished copy holds nothing that its master lacked.
        let has_damage = !matches!(error, StartError::Store(StoreError::Incomplete { .. }));
        if has_damage {
            tracing::warn!(
                "if no sound member is left, none is elected until this store is repaired or emptied; see \
                 `rmq-shard store repair`"
            );
        }
        self.reports.send_modify(|report| (report.copy, report.has_damage) = (self.file.copy(), has_damage));
        self.may_repair = true;
        // Where no member has a better copy, this one is elected again and again.
        if std::mem::replace(&mut self.has_found_damage, true) {
            sleep(RETRY).await;
        }
        Ok(())
    }

    /// For a life that has opened.
    fn report_damaged_segments(&self, segments: Vec<u64>) {
        let has_damage = !segments.is_empty();
        self.damaged_segments.replace(segments);
        self.report(|report| &mut report.has_damage, has_damage);
    }

    /// Says whether that is news.
    fn report(&self, flag: fn(&mut Report) -> &mut bool, value: bool) -> bool {
        self.reports.send_if_modified(|report| std::mem::replace(flag(report), value) != value)
    }

    async fn server_fails(&self) -> Error {
        let Some(server) = &self.server else { return pending().await };
        server.failure().await.into()
    }

    async fn fail(mut self, life: Life, ending: Ending) -> Error {
        drop(self.agent);
        let has_failed_to_write = matches!(ending, Ending::CannotWrite(_));
        let error = life.fail(ending);
        if has_failed_to_write && self.file.may_have_unsynced_writes() {
            // The kernel may have dropped what it could not write. The disk may well refuse this too.
            let _ = timeout(RETRY, self.file.raise_generation()).await;
        }
        error
    }

    async fn stop(mut self, node: Node, life: Life) -> Result<()> {
        drop(node);
        life.finish(DRAIN_MAX, self.agent.leave()).await?;
        drop(self.agent);
        if let Some(server) = self.server {
            server.stop().await;
        }
        self.file.note_clean_stop().await
    }
}

fn report(config: &Config, election: &Election) -> Report {
    Report {
        cluster: config.cluster_name.clone(),
        broker_name: config.broker_name.clone(),
        run: fastrand::u64(..),
        address: config.advertised_address.clone(),
        ha_address: config.replication.advertised_address.clone(),
        replicas: election.replicas,
        copies_min: election.copies_min,
        priority: election.priority,
        is_preferred: election.is_preferred,
        inactive_after: election.inactive_after,
        may_lead: !election.is_learner,
        is_learner: election.is_learner,
        ..Report::default()
    }
}
