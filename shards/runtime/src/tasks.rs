//! A core's tasks, and the way by which they are woken from this thread or another.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::{Context, Wake, Waker};

use concurrent_queue::ConcurrentQueue;
use rustix::event::{EventfdFlags, eventfd};

use crate::runtime;

pub(crate) type Task = Pin<Box<dyn Future<Output = ()>>>;

/// Where other threads leave their wake-ups. They take no lock, and make a system call only if the core sleeps.
#[repr(align(128))]
pub(crate) struct Inbox {
    places: ConcurrentQueue<usize>,
    is_asleep: AtomicBool,
    /// The core always has a read of it in its ring.
    pub alarm: OwnedFd,
}

impl Inbox {
    /// With the fence in [`Self::sleep_if_empty`], either the core sees this or we see the core asleep.
    fn post(&self, place: usize) {
        self.places.push(place).expect("a queue with no bound, which is never closed");
        fence(Ordering::SeqCst);
        if self.is_asleep.load(Ordering::Relaxed) && self.is_asleep.swap(false, Ordering::Relaxed) {
            self.sound_alarm();
        }
    }

    pub fn sound_alarm(&self) {
        rustix::io::write(&self.alarm, &1_u64.to_ne_bytes()).expect("an eventfd that is far from full");
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn sleep_if_empty(&self, sleep: impl FnOnce()) {
        self.is_asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        if self.is_empty() {
            sleep();
        }
        self.is_asleep.store(false, Ordering::Relaxed);
    }
}

/// Wakes whichever task has this place. So a stale one costs a later task a needless poll, and a new task costs no waker.
struct Bell {
    place: usize,
    inbox: Arc<Inbox>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let at_home =
            |tasks: &Tasks| Arc::ptr_eq(&tasks.inbox, &self.inbox).then(|| tasks.schedule(self.place));
        if runtime::if_running(|core| at_home(&core.tasks)).flatten().is_none() {
            self.inbox.post(self.place);
        }
    }
}

struct Place {
    /// Both are `None` while the task is polled.
    task: Option<Task>,
    waker: Option<Waker>,
    is_ready: bool,
}

#[derive(Default)]
struct Table {
    places: Vec<Place>,
    free: Vec<usize>,
    ready: VecDeque<usize>,
}

pub(crate) struct Tasks {
    table: RefCell<Table>,
    pub inbox: Arc<Inbox>,
}

impl Tasks {
    pub fn new() -> io::Result<Self> {
        let alarm = eventfd(0, EventfdFlags::CLOEXEC)?;
        let inbox = Inbox { places: ConcurrentQueue::unbounded(), is_asleep: false.into(), alarm };
        Ok(Self { table: RefCell::default(), inbox: inbox.into() })
    }

    /// A place that holds no task yet, and its waker.
    pub fn reserve(&self) -> (usize, Waker) {
        let table = &mut *self.table.borrow_mut();
        if let Some(place) = table.free.pop() {
            return (place, table.places[place].waker.take().expect("a free place keeps its waker"));
        }
        let place = table.places.len();
        table.places.push(Place { task: None, waker: None, is_ready: false });
        (place, Arc::new(Bell { place, inbox: self.inbox.clone() }).into())
    }

    pub fn start(&self, task: Task) {
        let (place, waker) = self.reserve();
        self.advance(place, task, waker);
    }

    pub fn schedule(&self, place: usize) {
        let table = &mut *self.table.borrow_mut();
        if !std::mem::replace(&mut table.places[place].is_ready, true) {
            table.ready.push_back(place);
        }
    }

    pub fn take_posted(&self) {
        let posted = &self.inbox.places;
        if !posted.is_empty() {
            posted.try_iter().take(posted.len()).for_each(|place| self.schedule(place));
        }
    }

    pub fn has_ready(&self) -> bool {
        !self.table.borrow().ready.is_empty()
    }

    /// The place that was woken longest ago.
    pub fn next_ready(&self) -> Option<usize> {
        let table = &mut *self.table.borrow_mut();
        if let Some(later) = table.ready.get(1).and_then(|&place| table.places[place].task.as_deref()) {
            crate::prefetch(later);
        }
        table.ready.pop_front().inspect(|&place| table.places[place].is_ready = false)
    }

    pub fn poll(&self, place: usize) {
        let mut table = self.table.borrow_mut();
        let Some(task) = table.places[place].task.take() else { return };
        let waker = table.places[place].waker.take().expect("a task has its waker");
        drop(table);
        self.advance(place, task, waker);
    }

    fn advance(&self, place: usize, mut task: Task, waker: Waker) {
        let unfinished = task.as_mut().poll(&mut Context::from_waker(&waker)).is_pending().then_some(task);
        let table = &mut *self.table.borrow_mut();
        if unfinished.is_none() {
            table.free.push(place);
        }
        (table.places[place].task, table.places[place].waker) = (unfinished, Some(waker));
    }

    /// Drops every task where it stands.
    pub fn clear(&self) {
        let places = 0..self.table.borrow().places.len();
        let take = |place: usize| self.table.borrow_mut().places[place].task.take();
        places.filter_map(take).for_each(drop);
    }
}
