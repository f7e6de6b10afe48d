//! The check of a request against the [table](super::table), before anything else is done with it.

use rmq_broker::{BrokerError, Catalog, Introduction};
use rmq_guard::access::{Action, Cause, Need, Operation, Resource};
use rmq_runtime::now_ms;
use rmq_wire::code::{request, response};
use rmq_wire::frame::Frame;

use super::reply::{Asker, Refusal};
use super::{GO_CLIENT_VERSION, Request, Session, nodes, table};
use crate::warden::Visitor;

pub(super) type Checked = Result<(), Refusal>;
pub(super) type Needs = fn(&Frame, &Check) -> Checked;

#[derive(Clone, Copy)]
pub(super) enum Permission {
    AnyUser,
    Has(Needs),
    OnMessage(&'static Positioned),
    OnCluster(Action),
    /// The same. While no user is asked for, the caller must be on this machine.
    OnUsers(Action),
    Node,
    /// A node, unless neither nodes nor users have secrets.
    Peer,
}

/// For a request that names a message by its position. Whatever topic it names, the message's own is what counts.
pub(super) struct Positioned {
    pub besides: Needs,
    pub position: fn(&Frame) -> Result<u64, Refusal>,
    pub is_half: bool,
    pub need: fn(Resource) -> Need,
    /// The field with the topic for which a proxy has checked its client.
    pub checked_topic: Option<&'static str>,
}

pub(super) struct Check<'a> {
    session: Session<'a>,
    visitor: &'a Visitor,
    operation: Operation<'static>,
}

impl Check<'_> {
    pub fn need(&self, need: Need) -> Checked {
        let Session { connection, warden, .. } = self.session;
        Ok(warden.allow(&connection.passport, self.visitor, self.operation, need)?)
    }

    pub fn catalog<T>(&self, look: impl FnOnce(&Catalog) -> T) -> T {
        look(&self.session.core.catalog())
    }
}

/// Says whom a request is from if it may go on, and otherwise answers it. `frame` was decoded from `bytes`.
#[inline]
pub(super) fn screen(session: Session, frame: &Frame, bytes: &[u8]) -> Option<Visitor> {
    if frame.is_response() {
        session.connection.questions.take_answer(frame);
        return None;
    }
    if frame.code == request::HEART_BEAT {
        let language = rmq_wire::frame::language(bytes, frame.encoding);
        session.connection.introduction.set(Introduction {
            language,
            version: frame.version,
            heard_ms: now_ms(),
        });
    }
    check(session, frame).map_err(|refusal| refuse(session, frame, refusal)).ok()
}

pub(super) fn refuse(session: Session, frame: &Frame, refusal: Refusal) {
    // The Go client takes any answer for success, and drops the message. Silence makes it retry by itself.
    let is_silent = frame.code == request::CONSUMER_SEND_MSG_BACK && frame.version == GO_CLIENT_VERSION;
    let asker = Asker::of(frame);
    Asker { one_way: asker.one_way || is_silent, ..asker }.refuse(session.connection, refusal);
}

fn check(session: Session, frame: &Frame) -> Result<Visitor, Refusal> {
    let Session { connection, warden, core, .. } = session;
    let (code, gate) = (request::widened(frame.code, frame.encoding), &connection.passport.gate);
    let (permission, operation, settings) =
        (table::permission(code), Operation::Remoting(code), warden.settings());
    let has_secrets = || settings.authenticates || core.settings().security.perimeter.node.is_some();
    if matches!(permission, Some(Permission::Node))
        || (matches!(permission, Some(Permission::Peer)) && has_secrets())
    {
        let node = warden.identify_node(|authority| authority.identify_frame(gate, frame))?;
        if code == request::STAND_FOR {
            nodes::stand_for(session, frame)?;
        }
        return Ok(Visitor::direct(node));
    }
    let caller = warden.identify(gate, operation, |authority| authority.identify_frame(gate, frame))?;
    let visitor = match settings.authenticates {
        true => warden.visitor(&connection.passport, caller, |name| frame.field(name))?,
        false => Visitor::direct(caller),
    };
    let (check, caller) = (Check { session, visitor: &visitor, operation }, &visitor.caller);
    let is_local = || [connection.peer, gate.address()].iter().all(|address| address.ip().is_loopback());
    match permission.ok_or_else(|| table::not_supported(code))? {
        Permission::OnUsers(_) if caller.user.is_none() && !is_local() => {
            warden.noted(Err(caller.denial(Cause::NotLocal)))?
        }
        Permission::OnUsers(_) if settings.authenticates && !settings.authorizes && !caller.is_super() => {
            warden.noted(Err(caller.denial(Cause::NotSuper)))?
        }
        _ if !settings.authorizes => {}
        Permission::Has(needs) | Permission::OnMessage(&Positioned { besides: needs, .. }) => {
            needs(frame, &check)?
        }
        Permission::OnCluster(action) | Permission::OnUsers(action) => {
            check.need(action.on(Resource::Cluster))?
        }
        Permission::AnyUser | Permission::Node | Permission::Peer => {}
    }
    Ok(visitor)
}

/// The rest of the check, which must look at the store.
#[inline]
pub(super) async fn check_message(session: Session<'_>, request: &Request) -> Checked {
    match table::permission(request.code) {
        Some(Permission::OnMessage(positioned)) if session.warden.settings().authorizes => {
            Box::pin(check_position(session, request, positioned)).await
        }
        _ => Ok(()),
    }
}

async fn check_position(session: Session<'_>, request: &Request, positioned: &Positioned) -> Checked {
    let (Session { connection, core, warden, .. }, position) = (session, (positioned.position)(request)?);
    let topic = if positioned.is_half {
        core.topic_of_half(position).await?
    } else {
        let _charge = connection.replies.charge(core.settings().message_bytes_max);
        core.topic_at(position).await?
    };
    let is_node =
        warden.settings().node.as_ref().is_some_and(|node| node.access_key == request.visitor.name());
    if is_node
        && positioned.checked_topic.and_then(|field| request.field(field)).is_some_and(|it| it != topic)
    {
        let error = BrokerError::Forbidden("the message is not of the topic that the request names".into());
        return Err(Refusal::new(response::NO_PERMISSION, error));
    }
    let check = Check { session, visitor: &request.visitor, operation: Operation::Remoting(request.code) };
    check.need((positioned.need)(Resource::Topic(&topic)))
}
