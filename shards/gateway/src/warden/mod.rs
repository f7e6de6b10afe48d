//! One core's access check, which every protocol asks. It also applies the quotas, and keeps the audit trail.

mod pace;
mod passport;
mod scribe;

use std::cell::RefCell;
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
pub(crate) use pace::PATIENCE;
pub(crate) use passport::{ON_BEHALF_AT, ON_BEHALF_OF, Passport, Visitor};
use rmq_broker::Core;
use rmq_guard::access::{
    Action, Authority, Caller, Cause, Denial, Gate, Need, Operation, Resource, Settings, Subjects,
};
pub use scribe::Deed;
pub(crate) use scribe::Scribe;

use crate::memory::Signal;
use crate::proxy::Commons;

/// How often a core with no requests looks whether ACL 1.0's files have changed.
const FILES_PERIOD: Duration = Duration::from_millis(500);

pub(crate) struct Warden {
    core: Rc<Core>,
    rules: RefCell<Rules>,
    /// Raised when the rules have been replaced.
    changed: Signal,
    pub scribe: Scribe,
}

/// An authority, and what it was made from.
struct Rules {
    authority: Authority,
    subjects: Subjects,
    files_version: u64,
}

impl Rules {
    fn new(settings: &Settings, subjects: &Subjects) -> Self {
        let files_version = files_version(settings);
        Self {
            authority: Authority::new(settings, subjects.clone()),
            subjects: subjects.clone(),
            files_version,
        }
    }
}

#[inline]
fn files_version(settings: &Settings) -> u64 {
    settings.files.as_ref().map_or(0, |files| files.version())
}

impl Warden {
    /// `follower` is how a follower reaches its master.
    pub fn new(core: &Rc<Core>, follower: Option<&Rc<Commons>>) -> Rc<Self> {
        let rules = RefCell::new(Rules::new(&core.settings().security.access, core.catalog().subjects()));
        Rc::new(Self {
            core: core.clone(),
            rules,
            changed: Signal::default(),
            scribe: Scribe::new(core, follower),
        })
    }

    #[inline]
    pub fn settings(&self) -> &Settings {
        &self.core.settings().security.access
    }

    /// Brings the checks up to date with the committed catalog. Call it before those of each read.
    #[inline]
    pub fn refresh(&self) {
        let (settings, catalog) = (self.settings(), self.core.catalog());
        let is_current = |rules: &Rules| {
            rules.subjects.ptr_eq(catalog.subjects()) && rules.files_version == files_version(settings)
        };
        if !is_current(&self.rules.borrow()) {
            self.rules.replace(Rules::new(settings, catalog.subjects()));
            self.changed.raise();
        }
    }

    /// Keeps the rules and the trail going while there are no requests. It never ends.
    pub async fn watch(&self) {
        let follow_rules = async {
            while self.settings().authenticates {
                let subjects = self.rules.borrow().subjects.clone();
                let edited = self.core.await_catalog(|catalog| !catalog.subjects().ptr_eq(&subjects));
                match self.settings().files {
                    Some(_) => edited.or(rmq_runtime::sleep(FILES_PERIOD)).await,
                    None => edited.await,
                }
                self.refresh();
            }
            pending().await
        };
        follow_rules.or(self.scribe.keep()).await;
    }

    /// `prove` reads the request's proof, and is not asked while nobody needs one.
    #[inline]
    pub fn identify(
        &self,
        gate: &Gate,
        operation: Operation,
        prove: impl FnOnce(&Authority) -> Result<Caller, Denial>,
    ) -> Result<Caller, Denial> {
        if !self.settings().authenticates {
            return Ok(Caller::nobody(gate.address()));
        }
        match prove(&self.rules.borrow().authority) {
            Err(_) if !self.settings().needs_user(operation) => Ok(Caller::nobody(gate.address())),
            outcome => self.noted(outcome),
        }
    }

    #[inline]
    pub fn with_authority(&self, work: impl FnOnce(&Authority)) {
        work(&self.rules.borrow().authority);
    }

    /// Whatever the settings say of clients.
    pub fn identify_node(
        &self,
        prove: impl FnOnce(&Authority) -> Result<Caller, Denial>,
    ) -> Result<Caller, Denial> {
        let authority = &self.rules.borrow().authority;
        self.noted(match prove(authority) {
            Ok(caller) if authority.is_node(&caller) => Ok(caller),
            Ok(caller) => Err(caller.denial(Cause::NotNode)),
            Err(denial) => Err(Denial { user: None, cause: Cause::NotNode, ..denial }),
        })
    }

    /// Whom the request is from: its caller, or the client that a proxy names in its fields.
    #[inline]
    pub fn visitor<T: AsRef<str>>(
        &self,
        passport: &Passport,
        caller: Caller,
        field: impl Fn(&str) -> Option<T>,
    ) -> Result<Visitor, Denial> {
        let authority = &self.rules.borrow().authority;
        let address =
            authority.is_node(&caller).then(|| field(ON_BEHALF_AT)?.as_ref().parse().ok()).flatten();
        let Some(address) = address else {
            passport.note_user(authority, &caller);
            return Ok(Visitor::direct(caller));
        };
        let caller = match field(ON_BEHALF_OF).filter(|name| !name.as_ref().is_empty()) {
            Some(name) => self.noted(authority.caller_named(name.as_ref(), address))?,
            None => Caller::nobody(address),
        };
        Ok(Visitor::proxied(caller))
    }

    #[inline]
    fn must_allow(&self, visitor: &Visitor, operation: Operation) -> bool {
        // A proxy passes on a request without a user only when a broker has allowed just that.
        self.settings().needs_permission(operation) && !(visitor.is_proxied && visitor.caller.user.is_none())
    }

    pub fn allow(
        &self,
        passport: &Passport,
        visitor: &Visitor,
        operation: Operation,
        need: Need,
    ) -> Result<(), Denial> {
        if !self.must_allow(visitor, operation) {
            return Ok(());
        }
        let authority = &self.rules.borrow().authority;
        self.noted(authority.allow(&visitor.caller, need))?;
        if !visitor.is_proxied && matches!(need.action, Action::Pub | Action::Sub) {
            passport.note_grant(&visitor.caller, need);
        }
        Ok(())
    }

    #[inline]
    pub fn allow_send(
        &self,
        passport: &Passport,
        visitor: &Visitor,
        operation: Operation,
        topic: &str,
    ) -> Result<(), Denial> {
        if !self.must_allow(visitor, operation) {
            return Ok(());
        }
        self.noted(self.rules.borrow().authority.allow_send(&passport.gate, &visitor.caller, topic))
    }

    /// Whether a user of the connection may be shown the topic's half messages.
    pub fn may_be_asked(&self, passport: &Passport, topic: &str) -> bool {
        !self.settings().authorizes || {
            let need = Action::Pub.on(Resource::Topic(topic));
            !self.is_revoked(passport)
                && passport.any_user(|caller| self.rules.borrow().authority.allow(caller, need).is_ok())
        }
    }

    /// Whether the connection has lost a user, or the right to something that it may still be doing.
    pub fn is_revoked(&self, passport: &Passport) -> bool {
        self.settings().authenticates && {
            self.refresh();
            let denial = passport.renew(&self.rules.borrow().authority);
            denial.inspect(|denial| self.scribe.deny(denial));
            passport.is_revoked()
        }
    }

    /// Ends when that is so.
    pub async fn revoked(&self, passport: &Passport) {
        if !self.settings().authenticates {
            return pending().await;
        }
        while !self.is_revoked(passport) {
            self.changed.listen().await;
        }
    }

    #[inline]
    pub fn noted<T>(&self, outcome: Result<T, Denial>) -> Result<T, Denial> {
        outcome.inspect_err(|denial| self.scribe.deny(denial))
    }
}
