//! One call of the API, from a caller who is known.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use hyper::StatusCode;
use percent_encoding::percent_decode_str;
use rmq_broker::{Broker, Catalog};
use rmq_gateway::Agent;
use rmq_guard::access::{Authority, Caller, Denial, Need};
use serde::de::DeserializeOwned;

use super::refusal::Refusal;
use crate::monitor::Monitor;
use crate::monitor::http::Call;

const LIMIT_DEFAULT: usize = 50;
const LIMIT_MAX: usize = 200;

pub(super) type Fields = BTreeMap<&'static str, String>;

pub(super) struct Request<'a> {
    pub monitor: &'a Monitor,
    pub call: &'a Call<'a>,
    /// As it was when the request came.
    pub catalog: Arc<Catalog>,
    pub authority: Authority,
    pub caller: Caller,
    /// From the path.
    pub names: Fields,
    pub query: Fields,
}

impl Request<'_> {
    pub fn name(&self, placeholder: &str) -> &str {
        self.names.get(placeholder).map_or("", String::as_str)
    }

    pub fn topic(&self) -> &str {
        self.name("{topic}")
    }

    pub fn group(&self) -> &str {
        self.name("{group}")
    }

    /// `None` if it is empty.
    pub fn text(&self, parameter: &str) -> Option<&str> {
        self.query.get(parameter).map(|text| text.trim()).filter(|text| !text.is_empty())
    }

    pub fn number<T: FromStr>(&self, parameter: &str) -> Result<Option<T>, Refusal> {
        let invalid = |_| Refusal::invalid(format!("{parameter} must be a whole number within its range"));
        self.text(parameter).map(|text| text.parse().map_err(invalid)).transpose()
    }

    /// The first of `words` is the default.
    pub fn choice(&self, parameter: &str, words: &[&'static str]) -> Result<&'static str, Refusal> {
        let given = self.text(parameter).unwrap_or(words[0]);
        let word = words.iter().find(|word| word.eq_ignore_ascii_case(given));
        word.copied()
            .ok_or_else(|| Refusal::invalid(format!("{parameter} must be one of {}", words.join(", "))))
    }

    /// Whether a name has the parameter `q` in it, in any letter case.
    pub fn matcher(&self) -> impl Fn(&str) -> bool {
        let wanted = self.text("q").unwrap_or_default().as_bytes();
        move |name| {
            wanted.is_empty()
                || name.as_bytes().windows(wanted.len()).any(|it| it.eq_ignore_ascii_case(wanted))
        }
    }

    pub fn limit(&self) -> Result<usize, Refusal> {
        match self.number("limit")?.unwrap_or(LIMIT_DEFAULT) {
            limit @ 1..=LIMIT_MAX => Ok(limit),
            _ => Err(Refusal::invalid(format!("limit must be from 1 to {LIMIT_MAX}"))),
        }
    }

    /// The rows that `offset` and `limit` ask for. Only those are sorted.
    pub fn page<T>(&self, mut rows: Vec<T>, order: impl Fn(&T, &T) -> Ordering) -> Result<Vec<T>, Refusal> {
        let (offset, limit) = (self.number("offset")?.unwrap_or(0), self.limit()?);
        if offset >= rows.len() {
            return Ok(Vec::new());
        }
        rows.select_nth_unstable_by(offset, &order);
        let mut rows = rows.split_off(offset);
        if rows.len() > limit {
            rows.select_nth_unstable_by(limit, &order);
            rows.truncate(limit);
        }
        rows.sort_unstable_by(order);
        Ok(rows)
    }

    /// `shape` says what is wanted. The parser's own message might quote a password.
    pub fn body<T: DeserializeOwned>(&self, shape: &str) -> Result<T, Refusal> {
        let text = self.call.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.call.body);
        serde_json::from_slice(text).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            Refusal::invalid(format!(
                "the body must be {shape}, and at line {line}, column {column} it is not"
            ))
        })
    }

    pub fn allow(&self, need: Need) -> Result<(), Denial> {
        if self.monitor.config().access.authorizes {
            self.authority.allow(&self.caller, need)
        } else {
            Ok(())
        }
    }

    /// For a part of a reply that is left out otherwise. That is no denial.
    pub fn may(&self, need: Need) -> bool {
        self.allow(need).is_ok()
    }

    /// For a change.
    pub fn check_master(&self) -> Result<(), Refusal> {
        match self.monitor.broker().ok_or_else(Refusal::not_serving)?.is_follower() {
            true => Err(Refusal::conflict("this broker is a follower, and takes no changes; ask its master")),
            false => Ok(()),
        }
    }

    pub async fn read<T>(&self, reading: impl AsyncFnOnce(&Broker) -> T) -> Result<T, Refusal> {
        let read = self.monitor.while_serving(async |broker, _| reading(broker).await);
        read.await.ok_or_else(Refusal::not_serving)
    }

    /// The work must yield as it goes. It runs to its end even if the request times out.
    pub async fn on_core<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(Agent) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let console = &self.monitor.console;
        let place = console.errands.clone().try_acquire_owned().map_err(|_| {
            Refusal::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "too many earlier requests still wait for the cores; ask later",
            )
        })?;
        let (agency, errand) =
            (console.agency.borrow().clone(), async move |agent| (work(agent).await, place));
        agency.run(self.caller.clone(), errand).await.ok_or_else(Refusal::not_serving)?.0
    }
}

pub(super) fn decode(text: &str) -> Result<String, Refusal> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(String::from)
        .map_err(|_| Refusal::invalid("the URL is not UTF-8; write a % in a name as %25"))
}

/// A misspelt parameter is refused, since the answer without it would look right.
pub(super) fn read_query(query: &str, known: &[&'static str]) -> Result<Fields, Refusal> {
    let read = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name = known.iter().find(|known| **known == name).ok_or_else(|| match known {
            [] => Refusal::invalid("this route takes no parameters"),
            _ => Refusal::invalid(format!("a parameter is unknown; this route takes {}", known.join(", "))),
        })?;
        Ok((*name, decode(&value.replace('+', " "))?))
    };
    query.split('&').filter(|pair| !pair.is_empty()).map(read).collect()
}
