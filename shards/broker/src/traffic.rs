//! The rates at which clients send and consume. Each core gives its fresh counts to [`HOME`] once a second.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use rmq_engine::traffic::{Amount, Figures, Flow, Traffic};

use crate::core::HOME;
use crate::shard::now_ms;
use crate::{Core, host};

const PERIOD: Duration = Duration::from_secs(1);

/// It is used only on [`HOME`].
pub(crate) struct CoreTraffic {
    all: RefCell<Traffic>,
    sifted_version: Cell<u64>,
}

impl Default for CoreTraffic {
    fn default() -> Self {
        Self { all: Traffic::new(now_ms()).into(), sifted_version: Cell::new(0) }
    }
}

/// Of the broker as a whole, since it took its role.
pub struct Totals {
    pub started_ms: i64,
    pub sent: Figures,
    pub consumed: Figures,
    /// As [`Traffic::mornings`].
    pub mornings: [[u64; 2]; 2],
}

impl Core {
    /// A task is waiting to do so just while there are fresh counts.
    #[cold]
    pub(crate) fn pass_traffic_on(self: &Rc<Self>) {
        let core = self.clone();
        host::spawn(async move {
            host::sleep(PERIOD).await;
            let fresh = core.meter.counters.take_fresh();
            core.post(HOME, move |home| home.add_traffic(fresh));
        });
    }

    fn add_traffic(&self, fresh: impl Iterator<Item = (Flow, Amount)>) {
        let (all, catalog, now_ms) = (&mut *self.traffic.all.borrow_mut(), self.catalog(), now_ms());
        if self.traffic.sifted_version.replace(catalog.retention_version()) != catalog.retention_version() {
            all.retain(|flow| match flow {
                Flow::Consumed { group, .. } | Flow::SentBack { group, .. }
                    if catalog.is_group_dropped(group) =>
                {
                    false
                }
                Flow::Sent { topic } | Flow::Consumed { topic, .. } | Flow::SentBack { topic, .. } => {
                    catalog.topic_by_id(topic).is_some()
                }
                _ => true,
            });
        }
        fresh.for_each(|(flow, amount)| all.add(flow, amount, now_ms));
    }

    pub async fn traffic(self: &Rc<Self>, flow: Flow) -> Figures {
        self.call(HOME, move |home| std::future::ready(home.traffic.all.borrow().figures(flow, now_ms())))
            .await
    }

    pub async fn totals(self: &Rc<Self>) -> Totals {
        self.call(HOME, |home| {
            let (all, now_ms) = (&mut *home.traffic.all.borrow_mut(), now_ms());
            let [sent, consumed] = [Flow::AllSent, Flow::AllConsumed].map(|flow| all.figures(flow, now_ms));
            std::future::ready(Totals {
                started_ms: all.started_ms(),
                sent,
                consumed,
                mornings: all.mornings(now_ms),
            })
        })
        .await
    }
}
