//! A bounded, lock-free ring from every core to every other, and a doorbell for each.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::task::Poll;

use futures_util::task::AtomicWaker;
use rtrb::{Consumer, Producer, PushError, RingBuffer};

const RING_SLOTS: usize = 128;

/// On a cache line of its own, which other cores write only to wake its owner.
#[derive(Default)]
#[repr(align(128))]
struct Doorbell {
    listening: AtomicBool,
    waker: AtomicWaker,
}

impl Doorbell {
    /// Call after publishing what the owner should see. With the fence in [`Port::receive`], either the
    /// owner sees it or we see the owner listening.
    fn ring(&self) {
        fence(Ordering::SeqCst);
        if self.listening.load(Ordering::Relaxed) && self.listening.swap(false, Ordering::Relaxed) {
            self.waker.wake();
        }
    }
}

struct Outbound<T> {
    ring: Producer<T>,
    /// What did not fit, in order. A sender never waits, so two full rings cannot wait on each other.
    /// The bound is the gateway's, which stops reading while a core has too much in flight.
    backlog: VecDeque<T>,
    wants_room: Arc<AtomicBool>,
}

impl<T> Outbound<T> {
    /// Moves the backlog into the ring, and says whether any of it went.
    fn flush(&mut self) -> bool {
        let before = self.backlog.len();
        let mut asked = false;
        while let Some(item) = self.backlog.pop_front() {
            if let Err(PushError::Full(item)) = self.ring.push(item) {
                self.backlog.push_front(item);
                if asked {
                    break;
                }
                // The receiver may have made room just before it could see the flag, so try once more.
                self.wants_room.store(true, Ordering::Relaxed);
                fence(Ordering::SeqCst);
                asked = true;
            } else {
                asked = false;
            }
        }
        self.backlog.len() < before
    }
}

struct Inbound<T> {
    ring: Consumer<T>,
    wants_room: Arc<AtomicBool>,
}

/// One core's end of the mesh. Items from one core to another arrive in the order sent.
pub(crate) struct Port<T> {
    pub index: usize,
    doorbells: Arc<[Doorbell]>,
    outbound: RefCell<Vec<Outbound<T>>>,
    inbound: RefCell<Vec<Inbound<T>>>,
}

pub(crate) fn connect<T>(count: usize) -> Vec<Port<T>> {
    let doorbells: Arc<[Doorbell]> = (0..count).map(|_| Doorbell::default()).collect();
    let port = |index| Port {
        index,
        doorbells: doorbells.clone(),
        outbound: RefCell::default(),
        inbound: RefCell::default(),
    };
    let mut ports: Vec<Port<T>> = (0..count).map(port).collect();
    for from in 0..count {
        for to in 0..count {
            let (producer, consumer) = RingBuffer::new(RING_SLOTS);
            let wants_room = Arc::new(AtomicBool::new(false));
            ports[to].inbound.get_mut().push(Inbound { ring: consumer, wants_room: wants_room.clone() });
            ports[from].outbound.get_mut().push(Outbound {
                ring: producer,
                backlog: VecDeque::new(),
                wants_room,
            });
        }
    }
    ports
}

impl<T> Port<T> {
    pub fn send(&self, to: usize, item: T) {
        let outbound = &mut self.outbound.borrow_mut()[to];
        outbound.backlog.push_back(item);
        if outbound.flush() {
            self.doorbells[to].ring();
        }
    }

    /// Hands `deliver` all that arrives, for ever. It takes one ringful from each core a turn,
    /// so that busy neighbours cannot starve this core's own I/O.
    pub async fn receive(&self, mut deliver: impl FnMut(T)) -> ! {
        let doorbell = &self.doorbells[self.index];
        loop {
            for (from, inbound) in self.inbound.borrow_mut().iter_mut().enumerate() {
                let count = inbound.ring.slots();
                if count > 0 {
                    (0..count).filter_map(|_| inbound.ring.pop().ok()).for_each(&mut deliver);
                    fence(Ordering::SeqCst);
                    if inbound.wants_room.load(Ordering::Relaxed)
                        && inbound.wants_room.swap(false, Ordering::Relaxed)
                    {
                        self.doorbells[from].ring();
                    }
                }
            }

            doorbell.listening.store(true, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            for (to, outbound) in self.outbound.borrow_mut().iter_mut().enumerate() {
                if outbound.flush() {
                    self.doorbells[to].ring();
                }
            }
            if self.inbound.borrow().iter().any(|inbound| !inbound.ring.is_empty()) {
                doorbell.listening.store(false, Ordering::Relaxed);
                rmq_runtime::yield_now().await;
            }
            poll_fn(|context| {
                doorbell.waker.register(context.waker());
                if doorbell.listening.load(Ordering::Acquire) { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
        }
    }
}

#[test]
fn two_cores_that_flood_each_other_get_everything_in_order() {
    use futures_lite::FutureExt;

    const COUNT: usize = 100 * RING_SLOTS;
    let finished = Arc::new(std::sync::atomic::AtomicUsize::new(0));
    let run = |port: Port<usize>| {
        let finished = finished.clone();
        std::thread::spawn(move || {
            rmq_runtime::run(async {
                let mut received = Vec::new();
                (0..COUNT).for_each(|item| port.send(1 - port.index, item));
                let receive = async {
                    port.receive(|item| {
                        received.push(item);
                        finished.fetch_add(usize::from(received.len() == COUNT), Ordering::Relaxed);
                    })
                    .await
                };
                let both_finished = async {
                    while finished.load(Ordering::Relaxed) < 2 {
                        rmq_runtime::sleep(std::time::Duration::from_millis(5)).await;
                    }
                };
                both_finished.or(receive).await;
                received
            })
        })
    };
    for thread in connect(2).into_iter().map(run).collect::<Vec<_>>() {
        assert!(thread.join().unwrap().into_iter().eq(0..COUNT));
    }
}
