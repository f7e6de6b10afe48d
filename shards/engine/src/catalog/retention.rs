//! How long a topic's messages are kept.

use std::time::Duration;

pub const RESERVE_TIME: &str = "reserve.time";

const HOUR_MS: u64 = 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// As the broker's settings say.
    Default,
    /// From the topic's `reserve.time`. Above zero, and at most `i64::MAX` milliseconds.
    Own(Duration),
    /// From the topic's `sensitivity`, or a shorter `reserve.time`. No copy may outlast its message.
    Sensitive(Duration),
    /// From `cleanup.policy=COMPACTION`: until a newer message has the same key.
    Compacted,
    /// The topic is gone, and so must its messages be.
    Deleted,
}

impl Retention {
    /// Reads a `reserve.time`: -1, hours as RocketMQ counts them, or a number with a unit.
    pub fn parse(text: &str) -> Option<Self> {
        if text == "-1" {
            return Some(Self::Default);
        }
        let (number, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let unit_ms = match unit {
            "ms" => 1,
            "s" => 1000,
            "m" => 60_000,
            "h" | "" => HOUR_MS,
            "d" => 24 * HOUR_MS,
            _ => return None,
        };
        Some(match number.parse::<i64>().ok()?.saturating_mul(unit_ms as i64) {
            0 => Self::Default,
            ms => Self::Own(Duration::from_millis(ms as u64)),
        })
    }
}

#[test]
fn a_reserve_time_is_hours_unless_it_has_a_unit() {
    let own = |ms| Some(Retention::Own(Duration::from_millis(ms)));
    for (text, expected) in [
        ("-1", Some(Retention::Default)),
        ("0", Some(Retention::Default)),
        ("0s", Some(Retention::Default)),
        ("72", own(72 * HOUR_MS)),
        ("5ms", own(5)),
        ("2s", own(2000)),
        ("3m", own(180_000)),
        ("1h", own(HOUR_MS)),
        ("7d", own(168 * HOUR_MS)),
        ("9223372036854775807", own(i64::MAX as u64)),
    ] {
        assert_eq!(Retention::parse(text), expected, "{text}");
    }
    for text in ["", "s", "-2", "-1s", "1.5h", "1 h", "1w", "1H", "9223372036854775808", "一"] {
        assert_eq!(Retention::parse(text), None, "{text}");
    }
}
