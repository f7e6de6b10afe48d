//! A node's files as an outsider sees them, by the layout in `docs/storage.md`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rmq_sim::{Inode, Media, World};
use rmq_store::disk::BLOCK_BYTES;
use rmq_store::{Position, StoreId};

type Folder = Rc<RefCell<Media>>;

const BLOCK: usize = BLOCK_BYTES as usize;
/// In the header that starts every file.
const KIND_AT: usize = 12;
const STORE_AT: usize = 16;
const VALUE_AT: usize = 32;
const PACKED: u8 = 5;

fn number(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// By the positions in their names.
fn files(media: &Media, ending: &str) -> BTreeMap<Position, Inode> {
    let position = |name: &str| Position::from_str_radix(name.strip_suffix(ending)?, 16).ok();
    media.visible.iter().filter_map(|(name, inode)| Some((position(name)?, inode.clone()))).collect()
}

fn is_packed(segment: &Inode) -> bool {
    segment.borrow().visible[KIND_AT] == PACKED
}

/// A sealed segment may or may not have been cut to the part that it uses.
fn is_same(one: &[u8], other: &[u8]) -> bool {
    let shared = one.len().min(other.len());
    one[..shared] == other[..shared] && one[shared..].iter().chain(&other[shared..]).all(|&byte| byte == 0)
}

pub fn segment_count(folders: &[Folder]) -> usize {
    folders.iter().map(|media| files(&media.borrow(), ".log").len()).sum()
}

pub fn any_ends_with(folders: &[Folder], ending: &str) -> bool {
    folders.iter().any(|media| media.borrow().visible.keys().any(|name| name.ends_with(ending)))
}

/// `None` for an empty store.
pub fn store_id(folders: &[Folder]) -> Option<StoreId> {
    let of_folder = |media: &Folder| {
        let media = media.borrow();
        let (_, inode) = media.visible.iter().find(|(name, _)| !name.ends_with(".tmp"))?;
        number(&inode.borrow().visible, STORE_AT)
    };
    folders.iter().find_map(of_folder).map(StoreId)
}

/// How a follower's copy of a log that ends at `end` differs from its master's, if it does.
pub fn difference(world: &World, master: &Media, follower: &Media, end: Position) -> Option<String> {
    let [ours, theirs] = [master, follower].map(|media| {
        let mut segments = files(media, ".log");
        segments.retain(|&start, _| start < end);
        segments
    });
    if !ours.keys().eq(theirs.keys()) {
        return Some(format!("it has the segments {:x?}, not {:x?}", theirs.keys(), ours.keys()));
    }
    for ((start, ours), theirs) in ours.iter().zip(theirs.values()) {
        if is_packed(theirs) {
            world.count("segments that a follower rewrote");
        } else if is_packed(ours) {
            return Some(format!("it has not rewritten the segment {start:x}"));
        } else if !is_same(&ours.borrow().visible, &theirs.borrow().visible) {
            return Some(format!("it has other bytes in the segment {start:x}"));
        }
    }
    if ours.keys().next().is_some_and(|&first| first as u32 > 0) {
        world.count("logs whose first segments a follower dropped");
    }
    None
}

/// A flipped bit in a segment.
pub struct Wound {
    folder: Folder,
    inode: Inode,
    offset: usize,
    byte: u8,
}

impl Wound {
    /// Only where the mark says that the log was synced, since anything later may pass for a torn write.
    pub fn inflict(world: &World, folders: &[Folder]) -> Option<Self> {
        let mut targets = Vec::new();
        for folder in folders {
            let Some((_, mark)) = files(&folder.borrow(), ".mark").pop_first() else { continue };
            let slots = [0, BLOCK].map(|slot| number(&mark.borrow().visible, slot + VALUE_AT));
            let synced = slots.into_iter().max()??;
            let segments = files(&folder.borrow(), ".log").into_iter().filter(|&(start, _)| start < synced);
            targets.extend(segments.map(|(start, inode)| (folder.clone(), inode, start, synced)));
        }
        let (folder, inode, start, synced) = (!targets.is_empty()).then(|| world.pick(&targets))?;
        let (offset, byte) = {
            let bytes = &inode.borrow().visible;
            let end = bytes.len().min((synced - start) as usize);
            let offset = (BLOCK..=world.below(end)).rfind(|&offset| bytes[offset] != 0)?;
            (offset, bytes[offset] ^ 1 << world.below(8))
        };
        inode.borrow_mut().set_byte(offset, byte);
        world.trace(format_args!("FAULT: byte {offset} of the segment {start:016x} is damaged"));
        world.count("segments damaged");
        Some(Self { folder, inode, offset, byte })
    }

    /// Until the segment is replaced, cut or dropped.
    pub fn is_open(&self) -> bool {
        self.folder.borrow().visible.values().any(|inode| Rc::ptr_eq(inode, &self.inode))
            && self.inode.borrow().visible.get(self.offset) == Some(&self.byte)
    }
}
