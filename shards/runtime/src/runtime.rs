//! The loop of one core: when it polls its tasks, when it enters the kernel, and how it ends.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::os::fd::AsRawFd;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use io_uring::{opcode, types};

use crate::helpers::Helpers;
use crate::ring::Ring;
use crate::tasks::Tasks;
use crate::timers::Timers;

/// Tasks that keep waking each other must not keep the core from its sockets and disks.
const POLLS_PER_TURN_MAX: usize = 64;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Core>>> = const { RefCell::new(None) };
}

pub(crate) struct Core {
    pub tasks: Tasks,
    pub ring: Rc<Ring>,
    pub timers: Rc<Timers>,
    pub helpers: Helpers,
    /// To be woken after this turn.
    yielded: RefCell<Vec<Waker>>,
    turn_count: Cell<u64>,
    busy_poll: Cell<Duration>,
    is_ending: Cell<bool>,
}

pub(crate) fn if_running<T>(work: impl FnOnce(&Core) -> T) -> Option<T> {
    CURRENT.try_with(|current| current.borrow().as_deref().map(work)).ok().flatten()
}

pub(crate) fn on_core<T>(work: impl FnOnce(&Core) -> T) -> T {
    if_running(work).expect("a thread that has a runtime")
}

/// Starts a task on this core, and polls it at once. It runs until it or the core ends.
#[inline]
pub fn spawn(task: impl Future<Output = ()> + 'static) {
    on_core(|core| {
        if !core.is_ending.get() {
            core.tasks.start(Box::pin(task));
        }
    });
}

/// Lets the core's other tasks run, and its sockets and disks be looked at.
pub async fn yield_now() {
    let began = on_core(|core| core.turn_count.get());
    poll_fn(|context| {
        on_core(|core| {
            if core.turn_count.get() > began {
                return Poll::Ready(());
            }
            core.yielded.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
    })
    .await;
}

/// Has this core spin for up to so long before each sleep, which trades CPU time for the time that waking takes.
pub fn set_busy_poll(duration: Duration) {
    on_core(|core| core.busy_poll.set(duration));
}

/// For tests and tools. It panics if the thread can have no [`Runtime`].
pub fn run<T>(main: impl Future<Output = T>) -> T {
    Runtime::new().expect("an io_uring and a helper thread").run(main)
}

/// It belongs to the thread that made it, and its helper threads share that thread's CPUs.
pub struct Runtime(Rc<Core>);

impl Runtime {
    pub fn new() -> io::Result<Self> {
        Self::over(Ring::new()?)
    }

    pub(crate) fn over(ring: Ring) -> io::Result<Self> {
        let core = Rc::new(Core {
            tasks: Tasks::new()?,
            ring: ring.into(),
            timers: Rc::default(),
            helpers: Helpers::start()?,
            yielded: RefCell::default(),
            turn_count: Cell::new(0),
            busy_poll: Cell::default(),
            is_ending: Cell::new(false),
        });
        assert!(CURRENT.replace(Some(core.clone())).is_none(), "a thread has one runtime at a time");
        Ok(Self(core))
    }

    /// When `main` ends, every task is dropped where it stands. This returns once the file operations and
    /// offloaded work that they began have ended, and their files are closed.
    pub fn run<T>(self, main: impl Future<Output = T>) -> T {
        let (core, mut main) = (&*self.0, pin!(main));
        let (main_place, waker) = core.tasks.reserve();
        spawn(heed_alarm());
        waker.wake_by_ref();
        loop {
            for _ in 0..POLLS_PER_TURN_MAX {
                let Some(place) = core.tasks.next_ready() else { break };
                if place != main_place {
                    core.tasks.poll(place);
                } else if let Poll::Ready(output) = main.as_mut().poll(&mut Context::from_waker(&waker)) {
                    return output;
                }
            }
            core.turn();
        }
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let core = &self.0;
        core.is_ending.set(true);
        core.tasks.clear();
        core.tasks.inbox.sound_alarm();
        core.ring.drain();
        CURRENT.take();
        core.helpers.finish();
    }
}

impl Core {
    fn turn(&self) {
        let inbox = &self.tasks.inbox;
        if self.has_work() || self.spin() {
            self.ring.turn();
        } else {
            let limit =
                self.timers.earliest().map(|deadline| deadline.saturating_duration_since(Instant::now()));
            inbox.sleep_if_empty(|| self.ring.sleep(limit));
        }
        self.tasks.take_posted();
        self.timers.wake_due();
        self.turn_count.update(|count| count + 1);
        self.yielded.borrow_mut().drain(..).for_each(Waker::wake);
    }

    fn has_work(&self) -> bool {
        self.tasks.has_ready() || !self.tasks.inbox.is_empty() || !self.yielded.borrow().is_empty()
    }

    /// Says whether something came or fell due.
    fn spin(&self) -> bool {
        if self.busy_poll.get().is_zero() {
            return false;
        }
        let (end, deadline) = (Instant::now() + self.busy_poll.get(), self.timers.earliest());
        loop {
            let now = Instant::now();
            if self.ring.has_news() || self.has_work() || deadline.is_some_and(|deadline| deadline <= now) {
                return true;
            }
            if now >= end {
                return false;
            }
            // The kernel's workers and our helpers may need this CPU to finish what the core waits for.
            std::thread::yield_now();
        }
    }
}

/// Keeps a read of the alarm in the ring, so that sounding it ends a sleep.
async fn heed_alarm() {
    let (ring, inbox) = on_core(|core| (core.ring.clone(), core.tasks.inbox.clone()));
    loop {
        let mut count = Box::new([0_u8; 8]);
        let read = opcode::Read::new(types::Fd(inbox.alarm.as_raw_fd()), count.as_mut_ptr(), 8).build();
        // SAFETY: the box holds the memory, and the inbox the descriptor.
        let (outcome, _) = unsafe { ring.start(read, (count, inbox.clone())) }.await;
        if let Err(error) = outcome {
            assert_eq!(error.kind(), io::ErrorKind::Interrupted, "a read of an eventfd has failed: {error}");
        }
    }
}
