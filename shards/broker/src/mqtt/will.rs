//! Publishes a will. Its connection has gone, perhaps with an earlier master, so its user is checked again by name.

use std::cell::OnceCell;
use std::rc::{Rc, Weak};

use event_listener::Event;
use rmq_guard::audit::Outcome;

use super::Will;
use crate::{BrokerError, Core, Durability};

/// Holds wills to the rules of any other send. `user` is empty for nobody.
pub trait Notary {
    /// An error says why the will may not be sent.
    fn allow(&self, user: &str, will: &Will) -> Result<(), String>;
    /// For the quotas and the audit trail.
    fn record(&self, user: &str, will: &Will, outcome: Outcome);
}

/// Where a core finds its notary, which holds the core in turn.
#[derive(Default)]
pub(super) struct Office {
    notary: OnceCell<Weak<dyn Notary>>,
    opened: Event,
}

impl Office {
    async fn notary(&self) -> Rc<dyn Notary> {
        loop {
            match self.notary.get().and_then(Weak::upgrade) {
                Some(notary) => return notary,
                None => self.opened.listen().await,
            }
        }
    }
}

/// Why a will was not sent, or may not have been.
pub(super) struct Failure {
    pub error: BrokerError,
    pub may_pass: bool,
}

impl From<BrokerError> for Failure {
    fn from(error: BrokerError) -> Self {
        use BrokerError::*;
        Self { may_pass: matches!(error, NoSpace(_) | DiskLimit(_) | DiskStalled | ReplicasStalled), error }
    }
}

impl Core {
    /// The wills of this core's shards wait until this runs. It never ends.
    pub async fn employ_notary(self: Rc<Self>, notary: Rc<dyn Notary>) {
        let office = &self.mqtt.office;
        assert!(office.notary.set(Rc::downgrade(&notary)).is_ok(), "a core has one notary");
        office.opened.notify(usize::MAX);
        std::future::pending().await
    }

    pub(super) async fn publish_will(self: &Rc<Self>, user: &str, will: &Will) -> Result<(), Failure> {
        let notary = self.mqtt.office.notary().await;
        notary.allow(user, will).map_err(BrokerError::Forbidden)?;
        let (outcome, published) = match self.store_will(will).await {
            Ok(Durability::Committed | Durability::NoSlave) => (Outcome::Ok, Ok(())),
            Ok(Durability::Unknown) => (Outcome::Unknown, Err(BrokerError::DiskStalled.into())),
            Ok(Durability::SlaveTimeout) => (Outcome::Unknown, Err(BrokerError::ReplicasStalled.into())),
            Err(failure) => (Outcome::Failed, Err(failure)),
        };
        notary.record(user, will, outcome);
        published
    }

    async fn store_will(self: &Rc<Self>, will: &Will) -> Result<Durability, Failure> {
        let batch = self.stage_letter_alone((will.letter.clone(), will.born_host), None).await?;
        let stored = self.submit_batch(batch, |_, _| None).await.pop().expect("a message that was staged");
        stored.outcome.map_err(|error| match error {
            // Too many messages are on their way to light queues.
            BrokerError::StateFull(_) => Failure { error, may_pass: true },
            error => error.into(),
        })
    }
}
