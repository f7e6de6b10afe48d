//! The requests of one connection that are being served.

use std::cell::RefCell;
use std::future::poll_fn;
use std::task::{Context, Poll};

use futures_lite::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;

/// Each request is first polled in the order added.
#[derive(Default)]
pub(crate) struct InFlight<'a> {
    /// One that came while there was no other, as most do. In the set it would cost the task a further wake-up.
    lone: RefCell<Option<LocalBoxFuture<'a, ()>>>,
    others: RefCell<FuturesUnordered<LocalBoxFuture<'a, ()>>>,
}

impl<'a> InFlight<'a> {
    pub fn add(&self, request: impl Future<Output = ()> + 'a) {
        let (mut lone, others) = (self.lone.borrow_mut(), self.others.borrow());
        if lone.is_none() && others.is_empty() {
            *lone = Some(Box::pin(request));
        } else {
            others.push(Box::pin(request));
        }
    }

    pub async fn finished(&self) {
        poll_fn(|context| self.poll(context)).await;
    }

    /// Ready when none is left.
    pub fn poll(&self, context: &mut Context) -> Poll<()> {
        let (mut lone, mut others) = (self.lone.borrow_mut(), self.others.borrow_mut());
        lone.take_if(|request| {
            rmq_runtime::prefetch(&**request);
            request.as_mut().poll(context).is_ready()
        });
        while !others.is_empty() && others.poll_next(context).is_ready() {}
        if lone.is_none() && others.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}

#[test]
fn requests_start_in_the_order_added_whichever_end_first() {
    use std::task::Waker;

    let (started, context) = (RefCell::new(Vec::new()), &mut Context::from_waker(Waker::noop()));
    let (started, in_flight) = (&started, InFlight::default());
    for round in 0..3 {
        for number in [2 * round, 2 * round + 1] {
            in_flight.add(async move {
                started.borrow_mut().push(number);
                if number == 1 {
                    futures_lite::future::yield_now().await;
                }
            });
        }
        let _ = in_flight.poll(context);
    }
    assert_eq!(*started.borrow(), [0, 1, 2, 3, 4, 5]);
    assert!(in_flight.poll(context).is_ready());
}
