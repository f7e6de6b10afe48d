//! A session's life on its shard: who has it, how it is taken over, its will, and its end.

use std::borrow::Cow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;
use futures_util::future::join_all;
use rmq_engine::membership::ConnectionId;
use rmq_engine::mqtt::session::{OVERHEAD_BYTES, Session, SessionChange};
use rmq_engine::mqtt::state::MqttRecord;

use super::Hello;
use super::will::Failure;
use crate::shard::{Shard, now_ms};
use crate::{BrokerError, host};

const RETRY: Duration = Duration::from_secs(1);
/// The wall clock may step meanwhile.
const SLEEP_MS_MAX: i64 = 10_000;
/// Wills and ends that share their syncs.
const AT_ONCE_MAX: usize = 256;

pub(super) struct Seat {
    /// `None` while the broker itself has it.
    link: Option<ConnectionId>,
    user: String,
    vacated: Event,
}

pub(super) enum Admission {
    /// Nothing of it would outlast its connection.
    Unstored,
    Opened {
        id: u64,
    },
    Resumed(Box<Session>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Occasion {
    /// A will that cannot be stored now is tried again.
    Absence,
    /// Such a will is dropped, since it would come after the client's own word.
    Return,
    /// The same, and the session ends.
    CleanStart,
}

impl Shard {
    /// Ends any connection that has the session, and gives it to `link`, which must later [leave](Shard::leave_seat).
    pub(super) async fn admit_link(
        self: Rc<Self>,
        link: ConnectionId,
        hello: Hello,
    ) -> Result<Admission, BrokerError> {
        if self.is_follower() {
            return Err(BrokerError::NotMaster);
        }
        while let Some(vacated) = self.ask_for_seat(&hello)? {
            vacated.await;
        }
        let client = hello.client.clone();
        self.seat(&client, Some(link), hello.user.clone());
        self.open_session(hello).await.inspect_err(|_| self.vacate(&client))
    }

    fn ask_for_seat(&self, hello: &Hello) -> Result<Option<event_listener::EventListener>, BrokerError> {
        let seats = self.mqtt.seats.borrow();
        let Some(seat) = seats.get(&hello.client) else { return Ok(None) };
        check_owner(&seat.user, hello)?;
        seat.link.inspect(|&link| self.running_core().evict_link(link));
        Ok(Some(seat.vacated.listen()))
    }

    fn seat(&self, client: &Arc<str>, link: Option<ConnectionId>, user: String) {
        self.mqtt.seats.borrow_mut().insert(client.clone(), Seat { link, user, vacated: Event::new() });
    }

    fn vacate(&self, client: &str) {
        let seat = self.mqtt.seats.borrow_mut().remove(client);
        seat.expect("a seat that was taken").vacated.notify(usize::MAX);
    }

    async fn open_session(self: &Rc<Self>, hello: Hello) -> Result<Admission, BrokerError> {
        let (client, expiry_seconds) = (&*hello.client, hello.expiry_seconds);
        self.wind_up(client, Occasion::Return).await?;
        self.mqtt_state().session(client).map_or(Ok(()), |session| check_owner(&session.user, &hello))?;
        if hello.clean_start {
            self.wind_up(client, Occasion::CleanStart).await?;
        }
        let (old, will) = (self.mqtt_state().session(client).cloned(), hello.will.clone());
        if old.is_none() && expiry_seconds == 0 && will.is_none() {
            return Ok(Admission::Unstored);
        }
        let will_bytes =
            |will: &Option<Arc<super::Will>>| will.as_ref().map_or(0, |it| it.letter.byte_count());
        match &old {
            Some(old) if will_bytes(&will) <= will_bytes(&old.will) => {}
            _ => self.check_session_room(2 * OVERHEAD_BYTES + will_bytes(&will))?,
        }
        let admission = match old {
            Some(mut old) => {
                // It was opened before the broker had users. Its will needs one, and no other may take it from now on.
                if old.user.is_empty() && !hello.user.is_empty() {
                    old.user = hello.user;
                    self.log_mqtt(MqttRecord::Opened { client, session: Cow::Borrowed(&old) })?;
                }
                self.change_session(client, SessionChange::Resumed { expiry_seconds, will })?;
                Admission::Resumed(old.into())
            }
            None => {
                let id = host::random_id();
                let session = Session { id, user: hello.user, expiry_seconds, will, ..Session::default() };
                self.log_mqtt(MqttRecord::Opened { client, session: Cow::Owned(session) })?;
                Admission::Opened { id }
            }
        };
        self.settled().await;
        Ok(admission)
    }

    pub(super) fn check_session_room(&self, more_bytes: usize) -> Result<(), BrokerError> {
        self.running_core()
            .check_mqtt_bytes("bytes of MQTT sessions", self.mqtt_state().session_totals().1 + more_bytes)
    }

    pub(super) fn change_session(&self, client: &str, change: SessionChange) -> Result<(), BrokerError> {
        self.log_mqtt(MqttRecord::Changed { client, change })
    }

    /// The next connection gets the session only after a will that is due has been published.
    pub(super) async fn leave_seat(self: Rc<Self>, client: Arc<str>, expiry_seconds: u32, keeps_will: bool) {
        if self.mqtt_state().session(&client).is_some() {
            let left = SessionChange::Left { at_ms: now_ms(), expiry_seconds, keeps_will };
            while self.change_session(&client, left.clone()).is_err() {
                host::sleep(RETRY).await;
            }
            // The watch tries again.
            let _ = self.wind_up(&client, Occasion::Absence).await;
            self.watch_sessions();
        }
        self.vacate(&client);
    }

    /// Ends the session as a clean start would. Says whether there was one.
    pub(super) async fn remove_session(self: Rc<Self>, client: Arc<str>) -> Result<bool, BrokerError> {
        let was_there =
            self.mqtt.seats.borrow().contains_key(&client) || self.mqtt_state().session(&client).is_some();
        let hello = Hello { client: client.clone(), may_take_any: true, ..Hello::default() };
        while let Some(vacated) = self.ask_for_seat(&hello)? {
            vacated.await;
        }
        self.seat(&client, None, String::new());
        let ended = self.wind_up(&client, Occasion::CleanStart).await;
        self.vacate(&client);
        ended.map(|()| was_there)
    }

    /// Sends the will and ends the session, if it is time. The caller has the seat.
    async fn wind_up(self: &Rc<Self>, client: &str, occasion: Occasion) -> Result<(), BrokerError> {
        let (will, ends) = {
            let state = self.mqtt_state();
            let Some(session) = state.session(client) else { return Ok(()) };
            let now_ms = now_ms().max(session.left_at_ms.unwrap_or(0));
            let is_due =
                |at_ms: Option<i64>| occasion == Occasion::CleanStart || at_ms.is_some_and(|it| it <= now_ms);
            let will = session.will.clone().filter(|_| is_due(session.will_due_ms()));
            (will.map(|will| (session.user.clone(), will)), is_due(session.ends_at_ms()))
        };
        let core = self.running_core();
        if let Some((user, will)) = will {
            match Box::pin(core.publish_will(&user, &will)).await {
                Ok(()) => {}
                Err(Failure { error, may_pass: true }) if occasion == Occasion::Absence => return Err(error),
                Err(Failure { error, .. }) if self.mqtt.warnings.allows() => {
                    tracing::warn!("dropped the will of the MQTT client {client:?}: {error}");
                }
                Err(_) => {}
            }
            self.change_session(client, SessionChange::WillSent)?;
        }
        if ends {
            let session = self.mqtt_state().session(client).cloned().expect("a session whose seat we have");
            self.log_mqtt(MqttRecord::Ended { client })?;
            // A crash before this would bring it back without the messages and receipts that it had been promised.
            self.settled().await;
            core.remove_routes(session.subscriptions.into_values().map(|subscription| subscription.filter));
            for shard in 0..core.catalog().shard_count() as u8 {
                core.post(core.core_of(shard), move |there| there.shard(shard).forget_receipts(session.id));
            }
        }
        Ok(())
    }

    /// On a full disk they stay until the next start.
    pub(super) fn forget_receipts(&self, session: u64) {
        let ids = self.mqtt_state().receipts_of(session);
        if !ids.is_empty() {
            let _ = self.log_mqtt(MqttRecord::Released { session, ids });
        }
    }

    /// Starts the task that sends delayed wills and ends expired sessions. It runs only while there are any.
    pub(super) fn watch_sessions(self: &Rc<Self>) {
        self.mqtt.due_changed.notify(1);
        if self.next_session_due_ms().is_none() || self.mqtt.is_watching_sessions.replace(true) {
            return;
        }
        let shard = self.clone();
        host::spawn(async move {
            while let Some(due_ms) = shard.next_session_due_ms() {
                if let wait_ms @ 1.. = due_ms - now_ms() {
                    let wait = Duration::from_millis(wait_ms.min(SLEEP_MS_MAX) as u64);
                    shard.mqtt.due_changed.listen().or(host::sleep(wait)).await;
                } else if shard.wind_up_due().await {
                    host::yield_now().await;
                } else {
                    host::sleep(RETRY).await;
                }
            }
            shard.mqtt.is_watching_sessions.set(false);
        });
    }

    fn next_session_due_ms(&self) -> Option<i64> {
        self.mqtt_state().due().next().map(|&(due_ms, _)| due_ms)
    }

    /// Says whether any succeeded.
    async fn wind_up_due(self: &Rc<Self>) -> bool {
        let now_ms = now_ms();
        let clients = Vec::from_iter(
            (self.mqtt_state().due().take_while(|&&(due_ms, _)| due_ms <= now_ms))
                .map(|(_, client)| client.clone())
                .filter(|client| !self.mqtt.seats.borrow().contains_key(client))
                .take(AT_ONCE_MAX),
        );
        clients.iter().for_each(|client| self.seat(client, None, String::new()));
        let visit = async |client: &Arc<str>| {
            let outcome = self.wind_up(client, Occasion::Absence).await;
            self.vacate(client);
            outcome.is_ok()
        };
        join_all(clients.iter().map(visit)).await.contains(&true)
    }
}

/// Or one user could read, end or block another's session by guessing its client id.
fn check_owner(owner: &str, hello: &Hello) -> Result<(), BrokerError> {
    if owner.is_empty() || owner == hello.user || hello.may_take_any {
        return Ok(());
    }
    Err(BrokerError::Forbidden("the client id has a session of another user; choose another id".into()))
}
