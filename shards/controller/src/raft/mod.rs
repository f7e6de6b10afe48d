//! One member of the Raft group. openraft does the consensus. We decide only when it campaigns, and when a member
//! with an empty folder may take part.

mod answer;
mod campaign;
mod machine;
mod network;
mod store;

use std::io::Cursor;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use openraft::{Config, EmptyNode, Raft, RaftMetrics, SnapshotPolicy, Vote};
use rmq_engine::election::Outcome;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use self::machine::Machine;
pub use self::machine::{Change, State};
use self::network::{Peer, Peers};
use self::store::Store;
use crate::protocol::Identity;
use crate::{ServerSettings, StartError, lock};

pub type NodeId = u64;

openraft::declare_raft_types!(pub Types: D = Change, R = Outcome, NodeId = NodeId, Node = EmptyNode);

/// openraft beats at one and a half times this, and gives an append this long to be answered.
const HEARTBEAT: Duration = Duration::from_millis(240);
/// For this long after a leader's last word, openraft grants no vote. It is the least that the heartbeat allows.
const LEASE: Duration = Duration::from_millis(250);
/// A leader that has been silent for this long, or whose majority has, is given up.
const SILENCE_MAX: Duration = Duration::from_millis(1400);
/// By then the others have given up a leader that is stuck on its disk.
pub const REPORT_AGE_MAX: Duration = SILENCE_MAX.saturating_mul(2);
const COMMIT_TIMEOUT: Duration = Duration::from_millis(2500);
const SNAPSHOT_CHUNK_BYTES: u64 = 128 << 10;

pub struct Node {
    pub identity: Identity,
    /// What has been committed and applied here.
    pub state: watch::Receiver<State>,
    id: NodeId,
    raft: Raft<Types>,
    metrics: watch::Receiver<RaftMetrics<NodeId, EmptyNode>>,
    store: Store,
    peers: Peers,
    contact: Mutex<Contact>,
}

/// What this member has heard from the others.
#[derive(Default)]
struct Contact {
    leader_heard_at: Option<Instant>,
    /// The connection on which the leader spoke, while it is open.
    leader_connection: Option<u64>,
    voted_at: Option<Instant>,
    /// Before it has joined: the highest vote that the others know, and so the highest that it may have forgotten.
    vote_floor: Option<Vote<NodeId>>,
    /// The id of a snapshot, and as much of it as has arrived.
    arriving: (String, Vec<u8>),
}

impl Node {
    pub async fn start(settings: &ServerSettings) -> Result<Self, StartError> {
        settings.address().map_err(StartError::Settings)?;
        let mut members = settings.peers.clone();
        members.sort();
        let identity_of = |name: &String| Identity {
            group: settings.group.clone(),
            members: members.iter().map(|(name, _)| name.clone()).collect(),
            name: name.clone(),
        };
        let store = Store::open(settings.folder.clone(), identity_of(&settings.me)).await?;
        let others = (0..).zip(&members).filter(|(_, (name, _))| *name != settings.me);
        let peers = others.map(|(id, (name, at))| {
            (id, Peer::new(id, identity_of(name), at.clone(), &settings.perimeter, store.clone()))
        });
        let peers = Peers(peers.collect());
        let id = members.iter().take_while(|(name, _)| *name != settings.me).count() as NodeId;

        let machine = Machine::new(store.clone());
        let state = machine.state.subscribe();
        let raft = Raft::new(id, Arc::new(config(settings)), peers.clone(), store.clone(), machine).await;
        let raft = raft.map_err(|error| StartError::Raft(error.to_string()))?;
        let (identity, metrics) = (identity_of(&settings.me), raft.metrics());
        Ok(Self { identity, state, id, raft, metrics, store, peers, contact: Mutex::default() })
    }

    /// `None` leaves the outcome open: the change may yet be committed.
    pub async fn commit(&self, change: Change) -> Option<Outcome> {
        Some(timeout(COMMIT_TIMEOUT, self.raft.client_write(change)).await.ok()?.ok()?.data)
    }

    /// Whether this member leads a majority, and has applied all that earlier leaders committed.
    pub fn is_active(&self) -> bool {
        let metrics = self.metrics.borrow();
        let is_current =
            metrics.last_applied.is_some_and(|applied| applied.leader_id == metrics.vote.leader_id);
        is_current && leads_a_majority(&metrics)
    }

    /// The name of the leader, if this member is in touch with one.
    pub fn leader(&self) -> Option<&str> {
        let id = self.metrics.borrow().current_leader;
        self.identity.members.get(id.filter(|_| self.has_leader())? as usize).map(String::as_str)
    }

    /// Changes, at the least, whenever [`is_active`](Self::is_active) does, and at every beat. But openraft reports
    /// nothing while it waits for a write, so after [`REPORT_AGE_MAX`] the last report no longer holds.
    pub fn changes(&self) -> watch::Receiver<RaftMetrics<NodeId, EmptyNode>> {
        self.metrics.clone()
    }

    pub fn connection_closed(&self, connection: u64) {
        lock(&self.contact).leader_connection.take_if(|open| *open == connection);
    }

    /// Ends when Raft has stopped, as it does after a failed write.
    pub async fn failure(&self) -> String {
        let mut metrics = self.changes();
        let stopped = metrics.wait_for(|metrics| metrics.running_state.is_err()).await;
        let cause = stopped.ok().and_then(|metrics| metrics.running_state.clone().err());
        cause.map_or_else(|| "Raft has stopped".to_owned(), |cause| cause.to_string())
    }

    pub async fn stop(&self) {
        let _ = self.raft.shutdown().await;
        self.store.close().await;
    }

    fn has_leader(&self) -> bool {
        let contact = lock(&self.contact);
        let is_heard = contact.leader_heard_at.is_some_and(|at| at.elapsed() < SILENCE_MAX);
        let metrics = self.metrics.borrow();
        // No follower answers a new leader before both have synced its first entry.
        let has_just_won =
            metrics.state.is_leader() && contact.voted_at.is_some_and(|at| at.elapsed() < 2 * SILENCE_MAX);
        (is_heard && contact.leader_connection.is_some()) || has_just_won || leads_a_majority(&metrics)
    }

    fn majority(&self) -> usize {
        self.identity.members.len() / 2 + 1
    }
}

fn leads_a_majority(metrics: &RaftMetrics<NodeId, EmptyNode>) -> bool {
    let is_recent = |millis| Duration::from_millis(millis) < SILENCE_MAX;
    metrics.state.is_leader() && metrics.millis_since_quorum_ack.is_some_and(is_recent)
}

fn config(settings: &ServerSettings) -> Config {
    Config {
        cluster_name: settings.group.clone(),
        enable_elect: false,
        heartbeat_interval: HEARTBEAT.as_millis() as u64,
        election_timeout_min: LEASE.as_millis() as u64 - 1,
        election_timeout_max: LEASE.as_millis() as u64,
        install_snapshot_timeout: 5000,
        snapshot_max_chunk_size: SNAPSHOT_CHUNK_BYTES,
        max_payload_entries: 64,
        snapshot_policy: SnapshotPolicy::LogsSinceLast(settings.entries_per_snapshot),
        max_in_snapshot_log_to_keep: settings.entries_per_snapshot / 4,
        ..Config::default()
    }
}
