//! Consumers that take no share of their group's queues, as gRPC's do. They are kept only to be shown to administrators,
//! and apart from the members, so that they move no queue and change no filter.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use rmq_engine::membership::{ConnectionId, Heartbeat, Roster};

use crate::core::HOME;
use crate::{BrokerError, Core, host};

#[derive(Default)]
pub(crate) struct GuestsWriter(RefCell<Roster>);

impl Core {
    /// It holds until the connection ends.
    pub async fn admit_guest(
        self: &Rc<Self>,
        connection: ConnectionId,
        beat: Heartbeat,
    ) -> Result<(), BrokerError> {
        self.call(HOME, move |home| {
            let joined = home.change_guests(|roster| roster.heartbeat(connection, beat, host::now()));
            std::future::ready(joined.map(drop).map_err(BrokerError::from))
        })
        .await
    }

    /// On [`HOME`] only.
    pub(crate) fn change_guests<T>(&self, change: impl FnOnce(&mut Roster) -> T) -> T {
        let roster = &mut *self.guests_writer.0.borrow_mut();
        let outcome = change(roster);
        if !roster.membership().ptr_eq(&self.shared.guests.load()) {
            self.shared.guests.store(Arc::new(roster.membership().clone()));
        }
        outcome
    }
}
