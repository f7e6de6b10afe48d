//! Files. An operation that has begun always runs to its end, and holds its file and its buffer until then.

use std::ops::DerefMut;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::{fs, io};

use io_uring::{opcode, squeue, types};

use crate::offload;
use crate::runtime::{if_running, on_core};

/// A read that ends inside a sector has met the end of its file.
const SECTOR_BYTES: usize = 512;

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
    /// Fills the buffer as far as the file goes, and says how far that is.
    pub async fn read_at<B: DerefMut<Target = [u8]> + 'static>(
        &self,
        buffer: B,
        offset: u64,
    ) -> io::Result<(usize, B)> {
        let (mut buffer, mut done) = (Box::new(buffer), 0);
        while done < buffer.len() && done % SECTOR_BYTES == 0 {
            let (start, length) = span(&mut buffer[done..]);
            let read = opcode::Read::new(self.descriptor(), start, length).offset(offset + done as u64);
            let count;
            // SAFETY: the boxed buffer holds the memory, and does not move.
            (count, buffer) = unsafe { self.persist(read.build(), buffer) }.await?;
            if count == 0 {
                break;
            }
            done += count;
        }
        Ok((done, *buffer))
    }

    pub async fn write_all_at(
        &self,
        buffer: impl DerefMut<Target = [u8]> + 'static,
        offset: u64,
    ) -> io::Result<()> {
        let (mut buffer, mut done) = (Box::new(buffer), 0);
        while done < buffer.len() {
            let (start, length) = span(&mut buffer[done..]);
            let write = opcode::Write::new(self.descriptor(), start, length).offset(offset + done as u64);
            let count;
            // SAFETY: the boxed buffer holds the memory, and does not move.
            (count, buffer) = unsafe { self.persist(write.build(), buffer) }.await?;
            if count == 0 {
                return Err(io::ErrorKind::StorageFull.into());
            }
            done += count;
        }
        Ok(())
    }

    /// It is never tried again, since after a failure the kernel may have dropped the bytes.
    pub async fn sync_data(&self) -> io::Result<()> {
        let sync = opcode::Fsync::new(self.descriptor()).flags(types::FsyncFlags::DATASYNC).build();
        // SAFETY: it names no memory.
        unsafe { self.operate(sync, ()) }.await.0.map(drop)
    }

    /// Reserves space, and grows the file to `length`.
    pub async fn allocate(&self, length: u64) -> io::Result<()> {
        // SAFETY: it names no memory.
        unsafe { self.persist(opcode::Fallocate::new(self.descriptor(), length).build(), ()) }.await.map(drop)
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
    async unsafe fn operate<K: 'static>(&self, entry: squeue::Entry, kept: K) -> (io::Result<usize>, K) {
        // SAFETY: the caller's promise, and the clone keeps the file open.
        let (outcome, (kept, _)) =
            on_core(|core| unsafe { core.ring.start(entry, (kept, self.clone())) }).await;
        (outcome, kept)
    }

    /// Tries again for as long as the kernel only asks for that.
    ///
    /// # Safety
    /// As for [`Self::operate`].
    async unsafe fn persist<K: 'static>(&self, entry: squeue::Entry, mut kept: K) -> io::Result<(usize, K)> {
        loop {
            let outcome;
            // SAFETY: the caller's promise.
            (outcome, kept) = unsafe { self.operate(entry.clone(), kept) }.await;
            match outcome {
                Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EINTR)) => {}
                outcome => return outcome.map(|count| (count, kept)),
            }
        }
    }
}

/// As much as one operation takes.
fn span(bytes: &mut [u8]) -> (*mut u8, u32) {
    (bytes.as_mut_ptr(), bytes.len().min(1 << 30) as u32)
}
