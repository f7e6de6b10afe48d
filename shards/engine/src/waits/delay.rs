//! How long a message is to wait: by its properties, or as a retry.

use std::time::Duration;

use rmq_wire::body::{GroupRetryPolicy, RetryPolicyType};
use rmq_wire::frame::is_true;
use rmq_wire::message::property;

/// The first retry has the third level.
const RETRY_LEVELS_SKIPPED: usize = 2;

/// The `TRAN_MSG` of a committed message. Clients read it as true, and write `true` themselves for each new transaction.
pub const COMMITTED: &str = "TRUE";

/// Whether a consumer is sending a committed message on. Its client takes it for a half message, but gives no verdict.
pub fn is_committed_copy(properties: &str) -> bool {
    property::last(properties, property::TRAN_MSG) == Some(COMMITTED)
        && property::last(properties, property::TRANSACTION_ID).is_some()
}

/// The level that a retry says it had, whatever the group's policy made it wait. It may be past the last.
pub fn retry_level(asked: u32, times: u32) -> usize {
    if asked > 0 { asked as usize } else { times as usize + RETRY_LEVELS_SKIPPED + 1 }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DelayError {
    #[error("the property {0} is not a whole number")]
    NotANumber(&'static str),
    #[error(
        "the message is due in {seconds} s, and timerMaxDelaySec is {seconds_max}; send it later, or raise that setting"
    )]
    TooFar { seconds: i64, seconds_max: u64 },
}

/// What a send's properties ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    None,
    Verdict,
    Level { due_ms: i64 },
    Timer { due_ms: i64 },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delays {
    /// At least one.
    pub levels: Vec<Duration>,
    pub timer_max: Duration,
}

impl Delays {
    /// Reads `messageDelayLevel`, such as `1s 5m 2h 1d`.
    pub fn parse_levels(text: &str) -> Option<Vec<Duration>> {
        let level = |word: &str| {
            let (number, unit) = word.split_at_checked(word.len() - 1)?;
            let units = [("s", 1), ("m", 60), ("h", 3600), ("d", 86_400)];
            let (_, seconds) = units.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
            Some(Duration::from_secs(u32::checked_mul(number.parse().ok()?, seconds)?.into()))
        };
        text.split_whitespace().map(level).collect::<Option<Vec<_>>>().filter(|levels| !levels.is_empty())
    }

    /// Whether [`Self::wait_of`] reads this property.
    #[inline]
    pub fn concerns(name: &str) -> bool {
        use property::*;
        matches!(name, TRAN_MSG | DELAY | TIMER_DELAY_SEC | TIMER_DELAY_MS | TIMER_DELIVER_MS)
    }

    /// By upstream's order of precedence.
    pub fn wait_of(&self, properties: &str, is_retry: bool, now_ms: i64) -> Result<Wait, DelayError> {
        let text = |name| property::last(properties, name);
        let number = |name| {
            text(name).map(|text| text.parse::<i64>().map_err(|_| DelayError::NotANumber(name))).transpose()
        };
        let level = number(property::DELAY)?.filter(|&level| level > 0);
        // Clients send a consumed message back with the properties that it came with.
        let is_half = |value| is_true(value) && (value != COMMITTED || !is_committed_copy(properties));
        if text(property::TRAN_MSG).is_some_and(is_half) && !(is_retry && level.is_some()) {
            return Ok(Wait::Verdict);
        }
        if let Some(level) = level {
            return Ok(Wait::Level { due_ms: now_ms + self.level_ms(level as usize - 1) });
        }
        if text(property::TIMER_OUT_MS).is_some() {
            return Ok(Wait::None);
        }
        let delay_ms = if let Some(seconds) = number(property::TIMER_DELAY_SEC)? {
            seconds.saturating_mul(1000)
        } else if let Some(milliseconds) = number(property::TIMER_DELAY_MS)? {
            milliseconds
        } else {
            number(property::TIMER_DELIVER_MS)?.map_or(0, |due_ms| due_ms.saturating_sub(now_ms))
        };
        match delay_ms {
            ..=0 => Ok(Wait::None),
            _ if delay_ms as u128 <= self.timer_max.as_millis() => {
                Ok(Wait::Timer { due_ms: now_ms + delay_ms })
            }
            _ => Err(DelayError::TooFar { seconds: delay_ms / 1000, seconds_max: self.timer_max.as_secs() }),
        }
    }

    /// The wait of a message that has been retried `times` times. A `level` of 0 leaves it to the group's policy.
    pub fn retry_ms(&self, level: u32, times: u32, policy: &GroupRetryPolicy) -> i64 {
        let step = retry_level(level, times) - 1;
        let own = policy.customized_retry_policy.as_ref().map_or(&[][..], |policy| &policy.next);
        let delay_ms = match (level, policy.kind) {
            (1.., _) => return self.level_ms(step),
            (0, RetryPolicyType::Customized) if own.is_empty() => return self.level_ms(step),
            (0, RetryPolicyType::Customized) => own[step.min(own.len() - 1)],
            (0, RetryPolicyType::Exponential) => {
                let policy = policy.exponential_retry_policy.clone().unwrap_or_default();
                policy.initial.saturating_mul(policy.multiplier.saturating_pow(times.min(32))).min(policy.max)
            }
        };
        delay_ms.clamp(0, self.timer_max.as_millis() as i64)
    }

    fn level_ms(&self, index: usize) -> i64 {
        self.levels[index.min(self.levels.len() - 1)].as_millis() as i64
    }
}

#[cfg(test)]
mod tests {
    use rmq_wire::body::CustomizedRetryPolicy;

    use super::*;

    fn delays() -> Delays {
        Delays {
            levels: Delays::parse_levels(" 1s 5S  1m 2h").unwrap(),
            timer_max: Duration::from_secs(100_000),
        }
    }

    #[test]
    fn properties_count_in_upstreams_order() {
        let wait = |text: &str, is_retry| {
            delays().wait_of(&text.replace('=', "\u{1}").replace(' ', "\u{2}"), is_retry, 1000)
        };
        assert_eq!(wait("TRAN_MSG=true DELAY=2", false), Ok(Wait::Verdict));
        assert_eq!(wait("TRAN_MSG=TRUE", false), Ok(Wait::Verdict));
        assert_eq!(wait("TRAN_MSG=true __transactionId__=A", false), Ok(Wait::Verdict));
        assert_eq!(wait("TRAN_MSG=TRUE __transactionId__=A", false), Ok(Wait::None));
        assert_eq!(wait("TRAN_MSG=true DELAY=2", true), Ok(Wait::Level { due_ms: 6000 }));
        assert_eq!(wait("DELAY=99 TIMER_DELAY_MS=5", false), Ok(Wait::Level { due_ms: 7_201_000 }));
        assert_eq!(
            wait("DELAY=0 TIMER_DELAY_MS=5 TIMER_DELAY_SEC=2", false),
            Ok(Wait::Timer { due_ms: 3000 })
        );
        assert_eq!(wait("TIMER_DELIVER_MS=1001", false), Ok(Wait::Timer { due_ms: 1001 }));
        assert_eq!(wait("TIMER_DELIVER_MS=1000", false), Ok(Wait::None));
        assert_eq!(wait("TIMER_DELAY_MS=5 TIMER_OUT_MS=3", false), Ok(Wait::None));
        assert_eq!(wait("TIMER_DELAY_MS=soon", false), Err(DelayError::NotANumber("TIMER_DELAY_MS")));
        assert!(matches!(wait("TIMER_DELAY_SEC=9223372036854775807", false), Err(DelayError::TooFar { .. })));
        for bad in ["", "1", "s", "1s 2w", "-1s", "1é", "99999999d"] {
            assert_eq!(Delays::parse_levels(bad), None, "{bad}");
        }
    }

    #[test]
    fn retries_back_off_by_level_or_by_the_groups_policy() {
        let mut policy = GroupRetryPolicy::default();
        let retries = |policy: &GroupRetryPolicy| [0, 1, 40].map(|times| delays().retry_ms(0, times, policy));
        assert_eq!(retries(&policy), [60_000, 7_200_000, 7_200_000]);
        policy.customized_retry_policy = Some(CustomizedRetryPolicy { next: vec![1, 2, 3, 4, -5] });
        assert_eq!(retries(&policy), [3, 4, 0]);
        policy.kind = RetryPolicyType::Exponential;
        assert_eq!(retries(&policy), [5000, 10_000, 7_200_000]);
        assert_eq!(delays().retry_ms(2, 9, &policy), 5000);
    }
}
