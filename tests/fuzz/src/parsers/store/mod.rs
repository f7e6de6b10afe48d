//! One log's files, and the link that copies them. All start from one small log that has every kind of file.

pub mod files;
pub mod link;
pub mod offline;
mod sample;
mod seal;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use rmq_sim::{Executor, Inode, NameChange, SimDisk, World};
use rmq_store::{Flush, LogId, Machine, Options, StoreId};

const ID: StoreId = StoreId(0x1234_5678_9ABC);
const SEGMENT_BYTES: u64 = 32 << 10;

type Store = rmq_store::Store<SimDisk, Notes>;
type Files = BTreeMap<String, Vec<u8>>;

/// Keeps every state record.
#[derive(Default)]
struct Notes(Vec<Vec<u8>>);

impl Machine for Notes {
    fn apply(&mut self, record: &[u8]) -> Result<(), String> {
        self.0.push(record.into());
        Ok(())
    }

    fn dump(&self, emit: &mut dyn FnMut(&[u8])) {
        self.0.iter().for_each(|record| emit(record));
    }
}

fn options(create: bool) -> Options {
    Options {
        store: ID,
        log: LogId(0),
        create,
        flush: Flush::Sync,
        segment_bytes: SEGMENT_BYTES,
        segment_entries_max: 16,
        log_cache_bytes: 64 << 10,
        index_cache_bytes: 1 << 20,
        backlog_cache_bytes: 64 << 10,
    }
}

/// Runs `work` on a simulated disk with these files. `None` if it is still waiting after a simulated minute.
fn simulate<T: 'static>(files: &Files, work: impl AsyncFnOnce(SimDisk) -> T + 'static) -> Option<T> {
    let world = World::new(1, false);
    let disk = SimDisk::with_latency(world.clone(), Rc::default(), Duration::from_micros(50));
    disk.capacity.set(Some(4 << 20));
    // Whatever `work` leaves undone is dropped as a kill would.
    disk.killed.set(true);
    for (name, bytes) in files {
        let inode = Inode::default();
        inode.borrow_mut().visible.clone_from(bytes);
        disk.media.borrow_mut().tamper(NameChange { unlink: None, link: Some((name.clone(), inode)) });
    }
    let (clock, work) = (world.clone(), Box::pin(async { Some(work(disk).await) }));
    let timeout = async move {
        clock.sleep(Duration::from_secs(60)).await;
        None
    };
    Executor::new(world).run(1 << 20, work.or(timeout)).expect("an end to the work")
}

/// `None` if the store stops first.
async fn running<T>(store: &Store, work: impl Future<Output = T>) -> Option<T> {
    let stopped = async {
        store.run().await;
        None
    };
    Box::pin(async { Some(work.await) }).or(Box::pin(stopped)).await
}

fn files_of(disk: &SimDisk) -> Files {
    disk.media
        .borrow()
        .visible
        .iter()
        .map(|(name, file)| (name.clone(), file.borrow().visible.clone()))
        .collect()
}
