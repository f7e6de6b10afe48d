//! Sleeps. They sit in a tree, whose first bounds the core's own sleep, so one that never ends costs no system call.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::runtime::on_core;

/// Any longer sleep is cut to this, so that no deadline overflows.
const SLEEP_MAX: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Default)]
pub(crate) struct Timers {
    wakers: RefCell<BTreeMap<(Instant, u64), Waker>>,
    next_id: Cell<u64>,
}

impl Timers {
    pub fn earliest(&self) -> Option<Instant> {
        self.wakers.borrow().first_key_value().map(|(&(deadline, _), _)| deadline)
    }

    pub fn wake_due(&self) {
        let now = Instant::now();
        let next =
            || self.wakers.borrow_mut().first_entry().filter(|it| it.key().0 <= now).map(|it| it.remove());
        std::iter::from_fn(next).for_each(Waker::wake);
    }
}

/// Never ends early.
pub async fn sleep(duration: Duration) {
    sleep_until(Instant::now() + duration.min(SLEEP_MAX)).await;
}

pub async fn sleep_until(deadline: Instant) {
    let timers = on_core(|core| core.timers.clone());
    let timer = Timer { key: (deadline, timers.next_id.replace(timers.next_id.get() + 1)), timers };
    poll_fn(|context| {
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        let (mut wakers, waker) = (timer.timers.wakers.borrow_mut(), context.waker());
        wakers.entry(timer.key).and_modify(|known| known.clone_from(waker)).or_insert_with(|| waker.clone());
        Poll::Pending
    })
    .await;
}

/// Takes its entry out of the tree when the sleep ends or is dropped.
struct Timer {
    timers: Rc<Timers>,
    key: (Instant, u64),
}

impl Drop for Timer {
    fn drop(&mut self) {
        let _waker = self.timers.wakers.borrow_mut().remove(&self.key);
    }
}
