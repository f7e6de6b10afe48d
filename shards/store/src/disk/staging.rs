//! Larger direct reads and writes, to and from a huge page.
//!
//! A device takes an operation as a list of pieces of physical memory. With ordinary pages that is one piece for every
//! 4 KiB, and a virtual disk may spend more on the pieces than on the bytes. glommio uses only buffers of its own,
//! so each page comes with a small io_uring.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::poll_fn;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::NonNull;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use glommio::io::PollableFd;
use io_uring::{IoUring, opcode, squeue, types};
use memmap2::{Advice, MmapMut};

use super::offload;

const PAGE_BYTES: usize = 2 << 20;
/// A page is lent in runs of units, and an operation is known by its first.
const UNIT_COUNT: usize = u32::BITS as usize;
const UNIT_BYTES: usize = PAGE_BYTES / UNIT_COUNT;
/// A smaller operation gains too little.
const OPERATION_BYTES_MIN: usize = 16 << 10;
/// A page is taken once it has been wanted for this much, so that an idle broker has none.
const BYTES_BEFORE_START: usize = 8 << 20;
const SUBMIT_RETRY: Duration = Duration::from_millis(1);

/// A core has a page for each, so that background work never takes the room of appends.
#[derive(Clone, Copy)]
pub(super) enum Work {
    Appends,
    Background,
}

#[derive(Default)]
struct Slot {
    bytes_wanted: Cell<usize>,
    page: OnceCell<Rc<Page>>,
}

thread_local! {
    static SLOTS: [Slot; 2] = Default::default();
}

/// What the pages of one core take.
pub const HUGE_PAGE_BYTES_PER_CORE: usize = 2 * PAGE_BYTES;

/// Room for one operation, or `None` if that must use ordinary memory.
pub(super) fn reserve(work: Work, length: usize) -> Option<Room> {
    if !(OPERATION_BYTES_MIN..=PAGE_BYTES).contains(&length) {
        return None;
    }
    let page = SLOTS.with(|slots| {
        let Slot { bytes_wanted, page } = &slots[work as usize];
        let before = bytes_wanted.replace(bytes_wanted.get().saturating_add(length));
        if before < BYTES_BEFORE_START && bytes_wanted.get() >= BYTES_BEFORE_START {
            rmq_clock::spawn_driver(run(work));
        }
        // Only the executor that started a page collects its completions.
        page.get().filter(|page| page.executor == glommio::executor().id()).cloned()
    })?;
    let units = find_run(page.free.get(), length.div_ceil(UNIT_BYTES))?;
    page.free.update(|free| free & !units);
    Some(Room { page, units, length })
}

/// The lowest `count` bits in a row that are set in `free`.
fn find_run(free: u32, count: usize) -> Option<u32> {
    let slack = UNIT_COUNT.checked_sub(count)?;
    (0..=slack).map(|shift| u32::MAX >> slack << shift).find(|&run| free & run == run)
}

async fn run(work: Work) {
    match offload(map_page).await.and_then(Page::new) {
        Ok(page) => {
            SLOTS.with(|slots| slots[work as usize].page.get_or_init(|| page.into()).clone()).reap().await
        }
        Err(error) => tracing::warn!(
            "large reads and writes will be slower, for want of memory or an io_uring: {error}"
        ),
    }
}

/// Takes the page's fault now, which in a virtual machine may last milliseconds. A kernel that has no huge page
/// to give uses ordinary ones.
fn map_page() -> io::Result<(MmapMut, usize)> {
    let mut map = MmapMut::map_anon(2 * PAGE_BYTES)?;
    let start = map.as_ptr().align_offset(PAGE_BYTES);
    let _ = map.advise_range(Advice::HugePage, start, PAGE_BYTES);
    map[start..][..PAGE_BYTES].fill(0);
    Ok((map, start))
}

#[derive(Default)]
enum Operation {
    #[default]
    None,
    Running(Waker),
    Ended(i32),
    /// It is running, but nobody waits for it. These units are free once it ends.
    Abandoned(u32),
}

struct Page {
    executor: usize,
    map: Option<MmapMut>,
    memory: NonNull<u8>,
    ring: RefCell<IoUring>,
    completions: PollableFd<RawFd>,
    free: Cell<u32>,
    operations: [Cell<Operation>; UNIT_COUNT],
}

impl Page {
    fn new((mut map, start): (MmapMut, usize)) -> io::Result<Self> {
        let ring = IoUring::new(UNIT_COUNT as u32)?;
        Ok(Self {
            executor: glommio::executor().id(),
            memory: NonNull::from_mut(&mut map[start..]).cast(),
            map: Some(map),
            completions: PollableFd::new(ring.as_raw_fd())?,
            ring: ring.into(),
            free: Cell::new(u32::MAX),
            operations: Default::default(),
        })
    }

    /// An entry cannot be taken back, and its file must not be closed before the kernel has it. So while the
    /// kernel is short of memory, the core waits.
    fn submit(&self) {
        let mut ring = self.ring.borrow_mut();
        while !ring.submission().is_empty() {
            match ring.submit() {
                Ok(_) => {}
                Err(error)
                    if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::ENOMEM | libc::EINTR)) =>
                {
                    std::thread::sleep(SUBMIT_RETRY);
                }
                Err(error) => panic!("io_uring refused a submission: {error}"),
            }
        }
    }

    async fn reap(&self) {
        loop {
            self.completions.readable().await.expect("a poll of an io_uring");
            for completion in self.ring.borrow_mut().completion() {
                let operation = &self.operations[completion.user_data() as usize];
                match operation.take() {
                    Operation::Running(waker) => {
                        operation.set(Operation::Ended(completion.result()));
                        waker.wake();
                    }
                    Operation::Abandoned(units) => self.free.update(|free| free | units),
                    Operation::None | Operation::Ended(_) => unreachable!("one completion for each entry"),
                }
            }
        }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // A device may still be using it, if its executor did not wait for that.
        if self.free.get() != u32::MAX {
            std::mem::forget(self.map.take());
        }
    }
}

/// Part of a page. After a read it holds the bytes.
pub struct Room {
    page: Rc<Page>,
    units: u32,
    length: usize,
}

impl Room {
    pub(super) fn filled(self, fill: impl FnOnce(&mut [u8])) -> Self {
        // SAFETY: the units lie inside the page, which stays mapped. They are ours alone, and no operation runs on them.
        fill(unsafe { std::slice::from_raw_parts_mut(self.start(), self.length) });
        self
    }

    /// Gives the number of bytes written.
    pub(super) async fn write(self, file: RawFd, offset: u64) -> io::Result<usize> {
        self.operate(
            opcode::Write::new(types::Fd(file), self.start(), self.length as u32).offset(offset).build(),
        )
        .await
    }

    pub(super) async fn read(mut self, file: RawFd, offset: u64) -> io::Result<Self> {
        let read = opcode::Read::new(types::Fd(file), self.start(), self.length as u32).offset(offset);
        self.length = self.operate(read.build()).await?;
        Ok(self)
    }

    /// `entry` uses only this room.
    async fn operate(&self, entry: squeue::Entry) -> io::Result<usize> {
        let entry = entry.user_data(self.first_unit() as u64);
        // SAFETY: the page stays mapped, and the units are neither touched nor freed while the operation runs.
        unsafe { self.page.ring.borrow_mut().submission().push(&entry) }.expect("an entry for each unit");
        self.page.submit();
        let operation = &self.page.operations[self.first_unit()];
        poll_fn(|context| match operation.take() {
            Operation::Ended(result) => {
                Poll::Ready(usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result)))
            }
            _ => {
                operation.set(Operation::Running(context.waker().clone()));
                Poll::Pending
            }
        })
        .await
    }

    fn first_unit(&self) -> usize {
        self.units.trailing_zeros() as usize
    }

    fn start(&self) -> *mut u8 {
        self.page.memory.as_ptr().wrapping_add(self.first_unit() * UNIT_BYTES)
    }
}

impl Deref for Room {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the units lie inside the page and are ours alone. An operation owns the room while it runs.
        unsafe { std::slice::from_raw_parts(self.start(), self.length) }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        let operation = &self.page.operations[self.first_unit()];
        match operation.take() {
            Operation::Running(_) => operation.set(Operation::Abandoned(self.units)),
            _ => self.page.free.update(|free| free | self.units),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::io::Write;

    use futures_lite::future::poll_once;
    use futures_util::future::join_all;

    use super::*;

    async fn await_room(length: usize) -> Room {
        loop {
            match reserve(Work::Appends, length) {
                Some(room) => return room,
                None => rmq_clock::sleep(SUBMIT_RETRY).await,
            }
        }
    }

    #[test]
    fn writes_that_fill_the_page_land_whole_and_read_back_to_the_files_end() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lengths = [OPERATION_BYTES_MIN, UNIT_BYTES, UNIT_BYTES + 4096, 28 * UNIT_BYTES];
        let mut expected = Vec::new();
        glommio::LocalExecutor::default().run(async {
            await_room(PAGE_BYTES).await;
            assert!(reserve(Work::Appends, PAGE_BYTES + 1).is_none());
            for round in 1..=3 {
                let writes = Vec::from_iter(lengths.into_iter().zip(10 * round..).map(|(length, byte)| {
                    let (offset, room) = (expected.len() as u64, reserve(Work::Appends, length).unwrap());
                    expected.resize(expected.len() + length, byte);
                    room.filled(|buffer| buffer.fill(byte)).write(file.as_raw_fd(), offset)
                }));
                assert!(reserve(Work::Appends, OPERATION_BYTES_MIN).is_none(), "the page is full");
                assert_eq!(Vec::from_iter(join_all(writes).await.into_iter().flatten()), lengths);
            }
            let start = expected.len() - 29 * UNIT_BYTES;
            let read = await_room(PAGE_BYTES).await.read(file.as_raw_fd(), start as u64).await.unwrap();
            assert!(*read == expected[start..]);
        });
        assert!(fs::read(file.path()).unwrap() == expected);
    }

    #[test]
    fn a_write_that_fails_gives_its_cause_and_its_room() {
        let read_only = File::open(tempfile::NamedTempFile::new().unwrap().path()).unwrap();
        glommio::LocalExecutor::default().run(async {
            let write = await_room(PAGE_BYTES).await.write(read_only.as_raw_fd(), 0);
            assert_eq!(write.await.unwrap_err().raw_os_error(), Some(libc::EBADF));
            assert!(reserve(Work::Appends, PAGE_BYTES).is_some());
        });
    }

    #[test]
    fn a_later_executor_of_the_thread_uses_ordinary_memory() {
        glommio::LocalExecutor::default().run(async { drop(await_room(PAGE_BYTES).await) });
        glommio::LocalExecutor::default()
            .run(async { assert!(reserve(Work::Appends, PAGE_BYTES).is_none()) });
    }

    #[test]
    fn a_read_that_is_dropped_keeps_its_room_until_it_ends() {
        let (reader, mut writer) = io::pipe().unwrap();
        glommio::LocalExecutor::default().run(async {
            assert!(poll_once(await_room(PAGE_BYTES).await.read(reader.as_raw_fd(), 0)).await.is_none());
            rmq_clock::sleep(5 * SUBMIT_RETRY).await;
            assert!(reserve(Work::Appends, OPERATION_BYTES_MIN).is_none());
            writer.write_all(b"late").unwrap();
            assert!(await_room(PAGE_BYTES).await.starts_with(b"late"));
        });
    }
}
