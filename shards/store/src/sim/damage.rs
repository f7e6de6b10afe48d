//! Harm done to a stopped store's files.

use std::cell::RefCell;
use std::path::Path;

use rmq_sim::{Inode, Media, NameChange, Ticket};

use super::process::Run;
use crate::StoreError;
use crate::file::Kind;

/// Removes, cuts or corrupts some indexes, snapshots and marks. The log can rebuild them all.
pub fn harm_derived_files(run: &Run, media: &mut Media) {
    let world = &run.world;
    let odds = world.pick(&[1, 2, 8]);
    let extension = world.pick(&[".index", ".snapshot", ".mark", ""]);
    for name in media.names() {
        let is_derived = [".index", ".mark"].iter().any(|kind| name.ends_with(kind))
            || (name.ends_with(".snapshot") && !run.base_harmed.get());
        if !is_derived || !name.ends_with(extension) || !world.one_in(odds) {
            continue;
        }
        world.count("derived files harmed");
        run.derived_files_harmed.set(true);
        if name.ends_with(".mark") {
            run.model.borrow_mut().marked = 0;
        }
        harm(run, media, name);
    }
}

/// Harms the base, if a whole snapshot can take its place.
pub fn harm_base(run: &Run, media: &mut Media) {
    let names = media.names();
    let newest = |kind: Kind| kind.positions(&names).pop();
    if let (Some(base), Some(snapshot)) = (newest(Kind::Base), newest(Kind::Snapshot))
        && snapshot >= base
        && !media.visible[&Kind::Snapshot.name(snapshot)].borrow().is_harmed
    {
        run.world.count("bases harmed");
        run.base_harmed.set(true);
        media.sync_before(Ticket::MAX);
        harm(run, media, Kind::Base.name(base));
    }
}

fn harm(run: &Run, media: &mut Media, name: String) {
    let (world, inode) = (&run.world, media.visible[&name].clone());
    world.trace(format_args!("{name} is harmed"));
    inode.borrow_mut().is_harmed = true;
    let length = inode.borrow().visible.len();
    match world.below(4) {
        _ if length == 0 => {}
        0 => media.tamper(NameChange { unlink: Some(name), link: None }),
        1 => inode.borrow_mut().cut(world.below(length)),
        _ => {
            // What matters in a block is mostly at its start.
            let offset = world.below(length) / 4096 * 4096 + world.skewed(256) as usize;
            flip_bit(run, &inode, offset.min(length - 1));
        }
    }
}

/// Gives the byte as it was.
fn flip_bit(run: &Run, inode: &Inode, offset: usize) -> u8 {
    let mut contents = inode.borrow_mut();
    let original = contents.visible[offset];
    contents.set_byte(offset, original ^ 1 << run.world.below(8));
    original
}

/// Damage to synced log data, which can be undone as a restore from a backup would.
pub struct Wound {
    name: String,
    inode: Inode,
    /// The offset and the byte as it was. Without it, the whole segment is gone.
    flipped: Option<(usize, u8)>,
}

impl Wound {
    pub fn inflict(run: &Run, media: &RefCell<Media>) -> Option<Self> {
        let (world, model, mut media) = (&run.world, run.model.borrow(), media.borrow_mut());
        // The newest are the hardest to tell from a torn write.
        let last = model.recorded_as_synced().checked_sub(1)?;
        let append = last - world.skewed(last as u64) as usize;
        let end = model.log[append].end;
        let start = append.checked_sub(1).map_or(end - 1, |before| model.log[before].end);
        let position = start + world.skewed(end - 1 - start);

        let segments = Kind::Segment.positions(&media.names());
        let segment = *segments.iter().rfind(|&&segment| segment <= position)?;
        let name = Kind::Segment.name(segment);
        let inode = media.visible[&name].clone();
        let offset = if world.one_in(16) {
            world.below(64)
        } else if Kind::Packed.starts(&inode.borrow().visible) {
            world.count("packed segments wounded");
            world.below(inode.borrow().visible.len()) / 4096 * 4096 + world.skewed(4095) as usize
        } else {
            (position - segment) as usize
        };
        // A segment takes its own batches with it, so its loss shows only by the mark or by a later segment.
        let has_witness = append < model.marked || segments.last() != Some(&segment);
        let flipped = if has_witness && world.one_in(8) {
            media.tamper(NameChange { unlink: Some(name.clone()), link: None });
            None
        } else if offset < inode.borrow().visible.len() {
            Some((offset, flip_bit(run, &inode, offset)))
        } else {
            return None;
        };
        world.trace(format_args!("{name} is wounded: {flipped:?}"));
        Some(Self { name, inode, flipped })
    }

    /// The error must name the file, and the start of the batch or record that holds the byte.
    pub fn check_report(&self, error: &StoreError) {
        let is_exact = match (error, self.flipped) {
            (StoreError::Damaged { path, byte, .. }, Some((offset, _))) => {
                path == Path::new(&self.name) && *byte <= offset as u64
            }
            (StoreError::Missing { path }, None) => path == Path::new(&self.name),
            _ => false,
        };
        assert!(is_exact, "misreported: {} at {:?} as: {error}", self.name, self.flipped);
    }

    pub fn heal(self, media: &mut Media) {
        match self.flipped {
            Some((offset, original)) => self.inode.borrow_mut().set_byte(offset, original),
            None => media.tamper(NameChange { unlink: None, link: Some((self.name, self.inode)) }),
        }
    }
}
