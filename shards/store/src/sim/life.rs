//! Drives one process: runs it for a while, fills its disk, or lets it come to rest.

use std::rc::Rc;
use std::time::Duration;

use rmq_sim::{Executor, STALL_LATENCIES_MAX, SimDisk};

use super::process::Process;
use crate::Flush;

/// Work on a healthy disk that takes more polls than this will never end.
pub const PATIENCE_STEPS: u64 = 2_000_000;
/// An idle store has marked its log within twice this, and the time that the disk takes.
const MARK_INTERVAL: Duration = Duration::from_secs(1);

/// One process, from its start to its death when this is dropped.
pub struct Life {
    pub disk: SimDisk,
    pub archive: SimDisk,
    pub executor: Executor,
}

impl Life {
    /// Runs `work` beside the other tasks. `None` if it has not ended within `steps`.
    pub fn run<T: 'static>(&mut self, steps: u64, work: impl Future<Output = T> + 'static) -> Option<T> {
        self.executor.run(steps, work)
    }

    pub fn finish<T: 'static>(&mut self, what: &str, work: impl Future<Output = T> + 'static) -> T {
        self.run(PATIENCE_STEPS, work).unwrap_or_else(|| panic!("stuck: {what}"))
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.disk.killed.set(true);
        self.archive.killed.set(true);
    }
}

pub async fn until(disk: SimDisk, is_done: impl Fn() -> bool) {
    while !is_done() {
        disk.world.sleep(disk.latency * STALL_LATENCIES_MAX).await;
    }
}

/// Ends the faults. All that was begun must then finish, and a new append must be accepted and become durable.
pub fn settle(life: &mut Life, process: &Rc<Process>) {
    let process = process.clone();
    life.finish("no progress after the faults stopped", async move {
        let (world, disk) = (&process.world, &process.disk);
        world.trace(format_args!("the faults stop"));
        disk.end_faults();
        process.archive.end_faults();
        process.winding_down.set(true);
        let append = loop {
            match process.append_messages() {
                Ok(append) => break append,
                Err(_) => world.sleep(Duration::from_millis(100)).await,
            }
        };
        process.acknowledge(append).await;
        let is_idle = || process.busy_count.get() == 0 && process.store.derived.pending.borrow().is_empty();
        while !is_idle() {
            world.sleep(Duration::from_millis(100)).await;
        }

        // Time alone must do what a flush does.
        let interval = match process.options.flush {
            Flush::Sync => Duration::ZERO,
            Flush::Async { interval } => interval,
        };
        world.sleep((interval + MARK_INTERVAL + disk.latency * STALL_LATENCIES_MAX * 10) * 2).await;
        let mut model = process.run.model.borrow_mut();
        let count = model.log.len();
        model.promise(count - 1, true);
        model.marked = count;
    });
}
