//! A single-threaded executor with virtual time. One seeded generator decides all that is left to chance.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::future::poll_fn;
use std::ops::RangeBounds;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use crate::party::{Parties, Party};

type Task = Pin<Box<dyn Future<Output = ()>>>;

/// How often each thing of interest happened, to show that the workload reaches it.
pub type Tally = BTreeMap<&'static str, u64>;

/// What the tasks of one seed share.
pub struct World {
    rng: RefCell<fastrand::Rng>,
    now: Cell<Duration>,
    /// By deadline, then by a random number that keeps equal deadlines apart.
    timers: RefCell<BTreeMap<(Duration, u64), Waker>>,
    spawned: RefCell<Vec<(Party, Task)>>,
    pub(crate) parties: RefCell<Parties>,
    pub tally: RefCell<Tally>,
    tracing: bool,
}

impl World {
    pub fn new(seed: u64, tracing: bool) -> Rc<Self> {
        Rc::new(Self {
            rng: RefCell::new(fastrand::Rng::with_seed(seed)),
            now: Cell::default(),
            timers: RefCell::default(),
            spawned: RefCell::default(),
            parties: RefCell::default(),
            tally: RefCell::default(),
            tracing,
        })
    }

    pub fn number(&self, range: impl RangeBounds<u64>) -> u64 {
        self.rng.borrow_mut().u64(range)
    }

    pub fn below(&self, end: usize) -> usize {
        self.number(..end as u64) as usize
    }

    pub fn one_in(&self, count: u64) -> bool {
        self.number(..count) == 0
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// Up to `max`, with each order of magnitude about as likely as any other.
    pub fn skewed(&self, max: u64) -> u64 {
        self.number(..=max >> self.number(..=u64::from(max.max(1).ilog2())))
    }

    pub fn now(&self) -> Duration {
        self.now.get()
    }

    pub async fn sleep(&self, duration: Duration) {
        let key = (self.now() + duration, self.number(..));
        let mut started = false;
        poll_fn(|context| {
            let mut timers = self.timers.borrow_mut();
            if std::mem::replace(&mut started, true) && !timers.contains_key(&key) {
                return Poll::Ready(());
            }
            timers.insert(key, context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    /// It replaces an earlier call with the same deadline and `number`.
    pub(crate) fn wake_at(&self, deadline: Duration, number: u64, waker: Waker) {
        self.timers.borrow_mut().insert((deadline, number), waker);
    }

    /// In the party of the task that calls it.
    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.spawn_in(self.parties.borrow().current, task);
    }

    pub fn spawn_in(&self, party: Party, task: impl Future<Output = ()> + 'static) {
        self.spawned.borrow_mut().push((party, Box::pin(task)));
    }

    pub fn count(&self, event: &'static str) {
        *self.tally.borrow_mut().entry(event).or_default() += 1;
    }

    pub fn trace(&self, line: Arguments) {
        if self.tracing {
            eprintln!("{:>12.6} {}{line}", self.now().as_secs_f64(), self.parties.borrow().label());
        }
    }
}

struct TaskWaker {
    task: usize,
    ready: Arc<Mutex<Vec<usize>>>,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut ready = self.ready.lock().unwrap();
        if !ready.contains(&self.task) {
            ready.push(self.task);
        }
    }
}

/// The tasks of one process, or of several [parties](Party). Dropping it ends them all where they stand.
pub struct Executor {
    world: Rc<World>,
    tasks: Vec<Option<(Party, Task, Waker)>>,
    ready: Arc<Mutex<Vec<usize>>>,
}

impl Executor {
    pub fn new(world: Rc<World>) -> Self {
        Self { world, tasks: Vec::new(), ready: Arc::default() }
    }

    /// Runs `work` beside the other tasks. `None` if it has not ended within `steps`.
    pub fn run<T: 'static>(&mut self, steps: u64, work: impl Future<Output = T> + 'static) -> Option<T> {
        let outcome = Rc::new(Cell::new(None));
        let slot = outcome.clone();
        self.world.spawn(async move { slot.set(Some(work.await)) });
        (0..steps).map_while(|_| self.step().then(|| outcome.take())).flatten().next()
    }

    /// Polls one ready task, chosen at random. Time moves only when none is ready.
    /// Gives `false` if no task can ever run again.
    pub fn step(&mut self) -> bool {
        self.take_in_and_drop();
        while self.ready.lock().unwrap().is_empty() {
            let Some(((deadline, _), waker)) = self.world.timers.borrow_mut().pop_first() else {
                return false;
            };
            self.world.now.set(deadline);
            waker.wake();
        }
        let index = {
            let mut ready = self.ready.lock().unwrap();
            let chosen = self.world.below(ready.len());
            ready.swap_remove(chosen)
        };
        if let Some((party, task, waker)) = &mut self.tasks[index]
            && self.world.parties.borrow_mut().enter(*party, waker)
            && task.as_mut().poll(&mut Context::from_waker(waker)).is_ready()
        {
            self.tasks[index] = None;
        }
        true
    }

    /// Takes in the tasks that were spawned, and drops those whose party has ended.
    fn take_in_and_drop(&mut self) {
        loop {
            for (party, task) in self.world.spawned.take() {
                let index = self.tasks.len();
                let waker = Waker::from(Arc::new(TaskWaker { task: index, ready: self.ready.clone() }));
                waker.wake_by_ref();
                self.tasks.push(Some((party, task, waker)));
                self.world.parties.borrow_mut().enrol(party, index);
            }
            let doomed = std::mem::take(&mut self.world.parties.borrow_mut().doomed);
            if doomed.is_empty() {
                return;
            }
            doomed.into_iter().for_each(|index| self.tasks[index] = None);
        }
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.tasks.clear();
        self.world.spawned.take();
        self.world.timers.take();
        self.world.parties.take();
    }
}
