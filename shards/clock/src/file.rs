//! Files. An operation that has begun always runs to its end, and holds its file and its buffer until then.

use std::ops::DerefMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{fs, io};

use io_uring::{opcode, squeue, types};

use crate::offload;
use crate::runtime::{if_running, on_core};

#[derive(Clone)]
pub struct File(Arc<Open>);

/// It is `None` only while it is dropped.
struct Open(Option<fs::File>);

impl Drop for Open {
    /// Closing a file that has been removed frees its space, which can take long.
    fn drop(&mut self) {
        let file = self.0.take();
        if_running(|core| core.helpers.run(move || drop(file), drop));
    }
}

impl From<fs::File> for File {
    fn from(file: fs::File) -> Self {
        Self(Arc::new(Open(Some(file))))
    }
}

impl AsFd for File {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.blocking().as_fd()
    }
}

impl File {
    /// Gives the number of bytes read into the start of the buffer.
    pub async fn read_at<B: DerefMut<Target = [u8]> + 'static>(
        &self,
        buffer: B,
        offset: u64,
    ) -> io::Result<(usize, B)> {
        let mut buffer = Box::new(buffer);
        let (start, length) = span(&mut buffer)?;
        let read = opcode::Read::new(self.descriptor(), start, length).offset(offset).build();
        // SAFETY: the boxed buffer holds the memory, and does not move.
        unsafe { self.operate(read, buffer) }.await.map(|(count, buffer)| (count, *buffer))
    }

    /// Gives the number of bytes written.
    pub async fn write_at(
        &self,
        buffer: impl DerefMut<Target = [u8]> + 'static,
        offset: u64,
    ) -> io::Result<usize> {
        let mut buffer = Box::new(buffer);
        let (start, length) = span(&mut buffer)?;
        let write = opcode::Write::new(self.descriptor(), start, length).offset(offset).build();
        // SAFETY: the boxed buffer holds the memory, and does not move.
        unsafe { self.operate(write, buffer) }.await.map(|(count, _)| count)
    }

    pub async fn sync_data(&self) -> io::Result<()> {
        let sync = opcode::Fsync::new(self.descriptor()).flags(types::FsyncFlags::DATASYNC).build();
        // SAFETY: it names no memory.
        unsafe { self.operate(sync, ()) }.await.map(drop)
    }

    /// Reserves space, and grows the file to `length`.
    pub async fn allocate(&self, length: u64) -> io::Result<()> {
        // SAFETY: it names no memory.
        unsafe { self.operate(opcode::Fallocate::new(self.descriptor(), length).build(), ()) }.await.map(drop)
    }

    /// For what io_uring lacks.
    pub async fn offload<T: Send + 'static>(&self, work: impl FnOnce(&fs::File) -> T + Send + 'static) -> T {
        let file = self.clone();
        offload(move || work(file.blocking())).await
    }

    fn blocking(&self) -> &fs::File {
        self.0.0.as_ref().expect("an open file")
    }

    fn descriptor(&self) -> types::Fd {
        types::Fd(self.as_fd().as_raw_fd())
    }

    /// # Safety
    /// The entry must name only this file, and memory that `kept` owns and that does not move with it.
    async unsafe fn operate<K: 'static>(&self, entry: squeue::Entry, kept: K) -> io::Result<(usize, K)> {
        let operation = on_core(|core| {
            core.is_in_a_hurry.set(true);
            // SAFETY: the caller's promise, and the clone keeps the file open.
            unsafe { core.ring.start(entry, (kept, self.clone())) }
        });
        operation.await.map(|(count, (kept, _))| (count, kept))
    }
}

fn span(bytes: &mut [u8]) -> io::Result<(*mut u8, u32)> {
    let length = bytes.len().try_into().map_err(|_| io::ErrorKind::InvalidInput)?;
    Ok((bytes.as_mut_ptr(), length))
}
