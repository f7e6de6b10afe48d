//! Who asks, and why one is refused.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::policy::Rules;
use super::signature::Key;
use super::{Action, Secret};

/// A user, ready to be checked.
pub struct User {
    pub name: Arc<str>,
    pub(super) password: Secret,
    pub(super) key: Key,
    pub(super) is_super: bool,
    pub(super) is_disabled: bool,
    /// Its own, and those of each role that it holds.
    pub(super) rules: Vec<Arc<Rules>>,
}

impl fmt::Debug for User {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "User:{}", self.name)
    }
}

#[derive(Clone, Debug)]
pub struct Caller {
    /// `None` if no user was proved, as when nobody is asked to.
    pub user: Option<Arc<User>>,
    pub address: SocketAddr,
    /// ACL 1.0 has the address on a whitelist.
    pub(super) is_listed: bool,
}

impl Caller {
    #[inline]
    pub fn nobody(address: SocketAddr) -> Self {
        Self { user: None, address, is_listed: false }
    }

    /// Empty for nobody.
    #[inline]
    pub fn name(&self) -> &str {
        self.user.as_ref().map_or("", |user| &user.name)
    }

    pub fn is_super(&self) -> bool {
        self.user.as_ref().is_some_and(|user| user.is_super)
    }

    pub fn denial(&self, cause: Cause) -> Denial {
        Denial { user: self.user.as_ref().map(|user| user.name.clone()), address: self.address, cause }
    }
}

/// What is known of one connection's client.
pub struct Gate {
    address: Cell<SocketAddr>,
    pub(super) certified: RefCell<Option<Box<str>>>,
    pub(super) memo: RefCell<Memo>,
}

/// The last user, and topics that it was let send to. Both hold for one [`Authority`](super::Authority).
#[derive(Default)]
pub(super) struct Memo {
    pub authority_id: u64,
    pub user: Option<Arc<User>>,
    pub topics: FxHashSet<Box<str>>,
}

impl Gate {
    pub fn new(address: SocketAddr) -> Self {
        Self { address: Cell::new(address), certified: RefCell::default(), memo: RefCell::default() }
    }

    #[inline]
    pub fn address(&self) -> SocketAddr {
        self.address.get()
    }

    /// For a connection on which a node stands for a client.
    pub fn set_address(&self, address: SocketAddr) {
        self.address.set(address);
        self.memo.take();
    }

    /// From now on, a request without a key counts as this user's. The name must have been verified.
    pub fn certify(&self, user: Option<&str>) {
        self.certified.replace(user.map(Box::from));
    }

    pub fn certified(&self) -> Option<Box<str>> {
        self.certified.borrow().clone()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    /// The user that the request named, proved or not. An unknown key is left out, since it may be a misplaced secret.
    pub user: Option<Arc<str>>,
    pub address: SocketAddr,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    NoKey,
    UnknownKey,
    WrongSignature,
    Disabled,
    /// `resource` is as a [`Resource`](super::Resource) is displayed, and may be cut short.
    NotAllowed {
        action: Action,
        resource: String,
    },
    NotSuper,
    NotNode,
    /// Nobody is asked for a user, and the request changes who may do what.
    NotLocal,
}

impl Cause {
    /// For the audit trail, which unlike the caller is told which it was.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::NoKey => "no key",
            Self::UnknownKey => "unknown key",
            Self::WrongSignature => "wrong signature",
            Self::Disabled => "disabled user",
            Self::NotAllowed { .. } => "no permission",
            Self::NotSuper => "not a Super user",
            Self::NotNode => "not a node",
            Self::NotLocal => "not a local caller",
        }
    }
}

impl Denial {
    /// Whether it is the caller's identity that was refused, and not what it asked for.
    pub fn is_of_identity(&self) -> bool {
        !matches!(self.cause, Cause::NotAllowed { .. } | Cause::NotSuper | Cause::NotNode | Cause::NotLocal)
    }
}

/// For the caller, who is not told whether a key exists.
impl fmt::Display for Denial {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let who = self.user.as_ref().map_or("a caller with no user".into(), |user| format!("User:{user}"));
        match &self.cause {
            Cause::NoKey => {
                formatter.write_str("the request has no access key; give the client a user and its password")
            }
            Cause::UnknownKey | Cause::WrongSignature => formatter
                .write_str("the access key or the signature is wrong; check the client's user and password"),
            Cause::Disabled => write!(formatter, "{who} is disabled; ask a Super user to enable it"),
            Cause::NotAllowed { action, resource } => write!(
                formatter,
                "{who} has no permission to {action} {resource:?} from {}; ask for a rule that allows it",
                self.address.ip()
            ),
            Cause::NotSuper => write!(formatter, "{who} has no permission for this; it takes a Super user"),
            Cause::NotNode => formatter.write_str(
                "only a node may ask this; give every node the same innerClientAuthenticationCredentials",
            ),
            Cause::NotLocal => formatter
                .write_str("while authenticationEnabled is false, ask this from the broker's own machine"),
        }
    }
}

impl std::error::Error for Denial {}
