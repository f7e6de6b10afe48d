//! Who a request is from, and what a connection has been allowed, so that a revocation can end it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::BuildHasher;
use std::net::SocketAddr;
use std::sync::Arc;

use rmq_guard::access::{Authority, Caller, Denial, Gate, Need};
use rmq_guard::quota::Seats;

/// The fields in which a proxy names its client. They count only under a node's signature.
pub(crate) const ON_BEHALF_OF: &str = "onBehalfOf";
pub(crate) const ON_BEHALF_AT: &str = "onBehalfAt";

/// A connection that has been allowed more is closed at any change of the rules.
const GRANTS_MAX: usize = 4096;
const NEED_BYTES_MAX: usize = 512;

#[derive(Clone)]
pub(crate) struct Visitor {
    pub caller: Caller,
    /// On a proxy, which has no users, the name that a broker has vouched for.
    pub vouched: Option<Arc<str>>,
    /// The connection is a proxy's, and serves others too.
    pub is_proxied: bool,
}

impl Visitor {
    #[inline]
    pub fn direct(caller: Caller) -> Self {
        Self { caller, vouched: None, is_proxied: false }
    }

    pub fn proxied(caller: Caller) -> Self {
        Self { caller, vouched: None, is_proxied: true }
    }

    /// Empty for nobody.
    #[inline]
    pub fn name(&self) -> &str {
        self.vouched.as_deref().unwrap_or(self.caller.name())
    }
}

pub(crate) struct Passport {
    pub gate: Gate,
    pub seats: Seats,
    /// Each user, and each user's lasting permissions, by their hash.
    grants: RefCell<HashMap<u64, (Caller, Option<String>)>>,
    /// The authority and the user that were last noted.
    last_user: Cell<(u64, usize)>,
    /// The authority under which the grants were last found good.
    renewed_by: Cell<u64>,
    has_overflowed: Cell<bool>,
    is_revoked: Cell<bool>,
}

impl Passport {
    pub fn new(address: SocketAddr) -> Self {
        let (grants, last_user, renewed_by, has_overflowed, is_revoked) = Default::default();
        Self {
            gate: Gate::new(address),
            seats: Seats::default(),
            grants,
            last_user,
            renewed_by,
            has_overflowed,
            is_revoked,
        }
    }

    #[inline]
    pub(super) fn note_user(&self, authority: &Authority, caller: &Caller) {
        let user = (authority.id(), caller.user.as_ref().map_or(0, |user| Arc::as_ptr(user).addr()));
        if self.last_user.replace(user) != user {
            self.note(caller, None);
        }
    }

    pub(super) fn note_grant(&self, caller: &Caller, need: Need) {
        self.note(caller, Some(need));
    }

    fn note(&self, caller: &Caller, need: Option<Need>) {
        let grants = &mut *self.grants.borrow_mut();
        let key = grants.hasher().hash_one((caller.name(), need));
        if grants.contains_key(&key) {
            return;
        }
        match need.map(|need| need.to_string()) {
            // No resource has such a name, so nothing lasts.
            Some(need) if need.len() > NEED_BYTES_MAX => {}
            _ if grants.len() >= GRANTS_MAX => self.has_overflowed.set(true),
            need => drop(grants.insert(key, (caller.clone(), need))),
        }
    }

    pub(super) fn any_user(&self, test: impl Fn(&Caller) -> bool) -> bool {
        self.grants.borrow().values().any(|(caller, need)| need.is_none() && test(caller))
    }

    /// Holds the grants against a new authority. Gives the denial for which the connection is now revoked.
    pub(super) fn renew(&self, authority: &Authority) -> Option<Denial> {
        if self.renewed_by.replace(authority.id()) == authority.id() || self.is_revoked() {
            return None;
        }
        let renewed = self.grants.borrow_mut().values_mut().try_for_each(|(caller, need)| {
            *caller = authority.renew(caller)?;
            need.as_deref().and_then(Need::parse).map_or(Ok(()), |need| authority.allow(caller, need))
        });
        self.is_revoked.set(renewed.is_err() || self.has_overflowed.get());
        renewed.err()
    }

    pub fn revoke(&self) {
        self.is_revoked.set(true);
    }

    pub fn is_revoked(&self) -> bool {
        self.is_revoked.get()
    }
}
