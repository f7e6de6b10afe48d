//! Work that another thread asks for on a caller's behalf, as the console does. It runs on a core, under the quotas
//! and the audit trail that a connection has there. Permissions are for whoever asks to check.

use std::rc::Rc;

use async_channel::{Receiver, Sender};
use futures_lite::future::BoxedLocal;
use rmq_broker::Core;
use rmq_guard::access::Caller;
use rmq_guard::quota::Exceeded;

use crate::site::Site;
use crate::warden::{Deed, Passport, Visitor};

pub(crate) type Errand = Box<dyn FnOnce(Rc<Site>) -> BoxedLocal<()> + Send>;

/// It does not keep the broker alive. The default one runs nothing.
#[derive(Clone, Default)]
pub struct Agency(Option<Sender<Errand>>);

impl Agency {
    /// Whoever holds it must bound how many errands it has at once.
    pub(crate) fn open() -> (Self, Receiver<Errand>) {
        let (errands, asked) = async_channel::unbounded();
        (Self(Some(errands)), asked)
    }

    pub(crate) fn close(&self) {
        self.0.iter().for_each(|errands| _ = errands.close());
    }

    /// `None` if the broker stops first. Work that has been asked for goes on if this is dropped.
    pub async fn run<T: Send + 'static>(
        &self,
        caller: Caller,
        work: impl AsyncFnOnce(Agent) -> T + Send + 'static,
    ) -> Option<T> {
        let (answer, answered) = async_channel::bounded(1);
        let errand: Errand = Box::new(move |site| {
            let agent = Agent { core: site.core.clone(), site, visitor: Visitor::direct(caller) };
            Box::pin(async move { drop(answer.try_send(work(agent).await)) })
        });
        self.0.as_ref()?.try_send(errand).ok()?;
        answered.recv().await.ok()
    }
}

/// When the core stops, errands that wait must go, so that those who asked for them hear of it.
struct Inbox(Receiver<Errand>);

impl Drop for Inbox {
    fn drop(&mut self) {
        self.0.close();
        while self.0.try_recv().is_ok() {}
    }
}

pub(crate) fn serve(site: Rc<Site>, errands: Receiver<Errand>) -> impl Future<Output = ()> {
    let inbox = Inbox(errands);
    async move {
        let inbox = &inbox;
        while let Ok(errand) = inbox.0.recv().await {
            rmq_runtime::spawn(errand(site.clone()));
        }
    }
}

pub struct Agent {
    pub core: Rc<Core>,
    site: Rc<Site>,
    visitor: Visitor,
}

impl Agent {
    /// Records durably that `work` begins, and then how it ended.
    pub async fn witness<T, E: ToString>(
        &self,
        deed: Deed<'_>,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.site.warden.scribe.witness(&self.visitor, deed, work).await
    }

    /// Waits until the caller's quota allows it to read. `topic` is empty if it is not known yet.
    pub async fn await_turn(&self, topic: &str) -> Result<(), Exceeded> {
        let passport = Passport::new(self.visitor.caller.address);
        // An errand is no connection, and takes no seat.
        let visitor = Visitor::proxied(self.visitor.caller.clone());
        let delay = self.site.warden.admit_read(&passport, &visitor, topic, "")?.delay;
        if !delay.is_zero() {
            rmq_runtime::sleep(delay).await;
        }
        Ok(())
    }

    /// Counts messages that the caller is shown, and that are no records.
    pub fn note_shown(&self, action: &'static str, topic: &str, usage: rmq_guard::quota::Usage) {
        self.site.warden.note_shown(&self.visitor, action, topic, usage);
    }

    /// Counts whole records that the caller is shown, for its quota and the trail.
    pub fn note_read(&self, action: &'static str, topic: &str, records: &[u8]) {
        self.site.warden.note_read(&self.visitor, action, (topic, ""), records);
    }
}
