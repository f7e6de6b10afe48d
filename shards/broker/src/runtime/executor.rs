//! One pinned thread with one runtime.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use rmq_runtime::Runtime;
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::StartError;

/// Says so, with the remedy, if this process may not use io_uring.
pub fn probe_io_uring() -> Result<(), StartError> {
    rmq_runtime::probe_io_uring().map_err(StartError::IoUring)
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
        match pin_to(cpu).and_then(|()| Runtime::new()) {
            Ok(runtime) => {
                let _ = report.send(Ok(()));
                runtime.run(async { main().await });
            }
            Err(error) => drop(report.send(Err(failed(&error)))),
        }
    });
    Ok((thread.map_err(|error| failed(&error))?, started))
}

fn pin_to(cpu: usize) -> std::io::Result<()> {
    if cpu >= CpuSet::MAX_CPU {
        return Err(rustix::io::Errno::INVAL.into());
    }
    let mut only = CpuSet::new();
    only.set(cpu);
    Ok(sched_setaffinity(None, &only)?)
}
