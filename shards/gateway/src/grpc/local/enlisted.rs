//! gRPC's producers and consumers, as clients that the broker knows and can speak to.

use std::net::SocketAddr;
use std::rc::Rc;

use rmq_broker::{Client, ConnectionId, Core, Heartbeat, Introduction, Style, TransactionCheck};
use rmq_wire::body::{ConsumeType, SubscriptionData};

use crate::grpc::backend::{Check, Expression, Shown};

/// The broker knows the client until this is dropped.
pub(in crate::grpc) struct Enlisted {
    core: Rc<Core>,
    pub(super) id: ConnectionId,
}

impl Enlisted {
    pub(super) fn producer(
        core: &Rc<Core>,
        broker: Rc<str>,
        peer: SocketAddr,
        on_check: Box<dyn Fn(Check)>,
    ) -> Self {
        Self { core: core.clone(), id: core.connect(Rc::new(Producer { peer, broker, on_check })) }
    }

    pub(super) async fn consumer(core: &Rc<Core>, shown: Shown<'_>) -> Option<Self> {
        let Shown { peer, client_id, language, group, is_push, filters, on_loss } = shown;
        // A gRPC client has no Remoting version, so it is given the broker's, as by RocketMQ's proxy.
        let said =
            Introduction { language, version: crate::remoting::VERSION.0, heard_ms: rmq_runtime::now_ms() };
        let guest = Rc::new(Guest { peer, said, on_loss });
        let seat = Self { core: core.clone(), id: core.connect(guest) };
        let subscription = |(topic, Expression { kind, text }): (&str, _)| SubscriptionData {
            topic: topic.into(),
            sub_string: text.into(),
            expression_type: kind.into(),
            ..SubscriptionData::default()
        };
        let consume_type = if is_push { ConsumeType::Passively } else { ConsumeType::Actively };
        let beat = Heartbeat {
            group: group.into(),
            client_id: client_id.into(),
            broadcasting: false,
            style: Style { consume_type, ..Style::default() },
            subscriptions: Some(
                core.subscriptions(filters.into_iter().map(subscription).collect()).await.ok()?,
            ),
        };
        core.admit_guest(seat.id, beat).await.ok().map(|()| seat)
    }
}

impl Drop for Enlisted {
    fn drop(&mut self) {
        self.core.disconnect(self.id);
    }
}

struct Producer {
    peer: SocketAddr,
    broker: Rc<str>,
    on_check: Box<dyn Fn(Check)>,
}

impl Client for Producer {
    fn peer(&self) -> SocketAddr {
        self.peer
    }

    fn check_transaction(&self, half: TransactionCheck) {
        (self.on_check)(Check { broker: self.broker.clone(), offset: half.position, half });
    }
}

struct Guest {
    peer: SocketAddr,
    said: Introduction,
    on_loss: Box<dyn Fn(&str)>,
}

impl Client for Guest {
    fn peer(&self) -> SocketAddr {
        self.peer
    }

    fn introduction(&self) -> Introduction {
        self.said
    }

    fn lose_lite_topic(&self, lite_topic: &str) {
        (self.on_loss)(lite_topic);
    }
}
