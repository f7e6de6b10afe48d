//! All that a Raft member must remember. It is read from memory, and changed by records that are synced first.

mod journal;
mod log;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use openraft::{Entry, LogId, Vote};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use self::journal::Journal;
use super::machine::State;
use super::{NodeId, Types};
use crate::protocol::Identity;
use crate::{StartError, lock};

#[derive(Serialize, Deserialize)]
pub enum Record {
    Identity(Identity),
    /// The member has helped to found the group or has caught up with it, so it may vote.
    Joined,
    Lineage(u64),
    Vote(Vote<NodeId>),
    Entries(Vec<Entry<Types>>),
    /// Removes the entries from this index on.
    Truncate(u64),
    /// Removes the entries up to this one.
    Purge(LogId<NodeId>),
    Snapshot(Arc<State>),
}

impl Record {
    /// openraft counts on from these numbers without a check.
    fn is_in_range(&self) -> bool {
        const END: u64 = 1 << 63;
        let fits = |id: &LogId<NodeId>| id.index.max(id.leader_id.term) < END;
        match self {
            Self::Identity(_) | Self::Joined | Self::Lineage(_) | Self::Truncate(_) => true,
            Self::Vote(vote) => vote.leader_id.term < END,
            Self::Entries(entries) => entries.iter().all(|entry| fits(&entry.log_id)),
            Self::Purge(log_id) => fits(log_id),
            Self::Snapshot(state) => state.applied.iter().all(fits),
        }
    }
}

#[derive(Default)]
pub struct Image {
    /// How long the last write took.
    pub write_time: Duration,
    identity: Option<Identity>,
    pub has_joined: bool,
    pub lineage: Option<u64>,
    pub vote: Option<Vote<NodeId>>,
    pub snapshot: Option<Arc<State>>,
    purged: Option<LogId<NodeId>>,
    entries: BTreeMap<u64, Entry<Types>>,
}

impl Image {
    pub fn last_log_id(&self) -> Option<LogId<NodeId>> {
        self.entries.last_key_value().map(|(_, entry)| entry.log_id).or(self.purged)
    }

    fn snapshot_reaches(&self, log_id: Option<LogId<NodeId>>) -> bool {
        self.snapshot.as_ref().is_some_and(|snapshot| snapshot.applied >= log_id)
    }

    /// What a crash leaves between a snapshot's arrival and the purge. openraft closes that hole at its start, but
    /// finds it by log ids, and so misses it behind an abandoned entry of a later term.
    fn snapshot_past_the_log(&self) -> Option<LogId<NodeId>> {
        self.snapshot
            .as_ref()?
            .applied
            .filter(|applied| self.last_log_id().is_none_or(|last| last.index < applied.index))
    }

    /// Whether some entry is in neither the snapshot nor the log, which no crash can bring about.
    fn has_hole(&self) -> bool {
        let next = self.snapshot.as_ref().and_then(|it| it.applied).map_or(0, |applied| applied.index + 1);
        self.purged.is_some_and(|purged| purged.index >= next || !self.snapshot_reaches(Some(purged)))
            || self.entries.range(next..).zip(next..).any(|((&index, _), expected)| index != expected)
    }

    /// Nor can a crash bring this about, since a leader's vote is synced before its entries.
    fn has_entry_past_its_leader(&self) -> bool {
        let applied = self.snapshot.as_ref().and_then(|it| it.applied);
        let mut ids = self.entries.values().map(|entry| entry.log_id).chain(self.purged).chain(applied);
        self.vote.is_some_and(|vote| vote.committed && ids.any(|id| id.leader_id > vote.leader_id))
    }

    fn apply(&mut self, record: Record) {
        match record {
            Record::Identity(identity) => self.identity = Some(identity),
            Record::Joined => self.has_joined = true,
            Record::Lineage(lineage) => self.lineage = Some(lineage),
            Record::Vote(vote) => self.vote = Some(vote),
            Record::Entries(entries) => {
                self.entries.extend(entries.into_iter().map(|it| (it.log_id.index, it)))
            }
            Record::Truncate(index) => self.entries.retain(|at, _| *at < index),
            Record::Purge(log_id) => {
                self.entries.retain(|at, _| *at > log_id.index);
                self.purged = Some(log_id);
            }
            // One that was being built while a later one was installed.
            Record::Snapshot(snapshot) if self.snapshot_reaches(snapshot.applied) => {}
            Record::Snapshot(snapshot) => self.snapshot = Some(snapshot),
        }
    }

    /// The fewest records that give this image.
    fn records(&self) -> Vec<Record> {
        let records = [
            self.identity.clone().map(Record::Identity),
            self.has_joined.then_some(Record::Joined),
            self.lineage.map(Record::Lineage),
            self.vote.map(Record::Vote),
            self.snapshot.clone().map(Record::Snapshot),
            self.purged.map(Record::Purge),
            Some(Record::Entries(self.entries.values().cloned().collect())),
        ];
        records.into_iter().flatten().collect()
    }
}

#[derive(Clone)]
pub struct Store {
    image: Arc<Mutex<Image>>,
    /// Locked only off the runtime's thread. `None` once closed, or after a failed write, which is never retried.
    journal: Arc<Mutex<Option<Journal>>>,
}

impl Store {
    pub async fn open(folder: PathBuf, identity: Identity) -> Result<Self, StartError> {
        let open = move || {
            let mut image = Image::default();
            let first = rmq_wire::body::encode(&Record::Identity(identity.clone()));
            let replay = |bytes: &[u8]| {
                let record = serde_json::from_slice(bytes).ok().filter(Record::is_in_range);
                record.map(|record| image.apply(record)).is_some()
            };
            let journal = Journal::open(&folder, &first, replay)?;
            if let Some(found) = image.identity.as_ref().filter(|found| **found != identity) {
                let (found, configured) = (found.to_string(), identity.to_string());
                return Err(StartError::OtherMember { path: journal.path().into(), found, configured });
            }
            if image.has_hole() || image.has_entry_past_its_leader() {
                return Err(StartError::Damaged { path: journal.path().into(), position: 0 });
            }
            let (path, unpurged) = (journal.path().to_owned(), image.snapshot_past_the_log());
            let store =
                Self { image: Arc::new(Mutex::new(image)), journal: Arc::new(Mutex::new(Some(journal))) };
            if let Some(log_id) = unpurged {
                store.write_here(Record::Purge(log_id)).map_err(|source| StartError::Io { path, source })?;
            }
            Ok(store)
        };
        spawn_blocking(open).await.map_err(|error| StartError::Raft(error.to_string()))?
    }

    pub fn image(&self) -> MutexGuard<'_, Image> {
        lock(&self.image)
    }

    /// Returns once the record is synced.
    pub async fn write(&self, record: Record) -> io::Result<()> {
        let store = self.clone();
        spawn_blocking(move || store.write_here(record)).await?
    }

    /// Frees the folder.
    pub async fn close(&self) {
        let journal = self.journal.clone();
        let _ = spawn_blocking(move || drop(lock(&journal).take())).await;
    }

    fn write_here(&self, record: Record) -> io::Result<()> {
        let mut slot = lock(&self.journal);
        let mut journal = slot.take().ok_or_else(|| io::Error::other("the Raft log is closed"))?;
        let began = Instant::now();
        let written = if let Record::Purge(_) = record {
            self.image().apply(record);
            let records = self.image().records();
            journal.replace(&Vec::from_iter(records.iter().map(rmq_wire::body::encode)))
        } else {
            journal.append(&rmq_wire::body::encode(&record)).map(|()| self.image().apply(record))
        };
        written.map_err(|error| {
            io::Error::new(error.kind(), format!("{}: {error}", journal.path().display()))
        })?;
        self.image().write_time = began.elapsed();
        *slot = Some(journal);
        Ok(())
    }
}

#[tokio::test]
async fn a_crash_between_a_snapshot_and_its_purge_leaves_no_hole() {
    use openraft::{CommittedLeaderId, EntryPayload};

    let (folder, id) =
        (tempfile::tempdir().unwrap(), |term, index| LogId::new(CommittedLeaderId::new(term, 0), index));
    let identity = Identity { group: "group".into(), members: vec!["n0".into()], name: "n0".into() };
    let open = async || Store::open(folder.path().into(), identity.clone()).await.unwrap();
    let (store, mut snapshot) = (open().await, State::default());
    snapshot.applied = Some(id(4, 10));
    store
        .write(Record::Entries(vec![Entry { log_id: id(5, 0), payload: EntryPayload::Blank }]))
        .await
        .unwrap();
    store.write(Record::Snapshot(snapshot.into())).await.unwrap();
    store.close().await;

    let store = open().await;
    let image = store.image();
    assert_eq!((image.last_log_id(), image.entries.len()), (Some(id(4, 10)), 0));
}
