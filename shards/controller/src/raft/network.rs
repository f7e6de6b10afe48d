//! Calls to the other members.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use openraft::error::{InstallSnapshotError, RPCError, RaftError, RemoteError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse,
    VoteRequest, VoteResponse,
};
use openraft::{EmptyNode, RaftNetwork, RaftNetworkFactory, Vote};
use rmq_guard::Perimeter;
use tokio::sync::Mutex;

use super::store::Store;
use super::{NodeId, Types};
use crate::caller::Caller;
use crate::protocol::{Identity, PeerCall, Reply, Request, Standing};

const PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(100);

type Called<T, E = openraft::error::Infallible> =
    Result<T, RPCError<NodeId, EmptyNode, RaftError<NodeId, E>>>;

/// Every member but this one.
#[derive(Clone)]
pub struct Peers(pub BTreeMap<NodeId, Peer>);

/// Its clones share one connection, whose closing tells the peer that this process has ended.
#[derive(Clone)]
pub struct Peer {
    pub id: NodeId,
    caller: Arc<Mutex<Caller>>,
    store: Store,
}

impl Peer {
    pub fn new(id: NodeId, identity: Identity, address: String, perimeter: &Perimeter, store: Store) -> Self {
        let caller = Caller::new(address, Some(identity), perimeter.clone(), PATIENCE);
        Self { id, caller: Arc::new(Mutex::new(caller)), store }
    }

    pub async fn call(&self, call: PeerCall) -> Option<Reply> {
        let request = Request::Peer { lineage: self.store.image().lineage, call };
        self.caller.lock().await.call(&request).await.ok()
    }

    pub async fn standing(&self) -> Option<Standing> {
        match self.call(PeerCall::Standing).await? {
            Reply::Standing(standing) => Some(standing),
            _ => None,
        }
    }
}

/// The caller has logged the cause.
#[expect(clippy::result_large_err, reason = "the type is openraft's")]
fn unreachable<T, E: std::error::Error>() -> Called<T, E> {
    Err(RPCError::Unreachable(Unreachable::new(&io::Error::from(io::ErrorKind::NotConnected))))
}

/// A peer may hold a later vote for this member than the member knows of: one that it asked for ahead of a campaign,
/// or before its folder was lost. openraft would adopt it and stay a leader that can commit nothing. The same term
/// under no member's name makes it step down.
fn disown(seen: Vote<NodeId>, sent: Vote<NodeId>) -> Vote<NodeId> {
    let is_own = seen.leader_id.node_id == sent.leader_id.node_id;
    if is_own && seen.leader_id > sent.leader_id { Vote::new(seen.leader_id.term, NodeId::MAX) } else { seen }
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Channel;

    async fn new_client(&mut self, target: NodeId, _: &EmptyNode) -> Channel {
        Channel(self.0.get(&target).cloned())
    }
}

/// Leads nowhere if the log names a member that the settings do not.
pub struct Channel(Option<Peer>);

impl Channel {
    async fn call(&self, call: PeerCall) -> Option<(NodeId, Reply)> {
        let peer = self.0.as_ref()?;
        Some((peer.id, peer.call(call).await?))
    }
}

impl RaftNetwork<Types> for Channel {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Called<AppendEntriesResponse<NodeId>> {
        let sent = request.vote;
        match self.call(PeerCall::Append(request)).await {
            Some((_, Reply::Append(AppendEntriesResponse::HigherVote(vote)))) => {
                Ok(AppendEntriesResponse::HigherVote(disown(vote, sent)))
            }
            Some((_, Reply::Append(response))) => Ok(response),
            _ => unreachable(),
        }
    }

    async fn install_snapshot(
        &mut self,
        request: InstallSnapshotRequest<Types>,
        _: RPCOption,
    ) -> Called<InstallSnapshotResponse<NodeId>, InstallSnapshotError> {
        let sent = request.vote;
        match self.call(PeerCall::Snapshot(request)).await {
            Some((_, Reply::Snapshot(response))) => {
                Ok(InstallSnapshotResponse { vote: disown(response.vote, sent) })
            }
            Some((id, Reply::SnapshotMismatch(mismatch))) => {
                Err(RemoteError::new(id, RaftError::APIError(mismatch.into())).into())
            }
            _ => unreachable(),
        }
    }

    async fn vote(&mut self, request: VoteRequest<NodeId>, _: RPCOption) -> Called<VoteResponse<NodeId>> {
        let sent = request.vote;
        match self.call(PeerCall::Vote(request)).await {
            Some((_, Reply::Vote(response))) => {
                Ok(VoteResponse { vote: disown(response.vote, sent), ..response })
            }
            _ => unreachable(),
        }
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(RETRY))
    }
}
