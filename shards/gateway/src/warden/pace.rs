//! Quotas. A tenant that is ahead of its rate has its replies held back, which holds up nobody else on its connection.

use std::time::{Duration, Instant};

use rmq_broker::{Catalog, Counted, Flow};
use rmq_guard::audit::{Meter, Outcome};
use rmq_guard::quota::{Exceeded, Pace, Tenant, Usage};
use rmq_wire::message::inner;

use super::{Passport, Visitor, Warden};

/// A request that would be held for longer is refused. Clients give a send 3 s.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

impl Visitor {
    /// It consumes if it has a `group`, and sends if it has none.
    pub fn tenant<'a>(&'a self, topic: &'a str, group: Option<&'a str>) -> Tenant<'a> {
        Tenant { user: Some(self.name()).filter(|name| !name.is_empty()), topic, group }
    }
}

impl Warden {
    /// It charges nothing.
    #[inline]
    pub fn admit(
        &self,
        catalog: &Catalog,
        (passport, visitor): (&Passport, &Visitor),
        tenant: Tenant,
        patience: Duration,
    ) -> Result<Pace, Exceeded> {
        let Some(meters) = self.core.meters(catalog) else { return Ok(Pace::FREE) };
        // A proxy counts its clients' connections itself.
        let seats = (!visitor.is_proxied).then_some(&passport.seats);
        meters.of(tenant).map_or(Ok(Pace::FREE), |account| account.admit(seats, patience, Instant::now()))
    }

    #[inline]
    pub fn charge(&self, catalog: &Catalog, tenant: Tenant, usage: impl FnOnce() -> Usage) {
        if let Some(meters) = self.core.meters(catalog)
            && let Some(account) = meters.of(tenant)
        {
            account.charge(usage(), Instant::now());
        }
    }

    /// Charges a send whose size is known, and gives how long its reply is to be held. With where to add its outcome.
    pub fn admit_send(
        &self,
        passport: &Passport,
        visitor: &Visitor,
        topic: &str,
        usage: Usage,
    ) -> (Result<Duration, Exceeded>, Option<Meter>) {
        let (catalog, tenant) = (self.core.catalog(), visitor.tenant(topic, None));
        let admitted = self.admit(&catalog, (passport, visitor), tenant, PATIENCE);
        let admitted = admitted.inspect(|_| self.charge(&catalog, tenant, || usage)).map(|pace| pace.delay);
        (admitted, self.scribe.send_meter(&catalog, visitor, topic))
    }

    /// Counts a send that no connection has made, once its outcome is known.
    pub fn note_sent(&self, visitor: &Visitor, topic: &str, usage: Usage, outcome: Outcome) {
        if outcome == Outcome::Failed {
            return self.scribe.note_failed_send(visitor, topic, usage.bytes);
        }
        let catalog = self.core.catalog();
        self.charge(&catalog, visitor.tenant(topic, None), || usage);
        if let Some(meter) = self.scribe.send_meter(&catalog, visitor, topic) {
            meter.add(outcome, usage.messages as u64, usage.bytes as u64);
        }
    }

    /// Before a read. Its refusal is to be held back too, since clients ask again at once.
    pub fn admit_read(
        &self,
        passport: &Passport,
        visitor: &Visitor,
        topic: &str,
        group: &str,
    ) -> Result<Pace, Exceeded> {
        self.admit(&self.core.catalog(), (passport, visitor), visitor.tenant(topic, Some(group)), PATIENCE)
    }

    /// Counts messages that go to a reader which has no group.
    pub fn note_shown(&self, visitor: &Visitor, action: &'static str, topic: &str, usage: Usage) {
        self.charge(&self.core.catalog(), visitor.tenant(topic, Some("")), || usage);
        self.scribe.note_read(visitor, action, (topic, ""), usage);
    }

    /// Counts whole records that are about to be sent to a reader. `action` is for the trail.
    pub fn note_read(
        &self,
        visitor: &Visitor,
        action: &'static str,
        (topic, group): (&str, &str),
        records: &[u8],
    ) {
        let messages = inner::count_all(records);
        if messages > 0 {
            let (usage, catalog) = (Usage { messages, bytes: records.len() }, self.core.catalog());
            self.charge(&catalog, visitor.tenant(topic, Some(group)), || usage);
            // A peek consumes nothing, and a look-up has no group.
            if action != "Peek"
                && let Some(Flow::Consumed { topic, group }) = Flow::consumed(&catalog, topic, group)
            {
                self.core.count(Counted::Consumed { topic, group }, records.len() as u64, messages as u64);
            }
            self.scribe.note_read(visitor, action, (topic, group), usage);
        } else if action == "Pull" {
            self.core.count(Counted::Missed, 0, 0);
        }
    }
}
