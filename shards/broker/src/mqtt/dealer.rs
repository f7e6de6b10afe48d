//! Deals a shared subscription's messages to the members that wait for them, in turn. It runs on the queue's shard.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use event_listener::Event;
use futures_channel::oneshot;
use futures_lite::FutureExt;
use rmq_engine::mqtt::share::{Holder, Share};
use rmq_engine::mqtt::state::MqttRecord;

use crate::shard::Shard;
use crate::{BrokerError, Core, Queue, host};

/// What one member is lent at a time.
const LOAN_MAX: u64 = 256;

pub(super) struct Dealer {
    share: RefCell<Share>,
    line: RefCell<VecDeque<Request>>,
    changed: Event,
}

struct Request {
    holder: Holder,
    count_max: u64,
    answer: oneshot::Sender<Range<u64>>,
}

/// One connection's part in a share.
#[derive(Clone)]
pub(super) struct Member {
    pub name: Arc<str>,
    pub queue: Queue,
    pub holder: Holder,
}

impl Member {
    /// Waits for its turn and for messages. What it is lent stays its own until it is settled or given back.
    pub fn take_loan(
        &self,
        core: &Rc<Core>,
        count_max: usize,
    ) -> impl Future<Output = Option<Range<u64>>> + use<> {
        let Self { name, queue, holder } = self.clone();
        core.call_shard(queue.shard, move |shard| {
            let (answer, answered) = oneshot::channel();
            if let Some(dealer) = shard.dealer(&name, queue) {
                dealer.line.borrow_mut().push_back(Request { holder, count_max: count_max as u64, answer });
                dealer.changed.notify(1);
            }
            async { answered.await.ok() }
        })
    }

    /// It does not wait: losing it only lends the messages again.
    pub fn settle(&self, core: &Rc<Core>, offsets: Vec<u64>) {
        self.visit(core, move |dealer, holder| {
            offsets.into_iter().for_each(|offset| dealer.share.borrow_mut().settle(holder, offset));
        });
    }

    /// Leaves the line, and gives back all that it has but for `kept`.
    pub fn give_back(&self, core: &Rc<Core>, kept: Vec<u64>) {
        self.visit(core, move |dealer, holder| {
            dealer.line.borrow_mut().retain(|request| request.holder != holder);
            dealer.share.borrow_mut().recall(holder, &kept);
            dealer.changed.notify(1);
        });
    }

    fn visit(&self, core: &Rc<Core>, change: impl FnOnce(&Dealer, Holder) + Send + 'static) {
        let Self { name, queue, holder } = self.clone();
        core.post(core.core_of(queue.shard), move |there| {
            let shard = there.shard(queue.shard);
            let Some(dealer) = shard.mqtt.dealers.borrow().get(&name).cloned() else { return };
            change(&dealer, holder);
            let floor = Some(dealer.share.borrow().floor());
            if shard.mqtt_state().share_floor(&name) != floor {
                let _ = shard.log_mqtt(MqttRecord::Share { name: &name, floor });
            }
        });
    }
}

impl Shard {
    /// A new one begins at the queue's end.
    pub(super) fn open_share(
        self: Rc<Self>,
        name: &str,
        queue: Queue,
    ) -> impl Future<Output = Result<(), BrokerError>> + use<> {
        let (is_open, floor) =
            (self.mqtt_state().share_floor(name).is_some(), self.store.bounds(queue.key).max_offset);
        let logged =
            if is_open { Ok(()) } else { self.log_mqtt(MqttRecord::Share { name, floor: Some(floor) }) };
        async move {
            self.settled().await;
            logged
        }
    }

    /// On a full disk its floor stays, until the next start or the next member.
    pub(super) fn close_share(&self, name: &str) {
        let _ = self.log_mqtt(MqttRecord::Share { name, floor: None });
        if let Some(dealer) = self.mqtt.dealers.borrow_mut().remove(name) {
            dealer.changed.notify(1);
        }
    }

    fn dealer(self: &Rc<Self>, name: &Arc<str>, queue: Queue) -> Option<Rc<Dealer>> {
        if let Some(dealer) = self.mqtt.dealers.borrow().get(name) {
            return Some(dealer.clone());
        }
        let floor = self.mqtt_state().share_floor(name)?.min(self.store.bounds(queue.key).max_offset);
        let dealer = Rc::new(Dealer {
            share: Share::new(floor).into(),
            line: RefCell::default(),
            changed: Event::new(),
        });
        self.mqtt.dealers.borrow_mut().insert(name.clone(), dealer.clone());
        host::spawn(self.clone().deal(dealer.clone(), queue));
        Some(dealer)
    }

    async fn deal(self: Rc<Self>, dealer: Rc<Dealer>, queue: Queue) {
        // The shard has the only other reference, until the share is closed.
        while Rc::strong_count(&dealer) > 1 {
            let bounds = self.store.bounds(queue.key);
            dealer.serve_line(bounds.min_offset..bounds.max_offset);
            let (changed, next) =
                (dealer.changed.listen(), dealer.share.borrow().next().max(bounds.max_offset));
            if dealer.line.borrow().is_empty() {
                changed.await;
            } else {
                changed.or(self.store.message_committed(queue.key, next)).await;
            }
        }
    }
}

impl Dealer {
    /// Each gets an even part of what there is.
    fn serve_line(&self, stored: Range<u64>) {
        let (share, line) = (&mut *self.share.borrow_mut(), &mut *self.line.borrow_mut());
        while let (available @ 1.., waiting @ 1..) = (share.available(&stored), line.len() as u64) {
            let Request { holder, count_max, answer } = line.pop_front().expect("a member that waits");
            let count = available.div_ceil(waiting).min(count_max).min(LOAN_MAX);
            // One that has gone gives it back.
            let _ = answer.send(share.lend(holder, count, &stored));
        }
    }
}
