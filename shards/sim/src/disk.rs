//! One process's way to the [`Media`]: slow, out of order and unreliable, within the contract of [`Disk`].
//! It also holds the store to its own side of that contract.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use rmq_store::disk::{Access, BLOCK_BYTES, Disk, DiskFile};

use crate::executor::World;
use crate::media::{Change, Inode, Media, NameChange, SECTOR_BYTES, Ticket};

/// A buffer holds this until the store fills it.
const UNFILLED: u8 = 0xA5;
/// The longest stall of one step of an operation, in latencies.
pub const STALL_LATENCIES_MAX: u32 = 20;

/// A breach of the contract, with which a test makes correct code act as a faulty one would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lie {
    /// A write that should be synced is answered before it is.
    SkipSync,
    /// A file that is given a name with this ending is removed instead.
    Lose(&'static str),
}

pub struct Device {
    pub world: Rc<World>,
    pub media: Rc<RefCell<Media>>,
    pub latency: Duration,
    /// No step of an operation that begins before this moment ends before it.
    pub stalled_until: Cell<Duration>,
    /// One operation in this many fails.
    pub failure_odds: Cell<Option<u64>>,
    /// One read in this many fails, and nothing else does.
    pub read_failure_odds: Cell<Option<u64>>,
    /// No file grows, whatever is removed.
    pub full: Cell<bool>,
    /// The bytes that the disk's other users leave for this folder.
    pub capacity: Cell<Option<usize>>,
    pub has_failed: Cell<bool>,
    pub has_refused_space: Cell<bool>,
    /// The process is ending, which is the one way to abandon a write.
    pub killed: Cell<bool>,
    pub lie: Cell<Option<Lie>>,
}

#[derive(Clone)]
pub struct SimDisk(Rc<Device>);

impl Deref for SimDisk {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.0
    }
}

impl SimDisk {
    pub fn new(world: Rc<World>, media: Rc<RefCell<Media>>) -> Self {
        let latency = Duration::from_micros(world.pick(&[50, 1000, 20_000]));
        Self::with_latency(world, media, latency)
    }

    /// Another disk of the same machine.
    pub fn beside(&self, media: Rc<RefCell<Media>>) -> Self {
        Self::with_latency(self.world.clone(), media, self.latency)
    }

    pub fn with_latency(world: Rc<World>, media: Rc<RefCell<Media>>, latency: Duration) -> Self {
        Self(Rc::new(Device {
            latency,
            world,
            media,
            stalled_until: Cell::default(),
            failure_odds: Cell::default(),
            read_failure_odds: Cell::default(),
            full: Cell::default(),
            capacity: Cell::default(),
            has_failed: Cell::default(),
            has_refused_space: Cell::default(),
            killed: Cell::default(),
            lie: Cell::default(),
        }))
    }

    /// Each file's name and length.
    pub async fn sizes(&self) -> io::Result<Vec<(String, u64)>> {
        let size = |(name, inode): (&String, &Inode)| (name.clone(), inode.borrow().visible.len() as u64);
        self.perform("measure", "", || Ok(self.media.borrow().visible.iter().map(size).collect())).await
    }

    pub fn end_faults(&self) {
        self.failure_odds.set(None);
        self.read_failure_odds.set(None);
        self.full.set(false);
        self.capacity.set(None);
    }

    pub async fn delay(&self) {
        let longest = self.latency * if self.world.one_in(16) { STALL_LATENCIES_MAX } else { 1 };
        let stall = self.stalled_until.get().saturating_sub(self.world.now());
        self.world
            .sleep(stall + Duration::from_nanos(self.world.number(1..=longest.as_nanos() as u64)))
            .await;
    }

    /// The effect comes some time after the call and some time before the answer, so a crash can fall on either side.
    async fn perform<T>(
        &self,
        what: &str,
        name: &str,
        effect: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        self.delay().await;
        let outcome = effect();
        self.world.trace(format_args!("  {what} {name}: {:?}", outcome.as_ref().map(drop)));
        self.delay().await;
        outcome
    }

    fn may_fail(&self, event: &'static str) -> io::Result<()> {
        self.fail_at(self.failure_odds.get(), event)
    }

    fn fail_at(&self, odds: Option<u64>, event: &'static str) -> io::Result<()> {
        if odds.is_some_and(|odds| self.world.one_in(odds)) {
            self.has_failed.set(true);
            self.world.count(event);
            return Err(io::Error::from_raw_os_error(libc::EIO));
        }
        Ok(())
    }

    fn refuse_space_if(&self, is_short: bool) -> io::Result<()> {
        if is_short {
            self.has_refused_space.set(true);
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        Ok(())
    }

    fn need_space(&self, bytes: usize) -> io::Result<()> {
        let exceeds = |capacity| self.media.borrow().used_bytes() + bytes > capacity;
        self.refuse_space_if(bytes > 0 && (self.full.get() || self.capacity.get().is_some_and(exceeds)))
    }

    fn need_space_for_name(&self) -> io::Result<()> {
        self.refuse_space_if(self.full.get() && self.world.one_in(4))
    }

    fn find(&self, name: &str) -> io::Result<Inode> {
        self.media.borrow().visible.get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }

    fn ticket(&self) -> Ticket {
        self.media.borrow_mut().next_ticket()
    }

    fn create(&self, name: &str) -> io::Result<Inode> {
        if let Ok(inode) = self.find(name) {
            inode.borrow_mut().change(self.ticket(), Change::Truncate(0));
            return Ok(inode);
        }
        self.need_space_for_name()?;
        let inode = Inode::default();
        self.media.borrow_mut().change(NameChange { unlink: None, link: Some((name.into(), inode.clone())) });
        Ok(inode)
    }
}

/// Another user of the disk. It takes either all the room that comes free, or about what is free at one moment.
pub async fn fill_and_free(disk: SimDisk, goes_on: Rc<Cell<bool>>) {
    let world = &disk.world;
    let (mut full, is_greedy) = (world.one_in(3), world.one_in(2));
    while goes_on.get() {
        if is_greedy {
            disk.full.set(full);
        } else {
            let capacity = disk.media.borrow().used_bytes() + world.skewed(256 << 10) as usize;
            disk.capacity.set(full.then_some(capacity));
        }
        world.sleep(disk.latency * world.number(1..if is_greedy || !full { 100 } else { 400 }) as u32).await;
        full = !full;
    }
}

impl Disk for SimDisk {
    type File = SimFile;

    fn path(&self, name: &str) -> PathBuf {
        name.into()
    }

    async fn list(&self) -> io::Result<Vec<String>> {
        self.perform("list", "", || {
            self.may_fail("failed reads")?;
            let mut names = self.media.borrow().names();
            fastrand::Rng::with_seed(self.world.number(..)).shuffle(&mut names);
            Ok(names)
        })
        .await
    }

    async fn open(&self, name: &str, access: Access) -> io::Result<SimFile> {
        self.perform("open", name, || {
            self.may_fail("failed reads")?;
            let inode = if access == Access::Create { self.create(name) } else { self.find(name) }?;
            self.media.borrow_mut().open.push(inode.clone());
            Ok(SimFile { disk: self.clone(), name: name.into(), inode, access })
        })
        .await
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.perform("rename", from, || {
            self.may_fail("failed name changes")?;
            self.need_space_for_name()?;
            let is_lost = matches!(self.lie.get(), Some(Lie::Lose(ending)) if to.ends_with(ending));
            let link = Some((to.into(), self.find(from)?)).filter(|_| !is_lost);
            self.media.borrow_mut().change(NameChange { unlink: Some(from.into()), link });
            Ok(())
        })
        .await
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        self.perform("remove", name, || {
            self.may_fail("failed name changes")?;
            self.find(name)?;
            self.media.borrow_mut().change(NameChange { unlink: Some(name.into()), link: None });
            Ok(())
        })
        .await
    }

    async fn sync_folder(&self) -> io::Result<()> {
        let ticket = self.ticket();
        self.perform("sync", "folder", || {
            self.may_fail("failed syncs")?;
            self.media.borrow_mut().sync_before(ticket);
            Ok(())
        })
        .await
    }

    async fn map(&self, name: &str, range: Range<u64>) -> io::Result<Bytes> {
        self.perform("map", name, || {
            self.may_fail("failed reads")?;
            let inode = self.find(name)?;
            let mut contents = inode.borrow_mut();
            contents.was_mapped = true;
            let bytes = contents.visible.get(range.start as usize..range.end as usize);
            bytes.map(Bytes::copy_from_slice).ok_or(ErrorKind::UnexpectedEof.into())
        })
        .await
    }

    async fn sleep(&self, duration: Duration) {
        self.world.sleep(duration).await;
    }

    async fn yield_now(&self) {
        self.delay().await;
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.delay().await;
        work()
    }
}

pub struct SimFile {
    disk: SimDisk,
    name: String,
    inode: Inode,
    access: Access,
}

impl SimFile {
    fn blocks(&self, offset: u64, length: usize) -> Range<usize> {
        assert!(offset.is_multiple_of(BLOCK_BYTES), "disk contract: offset {offset} in {}", self.name);
        assert!(
            (length as u64).is_multiple_of(BLOCK_BYTES),
            "disk contract: length {length} in {}",
            self.name
        );
        offset as usize..offset as usize + length
    }

    fn assert_writable(&self) {
        let access = self.access;
        assert!(!matches!(access, Access::Read | Access::Trim), "disk contract: a write under {access:?}");
    }

    fn length(&self) -> usize {
        self.inode.borrow().visible.len()
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            let open = &mut self.disk.media.borrow_mut().open;
            open.swap_remove(open.iter().position(|inode| Rc::ptr_eq(inode, &self.inode)).expect("a handle"));
        }
    }
}

/// A write, from its call to its answer.
struct Flight<'a> {
    file: &'a SimFile,
    ticket: Ticket,
    ended: bool,
}

impl<'a> Flight<'a> {
    fn begin(file: &'a SimFile, range: Range<usize>) -> Self {
        let ticket = file.disk.ticket();
        let writes = &mut file.inode.borrow_mut().writes_in_flight;
        for (_, other) in &*writes {
            let apart = other.end <= range.start || range.end <= other.start;
            assert!(apart, "disk contract: writes to {other:?} and {range:?} of {} overlap", file.name);
            file.disk.world.count("concurrent writes");
        }
        writes.push((ticket, range));
        Self { file, ticket, ended: false }
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.file.inode.borrow_mut().writes_in_flight.retain(|(ticket, _)| *ticket != self.ticket);
            // A store whose disk has failed ends, and its process with it.
            let ending = self.file.disk.killed.get() || self.file.disk.has_failed.get();
            assert!(self.ended || ending, "disk contract: a write to {} was dropped", self.file.name);
        }
    }
}

impl DiskFile for SimFile {
    type Data = Vec<u8>;

    async fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let range = self.blocks(offset, length);
        if self.access == Access::Read {
            self.disk.world.count("cold reads");
        }
        let read = || {
            self.disk.fail_at(
                self.disk.read_failure_odds.get().or(self.disk.failure_odds.get()),
                "failed reads",
            )?;
            let end = self.length();
            Ok(self.inode.borrow().visible[range.start.min(end)..range.end.min(end)].to_vec())
        };
        self.disk.perform("read", &self.name, read).await
    }

    async fn write(&self, offset: u64, length: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        self.assert_writable();
        let (disk, range) = (&self.disk, self.blocks(offset, length));
        let mut buffer = vec![UNFILLED; length];
        fill(&mut buffer);
        let filled = buffer.chunks(SECTOR_BYTES).all(|sector| !sector.ends_with(&[UNFILLED; 16]));
        assert!(filled, "disk contract: a buffer for {} was not filled", self.name);

        let mut flight = Flight::begin(self, range.clone());
        disk.world.trace(format_args!("  write {} {range:?} begins", self.name));
        // The sectors land in two waves. A kill or a failure between them leaves the write torn.
        let early_in_4 = disk.world.number(..=4);
        let (early, late): (Vec<_>, Vec<_>) =
            range.clone().step_by(SECTOR_BYTES).partition(|_| disk.world.number(..4) < early_in_4);
        let land = |offsets: Vec<usize>| {
            disk.need_space(range.end.saturating_sub(self.length()))?;
            for offset in offsets {
                let bytes = buffer[offset - range.start..][..SECTOR_BYTES].to_vec();
                self.inode.borrow_mut().change(flight.ticket, Change::Sector { offset, bytes });
            }
            Ok(())
        };
        disk.delay().await;
        let landed: io::Result<()> = land(early);
        let finish = || {
            landed?;
            disk.may_fail("failed writes")?;
            land(late)?;
            if self.access == Access::WriteSynced && disk.lie.get() != Some(Lie::SkipSync) {
                self.inode.borrow_mut().sync_write(flight.ticket, range.clone());
            }
            Ok(())
        };
        let outcome = disk.perform("write", &self.name, finish).await;
        flight.ended = true;
        outcome
    }

    async fn sync(&self) -> io::Result<()> {
        // Only what had finished by now is covered.
        let end = self.disk.ticket();
        let unfinished: Vec<_> = self.inode.borrow().writes_in_flight.iter().map(|write| write.0).collect();
        let sync = || {
            let mut contents = self.inode.borrow_mut();
            self.disk.may_fail("failed syncs").inspect_err(|_| {
                contents.lose_unsynced(&self.disk.world);
                self.disk.media.borrow_mut().may_have_lost_unsynced = true;
            })?;
            contents.sync(|ticket| ticket < end && !unfinished.contains(&ticket));
            Ok(())
        };
        self.disk.perform("sync", &self.name, sync).await
    }

    async fn allocate(&self, length: u64) -> io::Result<()> {
        self.assert_writable();
        let allocate = || {
            self.disk.may_fail("failed writes")?;
            self.disk.need_space((length as usize).saturating_sub(self.length()))?;
            self.inode.borrow_mut().change(self.disk.ticket(), Change::Allocate(length as usize));
            Ok(())
        };
        self.disk.perform("allocate", &self.name, allocate).await
    }

    async fn truncate(&self, length: u64) -> io::Result<()> {
        assert_ne!(self.access, Access::Read, "disk contract: {} is truncated", self.name);
        let truncate = || {
            let is_written = !self.inode.borrow().writes_in_flight.is_empty();
            assert!(!is_written, "disk contract: {} is truncated during a write", self.name);
            self.disk.may_fail("failed writes")?;
            self.inode.borrow_mut().change(self.disk.ticket(), Change::Truncate(length as usize));
            Ok(())
        };
        self.disk.perform("truncate", &self.name, truncate).await
    }
}
