//! The access check, the quotas and the audit trail, as a call meets them on a broker or on a proxy.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::pending;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_lite::FutureExt;
use http::HeaderMap;
use rmq_guard::access::{Denial, Need, Operation};
use rmq_guard::audit::Outcome;
use rmq_guard::quota::{Exceeded, Usage};
use rmq_wire::grpc::{Code, Status};

use super::backend::Answer;
use super::call::{Call, Fault};
use super::link::Link;
use crate::proxy::voucher::{self, Objection, Voucher};
use crate::warden::{PATIENCE, Visitor, Warden};

/// How long a proxy goes by a broker's word for new calls.
const FRESH: Duration = Duration::from_secs(1);
/// How often it asks again for what stays open.
const RENEWAL: Duration = Duration::from_secs(3);
const VOUCHES_MAX: usize = 4096;
const PROOF_BYTES_MAX: usize = 512;

pub(crate) enum Checker {
    Broker(Rc<Warden>),
    Proxy(Rc<Voucher>),
    /// A proxy that checks nobody, and so has no secret to speak with.
    Nobody,
}

/// The headers `authorization` and `x-mq-date-time`.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Proof([String; 2]);

/// A method, a need and an access key.
type Question = (&'static str, Option<String>, String);

/// What brokers have said of one connection's callers.
#[derive(Default)]
pub(super) struct Vouches {
    known: RefCell<HashMap<Question, Vouch>>,
    /// Calls that miss together ask once.
    asking: async_lock::Mutex<()>,
}

#[derive(Clone)]
struct Vouch {
    proof: Proof,
    user: Arc<str>,
    at: Instant,
}

impl Checker {
    #[inline]
    pub(super) fn is_on(&self) -> bool {
        match self {
            Self::Broker(warden) => warden.settings().authenticates,
            Self::Proxy(_) => true,
            Self::Nobody => false,
        }
    }

    #[inline]
    pub(super) fn warden(&self) -> Option<&Warden> {
        match self {
            Self::Broker(warden) => Some(warden),
            _ => None,
        }
    }
}

impl Proof {
    pub fn of(headers: &HeaderMap) -> Box<Self> {
        let text = |name| {
            str::from_utf8(headers.get(name)?.as_bytes()).ok().filter(|it| it.len() <= PROOF_BYTES_MAX)
        };
        Box::new(Self(["authorization", "x-mq-date-time"].map(|name| text(name).unwrap_or_default().into())))
    }

    fn for_broker<'a>(&'a self, method: &'a str) -> voucher::Proof<'a> {
        voucher::Proof::Grpc { method, authorization: &self.0[0], date_time: &self.0[1] }
    }
}

fn denied(denial: Denial) -> Status {
    Status::new(
        if denial.is_of_identity() { Code::Unauthorized } else { Code::Forbidden },
        denial.to_string(),
    )
}

fn objected(objection: Objection) -> Status {
    match objection {
        Objection::Identity(text) => Status::new(Code::Unauthorized, text),
        Objection::Permission(text) => Status::new(Code::Forbidden, text),
        Objection::CannotCheck(text) => Status::new(Code::InternalServerError, text),
    }
}

fn exceeded(exceeded: Exceeded) -> Status {
    Status::new(Code::TooManyRequests, exceeded.to_string())
}

impl<B> Link<B> {
    /// Finds out whom the call is from, and whether that user has all of `needs`.
    pub async fn permit(&self, call: &mut Call<'_>, method: &'static str, needs: &[Need<'_>]) -> Answer<()> {
        let Some(proof) = call.proof.as_deref() else { return Ok(()) };
        let (passport, operation) = (&self.passport, Operation::Grpc(method));
        match &self.front.checker {
            Checker::Broker(warden) => {
                warden.refresh();
                let [authorization, date_time] = proof.0.each_ref().map(String::as_bytes);
                let prove = |authority: &rmq_guard::access::Authority| {
                    authority.identify_grpc(&passport.gate, authorization, date_time)
                };
                let caller = warden.identify(&passport.gate, operation, prove).map_err(denied)?;
                call.visitor = warden.visitor(passport, caller, |_| None::<&str>).map_err(denied)?;
                needs
                    .iter()
                    .try_for_each(|&need| warden.allow(passport, &call.visitor, operation, need))
                    .map_err(denied)
            }
            Checker::Proxy(voucher) => {
                for need in needs.iter().copied().map(Some).chain(needs.is_empty().then_some(None)) {
                    call.visitor.vouched = Some(Box::pin(self.vouch(voucher, proof, method, need)).await?);
                }
                Ok(())
            }
            Checker::Nobody => Ok(()),
        }
    }

    async fn vouch(
        &self,
        voucher: &Voucher,
        proof: &Proof,
        method: &'static str,
        need: Option<Need<'_>>,
    ) -> Answer<Arc<str>> {
        let (access_key, known) = (proof.0[0].split(',').next().unwrap_or_default(), &self.vouches.known);
        let key = (method, need.map(|need| need.to_string()), access_key.to_owned());
        let fresh = || {
            Some(
                known
                    .borrow()
                    .get(&key)
                    .filter(|it| it.proof == *proof && it.at.elapsed() < FRESH)?
                    .user
                    .clone(),
            )
        };
        if let Some(user) = fresh() {
            return Ok(user);
        }
        let _turn = self.vouches.asking.lock().await;
        if let Some(user) = fresh() {
            return Ok(user);
        }
        let at = Instant::now();
        let user =
            voucher.vouch(&self.passport.gate, proof.for_broker(method), need).await.map_err(objected)?;
        if known.borrow().len() < VOUCHES_MAX
            && key.1.as_ref().is_none_or(|need| need.len() <= PROOF_BYTES_MAX)
        {
            known.borrow_mut().insert(key, Vouch { proof: proof.clone(), user: user.clone(), at });
        }
        Ok(user)
    }

    /// Ends when the connection has lost a user, or the right to something that it may still be doing.
    pub async fn revoked(&self) {
        let voucher = match &self.front.checker {
            Checker::Broker(warden) => return warden.revoked(&self.passport).await,
            Checker::Proxy(voucher) => voucher,
            Checker::Nobody => return pending().await,
        };
        loop {
            rmq_runtime::sleep(RENEWAL).await;
            // A poll takes nothing without the broker's own check, so only streams need this.
            self.vouches
                .known
                .borrow_mut()
                .retain(|(method, ..), vouch| *method == "Telemetry" || vouch.at.elapsed() < FRESH);
            let known = self.vouches.known.borrow().clone();
            for ((method, need, _), vouch) in known.iter().filter(|(_, vouch)| vouch.at.elapsed() >= FRESH) {
                let asked = voucher.vouch(
                    &self.passport.gate,
                    vouch.proof.for_broker(method),
                    need.as_deref().and_then(Need::parse),
                );
                if matches!(asked.await, Err(Objection::Identity(_) | Objection::Permission(_))) {
                    return self.passport.revoke();
                }
            }
        }
    }

    /// For a call that has waited.
    pub fn check_standing(&self) -> Answer<()> {
        match self
            .front
            .checker
            .warden()
            .map_or(self.passport.is_revoked(), |it| it.is_revoked(&self.passport))
        {
            true => Err(Status::new(Code::Forbidden, "a permission of this connection has been revoked")),
            false => Ok(()),
        }
    }

    /// Runs `send`, within the sender's quotas. Its outcome is held back while the sender is ahead of them.
    pub async fn meter_send<T>(
        &self,
        visitor: &Visitor,
        (topic, usage): (&str, Usage),
        send: impl Future<Output = Answer<T>>,
    ) -> Answer<T> {
        let tenant = visitor.tenant(topic, None);
        let warden = match &self.front.checker {
            Checker::Broker(warden) => warden,
            Checker::Proxy(voucher) => {
                return voucher.seat(&self.passport.seats, tenant).map_err(exceeded).map(|()| send)?.await;
            }
            Checker::Nobody => return send.await,
        };
        let (admitted, meter) = warden.admit_send(&self.passport, visitor, topic, usage);
        let (sent, delay) = match admitted {
            Ok(delay) => (send.await, delay),
            Err(cause) => (Err(exceeded(cause)), Duration::ZERO),
        };
        let outcome = match sent.as_ref().map_err(Status::code) {
            Ok(_) => Outcome::Ok,
            Err(Code::MasterPersistenceTimeout | Code::SlavePersistenceTimeout) => Outcome::Unknown,
            Err(_) => Outcome::Failed,
        };
        meter.inspect(|meter| meter.add(outcome, usage.messages as u64, usage.bytes as u64));
        if !delay.is_zero() {
            Box::pin(self.flow.closing.wait().or(rmq_runtime::sleep(delay))).await;
        }
        sent
    }

    /// Waits until the reader is within its quotas, and gives the most messages that it may take at once.
    pub async fn await_turn(&self, call: &mut Call<'_>, topic: &str, group: &str) -> Result<usize, Fault> {
        let admitted = match &self.front.checker {
            Checker::Broker(warden) => warden.admit_read(&self.passport, &call.visitor, topic, group),
            Checker::Proxy(voucher) => {
                let seated = voucher.seat(&self.passport.seats, call.visitor.tenant(topic, Some(group)));
                seated.map(|()| rmq_guard::quota::Pace::FREE)
            }
            Checker::Nobody => return Ok(usize::MAX),
        };
        let delay = admitted.as_ref().map_or(PATIENCE / 2, |pace| pace.delay);
        if !delay.is_zero() {
            call.park(call.bytes())?;
            Box::pin(call.unless_cancelled(self.flow.closing.wait().or(rmq_runtime::sleep(delay)))).await?;
            self.check_standing()?;
        }
        Ok(admitted.map_err(exceeded)?.count_max)
    }

    pub fn note_read(&self, visitor: &Visitor, action: &'static str, names: (&str, &str), records: &[u8]) {
        self.front.checker.warden().inspect(|warden| warden.note_read(visitor, action, names, records));
    }
}
