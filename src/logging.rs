//! Logs go to stderr, at the levels that `RUST_LOG` names, as text or as JSON.

use std::fmt;
use std::io::{self, IsTerminal};
use std::sync::OnceLock;
use std::time::SystemTime;

use serde_json::{Map, Value};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

pub const FORMAT_VARIABLE: &str = "RMQ_SHARD_LOG_FORMAT";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    /// One object a line
    Json,
}

static FORMAT: OnceLock<Format> = OnceLock::new();

/// A line of another process's log, with the name of that process. Start it with [`format`] in its environment.
pub fn relayed(process: &str, line: &str) -> String {
    match line.strip_prefix('{').filter(|_| format() == "json") {
        Some(rest) => format!("{{\"process\":{},{rest}\n", Value::from(process)),
        None => format!("{process:>7} | {line}\n"),
    }
}

/// As [`FORMAT_VARIABLE`] takes it.
pub fn format() -> &'static str {
    if FORMAT.get() == Some(&Format::Json) { "json" } else { "text" }
}

pub fn init(format: Format) {
    let _ = FORMAT.set(format);
    let asked = std::env::var("RUST_LOG").ok().filter(|text| !text.trim().is_empty());
    let (targets, problem) = match asked.map(|text| text.trim().parse::<Targets>()).transpose() {
        Ok(targets) => (targets.unwrap_or_default(), None),
        Err(problem) => (Targets::new(), Some(problem)),
    };
    // A RUST_LOG that names only some modules, or another program's, must not silence the rest.
    let level = targets.default_level().unwrap_or(Level::INFO.into());
    // openraft logs every heartbeat that a stopped peer misses. The controller says what matters, once.
    let names_raft = targets.iter().any(|(target, _)| target.starts_with("openraft"));
    let targets = if names_raft { targets } else { targets.with_target("openraft", LevelFilter::OFF) };
    let colours =
        io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    // Reporting a failed write would go to the same closed stderr, and panic.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match format {
        Format::Text => lines.with_ansi(colours).with_target(false).boxed(),
        Format::Json => lines.with_ansi(false).event_format(JsonLines).boxed(),
    };
    tracing_subscriber::registry().with(lines).with(targets.with_default(level)).init();
    if let Some(problem) = problem {
        tracing::warn!("RUST_LOG is ignored: {problem}");
    }
}

/// RFC 3339, in UTC, to the microsecond.
pub fn timestamp(time: SystemTime) -> String {
    let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let time = time::OffsetDateTime::UNIX_EPOCH + since;
    let (hour, minute, second, micros) = time.to_hms_micro();
    format!("{}T{hour:02}:{minute:02}:{second:02}.{micros:06}Z", time.date())
}

struct JsonLines;

impl<S: Subscriber + for<'a> LookupSpan<'a>> FormatEvent<S, DefaultFields> for JsonLines {
    fn format_event(
        &self,
        context: &FmtContext<S, DefaultFields>,
        mut out: Writer,
        event: &Event,
    ) -> fmt::Result {
        let mut fields = Map::new();
        // A container's brokers each run in a span with one field, their id.
        for span in context.event_scope().into_iter().flatten() {
            if let Some(text) = span.extensions().get::<FormattedFields<DefaultFields>>() {
                fields.insert(span.name().into(), text.strip_prefix("id=").unwrap_or(text).into());
            }
        }
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            fields.insert(field.name().into(), format!("{value:?}").into());
        });
        let about = event.metadata();
        fields.insert("time".into(), timestamp(SystemTime::now()).into());
        fields.insert("level".into(), about.level().as_str().into());
        fields.insert("target".into(), about.target().into());
        writeln!(out, "{}", crate::cli::safe_json(&Value::Object(fields)))
    }
}

#[test]
fn a_timestamp_has_every_digit() {
    let time = SystemTime::UNIX_EPOCH + std::time::Duration::from_micros(1_709_168_523_000_042);
    assert_eq!(timestamp(time), "2024-02-29T01:02:03.000042Z");
}
