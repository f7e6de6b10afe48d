//! Producers' connections. Like consumers', one core writes them, and publishes them before it answers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::membership::ConnectionId;
use rmq_engine::producers::ProducerRoster;

use crate::core::HOME;
use crate::{BrokerError, Core, host};

#[derive(Default)]
pub(crate) struct ProducersWriter {
    roster: RefCell<ProducerRoster>,
    /// The task that drops silent producers runs only while there are producers.
    expiring: Cell<bool>,
}

impl Core {
    /// Makes the connection a producer of the groups. They need not exist: a producer group is only a name.
    pub async fn producer_heartbeat(
        self: &Rc<Self>,
        connection: ConnectionId,
        client_id: Arc<str>,
        groups: Vec<Arc<str>>,
    ) -> Result<(), BrokerError> {
        self.call(HOME, move |home| {
            let joined = home
                .change_producers(|roster| roster.heartbeat(connection, &client_id, &groups, host::now()));
            std::future::ready(joined.map_err(BrokerError::from))
        })
        .await
    }

    pub async fn leave_producer_group(self: &Rc<Self>, connection: ConnectionId, group: &str) {
        let group = group.to_owned();
        self.call(HOME, move |home| {
            home.change_producers(|roster| roster.leave(connection, &group));
            std::future::ready(())
        })
        .await;
    }

    /// The connections of the group's producers, the oldest first.
    pub fn producers(&self, group: &str) -> Vec<ConnectionId> {
        self.shared.producers.load().of_group(group)
    }

    /// The newest connection on which a producer has given this client id.
    pub(crate) fn producer_connection(&self, client_id: &str) -> Option<ConnectionId> {
        self.shared.producers.load().of_client(client_id)
    }

    /// On [`HOME`] only.
    pub(crate) fn change_producers<T>(self: &Rc<Self>, change: impl FnOnce(&mut ProducerRoster) -> T) -> T {
        let outcome = change(&mut self.producers_writer.roster.borrow_mut());
        let producers = self.producers_writer.roster.borrow().producers().clone();
        let start_expiring = !producers.is_empty() && !self.producers_writer.expiring.replace(true);
        if !producers.is_same(&self.shared.producers.load()) {
            self.shared.producers.store(Arc::new(producers));
        }
        if start_expiring {
            host::spawn(self.clone().expire_producers());
        }
        outcome
    }

    async fn expire_producers(self: Rc<Self>) {
        let (writer, timeout) = (&self.producers_writer, self.settings().heartbeat_timeout);
        while !writer.roster.borrow().producers().is_empty() {
            host::sleep(timeout / 8).await;
            self.change_producers(|roster| roster.expire(host::now(), timeout));
        }
        writer.expiring.set(false);
    }
}
