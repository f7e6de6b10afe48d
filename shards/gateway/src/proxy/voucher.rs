//! A proxy has no users and no passwords. It asks a broker about each caller, and refuses when none can say.

use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rmq_guard::access::{Gate, Need};
use rmq_guard::quota::{Exceeded, Quotas, Seats, Tenant};
use rmq_wire::body::{self, Measure, QuotaUse};
use rmq_wire::code::request;
use rmq_wire::frame::{Encoding, Frame, FrameWriter};

use super::Commons;
use super::directory::Directory;
use super::line::{Lines, Trouble, successful};

/// A client waits 3 s, and there may be another broker to ask.
const TIMEOUT: Duration = Duration::from_secs(1);
const QUOTAS_PERIOD: Duration = Duration::from_secs(2);
/// The fields of a denial.
pub(crate) const IDENTITY: &str = "deniedIdentity";
pub(crate) const PERMISSION: &str = "deniedPermission";

/// What a proxy promises of its clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checks {
    Users,
    Permissions,
}

impl Checks {
    pub(crate) fn name(self) -> &'static str {
        ["users", "permissions"][self as usize]
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Proof<'a> {
    Grpc {
        method: &'a str,
        authorization: &'a str,
        date_time: &'a str,
    },
    /// A whole Remoting request.
    Frame(&'a [u8]),
}

/// Each with the text for the caller.
pub enum Objection {
    Identity(String),
    Permission(String),
    CannotCheck(String),
}

pub(crate) struct Voucher {
    checks: Checks,
    directory: Rc<Directory>,
    lines: Lines,
    /// Only those on connections. The brokers apply the rest.
    quotas: Arc<Quotas>,
}

/// Adds who the client behind `gate` is.
fn describe<'a>(frame: FrameWriter<'a>, gate: &Gate, checks: Option<Checks>) -> FrameWriter<'a> {
    let frame = frame.field("address", &SocketAddr::to_string(&gate.address()));
    let frame = frame.field("certified", &gate.certified().unwrap_or_default());
    checks.into_iter().fold(frame, |frame, checks| frame.field("checks", checks.name()))
}

/// The request with which a line that stands for one client begins. `None` if nodes have no secret.
pub(crate) fn introduction(commons: &Commons, gate: &Gate, checks: Option<Checks>) -> Option<Vec<u8>> {
    commons.perimeter.node.as_ref()?;
    let mut bytes = Vec::new();
    describe(FrameWriter::request(&mut bytes, Encoding::Binary, request::STAND_FOR, 0), gate, checks)
        .finish(&[]);
    Some(commons.perimeter.signed(bytes))
}

impl Voucher {
    pub fn new(
        commons: &Rc<Commons>,
        directory: &Rc<Directory>,
        checks: Checks,
        quotas: Arc<Quotas>,
    ) -> Rc<Self> {
        Rc::new(Self { checks, directory: directory.clone(), lines: Lines::new(commons, None), quotas })
    }

    pub fn checks(&self) -> Checks {
        self.checks
    }

    /// Gives the caller's user, which is empty if it needs none.
    pub async fn vouch(
        &self,
        gate: &Gate,
        proof: Proof<'_>,
        need: Option<Need<'_>>,
    ) -> Result<Arc<str>, Objection> {
        let need = need.map(|need| need.to_string());
        let write = |frame: FrameWriter| {
            let frame =
                need.iter().fold(describe(frame, gate, Some(self.checks)), |it, need| it.field("need", need));
            match proof {
                Proof::Frame(bytes) => frame.finish(bytes),
                Proof::Grpc { method, authorization, date_time } => {
                    frame
                        .field("method", method)
                        .field("authorization", authorization)
                        .field("dateTime", date_time)
                        .finish(&[]);
                }
            }
        };
        let reply = self.ask(request::CHECK_CALLER, write).await.map_err(|trouble| {
            Objection::CannotCheck(format!("the proxy cannot check the caller, and so refuses: {trouble}"))
        })?;
        match ["user", IDENTITY, PERMISSION].map(|name| reply.field(name)) {
            [_, Some(text), _] => Err(Objection::Identity(text.into())),
            [_, _, Some(text)] => Err(Objection::Permission(text.into())),
            [Some(user), ..] => Ok(user.into()),
            [None, ..] => Err(Objection::CannotCheck("the broker's answer names no user".into())),
        }
    }

    /// The first success of a master in the proxy's own cluster. Another cluster has other users.
    async fn ask(&self, code: i32, write: impl Fn(FrameWriter)) -> Result<Frame<'static>, Trouble> {
        let mut failure =
            Trouble::NotSent("no master is of the proxy's cluster; check rocketMQClusterName".into());
        for master in self.directory.masters().await?.iter().filter(|master| master.is_of_own_cluster) {
            match self.lines.to(&master.address).call(code, TIMEOUT, &write).await.and_then(successful) {
                Ok(reply) => return Ok(reply),
                Err(trouble) => failure = trouble,
            }
            self.directory.doubt();
        }
        Err(failure)
    }

    pub fn seat(&self, seats: &Seats, tenant: Tenant) -> Result<(), Exceeded> {
        let meters = self.quotas.at(0, std::iter::empty);
        meters.of(tenant).map_or(Ok(()), |it| it.admit(Some(seats), Duration::MAX, Instant::now()).map(drop))
    }

    /// One core does this for all. While no broker answers, the last quotas stand.
    pub async fn follow_quotas(self: Rc<Self>) {
        for revision in 1.. {
            let reply = self.ask(request::LIST_QUOTAS, |frame| frame.finish(&[])).await;
            if let Some(list) = reply.ok().and_then(|reply| body::decode::<Vec<QuotaUse>>(&reply.body).ok()) {
                let mut quotas = Vec::from_iter(list.into_iter().map(|used| used.quota));
                quotas
                    .iter_mut()
                    .for_each(|quota| quota.limits.retain(|&measure, _| measure == Measure::Connections));
                self.quotas.at(revision, || quotas.iter().cloned());
            }
            rmq_runtime::sleep(QUOTAS_PERIOD).await;
        }
    }
}
