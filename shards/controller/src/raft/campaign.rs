//! When this member founds the group, joins it, and stands for election.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use openraft::Vote;
use openraft::raft::VoteRequest;
use tokio::time::{Instant, sleep, timeout};

use super::network::Peer;
use super::store::Record;
use super::{LEASE, Node, NodeId};
use crate::lock;
use crate::protocol::{PeerCall, Standing};

const POLL: Duration = Duration::from_millis(25);
/// Once no leader has been found for [`HASTE`].
const SLOW_POLL: Duration = Duration::from_millis(150);
const HASTE: Duration = Duration::from_secs(3);
const CANVASS_TIMEOUT: Duration = Duration::from_millis(700);
/// How long a better placed member, or one that has this member's vote, is given to win.
const HEAD_START: Duration = Duration::from_millis(800);
const ELECTION_WRITES_MAX: Duration = Duration::from_secs(3);
/// How long a new group waits for members that may know better.
const FOUNDING_WAIT: Duration = Duration::from_millis(1500);
/// How long a member with an empty folder waits for enough others to tell it the latest vote.
const FLOOR_WAIT: Duration = Duration::from_secs(5);

impl Node {
    /// Runs for as long as the member does.
    pub async fn take_part(&self) {
        self.join().await;
        let mut leader_seen_at = Instant::now();
        loop {
            let head_start = HEAD_START + self.election_writes();
            let has_just_voted = lock(&self.contact).voted_at.is_some_and(|at| at.elapsed() < head_start);
            let own = self.standing();
            // A leader that has lost its majority goes on calling it.
            let is_leader = self.metrics.borrow().state.is_leader();
            if !own.would_vote || has_just_voted || is_leader {
                leader_seen_at = Instant::now();
            } else if let Some(voters) = self.canvass(&own, leader_seen_at.elapsed() < head_start).await {
                self.campaign(&own, voters).await;
            }
            sleep(if leader_seen_at.elapsed() < HASTE { POLL } else { SLOW_POLL }).await;
        }
    }

    /// The time that the syncs of one election take, if the others' disks are as slow as this one.
    fn election_writes(&self) -> Duration {
        (3 * self.store.image().write_time).min(ELECTION_WRITES_MAX)
    }

    /// An empty folder is a new group's or a lost one's. Only the others can tell which.
    async fn join(&self) {
        let (started, mut majority_since, mut has_warned) = (Instant::now(), None, false);
        while !self.store.image().has_joined {
            let ask =
                |peer| async move { timeout(CANVASS_TIMEOUT, Peer::standing(peer)).await.ok().flatten() };
            let others: Vec<_> =
                join_all(self.peers.0.values().map(ask)).await.into_iter().flatten().collect();
            let has_history = |standing: &Standing| standing.last_log_id.is_some_and(|last| last.index > 0);
            if others.iter().any(has_history) || has_history(&self.standing()) {
                // Enough that one of them was in every majority that this member was ever in.
                let is_enough = others.len() > self.identity.members.len() - self.majority();
                if is_enough || started.elapsed() >= FLOOR_WAIT {
                    // A vote that was never won binds nobody, but cannot be told from one that was.
                    let floor = others.iter().map(|other| other.vote).max_by_key(|vote| vote.leader_id);
                    let mut contact = lock(&self.contact);
                    contact.vote_floor = contact.vote_floor.or(floor);
                }
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::info!(
                        "{} is new to a running group, and will not vote until it has caught up",
                        self.identity
                    );
                }
            } else if others.len() + 1 < self.majority() {
                majority_since = None;
            } else if others.len() == self.peers.0.len()
                || majority_since.get_or_insert_with(Instant::now).elapsed() >= FOUNDING_WAIT
            {
                // It fails only if an earlier start got this far, or if Raft has stopped, which is reported.
                let members: BTreeSet<_> = (0..self.identity.members.len() as NodeId).collect();
                let _ = self.raft.initialize(members).await;
                let _ = self.store.write(Record::Joined).await;
                // That began a campaign, which may yet be won.
                sleep(LEASE).await;
            }
            sleep(if started.elapsed() < HASTE { 2 * POLL } else { SLOW_POLL }).await;
        }
    }

    /// Peers that, with this member, make a majority that would elect it. Asking changes nothing, so a member
    /// that is cut off never raises its term, and disturbs nobody when it returns.
    async fn canvass(&self, own: &Standing, defers: bool) -> Option<Vec<&Peer>> {
        let ask = |peer| async move { (peer, Peer::standing(peer).await) };
        let mut answers: FuturesUnordered<_> = self.peers.0.values().map(ask).collect();
        let mut voters = Vec::new();
        // A frozen leader never answers, and must not hold up the next round.
        let mut deadline = Instant::now() + CANVASS_TIMEOUT;
        let mut answered = 1;
        while voters.len() + 1 < self.majority() {
            let (peer, standing) = tokio::time::timeout_at(deadline, answers.next()).await.ok()??;
            let Some(standing) = standing else { continue };
            answered += 1;
            if answered >= self.majority() {
                deadline = deadline.min(Instant::now() + 4 * POLL);
            }
            if standing.would_vote && defers && (standing.last_log_id, peer.id) > (own.last_log_id, self.id) {
                return None;
            }
            if standing.would_vote && standing.last_log_id <= own.last_log_id {
                voters.push(peer);
            }
        }
        Some(voters)
    }

    async fn campaign(&self, own: &Standing, voters: Vec<&Peer>) {
        // openraft waits no longer than a lease for a vote, and a busy disk takes longer to sync one. So the voters
        // get the very same request ahead of time.
        let vote = Vote::new(own.vote.leader_id.term + 1, self.id);
        let ask = |peer| Peer::call(peer, PeerCall::Vote(VoteRequest::new(vote, own.last_log_id)));
        join_all(voters.into_iter().map(ask)).await;
        let now = self.standing();
        if now.would_vote && now.vote == own.vote && self.raft.trigger().elect().await.is_ok() {
            lock(&self.contact).voted_at = Some(Instant::now());
            // This returns once the vote is synced and the requests are out.
            let _ = self.raft.with_raft_state(|_| ()).await;
            let mut metrics = self.changes();
            let decided =
                metrics.wait_for(|it| it.vote.leader_id.term > own.vote.leader_id.term && it.vote.committed);
            let _ = timeout(HEAD_START / 2 + POLL * fastrand::u32(..8), decided).await;
        }
    }
}
