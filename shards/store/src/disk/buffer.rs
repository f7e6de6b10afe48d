//! The memory of one read or write, aligned as direct I/O needs it.

use std::ops::{Deref, DerefMut};

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::BLOCK_BYTES;
use super::staging::Room;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, align(4096))]
struct Block([u8; BLOCK_BYTES as usize]);

enum Memory {
    Staged(Room),
    Ordinary(Box<[Block]>),
}

pub struct Buffer {
    memory: Memory,
    length: usize,
}

impl Buffer {
    /// It lies in `room`, if there is one.
    pub(super) fn new(room: Option<Room>, length: usize) -> Self {
        let blocks = || <[Block]>::new_box_zeroed_with_elems(length.div_ceil(size_of::<Block>()));
        let ordinary = || Memory::Ordinary(blocks().expect("memory for a read or a write"));
        Self { memory: room.map_or_else(ordinary, Memory::Staged), length }
    }

    pub(super) fn cut_to(self, length: usize) -> Self {
        Self { length, ..self }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Staged(room) => &room[..self.length],
            Memory::Ordinary(blocks) => &blocks.as_bytes()[..self.length],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Staged(room) => &mut room[..self.length],
            Memory::Ordinary(blocks) => &mut blocks.as_mut_bytes()[..self.length],
        }
    }
}
