//! Topics with a sensitivity or masking rules: what is stored of a send to one, and of a [copy](copies) of its message.

mod copies;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

pub use copies::HollowCopy;
use rmq_engine::catalog::{Catalog, CatalogError, Change, Sensitivities, Topic};
use rmq_guard::mask::{self, HashKey, MaskError, Masker, Rules};
use rmq_store::{Drafts, QueueKey};
use rmq_wire::message::{property, sys_flag};
use rustc_hash::FxHashMap;

use crate::api::compose::suffix;
use crate::shard::now_ms;
use crate::{BrokerError, Core, Payload, SendRequest, host};

/// How much a core inflates and masks before it lets other tasks run.
const SLICE_BYTES: u64 = 256 << 10;
/// What setting up a decoder is worth, and what a record takes beside its body and properties.
const DECODER_BYTES: usize = 4 << 10;
const RECORD_BYTES: usize = 64;
const CACHED_TOPICS_MAX: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SensitiveSettings {
    pub levels: Sensitivities,
    pub hash_key: Option<HashKey>,
}

#[derive(Default)]
pub(crate) struct CoreMasking {
    /// By topic id, as of the catalog's `version`.
    rules: RefCell<FxHashMap<u32, Rc<Rules>>>,
    version: Cell<u64>,
    bytes_done: Cell<u64>,
    bytes_at_rest: Cell<u64>,
}

impl Core {
    /// Whether the caller of [`Core::stage`] should [rest](Core::rest) before the next send. A small compressed body
    /// can be much work.
    #[inline]
    pub fn needs_rest(&self) -> bool {
        self.masking.bytes_done.get() - self.masking.bytes_at_rest.get() >= SLICE_BYTES
    }

    pub async fn rest(&self) {
        while self.needs_rest() {
            let done = self.masking.bytes_done.get();
            host::yield_now().await;
            self.masking.bytes_at_rest.update(|bytes| bytes.max(done));
        }
    }

    /// Like `draft`, with all of the send masked first.
    #[cold]
    pub(crate) fn draft_guarded<'a>(
        &self,
        drafts: &mut Drafts,
        catalog: &Catalog,
        (topic, queue): (&Topic, QueueKey),
        send: &SendRequest,
        payloads: impl IntoIterator<Item = Result<Payload<'a>, BrokerError>>,
    ) -> Result<(), BrokerError> {
        let (settings, rules) = (self.settings(), self.mask_rules(catalog, topic)?);
        let masker = Masker { rules: &rules, key: settings.sensitive.hash_key.as_ref() };
        let refusal = |cause| BrokerError::Unmaskable { topic: topic.config.topic_name.clone(), cause };
        let (mut masked, mut body_bytes, mut stored_bytes) = (Vec::new(), 0, 0);
        for payload in payloads {
            let Payload { flag, body, properties } = payload?;
            let body = match rules.masks_body() && !(body.is_empty() && topic.is_compacted()) {
                true => {
                    Cow::Owned(self.mask_body(masker, body, send.sys_flag, &mut body_bytes).map_err(refusal)?)
                }
                false => Cow::Borrowed(body),
            };
            let properties = masker.properties(properties).map_err(refusal)?;
            self.note_masked(properties.len());
            stored_bytes += RECORD_BYTES + body.len() + properties.len();
            masked.push((flag, body, properties));
            // Drafting refuses such a batch.
            if stored_bytes > self.composer.send_bytes_max {
                break;
            }
        }

        // Clients trace a message, with its keys and tag, to another topic unless they are told not to.
        let mut suffix = suffix(settings, false);
        if topic.sensitivity().is_some() {
            let home = format!("{}@{}@{}", now_ms(), topic.config.topic_name, settings.broker_name);
            property::push(&mut suffix, property::SENSITIVE_HOME, &home);
        }
        let inflated = if rules.masks_body() { sys_flag::COMPRESSED | sys_flag::CODEC_MASK } else { 0 };
        let send = SendRequest { sys_flag: send.sys_flag & !inflated, ..*send };
        let payloads =
            masked.iter().map(|(flag, body, properties)| Ok(Payload { flag: *flag, body, properties }));
        self.draft(drafts, (topic, queue), &send, payloads, &suffix)
    }

    /// The bodies of a batch share one limit, of which `used_bytes` are gone.
    fn mask_body(
        &self,
        masker: Masker,
        body: &[u8],
        flags: i32,
        used_bytes: &mut usize,
    ) -> Result<Vec<u8>, MaskError> {
        let bytes_max = self.settings().message_bytes_max.saturating_sub(*used_bytes);
        let plain = self.inflated(body, flags, bytes_max)?;
        let masked = masker.body(&plain, bytes_max);
        let bytes = masked.as_ref().map_or(bytes_max, |masked| masked.len().max(plain.len()));
        self.note_masked(bytes);
        *used_bytes += bytes;
        masked
    }

    fn inflated<'a>(&self, body: &'a [u8], flags: i32, bytes_max: usize) -> Result<Cow<'a, [u8]>, MaskError> {
        if flags & sys_flag::COMPRESSED == 0 {
            return if body.len() <= bytes_max { Ok(body.into()) } else { Err(MaskError::TooLarge) };
        }
        let plain = mask::inflate(body, flags, bytes_max);
        self.note_masked(DECODER_BYTES + plain.as_ref().map_or(bytes_max, Vec::len));
        plain.map(Cow::Owned)
    }

    fn note_masked(&self, bytes: usize) {
        self.masking.bytes_done.update(|done| done + bytes as u64);
    }

    fn mask_rules(&self, catalog: &Catalog, topic: &Topic) -> Result<Rc<Rules>, CatalogError> {
        let mut cache = self.masking.rules.borrow_mut();
        if self.masking.version.replace(catalog.version()) != catalog.version()
            || cache.len() > CACHED_TOPICS_MAX
        {
            cache.clear();
        }
        if let Some(rules) = cache.get(&topic.id) {
            return Ok(rules.clone());
        }
        Ok(cache.entry(topic.id).or_insert(Rc::new(parse_rules(topic)?)).clone())
    }
}

fn parse_rules(topic: &Topic) -> Result<Rules, CatalogError> {
    Rules::parse(&topic.config.attributes).map_err(|error| CatalogError::Invalid(error.to_string()))
}

/// Refuses a topic whose masking rules could not be applied.
pub(crate) fn check_rules(change: Option<Change>, has_key: bool) -> Result<Option<Change>, CatalogError> {
    match &change {
        Some(Change::Topic(topic)) if parse_rules(topic)?.needs_key() && !has_key => {
            Err(CatalogError::Invalid(MaskError::NoKey.to_string()))
        }
        _ => Ok(change),
    }
}
