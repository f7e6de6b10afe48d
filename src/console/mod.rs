//! The web console and the JSON API under it, on the control thread. `docs/api.md` is the API's contract.

mod api;
mod assets;
mod origin;
mod permission;
mod refusal;
mod request;
mod sessions;
mod table;

use std::cell::RefCell;
use std::sync::Arc;

use hyper::{Method, StatusCode};
use refusal::{Outcome, Refusal};
use request::Request;
use rmq_gateway::Agency;
use rmq_guard::access::{Authority, Caller, Cause};
use sessions::Sessions;
use tokio::sync::Semaphore;

use crate::monitor::Monitor;
use crate::monitor::http::{self, Call, Reply};

const API_PREFIX: &str = "/api/v1";
/// On the cores at once. An errand outlives a request that has timed out.
const ERRANDS_MAX: usize = 64;

/// A page runs only this port's scripts, and the browser refuses to parse any text as markup.
const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
         trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-frame-options", "DENY"),
];

/// It outlasts a change of role.
pub struct Console {
    /// Of the life that serves now, or that last did.
    agency: RefCell<Agency>,
    errands: Arc<Semaphore>,
    sessions: Sessions,
    standstills: api::Standstills,
}

impl Default for Console {
    fn default() -> Self {
        let (agency, sessions, standstills) = Default::default();
        Self { agency, errands: Semaphore::new(ERRANDS_MAX).into(), sessions, standstills }
    }
}

impl Console {
    /// When a life begins to serve.
    pub fn attend(&self, agency: &Agency) {
        self.agency.replace(agency.clone());
    }
}

pub async fn answer(monitor: &Monitor, call: &Call<'_>) -> Reply {
    let reply = match call.head.uri.path().strip_prefix(API_PREFIX) {
        None => assets::answer(call),
        Some(path) => match serve_api(monitor, call, path).await {
            Ok(value) => refusal::json(StatusCode::OK, &value),
            Err(refusal) => {
                refusal.denial.iter().for_each(|denial| monitor.note_denial(denial));
                refusal.into_reply()
            }
        },
    };
    HEADERS.into_iter().fold(reply, |reply, (name, value)| http::with_header(reply, name, value))
}

async fn serve_api(monitor: &Monitor, call: &Call<'_>, path: &str) -> Outcome {
    let authenticates = monitor.config().access.authenticates;
    origin::check(call, authenticates)?;
    // Without a life there are no users, and a good password would be refused.
    let catalog = monitor.broker().ok_or_else(Refusal::not_serving)?.catalog();
    let authority = Authority::new(&monitor.config().access, catalog.subjects().clone());
    let caller = match authenticates {
        true => identify(&monitor.console, &authority, call)?,
        false => local_caller(call)?,
    };
    let (route, names) = table::find(&call.head.method, path)?;
    let query = request::read_query(call.head.uri.query().unwrap_or_default(), route.parameters)?;
    if call.head.method == Method::POST {
        origin::check_json(call)?;
    }
    let request = Request { monitor, call, catalog, authority, caller, names, query };
    route.permission.check(&request)?;
    (route.handler)(&request).await
}

fn identify(console: &Console, authority: &Authority, call: &Call) -> Result<Caller, Refusal> {
    if !call.is_private() {
        return Err(Refusal::new(StatusCode::FORBIDDEN, http::IN_THE_CLEAR));
    }
    match call.proof("bearer") {
        Some(token) => console.sessions.resume(authority, token, call.gate.address().ip()),
        None => {
            let (name, password) = call.login();
            Ok(authority.identify_password(call.gate, &name, &password)?)
        }
    }
}

/// A reverse proxy on this machine would make everybody local.
fn local_caller(call: &Call) -> Result<Caller, Refusal> {
    let caller = Caller::nobody(call.gate.address());
    let is_relayed =
        ["forwarded", "x-forwarded-for", "x-real-ip"].iter().any(|&name| call.header(name).is_some());
    match caller.address.ip().is_loopback() && !is_relayed {
        true => Ok(caller),
        false => Err(caller.denial(Cause::NotLocal).into()),
    }
}

#[test]
fn a_caller_on_another_machine_needs_users_and_tls() {
    let gate = &rmq_guard::access::Gate::new(([192, 0, 2, 7], 80).into());
    let authority = Authority::new(&Default::default(), Default::default());
    for (is_encrypted, cause) in [(false, "in the clear"), (true, "no access key")] {
        let call =
            Call { head: hyper::Request::new(()).into_parts().0, body: Vec::new(), gate, is_encrypted };
        assert!(local_caller(&call).unwrap_err().cause.contains("own machine"));
        assert!(identify(&Console::default(), &authority, &call).unwrap_err().cause.contains(cause));
    }
}
