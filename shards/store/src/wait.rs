//! Ways for the tasks of one core to wait for each other.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use crate::{Disk, Position};

/// A position that only moves forward. Those who wait for it wake in the order of their positions.
pub(crate) struct Watermark {
    position: Cell<Position>,
    waiting: RefCell<VecDeque<(Position, Waker)>>,
}

impl Watermark {
    pub fn new(position: Position) -> Self {
        Self { position: Cell::new(position), waiting: RefCell::default() }
    }

    pub fn get(&self) -> Position {
        self.position.get()
    }

    pub fn advance(&self, position: Position) {
        assert!(position >= self.get(), "a watermark never moves back");
        self.position.set(position);
        let mut waiting = self.waiting.borrow_mut();
        while let Some((_, waker)) = waiting.pop_front_if(|(wanted, _)| *wanted <= position) {
            waker.wake();
        }
    }

    pub async fn reached(&self, wanted: Position) {
        poll_fn(|context| {
            if self.get() >= wanted {
                return Poll::Ready(());
            }
            let mut waiting = self.waiting.borrow_mut();
            let index = waiting.partition_point(|(position, _)| *position <= wanted);
            let previous = index.checked_sub(1).map(|previous| &waiting[previous]);
            if !previous
                .is_some_and(|(position, waker)| *position == wanted && waker.will_wake(context.waker()))
            {
                waiting.insert(index, (wanted, context.waker().clone()));
            }
            Poll::Pending
        })
        .await
    }
}

/// Tells one task to look again at what it is waiting for.
#[derive(Default)]
pub(crate) struct Bell(Cell<Option<Waker>>);

impl Bell {
    pub fn ring(&self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }

    pub fn listen(&self, waker: &Waker) {
        self.0.set(Some(waker.clone()));
    }

    /// Waits until `check` gives a value. Whoever changes its answer must ring.
    pub async fn until<T>(&self, mut check: impl FnMut() -> Option<T>) -> T {
        poll_fn(|context| match check() {
            Some(value) => Poll::Ready(value),
            None => {
                self.listen(context.waker());
                Poll::Pending
            }
        })
        .await
    }
}

/// Cuts long work into slices of about 100 µs, between which the core does other work.
#[derive(Default)]
pub(crate) struct Slices(usize);

impl Slices {
    /// A step is about the copying of one index entry.
    const STEPS: usize = 8 << 10;
    /// What it costs to look a queue up.
    pub const QUEUE_STEPS: usize = 16;

    pub async fn spend(&mut self, steps: usize, disk: &impl Disk) {
        self.0 += steps;
        if self.0 >= Self::STEPS {
            self.0 = 0;
            disk.yield_now().await;
        }
    }
}
