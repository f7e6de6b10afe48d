//! Tokens that stand for a password, so that a browser need not keep one. They are in memory only.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hyper::StatusCode;
use rmq_guard::access::{Authority, Caller};
use tokio::time::Instant;

use super::refusal::Refusal;

pub(super) const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// Past this, a user's oldest session ends.
const SESSIONS_PER_USER_MAX: usize = 16;
const SESSIONS_MAX: usize = 4096;

struct Session {
    caller: Caller,
    ends: Instant,
}

#[derive(Default)]
pub(super) struct Sessions(RefCell<HashMap<String, Session>>);

impl Sessions {
    pub fn open(&self, caller: &Caller) -> Result<String, Refusal> {
        let unavailable = |cause| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause);
        let mut random = [0; 32];
        File::open("/dev/urandom")
            .and_then(|mut source| source.read_exact(&mut random))
            .map_err(|error| unavailable(format!("cannot read /dev/urandom: {error}")))?;
        let (sessions, now) = (&mut *self.0.borrow_mut(), Instant::now());
        sessions.retain(|_, session| session.ends > now);
        let own = || sessions.iter().filter(|(_, session)| session.caller.name() == caller.name());
        let oldest = own().min_by_key(|(_, session)| session.ends).map(|(token, _)| token.clone());
        if let Some(oldest) = oldest.filter(|_| own().count() >= SESSIONS_PER_USER_MAX) {
            sessions.remove(&oldest);
        }
        if sessions.len() >= SESSIONS_MAX {
            return Err(unavailable(format!("{SESSIONS_MAX} sessions are open; use Basic authentication")));
        }
        let token = BASE64_URL_SAFE_NO_PAD.encode(random);
        sessions.insert(token.clone(), Session { caller: caller.clone(), ends: now + LIFETIME });
        Ok(token)
    }

    /// With the user's rules as they are now. Rules may name a source, so a token holds only where it was given.
    pub fn resume(&self, authority: &Authority, token: &str, address: IpAddr) -> Result<Caller, Refusal> {
        let sessions = &mut *self.0.borrow_mut();
        let holds =
            |session: &&Session| session.ends > Instant::now() && session.caller.address.ip() == address;
        let ended = || Refusal::new(StatusCode::UNAUTHORIZED, "the session has ended; sign in again");
        let renewed = authority.renew(&sessions.get(token).filter(holds).ok_or_else(ended)?.caller);
        renewed.inspect_err(|_| drop(sessions.remove(token))).map_err(Refusal::from)
    }

    pub fn close(&self, token: &str) {
        self.0.borrow_mut().remove(token);
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_holds_at_its_address_until_its_time_or_its_users_seventeenth() {
    let (sessions, caller) = (Sessions::default(), Caller::nobody(([10, 0, 0, 1], 80).into()));
    let authority = Authority::new(&Default::default(), Default::default());
    let holds = |token: &str, last| sessions.resume(&authority, token, [10, 0, 0, last].into()).is_ok();
    let first = sessions.open(&caller).unwrap();
    assert!(holds(&first, 1) && !holds(&first, 2) && !holds("", 1));
    tokio::time::advance(LIFETIME / 2).await;
    let later = [(); SESSIONS_PER_USER_MAX].map(|()| sessions.open(&caller).unwrap());
    assert!(!holds(&first, 1) && later.iter().all(|token| holds(token, 1)));
    tokio::time::advance(LIFETIME).await;
    assert!(!holds(&later[0], 1));
}
