//! Larger direct reads and writes, to and from a huge page.
//!
//! A device takes an operation as a list of pieces of physical memory. With ordinary pages that is one piece for every
//! 4 KiB, and a virtual disk may spend more on the pieces than on the bytes.

use std::cell::{Cell, OnceCell};
use std::io;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

use memmap2::{Advice, MmapMut, MmapRaw};

const PAGE_BYTES: usize = 2 << 20;
/// A page is lent in runs of units.
const UNIT_COUNT: usize = u32::BITS as usize;
const UNIT_BYTES: usize = PAGE_BYTES / UNIT_COUNT;
/// A smaller operation gains too little.
const OPERATION_BYTES_MIN: usize = 16 << 10;
/// A page is taken once it has been wanted for this much, so that an idle broker has none.
const BYTES_BEFORE_START: usize = 8 << 20;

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
            rmq_runtime::spawn(start(work));
        }
        page.get().cloned()
    })?;
    let units = find_run(page.free.get(), length.div_ceil(UNIT_BYTES))?;
    page.free.update(|free| free & !units);
    Some(Room { page, units })
}

/// The lowest `count` bits in a row that are set in `free`.
fn find_run(free: u32, count: usize) -> Option<u32> {
    let slack = UNIT_COUNT.checked_sub(count)?;
    (0..=slack).map(|shift| u32::MAX >> slack << shift).find(|&run| free & run == run)
}

async fn start(work: Work) {
    match rmq_runtime::offload(map_page).await {
        Ok(page) => SLOTS.with(|slots| _ = slots[work as usize].page.set(page.into())),
        Err(error) => tracing::warn!("large reads and writes will be slower, for want of memory: {error}"),
    }
}

/// Takes the page's fault now, which in a virtual machine may last milliseconds. A kernel that has no huge page
/// to give uses ordinary ones.
fn map_page() -> io::Result<Page> {
    let mut map = MmapMut::map_anon(2 * PAGE_BYTES)?;
    let start = map.as_ptr().align_offset(PAGE_BYTES);
    let _ = map.advise_range(Advice::HugePage, start, PAGE_BYTES);
    map[start..][..PAGE_BYTES].fill(0);
    Ok(Page { map: map.into(), start, free: Cell::new(u32::MAX) })
}

struct Page {
    map: MmapRaw,
    start: usize,
    free: Cell<u32>,
}

/// Part of a page, in whole units.
pub(super) struct Room {
    page: Rc<Page>,
    units: u32,
}

impl Room {
    fn bytes(&self) -> *mut [u8] {
        let offset = self.page.start + self.units.trailing_zeros() as usize * UNIT_BYTES;
        let length = self.units.count_ones() as usize * UNIT_BYTES;
        std::ptr::slice_from_raw_parts_mut(self.page.map.as_mut_ptr().wrapping_add(offset), length)
    }
}

impl Deref for Room {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the units lie inside the page, which stays mapped, and are this room's alone.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Room {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`, and the room is borrowed mutably.
        unsafe { &mut *self.bytes() }
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.page.free.update(|free| free | self.units);
    }
}

#[test]
fn rooms_share_a_page_without_overlap_and_give_it_back() {
    rmq_runtime::run(async {
        while reserve(Work::Appends, PAGE_BYTES).is_none() {
            rmq_runtime::yield_now().await;
        }
        assert!(reserve(Work::Appends, PAGE_BYTES + 1).is_none());
        let lengths = [OPERATION_BYTES_MIN, UNIT_BYTES, UNIT_BYTES + 4096, 28 * UNIT_BYTES];
        let mut rooms = lengths.map(|length| reserve(Work::Appends, length).unwrap());
        assert!(reserve(Work::Appends, OPERATION_BYTES_MIN).is_none(), "the page is full");
        rooms.iter_mut().zip(1..).for_each(|(room, byte)| room.fill(byte));
        for ((room, length), byte) in rooms.into_iter().zip(lengths).zip(1..) {
            assert!(room[..length] == vec![byte; length]);
        }
        assert!(reserve(Work::Appends, PAGE_BYTES).is_some());
    });
}
