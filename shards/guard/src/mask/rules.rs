//! A topic's masking rules, as its attributes give them, and the matching of their paths.

use std::collections::BTreeMap;

use rmq_wire::grpc::property::{BORN_HOST, is_reserved};
use rmq_wire::message::property;

const PREFIX: &str = "mask.";
const PROPERTY_RULES_MAX: usize = 64;
const NAME_BYTES_MAX: usize = 255;

/// Where rules overlap, the later of these wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    Hash,
    Redact,
    Drop,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the attribute {attribute:?} is no masking rule; {remedy}")]
pub struct RuleError {
    attribute: String,
    remedy: &'static str,
}

#[derive(Debug)]
enum Step {
    Name(Box<str>),
    /// `*`
    AnyName,
    /// `**`
    AnyDepth,
    End(Action),
}

/// The steps that the names so far have led to: a bit for each.
#[derive(Clone, Copy)]
pub(super) struct Place(u128);

impl Place {
    /// No rule names anything from here on.
    pub fn is_beyond_rules(self) -> bool {
        self.0 == 0
    }

    fn steps(mut self) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let index = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(index)
        })
    }
}

#[derive(Debug, Default)]
pub struct Rules {
    properties: Vec<(Box<str>, Action)>,
    /// The body's paths, end to end.
    steps: Vec<Step>,
    starts: u128,
}

impl Rules {
    /// Reads those of the attributes that begin with `mask.`.
    pub fn parse(attributes: &BTreeMap<String, String>) -> Result<Self, RuleError> {
        let mut rules = Self::default();
        for (key, value) in attributes {
            let Some(target) = key.strip_prefix(PREFIX) else { continue };
            rules
                .add(target, value)
                .map_err(|remedy| RuleError { attribute: key.chars().take(60).collect(), remedy })?;
        }
        Ok(rules)
    }

    fn add(&mut self, target: &str, action: &str) -> Result<(), &'static str> {
        let action = match &*action.trim().to_ascii_lowercase() {
            "drop" => Action::Drop,
            "redact" => Action::Redact,
            "hash" => Action::Hash,
            _ => return Err("set it to drop, redact or hash"),
        };
        match target.trim().split_once('.') {
            _ if target.len() > NAME_BYTES_MAX => Err("keep its name to 255 bytes"),
            Some(("property", name)) if is_needed(name) => {
                Err("the broker needs that property; of its own, mask only KEYS, TAGS or __BORNHOST")
            }
            Some(("property", name)) if name.contains('*') => Err("name each property in full"),
            Some(("property", _)) if self.properties.len() == PROPERTY_RULES_MAX => {
                Err("mask at most 64 properties")
            }
            Some(("property", name)) if !name.is_empty() => {
                self.properties.push((name.into(), action));
                Ok(())
            }
            Some(("body", path)) => self.add_path(path, action),
            _ => Err("write mask.property.NAME or mask.body.PATH"),
        }
    }

    fn add_path(&mut self, path: &str, action: Action) -> Result<(), &'static str> {
        let start = self.steps.len();
        for name in path.split('.') {
            // A JSONPath would match nothing, and the field would be stored in the clear.
            let is_foreign = name.is_empty() || name == "$" || name.contains(['*', '[', ']', '/']);
            self.steps.push(match name {
                "*" => Step::AnyName,
                "**" => Step::AnyDepth,
                _ if is_foreign => return Err("write names, * or ** between dots; arrays need no step"),
                _ => Step::Name(name.trim().into()),
            });
        }
        if matches!(self.steps.last(), Some(Step::AnyDepth)) {
            return Err("end the path with a name or *");
        }
        self.steps.push(Step::End(action));
        if self.steps.len() > u128::BITS as usize {
            return Err("keep the paths and their steps to 128 in all");
        }
        self.starts |= self.entered(start);
        Ok(())
    }

    pub fn masks_body(&self) -> bool {
        !self.steps.is_empty()
    }

    pub fn needs_key(&self) -> bool {
        self.properties.iter().any(|&(_, action)| action == Action::Hash)
            || self.steps.iter().any(|step| matches!(step, Step::End(Action::Hash)))
    }

    pub(super) fn for_property(&self, name: &str) -> Option<Action> {
        let named = self.properties.iter().filter(|(other, _)| other.eq_ignore_ascii_case(name.trim()));
        named.map(|&(_, action)| action).max().filter(|_| !is_needed(name))
    }

    pub(super) fn root(&self) -> Place {
        Place(self.starts)
    }

    /// Where a field leads, and what is to be done with it. A name with dots counts as a step for each part.
    pub(super) fn field(&self, mut place: Place, name: &str) -> (Place, Option<Action>) {
        let mut action = None;
        for part in name.split('.').map(str::trim) {
            let follow = |index: usize| match &self.steps[index] {
                Step::Name(name) if name.eq_ignore_ascii_case(part) => self.entered(index + 1),
                Step::AnyName => self.entered(index + 1),
                Step::AnyDepth => self.entered(index),
                Step::Name(_) | Step::End(_) => 0,
            };
            place = Place(place.steps().map(follow).fold(0, |all, bits| all | bits));
            for index in place.steps() {
                if let Step::End(found) = self.steps[index] {
                    action = action.max(Some(found));
                }
            }
        }
        (place, action)
    }

    /// The step, and those after it that `**` lets a name skip to.
    fn entered(&self, index: usize) -> u128 {
        1 << index | if matches!(self.steps[index], Step::AnyDepth) { self.entered(index + 1) } else { 0 }
    }
}

/// Whether delivery depends on the property.
fn is_needed(name: &str) -> bool {
    (is_reserved(name) && !matches!(name, property::KEYS | property::TAGS | BORN_HOST))
        || matches!(
            name,
            property::CHECK_IMMUNITY_TIME_IN_SECONDS | property::INNER_MULTI_DISPATCH | property::LITE_TOPIC
        )
}
