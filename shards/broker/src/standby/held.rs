//! One shard's ledger, and the file in its folder that keeps the ledger across a restart.

use std::cell::{Cell, Ref, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use rmq_engine::shard_state::{GroupQueue, ShardRecord, ShardState};
use rmq_engine::standby::{Basis, Ended, Ledger, Parcel};
use rmq_runtime::Throttle;
use rmq_store::Disk;
use rmq_store::disk::{Access, BLOCK_BYTES, DiskFile};

use crate::shard::Shard;
use crate::{BrokerError, host};

const FILE: &str = "standby";
const NEW_FILE: &str = "standby.tmp";
const SLICE_BYTES: usize = 256 << 10;
/// More than a ledger at its limits takes.
const FILE_BYTES_MAX: usize = 256 << 20;
/// The file is written whole, so changes gather for this long between writes.
const SAVE_SPACING: Duration = Duration::from_millis(10);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct ShardStandby {
    pub(super) ledger: RefCell<Ledger>,
    /// Waits whose messages are on their way to another broker.
    pub(super) escaping: RefCell<BTreeSet<Ended>>,
    pub(super) faults: Throttle,
    /// What the file has, of the ledger's versions.
    saved_version: Cell<u64>,
    has_file: Cell<bool>,
    /// What the file rested on at the start. After a crash the log may know of an earlier commit point only.
    restored_end: Cell<u64>,
    save_wanted: Event,
    saved: Event,
}

impl Shard {
    /// The state that has the group's offset and leases in this queue.
    #[inline]
    pub(crate) fn progress_in(&self, key: GroupQueue) -> Ref<'_, ShardState> {
        if self.is_follower()
            && let Ok(held) = Ref::filter_map(self.standby.ledger.borrow(), |ledger| ledger.state_of(key))
        {
            return held;
        }
        Ref::map(self.store.machine(), |machine| &machine.0)
    }

    pub(crate) fn check_acting(&self) -> Result<(), BrokerError> {
        if self.shared.is_acting_master() { Ok(()) } else { Err(BrokerError::NotMaster) }
    }

    /// What a follower does in place of logging a record.
    #[cold]
    pub(crate) fn hold(&self, record: &ShardRecord) -> Result<(), BrokerError> {
        let key = match *record {
            ShardRecord::Offset { key, .. } => key,
            ShardRecord::Pop { key, .. } => self.check_acting().map(|()| key)?,
            _ => return Err(BrokerError::NotMaster),
        };
        Ok(self.change_ledger(|ledger, logged| ledger.progress(logged, key, record))?)
    }

    pub(crate) fn hold_lock(&self, key: GroupQueue, client: &str) -> Result<bool, BrokerError> {
        self.check_acting()?;
        Ok(self.change_ledger(|ledger, logged| ledger.lock(logged, key, client, host::now()))?)
    }

    pub(crate) fn hold_unlock(&self, key: GroupQueue, client: &str) -> Result<(), BrokerError> {
        self.check_acting()?;
        Ok(self.change_ledger(|ledger, logged| ledger.unlock(logged, key, client, host::now()))?)
    }

    pub(super) fn change_ledger<T>(&self, change: impl FnOnce(&mut Ledger, &ShardState) -> T) -> T {
        self.standby.save_wanted.notify(1);
        change(&mut self.standby.ledger.borrow_mut(), &self.store.machine().0)
    }

    /// Ends when the ledger, as it is now, would outlast a restart.
    pub(crate) async fn ledger_saved(&self) {
        let version = self.standby.ledger.borrow().version();
        while self.keeps_file() && self.standby.saved_version.get() < version {
            self.standby.saved.listen().await;
        }
    }

    /// In an elected group a ledger has only offsets that nobody was promised.
    fn keeps_file(&self) -> bool {
        !self.shared.settings.standby.is_elected
    }

    fn basis(&self) -> Basis {
        let end = self.store.commit_point().max(self.standby.restored_end.get());
        Basis { shard: self.log.0, epoch_id: self.store.author_before(end).unwrap_or(0), end }
    }

    /// An epoch has one writer, so two logs that are in the same one at a position agree up to there.
    pub(super) fn rests_on(&self, basis: Basis) -> bool {
        basis.shard == self.log.0 && self.store.author_before(basis.end).unwrap_or(0) == basis.epoch_id
    }

    pub(super) fn parcels(&self) -> (u64, Vec<Vec<u8>>) {
        let ledger = self.standby.ledger.borrow();
        (ledger.version(), Parcel::pack(self.basis(), ledger.items(host::now())))
    }

    /// Call once on a follower, when the log is open.
    pub(crate) async fn open_ledger(self: &Rc<Self>) {
        if !self.keeps_file() {
            return;
        }
        match self.load_ledger().await {
            Err(error) if error.kind() != io::ErrorKind::NotFound => tracing::error!(
                "{}: {error}; what consumers did here without the master is lost, and they may get those messages again",
                self.disk.path(FILE).display()
            ),
            _ => {}
        }
        host::spawn(self.clone().keep_saving());
    }

    async fn load_ledger(&self) -> io::Result<()> {
        let (file, mut bytes) = (self.disk.open(FILE, Access::Read).await?, Vec::new());
        self.standby.has_file.set(true);
        while bytes.len() < FILE_BYTES_MAX {
            let slice = file.read(bytes.len() as u64, SLICE_BYTES).await?;
            bytes.extend_from_slice(&slice);
            if slice.len() < SLICE_BYTES {
                break;
            }
        }
        let mut rest = &bytes[..];
        // Zeros fill the last block.
        while rest.iter().any(|&byte| byte != 0) {
            let Parcel { basis, items } = Parcel::unpack(&mut rest).map_err(io::Error::other)?;
            if !self.rests_on(basis) {
                return Err(io::Error::other("it is about messages that the log no longer has"));
            }
            self.standby.restored_end.set(basis.end);
            let ledger = &mut *self.standby.ledger.borrow_mut();
            items
                .into_iter()
                .try_for_each(|item| ledger.restore(item, host::now()))
                .map_err(io::Error::other)?;
        }
        Ok(())
    }

    async fn keep_saving(self: Rc<Self>) {
        let standby = &self.standby;
        loop {
            while standby.saved_version.get() == standby.ledger.borrow().version() {
                standby.save_wanted.listen().await;
            }
            let (version, parcels) = self.parcels();
            match self.save(parcels.concat()).await {
                Ok(()) => {
                    standby.saved_version.set(version);
                    standby.saved.notify(usize::MAX);
                    host::sleep(SAVE_SPACING).await;
                }
                // Nothing is answered meanwhile, and the next try writes a new file from its start.
                Err(error) => {
                    if standby.faults.allows() {
                        tracing::error!("cannot write {}: {error}", self.disk.path(FILE).display());
                    }
                    host::sleep(RETRY).await;
                }
            }
        }
    }

    async fn save(&self, mut bytes: Vec<u8>) -> io::Result<()> {
        if bytes.is_empty() {
            if !self.standby.has_file.get() {
                return Ok(());
            }
            self.disk.remove(FILE).await?;
        } else {
            bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES as usize), 0);
            let file = self.disk.open(NEW_FILE, Access::Create).await?;
            for (index, slice) in bytes.chunks(SLICE_BYTES).enumerate() {
                let fill = |buffer: &mut [u8]| buffer.copy_from_slice(slice);
                file.write((index * SLICE_BYTES) as u64, slice.len(), fill).await?;
            }
            file.sync().await?;
            self.disk.rename(NEW_FILE, FILE).await?;
        }
        self.standby.has_file.set(!bytes.is_empty());
        self.disk.sync_folder().await
    }
}
