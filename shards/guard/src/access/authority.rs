//! The checks, against one state of the users and rules.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rmq_wire::body::access::USER_PREFIX;
use rmq_wire::frame::{Frame, SignedFields};

use super::batch::Batch;
use super::caller::Memo;
use super::plain::Accounts;
use super::policy::{self, Kind, Rules};
use super::signature::{Key, read_authorization};
use super::{
    Action, Caller, Cause, Credentials, Denial, Gate, Need, Resource, Secret, Settings, Subject, Subjects,
    User,
};

/// A connection that sends to more topics has the others' rules looked up each time.
const MEMO_TOPICS_MAX: usize = 64;
/// Longer than any legal name.
const NAME_BYTES_MAX: usize = 256;

/// It makes each user ready when first asked, so it belongs to one thread at a time. It checks whatever it is
/// given: whether anything is to be checked is for its owner to read in the [`Settings`].
pub struct Authority {
    id: u64,
    cluster: String,
    node: Option<Subject>,
    subjects: Subjects,
    pub(super) accounts: Arc<Accounts>,
    users: RefCell<HashMap<Arc<str>, Arc<User>>>,
    roles: RefCell<HashMap<String, Arc<Rules>>>,
    /// An unknown key is checked against this, so that its refusal takes as long as any other.
    pub(super) decoy: Key,
    values: RefCell<Vec<u8>>,
    pub(super) batch: RefCell<Batch>,
}

impl Authority {
    pub fn new(settings: &Settings, subjects: Subjects) -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: LAST_ID.fetch_add(1, Ordering::Relaxed) + 1,
            cluster: settings.cluster.clone(),
            node: settings.node.as_ref().map(super::edit::super_user),
            subjects,
            accounts: settings.files.as_ref().map(|files| files.accounts()).unwrap_or_default(),
            users: RefCell::default(),
            roles: RefCell::default(),
            decoy: Key::new(&Secret::default()),
            values: RefCell::default(),
            batch: RefCell::default(),
        }
    }

    pub fn identify_frame(&self, gate: &Gate, frame: &Frame) -> Result<Caller, Denial> {
        let mut fields = SignedFields::of_frame(frame);
        // The value that is checked might not be the one that is used. A signature's check sees to that itself.
        if (fields.access_key().is_none() || self.accounts.has_whitelist())
            && !fields.write_values(&mut Vec::new())
        {
            return Err(Caller::nobody(gate.address()).denial(Cause::WrongSignature));
        }
        self.identify_fields(gate, &mut fields, &frame.body)
    }

    /// For a known user on its connection, this allocates nothing.
    #[inline]
    pub fn identify_fields(
        &self,
        gate: &Gate,
        fields: &mut SignedFields,
        body: &[u8],
    ) -> Result<Caller, Denial> {
        let name = fields.access_key();
        self.identify(gate, name.as_deref(), |key| {
            key.verifies_request(fields, body, &mut self.values.borrow_mut())
        })
    }

    /// From the headers `authorization` and `x-mq-date-time`, each empty if it is missing.
    pub fn identify_grpc(
        &self,
        gate: &Gate,
        authorization: &[u8],
        date_time: &[u8],
    ) -> Result<Caller, Denial> {
        let (name, mac) = read_authorization(authorization);
        self.identify(gate, Some(name), |key| {
            !date_time.is_empty() && mac.is_some_and(|mac| key.verifies(&[date_time], &mac))
        })
    }

    pub fn identify_password(&self, gate: &Gate, name: &str, password: &str) -> Result<Caller, Denial> {
        self.identify(gate, Some(name), |key| key.verifies(&[], &Credentials::new(name, password).mac(&[])))
    }

    /// For a user that a node vouches for.
    pub fn caller_named(&self, name: &str, address: SocketAddr) -> Result<Caller, Denial> {
        let gate = Gate::new(address);
        self.identify(&gate, Some(name), |_| true)
    }

    #[inline]
    pub fn is_node(&self, caller: &Caller) -> bool {
        caller.is_super() && self.is_node_name(caller.name())
    }

    pub(super) fn is_node_name(&self, name: &str) -> bool {
        self.node.as_ref().is_some_and(|node| &node.name[USER_PREFIX.len()..] == name)
    }

    /// No other authority of this process has it.
    #[inline]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// `verifies` says whether the request was signed with a key. Without a `name` it is not asked.
    #[inline]
    fn identify(
        &self,
        gate: &Gate,
        name: Option<&str>,
        verifies: impl FnOnce(&Key) -> bool,
    ) -> Result<Caller, Denial> {
        let (name, address) = (name.filter(|name| !name.is_empty()), gate.address());
        let is_listed = self.accounts.lists(address.ip(), name);
        let (user, is_proved) = match (name, gate.certified.borrow().as_deref()) {
            (Some(name), _) => {
                let user = self.user_at(gate, name);
                let is_proved = verifies(user.as_ref().map_or(&self.decoy, |user| &user.key));
                (user, is_proved)
            }
            // A node is known only by its secret.
            (None, Some(name)) => (self.user_at(gate, name).filter(|_| !self.is_node_name(name)), true),
            (None, None) => (None, false),
        };
        let cause = match &user {
            Some(known) if is_proved && !known.is_disabled => return Ok(Caller { user, address, is_listed }),
            _ if is_listed => return Ok(Caller { user: None, address, is_listed }),
            Some(_) if is_proved => Cause::Disabled,
            Some(_) => Cause::WrongSignature,
            None if name.is_some() || is_proved => Cause::UnknownKey,
            None => Cause::NoKey,
        };
        Err(Caller { user, address, is_listed }.denial(cause))
    }

    /// A caller of an earlier authority, unless its user has since gone, been disabled or got another password.
    pub fn renew(&self, caller: &Caller) -> Result<Caller, Denial> {
        let is_listed = caller.is_listed && self.accounts.lists_at_all(caller.address.ip());
        let user = match caller.user.as_ref().map(|old| (old, self.user(&old.name))) {
            None if is_listed == caller.is_listed => None,
            None => return Err(caller.denial(Cause::NoKey)),
            Some((_, None)) => return Err(caller.denial(Cause::UnknownKey)),
            Some((_, Some(new))) if new.is_disabled => return Err(caller.denial(Cause::Disabled)),
            Some((old, Some(new))) if new.password != old.password => {
                return Err(caller.denial(Cause::WrongSignature));
            }
            Some((_, new)) => new,
        };
        Ok(Caller { user, address: caller.address, is_listed })
    }

    pub fn allow(&self, caller: &Caller, need: Need) -> Result<(), Denial> {
        if self.allows(caller, need) {
            return Ok(());
        }
        let mut resource = need.resource.to_string();
        resource.truncate(resource.floor_char_boundary(NAME_BYTES_MAX + "Topic:".len()));
        Err(caller.denial(Cause::NotAllowed { action: need.action, resource }))
    }

    /// For the caller that was last identified at `gate`, which remembers the answer until the rules change.
    #[inline]
    pub fn allow_send(&self, gate: &Gate, caller: &Caller, topic: &str) -> Result<(), Denial> {
        let memo = &mut *gate.memo.borrow_mut();
        let is_remembered = memo.authority_id == self.id
            && !caller.is_listed
            && matches!((&memo.user, &caller.user), (Some(last), Some(user)) if Arc::ptr_eq(last, user));
        if is_remembered && memo.topics.contains(topic) {
            return Ok(());
        }
        self.allow(caller, Action::Pub.on(Resource::Topic(topic)))?;
        if is_remembered && memo.topics.len() < MEMO_TOPICS_MAX && topic.len() <= NAME_BYTES_MAX {
            memo.topics.insert(topic.into());
        }
        Ok(())
    }

    fn allows(&self, caller: &Caller, need: Need) -> bool {
        let (kind, name) = match need.resource {
            Resource::Cluster => (Kind::Cluster, &*self.cluster),
            Resource::Topic(name) => (Kind::Topic, name),
            Resource::Group(name) => (Kind::Group, name),
        };
        // An address is not an identity, so it never administers anything.
        let is_open_to_listed = || {
            matches!(need.action, Action::Pub | Action::Sub | Action::Get | Action::List)
                && kind != Kind::Cluster
                && !policy::is_system(kind, name)
        };
        if caller.is_super() || (caller.is_listed && is_open_to_listed()) {
            return true;
        }
        let Some(user) = &caller.user else { return false };
        let allows = |action| {
            let verdicts =
                user.rules.iter().map(|rules| rules.verdict(action, kind, name, caller.address.ip()));
            verdicts.flatten().max().map(|verdict| !verdict.denies)
        };
        allows(need.action).unwrap_or_else(|| need.others().any(|other| allows(other) == Some(true)))
    }

    #[inline]
    pub(super) fn user_at(&self, gate: &Gate, name: &str) -> Option<Arc<User>> {
        let memo = &mut *gate.memo.borrow_mut();
        if memo.authority_id != self.id || memo.user.as_ref().is_none_or(|user| &*user.name != name) {
            *memo = Memo { authority_id: self.id, user: self.user(name), ..Memo::default() };
        }
        memo.user.clone()
    }

    fn user(&self, name: &str) -> Option<Arc<User>> {
        if name.len() > NAME_BYTES_MAX {
            return None;
        }
        if let Some(user) = self.users.borrow().get(name) {
            return Some(user.clone());
        }
        let full_name = format!("{USER_PREFIX}{name}");
        let subject = (self.node.as_ref().filter(|node| node.name == full_name))
            .or_else(|| self.subjects.get(&*full_name).map(|subject| &**subject))
            .or_else(|| self.accounts.subject(name))?;
        let user = Arc::new(User {
            name: name.into(),
            password: subject.password.clone(),
            key: Key::new(&subject.password),
            is_super: subject.is_super,
            is_disabled: subject.is_disabled,
            rules: self.rules_of(subject),
        });
        self.users.borrow_mut().insert(user.name.clone(), user.clone());
        Some(user)
    }

    /// Roles may hold roles, even in a circle.
    fn rules_of(&self, user: &Subject) -> Vec<Arc<Rules>> {
        let (mut rules, mut seen, mut holders) =
            (vec![Arc::new(Rules::of(user))], HashSet::new(), vec![user]);
        let mut ready = self.roles.borrow_mut();
        while let Some(holder) = holders.pop() {
            let unseen = policy::roles_of(holder).filter(|&name| seen.insert(name));
            for role in unseen.filter_map(|name| self.subjects.get(name)) {
                rules.push(ready.entry(role.name.clone()).or_insert_with(|| Rules::of(role).into()).clone());
                holders.push(role);
            }
        }
        rules
    }
}
