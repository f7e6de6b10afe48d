//! Tasks that end with their core, and operations that outlive whoever started them.
//!
//! glommio keeps no list of its tasks, so it cannot drop them when it stops, and it frees the buffers of operations
//! that the kernel or a helper thread still works on. [`run_and_clear`] leaves it neither.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::thread::LocalKey;

use futures_lite::future::or;
use glommio::task::JoinHandle;

thread_local! {
    static TASKS: Roll = Roll::default();
    static DRIVERS: Roll = Roll::default();
    /// Operations that nobody waits for.
    static ORPHANS: Cell<usize> = const { Cell::new(0) };
    static ORPHANS_WATCHER: Cell<Option<Waker>> = const { Cell::new(None) };
    static IS_CLEARED_AT_THE_END: Cell<bool> = const { Cell::new(false) };
}

/// Starts a task on this core. It runs whether or not its handle is awaited, until it or the core ends.
#[inline]
pub fn spawn(task: impl Future<Output = ()> + 'static) -> JoinHandle<()> {
    glommio::spawn_local(or(Dismissal { roll: &TASKS, place: None }, task)).detach()
}

/// Starts a task that operations need in order to finish. It ends after all of them.
pub fn spawn_driver(task: impl Future<Output = ()> + 'static) {
    glommio::spawn_local(or(Dismissal { roll: &DRIVERS, place: None }, task)).detach();
}

/// If the future is dropped, the operation still goes on to its end, and the core waits for that before it stops.
/// The operation must end by itself, with no help from a task.
pub fn uninterrupted<F: Future + 'static>(operation: F) -> impl Future<Output = F::Output> {
    Uninterrupted(Some(Box::pin(operation)))
}

/// Runs `main` as all that its executor does. Then it drops every task where it stands, waits for the operations
/// that they began, and leaves an executor that can be dropped.
pub async fn run_and_clear(main: impl Future<Output = ()>) {
    IS_CLEARED_AT_THE_END.set(true);
    main.await;
    for roll in [&TASKS, &DRIVERS] {
        roll.with(Roll::dismiss);
        // Each turn of the reactor also cancels the polls of dropped tasks, which hold their sockets open.
        crate::yield_now().await;
        while roll.with(Roll::len) > 0 {
            crate::yield_now().await;
        }
        poll_fn(|context| {
            ORPHANS_WATCHER.set(Some(context.waker().clone()));
            if ORPHANS.get() == 0 { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        ORPHANS_WATCHER.take();
    }
    crate::yield_now().await;
    IS_CLEARED_AT_THE_END.set(false);
}

#[derive(Default)]
struct Roll {
    wakers: RefCell<Vec<Option<Waker>>>,
    free_places: RefCell<Vec<usize>>,
    is_dismissed: Cell<bool>,
}

impl Roll {
    fn len(&self) -> usize {
        self.wakers.borrow().len() - self.free_places.borrow().len()
    }

    fn enter(&self, waker: Waker) -> usize {
        let mut wakers = self.wakers.borrow_mut();
        let place = self.free_places.borrow_mut().pop().unwrap_or_else(|| {
            wakers.push(None);
            wakers.len() - 1
        });
        wakers[place] = Some(waker);
        place
    }

    fn leave(&self, place: usize) -> Option<Waker> {
        self.free_places.borrow_mut().push(place);
        self.wakers.borrow_mut()[place].take()
    }

    fn dismiss(&self) {
        self.is_dismissed.set(true);
        self.wakers.borrow().iter().flatten().for_each(Waker::wake_by_ref);
    }
}

/// Ready once its roll is dismissed. It is polled at the top of a task, so its waker never changes.
struct Dismissal {
    roll: &'static LocalKey<Roll>,
    place: Option<usize>,
}

impl Future for Dismissal {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        self.roll.with(|roll| {
            if roll.is_dismissed.get() {
                return Poll::Ready(());
            }
            self.place.get_or_insert_with(|| roll.enter(context.waker().clone()));
            Poll::Pending
        })
    }
}

impl Drop for Dismissal {
    fn drop(&mut self) {
        if let Some(place) = self.place {
            drop(self.roll.try_with(|roll| roll.leave(place)));
        }
    }
}

struct Uninterrupted<F: Future + 'static>(Option<Pin<Box<F>>>);

impl<F: Future> Future for Uninterrupted<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<F::Output> {
        let output = ready!(self.0.as_mut().expect("no poll after the end").as_mut().poll(context));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<F: Future> Drop for Uninterrupted<F> {
    fn drop(&mut self) {
        // Elsewhere the executor may be gone already.
        let can_go_on = || IS_CLEARED_AT_THE_END.get() && !std::thread::panicking();
        let Some(operation) = self.0.take().filter(|_| can_go_on()) else { return };
        ORPHANS.set(ORPHANS.get() + 1);
        let finish = async {
            drop(operation.await);
            ORPHANS.set(ORPHANS.get() - 1);
            if let Some(watcher) = ORPHANS_WATCHER.take() {
                watcher.wake();
            }
        };
        glommio::spawn_local(finish).detach();
    }
}

#[test]
fn the_end_drops_every_task_and_waits_for_what_they_began() {
    use std::rc::Rc;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    let (held, has_landed) = (Rc::new(()), Arc::new(AtomicBool::new(false)));
    glommio::LocalExecutor::default().run(run_and_clear(async {
        let (sleeper, writer, has_landed) = (held.clone(), held.clone(), has_landed.clone());
        spawn(async move {
            crate::sleep(Duration::MAX).await;
            drop(sleeper);
        });
        let write = move || {
            std::thread::sleep(Duration::from_millis(50));
            has_landed.store(true, Ordering::Relaxed);
        };
        spawn(async move {
            uninterrupted(glommio::executor().spawn_blocking(write)).await;
            unreachable!("the task of {writer:?} went on after the end");
        });
    }));
    assert_eq!((Rc::strong_count(&held), has_landed.load(Ordering::Relaxed)), (1, true));
}
