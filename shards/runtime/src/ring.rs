//! The core's io_uring, and the operations in it.

use std::any::Any;
use std::cell::RefCell;
use std::io;
use std::os::fd::RawFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use io_uring::{EnterFlags, IoUring, opcode, squeue, types};
use slab::Slab;

const SUBMISSIONS_MAX: u32 = 256;
/// The kernel keeps any more in a list of its own.
const COMPLETIONS_MAX: u32 = 1024;
/// Marks a completion that nobody waits for.
const UNHEEDED: u64 = u64::MAX;
/// From Linux 6.13 on, a call that does not wait ends no more operations than this.
const COMPLETIONS_PER_CALL: u32 = 20;
static PAUSE: types::Timespec = types::Timespec::new().nsec(5_000_000);
const SHORTAGE_WAIT: Duration = Duration::from_millis(1);

/// Fails if this process may not use io_uring, or the kernel is older than 5.11.
pub fn probe_io_uring() -> io::Result<()> {
    require_timed_waits(IoUring::new(1)?).map(drop)
}

fn require_timed_waits(ring: IoUring) -> io::Result<IoUring> {
    let too_old = || io::Error::new(io::ErrorKind::Unsupported, "the kernel is too old");
    if ring.params().is_feature_ext_arg() { Ok(ring) } else { Err(too_old()) }
}

enum Slot {
    Running {
        waker: Option<Waker>,
        is_poll: bool,
    },
    Ended(i32),
    /// Its future is gone. This is what the kernel may use until it ends.
    Abandoned(#[expect(dead_code, reason = "it is only kept")] Box<dyn Any>),
}

pub(crate) struct Ring {
    uring: RefCell<IoUring>,
    slots: RefCell<Slab<Slot>>,
    sleep_flags: EnterFlags,
}

impl Ring {
    pub fn new() -> io::Result<Self> {
        let mut plain = IoUring::builder();
        plain.setup_cqsize(COMPLETIONS_MAX);
        // From Linux 6.1 on, completions can wait for the core to ask instead of interrupting it.
        let deferred = plain.clone().setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag().clone();
        let uring = deferred.build(SUBMISSIONS_MAX).or_else(|_| plain.build(SUBMISSIONS_MAX))?;
        require_timed_waits(uring).map(Self::over)
    }

    pub fn over(uring: IoUring) -> Self {
        let mut sleep_flags = EnterFlags::GETEVENTS | EnterFlags::EXT_ARG;
        // Otherwise an idle core shows as waiting for a disk.
        sleep_flags.set(EnterFlags::NO_IOWAIT, uring.params().is_feature_no_iowait());
        Self { uring: uring.into(), slots: RefCell::default(), sleep_flags }
    }

    /// Ends when the descriptor has one of `events`, or an error.
    pub fn poll(self: &Rc<Self>, descriptor: RawFd, events: libc::c_short) -> Operation<()> {
        let entry = opcode::PollAdd::new(types::Fd(descriptor), events as u32).build();
        // SAFETY: a poll uses no memory of ours. If its descriptor is closed before the kernel has the entry, it fails
        // or watches another file, until the cancel that is right behind it.
        unsafe { self.start(entry, ()) }
    }

    /// Ends with `ETIME` after a few milliseconds.
    pub fn pause(self: &Rc<Self>) -> Operation<()> {
        // SAFETY: it names only a static.
        unsafe { self.start(opcode::Timeout::new(&PAUSE).build(), ()) }
    }

    /// The kernel gets the entry by the end of this turn.
    ///
    /// # Safety
    /// `kept` must own the descriptor and all memory that the entry names, and moving it must not move that memory.
    pub unsafe fn start<K: 'static>(self: &Rc<Self>, entry: squeue::Entry, kept: K) -> Operation<K> {
        let is_poll = entry.get_opcode() == u32::from(opcode::PollAdd::CODE);
        let key = self.slots.borrow_mut().insert(Slot::Running { waker: None, is_poll });
        // SAFETY: the operation, or its slot once it is dropped, holds `kept` until the completion has come.
        unsafe { self.push(&entry.user_data(key as u64)) };
        Operation { ring: self.clone(), key, kept: Some(kept) }
    }

    /// # Safety
    /// What the entry names must last until it completes.
    unsafe fn push(&self, entry: &squeue::Entry) {
        // SAFETY: the caller's promise.
        while unsafe { self.uring.borrow_mut().submission().push(entry) }.is_err() {
            self.turn();
        }
    }

    fn cancel_poll(&self, key: usize) {
        // It is submitted before any later entry, so it cannot hit another operation that takes the same key.
        // SAFETY: it uses no memory of ours.
        unsafe { self.push(&opcode::AsyncCancel::new(key as u64).build().user_data(UNHEEDED)) };
    }

    /// Whether a turn would find something. It makes no system call.
    pub fn has_news(&self) -> bool {
        self.needs_kernel() || !self.uring.borrow_mut().completion().is_empty()
    }

    fn needs_kernel(&self) -> bool {
        let mut uring = self.uring.borrow_mut();
        let submission = uring.submission();
        !submission.is_empty() || submission.taskrun() || submission.cq_overflow()
    }

    /// Submits what waits, and wakes the tasks of what has ended.
    pub fn turn(&self) {
        self.collect();
        for _ in 0..COMPLETIONS_MAX / COMPLETIONS_PER_CALL {
            if !self.needs_kernel() {
                break;
            }
            self.enter(0, EnterFlags::GETEVENTS | EnterFlags::EXT_ARG, None);
            self.collect();
        }
    }

    /// The same, but it first waits for something to end. It may return early.
    pub fn sleep(&self, limit: Option<Duration>) {
        self.enter(1, self.sleep_flags, limit);
        self.turn();
    }

    fn enter(&self, wanted: u32, flags: EnterFlags, limit: Option<Duration>) {
        let mut uring = self.uring.borrow_mut();
        let (waiting, limit) = (uring.submission().len() as u32, limit.map(types::Timespec::from));
        let none = types::SubmitArgs::new();
        let arguments = limit.as_ref().map_or(none, |limit| none.timespec(limit));
        // SAFETY: with `EXT_ARG` the kernel reads these arguments, and only during the call.
        let entered = unsafe { uring.submitter().enter(waiting, wanted, flags.bits(), Some(&arguments)) };
        match entered.map_err(|error| (error.raw_os_error(), error)) {
            // It is busy while completions overflow, and the caller collects them next.
            Ok(_) | Err((Some(libc::ETIME | libc::EINTR | libc::EBUSY), _)) => {}
            // An entry cannot be taken back. So while the kernel is short of memory, the core waits.
            Err((Some(libc::EAGAIN | libc::ENOMEM), _)) => std::thread::sleep(SHORTAGE_WAIT),
            Err((_, error)) => panic!("io_uring has failed: {error}"),
        }
    }

    /// Nothing is borrowed while a waker or a destructor runs.
    fn collect(&self) {
        let next = || self.uring.borrow_mut().completion().next();
        while let Some(completion) = next() {
            if completion.user_data() == UNHEEDED {
                continue;
            }
            let key = completion.user_data() as usize;
            let before =
                std::mem::replace(&mut self.slots.borrow_mut()[key], Slot::Ended(completion.result()));
            match before {
                Slot::Running { waker, .. } => waker.into_iter().for_each(Waker::wake),
                Slot::Abandoned(_) => drop(self.slots.borrow_mut().remove(key)),
                Slot::Ended(_) => unreachable!("one completion for each entry"),
            }
        }
    }

    /// Cancels every poll, since each holds its socket open, and waits for all else to end.
    pub fn drain(&self) {
        let is_poll =
            |(key, slot): (usize, &Slot)| matches!(slot, Slot::Running { is_poll: true, .. }).then_some(key);
        let polls = Vec::from_iter(self.slots.borrow().iter().filter_map(is_poll));
        polls.into_iter().for_each(|key| self.cancel_poll(key));
        while self.slots.borrow().iter().any(|(_, slot)| !matches!(slot, Slot::Ended(_))) {
            self.sleep(None);
        }
    }
}

/// Gives the kernel's result, and what was kept for it. If it is dropped, a poll is cancelled and anything else goes on to its end.
pub(crate) struct Operation<K: 'static> {
    ring: Rc<Ring>,
    key: usize,
    /// `None` once it has been given back.
    kept: Option<K>,
}

impl<K> Unpin for Operation<K> {}

impl<K> Operation<K> {
    fn poll_result(&self, context: &mut Context) -> Poll<i32> {
        assert!(self.kept.is_some(), "no poll after the end");
        let mut slots = self.ring.slots.borrow_mut();
        match &mut slots[self.key] {
            Slot::Running { waker: Some(waker), .. } => waker.clone_from(context.waker()),
            Slot::Running { waker, .. } => *waker = Some(context.waker().clone()),
            &mut Slot::Ended(result) => {
                slots.remove(self.key);
                return Poll::Ready(result);
            }
            Slot::Abandoned(_) => unreachable!("its future is here"),
        }
        Poll::Pending
    }
}

impl<K> Future for Operation<K> {
    type Output = (io::Result<usize>, K);

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Self::Output> {
        let result = ready!(self.poll_result(context));
        let kept = self.kept.take().expect("it was there just now");
        Poll::Ready((usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result)), kept))
    }
}

impl<K> Drop for Operation<K> {
    fn drop(&mut self) {
        let Some(kept) = self.kept.take() else { return };
        let mut slots = self.ring.slots.borrow_mut();
        if matches!(slots[self.key], Slot::Ended(_)) {
            slots.remove(self.key);
            return;
        }
        let before = std::mem::replace(&mut slots[self.key], Slot::Abandoned(Box::new(kept)));
        drop(slots);
        if matches!(before, Slot::Running { is_poll: true, .. }) {
            self.ring.cancel_poll(self.key);
        }
    }
}
