//! Roles that Raft gives: a DLedger group's own, or that of controllers.

mod duty;
mod follower;
mod master;

use std::cell::RefCell;
use std::future::pending;
use std::time::Duration;

use anyhow::{Error, Result};
use rmq_broker::{FollowerRole, Proposal, Role, StartError, StoreError};
use rmq_controller::{Agent, Report, Server, ServerSettings};
use rmq_engine::member::Member;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use self::duty::Duty;
use self::master::Stalls;
use super::life::{Ending, Life};
use super::member_file::MemberFile;
use super::{Node, Stop};
use crate::config::{Config, Election};
use crate::routes::Identity;

/// Under the store's root.
const RAFT_FOLDER: &str = "raft";
/// How long a master that is stopping waits for its clients' requests before it hands over.
const DRAIN_MAX: Duration = Duration::from_secs(1);
const HEALTH_CHECK_PERIOD: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(1);
/// What a node that serves reads registers as, until a controller has given it an id.
const UNKNOWN_ID: u64 = i32::MAX as u64;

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
        if self.report(|report| &mut report.has_damage, has_damage) && !has_damage {
            tracing::info!("this copy is sound again, and has its usual rank in elections");
        }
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
