//! One pinned thread with one glommio executor.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use glommio::{CpuSet, LocalExecutorBuilder, Placement, PoolPlacement};

use crate::StartError;

/// Buffers that the kernel keeps pinned for small direct I/O. Larger needs fall back to the heap.
const IO_MEMORY_BYTES: usize = 512 << 10;
/// In effect never; long work calls [`rmq_clock::yield_now`] instead. glommio 0.12 goes to sleep with tasks
/// still ready if this timer fires just before it runs them, as it can whenever the thread loses its CPU.
/// A short timer would also be the kernel's earliest, and reprogram the hardware on every turn.
const PREEMPT_AFTER: Duration = Duration::from_secs(365 * 24 * 3600);

/// Says so, with the remedy, if this process may not use io_uring.
pub fn probe_io_uring() -> Result<(), StartError> {
    let ring = io_uring::IoUring::new(1).map_err(StartError::IoUring)?;
    ring.submitter().register_probe(&mut io_uring::Probe::new()).map_err(StartError::IoUring)
}

/// Says whether an executor started, later, so that many can start at once.
type Started = mpsc::Receiver<Result<(), StartError>>;

/// Runs `main` on `cpu` as a core without shards, and returns once it has started.
pub fn start_bare_core<F: Future<Output = ()>>(
    index: usize,
    cpu: usize,
    main: impl FnOnce() -> F + Send + 'static,
) -> Result<(), StartError> {
    probe_io_uring()?;
    spawn(index, cpu, main)?.1.recv().expect("a core reports before it ends")
}

/// Runs `main` on `cpu`. When it ends so do all tasks, and the thread ends once their disk operations have.
pub(crate) fn spawn<F: Future<Output = ()>>(
    index: usize,
    cpu: usize,
    main: impl FnOnce() -> F + Send + 'static,
) -> Result<(JoinHandle<()>, Started), StartError> {
    let failed = move |cause: &dyn std::fmt::Display| StartError::Core { cpu, cause: cause.to_string() };
    let ((report, started), span) = (mpsc::channel(), tracing::Span::current());
    let thread = thread::Builder::new().name(format!("core-{index}")).spawn(move || {
        let _broker = span.enter();
        let builder = LocalExecutorBuilder::new(Placement::Fixed(cpu))
            .io_memory(IO_MEMORY_BYTES)
            .preempt_timer(PREEMPT_AFTER);
        // File operations that io_uring lacks run on a thread beside the core, never on another's.
        let helper = CpuSet::online()
            .map(|cpus| PoolPlacement::Fenced(2, cpus.filter(|location| location.cpu == cpu)));
        match helper.and_then(|helper| builder.blocking_thread_pool_placement(helper).make()) {
            Ok(executor) => {
                let _ = report.send(Ok(()));
                executor.run(rmq_clock::run_and_clear(async { main().await }));
            }
            Err(error) => drop(report.send(Err(failed(&error)))),
        }
    });
    Ok((thread.map_err(|error| failed(&error))?, started))
}
