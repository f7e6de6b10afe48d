//! Topics whose queues are levels of priority.

use super::attributes::{Attributes, invalid};
use super::{CatalogError, Group};

const FACTOR: &str = "priority.factor";
const FACTOR_MAX: u8 = 100;

fn parse_factor(text: &str) -> Option<u8> {
    text.parse().ok().filter(|&factor| factor <= FACTOR_MAX)
}

impl Group {
    /// The percentage of its receives that go by priority.
    pub fn priority_factor(&self) -> u8 {
        self.config.attributes.get(FACTOR).and_then(|text| parse_factor(text)).unwrap_or(FACTOR_MAX)
    }
}

pub(super) fn check_group(attributes: &Attributes) -> Result<(), CatalogError> {
    match attributes.get(FACTOR) {
        Some(text) if parse_factor(text).is_none() => Err(invalid(FACTOR, text, "0 to 100")),
        _ => Ok(()),
    }
}
