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
            let replay =
                |bytes: &[u8]| serde_json::from_slice(bytes).map(|record| image.apply(record)).is_ok();
            let journal = Journal::open(&folder, &first, replay)?;
            if let Some(found) = image.identity.as_ref().filter(|found| **found != identity) {
                let (found, configured) = (found.to_string(), identity.to_string());
                return Err(StartError::OtherMember { path: journal.path().into(), found, configured });
            }
            Ok(Self { image: Arc::new(Mutex::new(image)), journal: Arc::new(Mutex::new(Some(journal))) })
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
