//! The tasks of one glommio executor, with their timers and yielding, and the measures of their time.
//!
//! glommio's own timers are all scanned on every turn of its reactor, and each sleep of the core then
//! arms and cancels a kernel timer. Here they sit in a tree behind one timerfd, which is set again only
//! when the earliest deadline comes forward. So a timeout that never fires costs no system call.

mod histogram;
mod tasks;
mod throttle;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use glommio::io::PollableFd;
use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};

pub use histogram::{Histogram, Latencies};
pub use tasks::{run_and_clear, spawn, spawn_driver, uninterrupted};
pub use throttle::Throttle;

/// Any longer sleep is cut to this, so that no deadline overflows.
const SLEEP_MAX: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

thread_local! {
    static CLOCK: Rc<Clock> = Clock::start();
}

/// Never ends early.
pub async fn sleep(duration: Duration) {
    sleep_until(Instant::now() + duration.min(SLEEP_MAX)).await;
}

pub async fn sleep_until(deadline: Instant) {
    let clock = CLOCK.with(Rc::clone);
    let timer = Timer { key: (deadline, clock.next_id.replace(clock.next_id.get() + 1)), clock };
    poll_fn(|context| {
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        timer.clock.timers.borrow_mut().insert(timer.key, context.waker().clone());
        timer.clock.ring_by(deadline);
        Poll::Pending
    })
    .await;
}

/// Lets the core's other tasks run, and its sockets and disks be polled. An ordinary yield does only
/// the first: glommio turns its reactor when no task is ready.
pub async fn yield_now() {
    CLOCK.with(Rc::clone).always_ready.writable().await.expect("a poll of an eventfd");
}

/// The wall clock, since 1970. It may step in either direction. What a simulation runs asks its host instead.
pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// What the calling thread has used since it began.
pub fn thread_cpu_time() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

struct Clock {
    timers: RefCell<BTreeMap<(Instant, u64), Waker>>,
    next_id: Cell<u64>,
    alarm: PollableFd<OwnedFd>,
    alarm_at: Cell<Option<Instant>>,
    always_ready: PollableFd<OwnedFd>,
}

impl Clock {
    fn start() -> Rc<Self> {
        let pollable = |made: rustix::io::Result<OwnedFd>| {
            PollableFd::new(made.expect("a free file descriptor")).expect("a running executor")
        };
        let clock = Rc::new(Self {
            timers: RefCell::default(),
            next_id: Cell::new(0),
            alarm: pollable(timerfd_create(
                TimerfdClockId::Monotonic,
                TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK,
            )),
            alarm_at: Cell::new(None),
            always_ready: pollable(eventfd(0, EventfdFlags::CLOEXEC)),
        });
        spawn_driver(clock.clone().wake_sleepers());
        clock
    }

    fn ring_by(&self, deadline: Instant) {
        if self.alarm_at.get().is_none_or(|at| deadline < at) {
            self.alarm_at.set(Some(deadline));
            // Zero would turn the alarm off.
            let wait = deadline.saturating_duration_since(Instant::now()).max(Duration::from_nanos(1));
            let once = Itimerspec {
                it_interval: Timespec::default(),
                it_value: wait.try_into().expect("a wait in range"),
            };
            timerfd_settime(self.alarm.get_ref(), TimerfdTimerFlags::empty(), &once)
                .expect("an open timerfd");
        }
    }

    async fn wake_sleepers(self: Rc<Self>) {
        loop {
            self.alarm.readable().await.expect("a poll of a timerfd");
            // It has nothing to give if the alarm was set again in between.
            let _ = rustix::io::read(self.alarm.get_ref(), &mut [0; 8]);
            self.alarm_at.set(None);
            let now = Instant::now();
            let mut timers = self.timers.borrow_mut();
            while let Some(first) = timers.first_entry() {
                let (deadline, _) = *first.key();
                if deadline > now {
                    self.ring_by(deadline);
                    break;
                }
                first.remove().wake();
            }
        }
    }
}

/// Takes its entry out of the tree when the sleep ends or is dropped.
struct Timer {
    clock: Rc<Clock>,
    key: (Instant, u64),
}

impl Drop for Timer {
    fn drop(&mut self) {
        let _waker = self.clock.timers.borrow_mut().remove(&self.key);
    }
}

#[test]
fn sleeps_end_in_order_never_early_and_leave_nothing_behind() {
    use futures_lite::FutureExt;
    use futures_lite::future::zip;

    glommio::LocalExecutor::default().run(async {
        let (start, ended) = (Instant::now(), RefCell::new(Vec::new()));
        let sleeper = async |ms| {
            sleep_until(start + Duration::from_millis(ms)).await;
            assert!(start.elapsed() >= Duration::from_millis(ms));
            ended.borrow_mut().push(ms);
        };
        let sleepers = async {
            zip(sleeper(1), sleeper(20)).await;
            yield_now().await;
        };
        sleep(Duration::MAX).or(sleepers).await;
        assert_eq!(*ended.borrow(), [1, 20]);
        assert!(CLOCK.with(|clock| clock.timers.borrow().is_empty()));
    });
}
