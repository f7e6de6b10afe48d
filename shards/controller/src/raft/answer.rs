//! Answers to the other members.

use openraft::error::SnapshotMismatch;
use openraft::raft::{AppendEntriesRequest, InstallSnapshotRequest, InstallSnapshotResponse, VoteRequest};
use openraft::{Entry, LogId, SnapshotSegmentId, Vote};
use tokio::time::Instant;

use super::store::Record;
use super::{LEASE, Node, NodeId, State, Types};
use crate::lock;
use crate::protocol::{PeerCall, Reply, Standing};

/// Several times what the most groups take.
const SNAPSHOT_BYTES_MAX: u64 = 64 << 20;
/// For terms and indexes, which must have room to grow.
const NUMBER_MAX: u64 = 1 << 62;

impl Node {
    /// An error is a refusal, with its remedy.
    pub async fn answer(
        &self,
        connection: u64,
        lineage: Option<u64>,
        call: PeerCall,
    ) -> Result<Reply, String> {
        if self.store.image().lineage.zip(lineage).is_some_and(|(ours, theirs)| ours != theirs) {
            return Err(format!(
                "{} has another history than its caller: a majority once started with empty folders. Stop the \
                 members that are in the minority, remove their raft.log, and start them again",
                self.identity
            ));
        }
        if !self.is_well_formed(&call) {
            return Err("a malformed Raft request; run rmq-shard on every member".to_owned());
        }
        let reply = match call {
            PeerCall::Standing => Some(Reply::Standing(self.standing())),
            PeerCall::Vote(request) => self.vote(request).await,
            PeerCall::Append(request) => self.append(connection, request).await,
            PeerCall::Snapshot(request) => self.install(connection, request).await,
        };
        Ok(reply.unwrap_or(Reply::Unavailable))
    }

    /// openraft trusts its peers, and panics on what none would send.
    fn is_well_formed(&self, call: &PeerCall) -> bool {
        let (vote, mut last, entries) = match call {
            PeerCall::Standing => return true,
            PeerCall::Vote(request) => (request.vote, request.last_log_id, &[][..]),
            PeerCall::Append(request) => (request.vote, request.prev_log_id, &request.entries[..]),
            PeerCall::Snapshot(request) => (request.vote, request.meta.last_log_id, &[][..]),
        };
        let is_possible = |id: LogId<NodeId>| id.leader_id <= vote.leader_id && id.index < NUMBER_MAX;
        self.peers.0.contains_key(&vote.leader_id.node_id)
            && vote.leader_id.term < NUMBER_MAX
            && last.is_none_or(is_possible)
            && entries.iter().all(|Entry { log_id, .. }| {
                let before = last.replace(*log_id);
                is_possible(*log_id)
                    && before < last
                    && log_id.index == before.map_or(0, |before| before.index + 1)
            })
    }

    pub(super) fn standing(&self) -> Standing {
        let is_leased = lock(&self.contact).leader_heard_at.is_some_and(|at| at.elapsed() <= LEASE);
        let is_free = !is_leased && !self.has_leader();
        let image = self.store.image();
        Standing {
            vote: image.vote.unwrap_or_default(),
            last_log_id: image.last_log_id(),
            would_vote: image.has_joined && is_free,
        }
    }

    async fn vote(&self, request: VoteRequest<NodeId>) -> Option<Reply> {
        if !self.store.image().has_joined {
            return None;
        }
        let response = self.raft.vote(request).await.ok()?;
        if response.vote_granted {
            lock(&self.contact).voted_at = Some(Instant::now());
        }
        Some(Reply::Vote(response))
    }

    async fn append(&self, connection: u64, request: AppendEntriesRequest<Types>) -> Option<Reply> {
        self.may_follow(request.vote).then_some(())?;
        let reaches = request.entries.last().map(|entry| entry.log_id).or(request.prev_log_id);
        // A commit of the leader's own term covers everything that was ever committed.
        let commit = request.leader_commit.filter(|commit| commit.leader_id == request.vote.leader_id);
        // Both before and after, since a slow disk here is no silence of the leader's.
        let vote = request.vote;
        self.hear_leader(connection, vote);
        let response = self.raft.append_entries(request).await.ok()?;
        self.hear_leader(connection, vote);
        if response.is_success() && commit.is_some() && reaches >= commit && !self.store.image().has_joined {
            self.store.write(Record::Joined).await.ok()?;
            tracing::info!("{} has caught up, and votes from now on", self.identity);
        }
        Some(Reply::Append(response))
    }

    /// The pieces are put together here, since openraft stops for good at a snapshot that cannot be read.
    async fn install(&self, connection: u64, request: InstallSnapshotRequest<Types>) -> Option<Reply> {
        let InstallSnapshotRequest { vote, meta, offset, data, done } = request;
        (self.may_follow(vote) && offset < SNAPSHOT_BYTES_MAX).then_some(())?;
        self.hear_leader(connection, vote);
        let whole = {
            let (id, bytes) = &mut lock(&self.contact).arriving;
            if offset > 0 && (*id != meta.snapshot_id || offset > bytes.len() as u64) {
                let at = |offset| SnapshotSegmentId { id: meta.snapshot_id.clone(), offset };
                return Some(Reply::SnapshotMismatch(SnapshotMismatch { expect: at(0), got: at(offset) }));
            }
            id.clone_from(&meta.snapshot_id);
            bytes.truncate(offset as usize);
            bytes.extend(data);
            done.then(|| std::mem::take(bytes))
        };
        let Some(whole) = whole else {
            let vote = self.store.image().vote.unwrap_or_default();
            return Some(Reply::Snapshot(InstallSnapshotResponse { vote }));
        };
        let snapshot = serde_json::from_slice::<State>(&whole).ok()?.to_snapshot();
        (snapshot.meta == meta).then_some(())?;
        let response = self.raft.install_full_snapshot(vote, snapshot).await.ok()?;
        self.hear_leader(connection, vote);
        Some(Reply::Snapshot(InstallSnapshotResponse { vote: response.vote }))
    }

    /// A member that has forgotten its votes must not help a leader that it once helped to depose.
    fn may_follow(&self, leader: Vote<NodeId>) -> bool {
        let floor = lock(&self.contact).vote_floor;
        let is_above_floor = floor.is_some_and(|floor| leader.leader_id >= floor.leader_id);
        leader.committed && (is_above_floor || self.store.image().has_joined)
    }

    fn hear_leader(&self, connection: u64, leader: Vote<NodeId>) {
        if self.store.image().vote.is_none_or(|own| own.leader_id <= leader.leader_id) {
            let mut contact = lock(&self.contact);
            (contact.leader_heard_at, contact.leader_connection) = (Some(Instant::now()), Some(connection));
        }
    }
}
