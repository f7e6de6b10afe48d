//! A client's messages. Those of one read are stored together, and answered in order once they are committed.

use std::time::Duration;

use futures_util::future::OptionFuture;
use mqtt_proto::v5::{DisconnectReasonCode as Reason, PubackReasonCode as Code};
use rmq_broker::mqtt::{Batch, Letter, Qos, topic};
use rmq_broker::{BrokerError, Catalog, Durability};
use rmq_guard::audit::{Meter, Outcome};

use super::packet::{self, PUBACK, PUBREC, Publish, Version};
use super::reader::Held;
use super::{Client, End, properties};
use crate::in_flight::InFlight;

pub(super) const ALIASES_MAX: u16 = 32;
/// What a round costs beside its messages and answers.
const ROUND_BYTES: usize = 1 << 10;
/// Its pings are not answered meanwhile.
const PAUSE_MAX: Duration = Duration::from_secs(10);
const ANSWERS_MAX: usize = 4096;
/// In the place of a packet's first byte: a message at QoS 0 has no answer.
const SILENT: u8 = 0;

/// What the packets of one read leave to be done.
pub(super) struct Round {
    batch: Batch,
    pub answers: Vec<Answer>,
    /// The ids of PUBRELs.
    pub released: Vec<u16>,
    /// It has a PUBREC.
    pub needs_save: bool,
    pub has_acks: bool,
}

pub(super) struct Answer {
    kind: u8,
    id: u16,
    reason: u8,
    body_bytes: u32,
    meter: Option<Meter>,
    refusal: Option<Box<Refusal>>,
}

/// The message was not stored.
#[derive(Clone)]
struct Refusal(Code, String);

impl From<&BrokerError> for Refusal {
    fn from(error: &BrokerError) -> Self {
        let code = match error {
            BrokerError::Forbidden(_) => Code::NotAuthorized,
            BrokerError::NoTopic(_) | BrokerError::Name(_) => Code::TopicNameInvalid,
            BrokerError::StateFull(_) | BrokerError::NoSpace(_) | BrokerError::DiskLimit(_) => {
                Code::QuotaExceeded
            }
            _ => Code::ImplementationSpecificError,
        };
        Self(code, error.to_string())
    }
}

impl Answer {
    pub fn new(kind: u8, id: u16, reason: u8) -> Self {
        Self { kind, id, reason, body_bytes: 0, meter: None, refusal: None }
    }

    fn to(letter: &Letter, id: u16) -> Self {
        Self {
            body_bytes: letter.body.len() as u32,
            ..Self::new([SILENT, PUBACK, PUBREC][letter.qos as usize], id, 0)
        }
    }
}

impl Round {
    pub fn expecting(bytes: usize) -> Self {
        let batch = Batch::expecting(bytes);
        Self { batch, answers: Vec::new(), released: Vec::new(), needs_save: false, has_acks: false }
    }

    pub fn is_full(&self) -> bool {
        self.batch.is_full() || self.answers.len() >= ANSWERS_MAX
    }
}

impl Client<'_> {
    #[inline]
    pub(super) fn take_publish(
        &self,
        publish: Publish,
        catalog: &Catalog,
        round: &mut Round,
    ) -> Result<Option<Held>, End> {
        let Publish { topic, qos, retain, id, properties, payload } = publish;
        let client = self.link.client().into();
        let mut letter =
            Letter { topic: topic.into(), body: payload.into(), qos, retain, client, ..Letter::default() };
        let is_well_formed = properties.is_empty() || self.read_properties(properties, &mut letter)?;
        topic::check_topic(&letter.topic)
            .map_err(|error| End::Fault(Reason::TopicNameInvalid, error.to_string()))?;
        let (parent, mut answer) = (topic::parent_of(&letter.topic), Answer::to(&letter, id));
        if qos == Qos::ExactlyOnce && self.link.has_receipt(id) {
            round.answers.push(answer);
            return Ok(None);
        }
        match self.screen(catalog, parent, is_well_formed) {
            Err(refusal) => answer.refusal = Some(refusal.into()),
            Ok(()) => {
                self.access.charge_send(catalog, parent, payload.len());
                let index = round.answers.len();
                let staged =
                    (!retain).then(|| self.link.stage(&mut round.batch, catalog, &letter, id, index));
                match staged {
                    None | Some(Err(BrokerError::NoTopic(_))) => {
                        return Ok(Some(Held::Publish(letter.into_owned().into(), id)));
                    }
                    Some(staged) => self.note_staged(catalog, parent, staged, &mut answer),
                }
            }
        }
        round.answers.push(answer);
        Ok(None)
    }

    /// Says whether the payload is what they say.
    fn read_properties(&self, bytes: &[u8], letter: &mut Letter) -> Result<bool, End> {
        let properties = properties::decode(bytes)?;
        if let Some(alias) = properties.topic_alias {
            if !(1..=ALIASES_MAX).contains(&alias) {
                return Err(End::Fault(
                    Reason::TopicAliasInvalid,
                    format!("a topic alias is from 1 to {ALIASES_MAX}"),
                ));
            }
            let (aliases, index) = (&mut *self.aliases.borrow_mut(), usize::from(alias) - 1);
            aliases.resize(aliases.len().max(index + 1), Box::default());
            match (&*letter.topic, &*aliases[index]) {
                ("", "") => {
                    return Err(End::violation(format!(
                        "the topic alias {alias} has not been given a topic"
                    )));
                }
                ("", known) => letter.topic = known.to_owned().into(),
                // One that is illegal ends the connection.
                (topic, _) => aliases[index] = topic.into(),
            }
        }
        let is_well_formed = properties.payload_is_utf8 != Some(true) || str::from_utf8(&letter.body).is_ok();
        letter.expiry_seconds = properties.message_expiry_interval;
        letter.extra = properties::to_extra(properties)?.into();
        Ok(is_well_formed)
    }

    #[inline]
    fn screen(&self, catalog: &Catalog, parent: &str, is_well_formed: bool) -> Result<(), Refusal> {
        self.access.allow_send(parent).map_err(|denial| Refusal(Code::NotAuthorized, denial.to_string()))?;
        if !is_well_formed {
            return Err(Refusal(
                Code::PayloadFormatInvalid,
                "the payload is said to be UTF-8, and is not".into(),
            ));
        }
        let pace = self.access.pace(catalog, parent, false);
        let pace = pace.map_err(|exceeded| Refusal(Code::QuotaExceeded, exceeded.to_string()))?;
        self.connection.pause.set(pace.delay.min(PAUSE_MAX));
        Ok(())
    }

    #[inline]
    fn note_staged(
        &self,
        catalog: &Catalog,
        parent: &str,
        staged: Result<(), BrokerError>,
        answer: &mut Answer,
    ) {
        let (scribe, visitor) = (&self.connection.site.warden.scribe, self.access.visitor());
        match staged {
            Ok(()) => answer.meter = scribe.send_meter(catalog, &visitor, parent),
            Err(error) => {
                scribe.note_failed_send(&visitor, parent, answer.body_bytes as usize);
                answer.refusal = Some(Refusal::from(&error).into());
            }
        }
    }

    /// For one that has been screened.
    pub(super) async fn publish_alone<'c>(
        &'c self,
        letter: Letter<'static>,
        id: u16,
        in_flight: &InFlight<'c>,
    ) {
        let _charge = self.connection.requests.charge(letter.byte_count());
        let (mut round, mut answer) = (Round::expecting(0), Answer::to(&letter, id));
        let parent = topic::parent_of(&letter.topic).to_owned();
        let staged = self.link.stage_alone(letter, id).await.map(|batch| round.batch = batch);
        self.note_staged(&self.connection.site.core.catalog(), &parent, staged, &mut answer);
        round.answers.push(answer);
        self.submit(round, in_flight);
    }

    pub(super) fn submit<'c>(&'c self, round: Round, in_flight: &InFlight<'c>) {
        let Round { batch, mut answers, released, needs_save, .. } = round;
        if answers.is_empty() {
            return;
        }
        let bytes = ROUND_BYTES + batch.byte_count() + answers.capacity() * size_of::<Answer>();
        let (charge, turn) = (self.connection.requests.charge(bytes), self.turns.take());
        let stored = self.link.submit(batch);
        let released = OptionFuture::from((!released.is_empty()).then(|| self.link.release(&released)));
        let saved = OptionFuture::from(needs_save.then(|| self.link.save()));
        in_flight.add(async move {
            let mut is_sure = true;
            for stored in stored.await {
                let (outcome, refusal) = match stored.outcome() {
                    Ok(Durability::Committed) => (Outcome::Ok, None),
                    Ok(_) => (Outcome::Unknown, None),
                    Err(error) => (Outcome::Failed, Some(Box::new(Refusal::from(error)))),
                };
                is_sure &= outcome != Outcome::Unknown;
                for ticket in stored.tokens() {
                    let answer = &mut answers[ticket.index];
                    answer.meter.iter().for_each(|meter| meter.add(outcome, 1, answer.body_bytes.into()));
                    answer.refusal.clone_from(&refusal);
                }
            }
            let logged = released.await.into_iter().chain(saved.await).collect::<Result<(), _>>();
            self.turns.reach(turn).await;
            match logged {
                _ if self.has_failed.get() => {}
                Err(error) => self.fail(error.into()),
                Ok(()) if is_sure => self.answer(answers),
                Ok(()) => {
                    let cause =
                        "the disk or the replicas were too slow, so a message may or may not be stored";
                    self.fail(End::Fault(Reason::ServerBusy, cause.into()));
                }
            }
            self.turns.end();
            drop(charge);
        });
    }

    fn answer(&self, answers: Vec<Answer>) {
        let mut out = Vec::with_capacity(4 * answers.len());
        for Answer { kind, id, reason, refusal, .. } in answers {
            let Some(Refusal(code, cause)) = refusal.map(|refusal| *refusal) else {
                if kind != SILENT {
                    self.version.write_ack(&mut out, kind, id, reason);
                }
                continue;
            };
            if kind == SILENT {
                if self.connection.site.warnings.allows() {
                    tracing::warn!(
                        "dropped a QoS 0 message from {}: {}",
                        self.connection.peer,
                        cause.replace(topic::is_forbidden, "?")
                    );
                }
            } else if self.version == Version::Five {
                self.version.write(&mut out, &packet::refusal(kind, id, code, self.reason_text(&cause)));
            } else {
                // MQTT 3 has no other way to refuse.
                self.fail(End::Fault(Reason::UnspecifiedError, cause));
                break;
            }
        }
        self.pipe.send(out);
    }
}
