//! A folder in memory, of a fixed capacity, for a broker that is to keep nothing.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;

use super::{Access, Disk, DiskFile};

/// Clones share the folder.
#[derive(Clone)]
pub struct MemoryDisk {
    name: PathBuf,
    files: Rc<RefCell<BTreeMap<String, MemoryFile>>>,
    free_bytes: Rc<Cell<u64>>,
}

impl MemoryDisk {
    /// `name` is only for messages. Reserved space counts against the capacity, but takes no memory until it is written.
    pub fn new(name: PathBuf, capacity_bytes: u64) -> Self {
        Self { name, files: Rc::default(), free_bytes: Rc::new(Cell::new(capacity_bytes)) }
    }

    pub fn sizes(&self) -> Vec<(String, u64)> {
        self.files.borrow().iter().map(|(name, file)| (name.clone(), file.0.length.get())).collect()
    }

    fn find(&self, name: &str) -> io::Result<MemoryFile> {
        self.files.borrow().get(name).cloned().ok_or(ErrorKind::NotFound.into())
    }
}

impl Disk for MemoryDisk {
    type File = MemoryFile;

    fn path(&self, name: &str) -> PathBuf {
        self.name.join(name)
    }

    async fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.files.borrow().keys().cloned().collect())
    }

    async fn open(&self, name: &str, access: Access) -> io::Result<MemoryFile> {
        if access == Access::Create {
            let contents = Contents {
                written: RefCell::default(),
                length: Cell::new(0),
                free_bytes: self.free_bytes.clone(),
            };
            self.files.borrow_mut().insert(name.into(), MemoryFile(Rc::new(contents)));
        }
        self.find(name)
    }

    async fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let file = self.files.borrow_mut().remove(from).ok_or(ErrorKind::NotFound)?;
        self.files.borrow_mut().insert(to.into(), file);
        Ok(())
    }

    async fn remove(&self, name: &str) -> io::Result<()> {
        self.files.borrow_mut().remove(name).map(drop).ok_or(ErrorKind::NotFound.into())
    }

    async fn sync_folder(&self) -> io::Result<()> {
        Ok(())
    }

    async fn map(&self, name: &str, range: Range<u64>) -> io::Result<Bytes> {
        let length = (range.end - range.start) as usize;
        let bytes = self.find(name)?.read(range.start, length).await?;
        if bytes.len() == length { Ok(bytes.into()) } else { Err(ErrorKind::UnexpectedEof.into()) }
    }

    async fn sleep(&self, duration: Duration) {
        rmq_runtime::sleep(duration).await;
    }

    async fn yield_now(&self) {
        rmq_runtime::yield_now().await;
    }

    async fn offload<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        rmq_runtime::offload(work).await
    }
}

#[derive(Clone)]
pub struct MemoryFile(Rc<Contents>);

struct Contents {
    /// Zeros follow, up to the length.
    written: RefCell<Vec<u8>>,
    length: Cell<u64>,
    free_bytes: Rc<Cell<u64>>,
}

impl Contents {
    fn resize(&self, length: u64) -> io::Result<()> {
        let free_bytes = (self.free_bytes.get() + self.length.get()).checked_sub(length);
        self.free_bytes.set(free_bytes.ok_or(ErrorKind::StorageFull)?);
        self.length.set(length);
        Ok(())
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        self.free_bytes.update(|bytes| bytes + self.length.get());
    }
}

/// Reads and writes yield, as a disk's do, so that a long run of them does not hold up the core.
impl DiskFile for MemoryFile {
    type Data = Vec<u8>;

    async fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        rmq_runtime::yield_now().await;
        let length = length.min(self.0.length.get().saturating_sub(offset) as usize);
        let written = self.0.written.borrow();
        let written = written.get(offset as usize..).unwrap_or_default();
        let mut bytes = written[..length.min(written.len())].to_vec();
        bytes.resize(length, 0);
        Ok(bytes)
    }

    async fn write(&self, offset: u64, length: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        let range = offset as usize..offset as usize + length;
        self.allocate(range.end as u64).await?;
        {
            let mut written = self.0.written.borrow_mut();
            if written.len() < range.end {
                written.resize(range.end, 0);
            }
            fill(&mut written[range]);
        }
        rmq_runtime::yield_now().await;
        Ok(())
    }

    async fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    async fn allocate(&self, length: u64) -> io::Result<()> {
        if length > self.0.length.get() {
            self.0.resize(length)?;
            let mut written = self.0.written.borrow_mut();
            let missing = length as usize - written.len();
            written.reserve(missing);
        }
        Ok(())
    }

    async fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.written.borrow_mut().truncate(length as usize);
        self.0.resize(length)
    }
}
