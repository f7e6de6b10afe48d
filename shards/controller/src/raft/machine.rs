//! The groups, as openraft's state machine.

use std::io::Cursor;
use std::sync::Arc;

use openraft::storage::RaftStateMachine;
use openraft::{
    EmptyNode, Entry, EntryPayload, LogId, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StorageError,
    StorageIOError, StoredMembership,
};
use rmq_engine::election::{Command, Groups, Outcome};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::store::{Record, Store};
use super::{NodeId, Types};

type Stored<T> = Result<T, StorageError<NodeId>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// A random number that tells this Raft group from any other of the same name. The first one holds.
    Lineage(u64),
    Command(Box<Command>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct State {
    pub applied: Option<LogId<NodeId>>,
    membership: StoredMembership<NodeId, EmptyNode>,
    pub lineage: Option<u64>,
    pub groups: Groups,
}

impl State {
    fn apply(&mut self, entry: Entry<Types>) -> Outcome {
        self.applied = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Normal(Change::Command(command)) => return self.groups.apply(&command),
            EntryPayload::Normal(Change::Lineage(lineage)) => self.lineage = self.lineage.or(Some(lineage)),
            EntryPayload::Membership(members) => {
                self.membership = StoredMembership::new(self.applied, members)
            }
            EntryPayload::Blank => {}
        }
        Outcome::Done
    }

    pub(super) fn to_snapshot(&self) -> Snapshot<Types> {
        let meta = SnapshotMeta {
            last_log_id: self.applied,
            last_membership: self.membership.clone(),
            snapshot_id: self.applied.map(|log_id| log_id.to_string()).unwrap_or_default(),
        };
        Snapshot { meta, snapshot: Box::new(Cursor::new(rmq_wire::body::encode(self))) }
    }
}

#[derive(Clone)]
pub struct Machine {
    store: Store,
    pub state: watch::Sender<State>,
}

impl Machine {
    pub fn new(store: Store) -> Self {
        let state = store.image().snapshot.as_deref().cloned().unwrap_or_default();
        Self { store, state: watch::Sender::new(state) }
    }

    async fn save(&self, record: Record) -> Stored<()> {
        Ok(self.store.write(record).await.map_err(|error| StorageIOError::write_state_machine(&error))?)
    }

    /// A member must know its lineage before it has heard from any leader.
    async fn save_lineage(&self) -> Stored<()> {
        let lineage = self.state.borrow().lineage;
        match lineage.filter(|_| self.store.image().lineage.is_none()) {
            Some(lineage) => self.save(Record::Lineage(lineage)).await,
            None => Ok(()),
        }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    async fn build_snapshot(&mut self) -> Stored<Snapshot<Types>> {
        let state = Arc::new(self.state.borrow().clone());
        self.save(Record::Snapshot(state.clone())).await?;
        Ok(state.to_snapshot())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotBuilder = Self;

    async fn applied_state(
        &mut self,
    ) -> Stored<(Option<LogId<NodeId>>, StoredMembership<NodeId, EmptyNode>)> {
        let state = self.state.borrow();
        Ok((state.applied, state.membership.clone()))
    }

    async fn apply<I>(&mut self, entries: I) -> Stored<Vec<Outcome>>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
        I::IntoIter: Send,
    {
        let mut outcomes = Vec::new();
        self.state.send_modify(|state| outcomes.extend(entries.into_iter().map(|entry| state.apply(entry))));
        self.save_lineage().await?;
        Ok(outcomes)
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Stored<Box<Cursor<Vec<u8>>>> {
        Ok(Box::default())
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMeta<NodeId, EmptyNode>,
        snapshot: Box<Cursor<Vec<u8>>>,
    ) -> Stored<()> {
        let state: State = serde_json::from_slice(snapshot.get_ref())
            .map_err(|error| StorageIOError::read_snapshot(Some(meta.signature()), &error))?;
        self.save(Record::Snapshot(Arc::new(state.clone()))).await?;
        self.state.send_replace(state);
        self.save_lineage().await
    }

    async fn get_current_snapshot(&mut self) -> Stored<Option<Snapshot<Types>>> {
        let snapshot = self.store.image().snapshot.clone();
        Ok(snapshot.map(|state| state.to_snapshot()))
    }
}
