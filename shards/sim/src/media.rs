//! A folder's contents, twice over: what a process sees, and what is sure to outlast a power loss.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use crate::executor::World;

pub const SECTOR_BYTES: usize = 512;

/// Numbers the operations on a disk in the order in which they began.
pub type Ticket = u64;

/// The least that a power loss keeps or drops as a whole.
pub enum Change {
    Sector { offset: usize, bytes: Vec<u8> },
    Allocate(usize),
    Truncate(usize),
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        let mut grow = |length: usize| file.extend_from_slice(&vec![0; length.saturating_sub(file.len())]);
        match self {
            Self::Sector { offset, bytes } => {
                grow(offset + SECTOR_BYTES);
                file[*offset..][..SECTOR_BYTES].copy_from_slice(bytes);
            }
            Self::Allocate(length) => grow(*length),
            Self::Truncate(length) => {
                grow(*length);
                file.truncate(*length);
            }
        }
    }
}

#[derive(Default)]
pub struct Contents {
    pub visible: Vec<u8>,
    durable: Vec<u8>,
    /// What turns `durable` into `visible`, in order.
    unsynced: Vec<(Ticket, Change)>,
    pub writes_in_flight: Vec<(Ticket, Range<usize>)>,
    pub was_mapped: bool,
    pub is_harmed: bool,
}

pub type Inode = Rc<RefCell<Contents>>;

impl Contents {
    pub fn change(&mut self, ticket: Ticket, change: Change) {
        assert!(!self.was_mapped, "disk contract: a mapped file was changed");
        change.apply(&mut self.visible);
        self.unsynced.push((ticket, change));
    }

    pub fn sync(&mut self, covers: impl Fn(Ticket) -> bool) {
        for (_, change) in self.unsynced.extract_if(.., |(ticket, _)| covers(*ticket)) {
            change.apply(&mut self.durable);
        }
    }

    /// Makes one write durable, and nothing else. Older images of its sectors can no longer come back.
    pub fn sync_write(&mut self, write: Ticket, range: Range<usize>) {
        self.sync(|ticket| ticket == write);
        self.unsynced
            .retain(|(_, change)| !matches!(change, Change::Sector { offset, .. } if range.contains(offset)));
    }

    /// Keeps some of the unsynced changes for good, and forgets the rest.
    /// Writes that reach the medium out of order leave the same as dropping the later one.
    pub fn lose_unsynced(&mut self, world: &World) {
        let (by_sector, kept_in_8) = (world.one_in(2), world.pick(&[0, 2, 4, 4, 7, 8]));
        let mut fates = BTreeMap::new();
        let mut fate = |ticket| {
            let draw = || world.number(..8) < kept_in_8;
            if by_sector { draw() } else { *fates.entry(ticket).or_insert_with(draw) }
        };
        for (ticket, change) in self.unsynced.drain(..) {
            if fate(ticket) {
                change.apply(&mut self.durable);
            } else {
                world.count("unsynced changes lost");
            }
        }
        self.visible.clone_from(&self.durable);
    }

    /// Changes the medium itself, as decay does.
    pub fn set_byte(&mut self, offset: usize, byte: u8) {
        for image in [&mut self.visible, &mut self.durable] {
            if let Some(place) = image.get_mut(offset) {
                *place = byte;
            }
        }
    }

    pub fn cut(&mut self, length: usize) {
        self.sync(|_| true);
        self.visible.truncate(length);
        self.durable.truncate(length);
    }
}

/// Creates, renames or removes, atomically.
pub struct NameChange {
    pub unlink: Option<String>,
    pub link: Option<(String, Inode)>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if let Some(name) = &self.unlink {
            names.remove(name);
        }
        names.extend(self.link.clone());
    }
}

#[derive(Default)]
pub struct Media {
    pub visible: BTreeMap<String, Inode>,
    durable: BTreeMap<String, Inode>,
    unsynced: Vec<(Ticket, NameChange)>,
    ticket: Ticket,
    /// Once for each handle.
    pub open: Vec<Inode>,
    /// Set by a power loss or a failed sync; whoever has allowed for the loss clears it.
    pub may_have_lost_unsynced: bool,
}

impl Media {
    pub fn next_ticket(&mut self) -> Ticket {
        self.ticket += 1;
        self.ticket
    }

    pub fn names(&self) -> Vec<String> {
        self.visible.keys().cloned().collect()
    }

    /// A file takes room for as long as it has a name or a handle.
    pub fn used_bytes(&self) -> usize {
        let files = self.visible.values().chain(&self.open);
        let lengths =
            BTreeMap::from_iter(files.map(|inode| (Rc::as_ptr(inode), inode.borrow().visible.len())));
        lengths.values().sum()
    }

    pub fn change(&mut self, change: NameChange) {
        change.apply(&mut self.visible);
        let ticket = self.next_ticket();
        self.unsynced.push((ticket, change));
    }

    pub fn sync_before(&mut self, end: Ticket) {
        for (_, change) in self.unsynced.extract_if(.., |(ticket, _)| *ticket < end) {
            change.apply(&mut self.durable);
        }
    }

    pub fn lose_power(&mut self, world: &World) {
        for (_, change) in self.unsynced.drain(..) {
            if world.one_in(2) {
                change.apply(&mut self.durable);
            } else {
                world.count("unsynced names lost");
            }
        }
        self.visible.clone_from(&self.durable);
        self.visible.values().for_each(|inode| inode.borrow_mut().lose_unsynced(world));
        self.may_have_lost_unsynced = true;
    }

    /// Changes a name from outside the store, durably.
    pub fn tamper(&mut self, change: NameChange) {
        self.change(change);
        self.sync_before(Ticket::MAX);
    }
}
