//! Who a client is, and what it may do. It proves that once, so its user is looked up again when the rules change.

use std::cell::{Cell, Ref, RefCell};
use std::time::Duration;

use rmq_broker::Catalog;
use rmq_broker::mqtt::topic;
use rmq_guard::access::{Action, Caller, Denial, Operation, Resource};
use rmq_guard::quota::{Exceeded, Pace, Usage};

use crate::connection::Connection;
use crate::warden::{Visitor, Warden};

pub struct Access<'a> {
    connection: &'a Connection,
    visitor: RefCell<Visitor>,
    authority_id: Cell<u64>,
    /// The topic of the last delivery, and whether the client may read it.
    last_read: RefCell<(String, bool)>,
}

impl<'a> Access<'a> {
    /// Without a user's name, a client's certificate counts.
    pub fn prove(connection: &'a Connection, user: &str, password: &[u8]) -> Result<Self, Denial> {
        let (warden, passport) = (&connection.site.warden, &connection.passport);
        warden.refresh();
        let caller = warden.identify(&passport.gate, Operation::Mqtt, |authority| {
            // No user has an empty password.
            authority.identify_password(&passport.gate, user, str::from_utf8(password).unwrap_or_default())
        })?;
        let visitor = warden.visitor(passport, caller, |_| None::<&str>)?.into();
        let access =
            Self { connection, visitor, authority_id: Cell::default(), last_read: RefCell::default() };
        warden.with_authority(|authority| access.authority_id.set(authority.id()));
        Ok(access)
    }

    fn warden(&self) -> &'a Warden {
        &self.connection.site.warden
    }

    pub fn visitor(&self) -> Ref<'_, Visitor> {
        self.visitor.borrow()
    }

    /// Call it before the checks of each read. A user that has gone may do nothing, until its connection is closed.
    pub fn refresh(&self) {
        if !self.warden().settings().authenticates {
            return;
        }
        self.warden().refresh();
        self.warden().with_authority(|authority| {
            if self.authority_id.replace(authority.id()) != authority.id() {
                let caller = &mut self.visitor.borrow_mut().caller;
                *caller = authority.renew(caller).unwrap_or_else(|denial| {
                    // The user may be back by the time that the connection next looks.
                    if !self.connection.passport.is_revoked() {
                        self.warden().scribe.deny(&denial);
                        self.connection.passport.revoke();
                    }
                    Caller::nobody(caller.address)
                });
                self.last_read.take();
            }
        });
    }

    #[inline]
    pub fn allow_send(&self, topic: &str) -> Result<(), Denial> {
        self.warden().allow_send(&self.connection.passport, &self.visitor(), Operation::Mqtt, topic)
    }

    /// The connection is closed if it later loses this permission.
    pub fn allow_subscription(&self, written: &str) -> Result<(), Denial> {
        let Some(topic) = needed_topic(written) else { return Ok(()) };
        let need = Action::Sub.on(Resource::Topic(topic));
        self.warden().allow(&self.connection.passport, &self.visitor(), Operation::Mqtt, need)
    }

    /// The connection is about to be closed, or has resumed a share that is no longer its user's.
    pub fn is_barred(&self, written: &str) -> bool {
        self.warden().is_revoked(&self.connection.passport)
            || (topic::is_shared(written)
                && needed_topic(written).is_some_and(|topic| !self.may_read(|| topic)))
    }

    /// A wildcard passes over what its client may not read, and that is no offence for the audit trail.
    #[inline]
    pub fn may_read<'t>(&self, topic: impl FnOnce() -> &'t str) -> bool {
        !self.warden().settings().needs_permission(Operation::Mqtt) || {
            self.refresh();
            let (topic, last) = (topic(), &mut *self.last_read.borrow_mut());
            if last.0 != topic {
                let need = Action::Sub.on(Resource::Topic(topic));
                self.warden().with_authority(|it| {
                    *last = (topic.into(), it.allow(&self.visitor().caller, need).is_ok())
                });
            }
            last.1
        }
    }

    /// MQTT has no way to ask for a retry, so only a limit on connections refuses.
    #[inline]
    pub fn pace(&self, catalog: &Catalog, topic: &str, is_reading: bool) -> Result<Pace, Exceeded> {
        if catalog.quotas().is_empty() {
            return Ok(Pace::FREE);
        }
        let visitor = self.visitor();
        let tenant = visitor.tenant(topic, is_reading.then_some(""));
        self.warden().admit(catalog, (&self.connection.passport, &visitor), tenant, Duration::MAX)
    }

    #[inline]
    pub fn charge_send(&self, catalog: &Catalog, topic: &str, bytes: usize) {
        if !catalog.quotas().is_empty() {
            self.warden()
                .charge(catalog, self.visitor().tenant(topic, None), || Usage { messages: 1, bytes });
        }
    }
}

/// A member of a share takes messages from the others, so it must be allowed all that the filter can match.
fn needed_topic(written: &str) -> Option<&str> {
    topic::parent_of_filter(topic::unshared(written)).or(topic::is_shared(written).then_some("*"))
}
