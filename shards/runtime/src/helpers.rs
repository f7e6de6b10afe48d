//! Threads beside a core, for work that would block it.

use std::cell::RefCell;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use futures_channel::oneshot;

use crate::runtime::on_core;

/// One more starts only when all are busy.
const THREADS_MAX: usize = 4;
/// A helper shares the core's CPU, and should use the time in which the core waits. It still gets a quarter of a busy one.
const NICENESS: i32 = 5;

type Job = Box<dyn FnOnce() + Send>;

/// Runs blocking work on one of the core's helper threads. Once begun, it goes on even if the future is dropped.
pub async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (answer, answered) = oneshot::channel();
    on_core(|core| core.helpers.run(work, |output| drop(answer.send(output))));
    answered.await.expect("offloaded work that does not panic")
}

pub(crate) struct Helpers {
    /// `None` once they are finishing.
    jobs: RefCell<Option<mpsc::Sender<Job>>>,
    /// Only the helpers lock it.
    waiting: Arc<Mutex<mpsc::Receiver<Job>>>,
    unfinished_count: Arc<AtomicUsize>,
    threads: RefCell<Vec<JoinHandle<()>>>,
}

impl Helpers {
    pub fn start() -> io::Result<Self> {
        let (jobs, waiting) = mpsc::channel();
        let helpers = Self {
            jobs: Some(jobs).into(),
            waiting: Arc::new(waiting.into()),
            unfinished_count: Arc::default(),
            threads: RefCell::default(),
        };
        helpers.add_thread().map(|()| helpers)
    }

    fn add_thread(&self) -> io::Result<()> {
        let waiting = self.waiting.clone();
        let thread = thread::Builder::new().name("helper".into()).spawn(move || {
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
            let next = || waiting.lock().ok()?.recv().ok();
            std::iter::from_fn(next).for_each(|job: Job| job());
        })?;
        self.threads.borrow_mut().push(thread);
        Ok(())
    }

    /// The helper counts as free before `report` runs, so jobs that follow each other need only one.
    pub fn run<T>(&self, work: impl FnOnce() -> T + Send + 'static, report: impl FnOnce(T) + Send + 'static) {
        let (unfinished_count, thread_count) = (self.unfinished_count.clone(), self.threads.borrow().len());
        if unfinished_count.fetch_add(1, Relaxed) >= thread_count && thread_count < THREADS_MAX {
            // If it cannot start, the job waits for one of the others.
            let _ = self.add_thread();
        }
        let job = move || {
            let output = work();
            unfinished_count.fetch_sub(1, Relaxed);
            report(output);
        };
        let jobs = self.jobs.borrow();
        jobs.as_ref().and_then(|jobs| jobs.send(Box::new(job)).ok()).expect("helpers that have not finished");
    }

    /// Waits for every job.
    pub fn finish(&self) {
        self.jobs.take();
        for thread in self.threads.take() {
            // One that panicked has printed why.
            let _ = thread.join();
        }
    }
}
