//! Times, as people write and read them.

use std::time::{Duration, UNIX_EPOCH};

use rmq_runtime::now_ms;

const ADVICE: &str = "give a time with its zone, such as 2026-03-01T09:30:00Z or 2026-03-01T17:30:00+08:00, \
                      or how long ago, such as 90m or 2d";
/// The start of the year 10000.
const WRITABLE_MS_END: i64 = 253_402_300_800_000;

/// Milliseconds since 1970. A time without a zone is refused: a guess could be hours off.
pub fn parse(text: &str) -> Result<i64, &'static str> {
    let text = text.trim();
    if let Ok(ago) = humantime::parse_duration(text) {
        return Ok(now_ms().saturating_sub(ago.as_millis().try_into().unwrap_or(i64::MAX)).max(0));
    }
    parse_date(&text.to_ascii_uppercase()).ok_or(ADVICE)
}

fn parse_date(text: &str) -> Option<i64> {
    let (local, zone) = text.split_at(text.rfind(['Z', '+', '-'])?);
    let east_minutes = match zone[1..].split_once(':') {
        None if zone == "Z" => 0,
        Some((hours, minutes)) if zone.len() == 6 && !zone.starts_with('Z') => {
            let number = |text: &str, end| text.parse::<u8>().ok().filter(|it| *it < end).map(i64::from);
            (number(hours, 24)? * 60 + number(minutes, 60)?) * if zone.starts_with('-') { -1 } else { 1 }
        }
        _ => return None,
    };
    let as_utc = humantime::parse_rfc3339_weak(local).ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some((as_utc.as_millis() as i64 - east_minutes * 60_000).max(0))
}

/// In UTC, and in a form that [`parse`] reads.
pub fn show(time_ms: i64) -> String {
    if !(0..WRITABLE_MS_END).contains(&time_ms) {
        return time_ms.to_string();
    }
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time_ms as u64)).to_string()
}

/// In its two largest units.
pub fn show_span(ms: u64) -> String {
    let seconds = ms / 1000;
    match seconds {
        0 => format!("{ms}ms"),
        1..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        _ => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

#[test]
fn a_time_needs_its_zone_or_its_unit() {
    for text in ["2026-03-01T09:30:00Z", "2026-03-01 17:30:00+08:00", " 2026-03-01t06:00:00.000-03:30"] {
        assert_eq!(parse(text).map(show).as_deref(), Ok("2026-03-01T09:30:00.000Z"), "{text}");
    }
    for text in
        ["2026-03-01T09:30:00", "2026-03-01", "90", "2026-02-30T00:00:00Z", "2026-03-01T09:30:00+8", "-é", ""]
    {
        assert!(parse(text).is_err(), "{text}");
    }
    assert!(parse("90m").unwrap() <= now_ms() - 5_400_000);
    assert_eq!(
        [999, 59_000, 61_000, 3_720_000, 90_000_000].map(show_span),
        ["999ms", "59s", "1m01s", "1h02m", "1d01h"]
    );
    assert_eq!(show(i64::MAX), i64::MAX.to_string());
}
