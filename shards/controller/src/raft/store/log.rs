//! The store, as openraft's log.

use std::fmt::Debug;
use std::ops::RangeBounds;
use std::time::Duration;

use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{Entry, LogId, LogState, RaftLogReader, StorageError, StorageIOError, Vote};
use tokio::time::{sleep, timeout};

use super::{Record, Store};
use crate::raft::{NodeId, Types};

type Stored<T> = Result<T, StorageError<NodeId>>;

const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(60);

impl Store {
    async fn log(&self, record: Record) -> Stored<()> {
        Ok(self.write(record).await.map_err(|error| StorageIOError::write_logs(&error))?)
    }
}

impl RaftLogReader<Types> for Store {
    async fn try_get_log_entries<R>(&mut self, range: R) -> Stored<Vec<Entry<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let image = self.image();
        let from_start = image.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from_start
            .take_while(|(index, _)| range.contains(*index))
            .map(|(_, entry)| entry.clone())
            .collect())
    }
}

impl RaftLogStorage<Types> for Store {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Stored<LogState<Types>> {
        let image = self.image();
        Ok(LogState { last_purged_log_id: image.purged, last_log_id: image.last_log_id() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    /// Only the promise is kept, and not whether the candidate won. That spares each election a sync, and a
    /// leader that restarts must be elected again.
    async fn save_vote(&mut self, vote: &Vote<NodeId>) -> Stored<()> {
        let promise = Vote { committed: false, ..*vote };
        if self.image().vote == Some(promise) { Ok(()) } else { self.log(Record::Vote(promise)).await }
    }

    async fn read_vote(&mut self) -> Stored<Option<Vote<NodeId>>> {
        Ok(self.image().vote)
    }

    async fn append<I>(&mut self, entries: I, callback: LogFlushed<Types>) -> Stored<()>
    where
        I: IntoIterator<Item = Entry<Types>> + Send,
        I::IntoIter: Send,
    {
        self.log(Record::Entries(entries.into_iter().collect())).await?;
        callback.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, log_id: LogId<NodeId>) -> Stored<()> {
        self.log(Record::Truncate(log_id.index)).await
    }

    async fn purge(&mut self, log_id: LogId<NodeId>) -> Stored<()> {
        // openraft purges while another task still installs the snapshot. A crash between them would leave a hole.
        let covered = async {
            while !self.image().snapshot_reaches(Some(log_id)) {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(SNAPSHOT_TIMEOUT, covered).await.map_err(|error| StorageIOError::write_logs(&error))?;
        self.log(Record::Purge(log_id)).await
    }
}
