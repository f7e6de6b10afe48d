//! `rmq-shard quota`.

use anyhow::Result;
use clap::Subcommand;
use rmq_client::Request;
use rmq_wire::body::{Measure, QuotaEdit, QuotaSubject, QuotaUse, SubjectKind};
use rmq_wire::code::request::{LIST_QUOTAS, UPDATE_QUOTA};

use super::masters::Masters;
use super::terminal::print_line;

#[derive(Subcommand)]
pub enum Quota {
    /// Set or lift limits on each broker. Those that are not named stay
    Set {
        /// User:NAME, Topic:NAME or Group:NAME
        #[arg(value_parser = parse_subject)]
        subject: QuotaSubject,
        /// send-messages, send-bytes, consume-messages or consume-bytes a second, or connections; =none lifts one
        #[arg(required = true, value_name = "MEASURE=LIMIT", value_parser = parse_limit)]
        limits: Vec<(Measure, Option<u64>)>,
    },
    /// Print the quotas, and how often each has slowed or refused a request
    List,
}

impl Quota {
    pub fn run(self, mut masters: Masters) -> Result<()> {
        match self {
            Self::Set { subject, limits } => masters.change(
                &Request::new(UPDATE_QUOTA)
                    .json(&QuotaEdit { subject, limits: limits.into_iter().collect() }),
            ),
            Self::List => masters.list(LIST_QUOTAS, |broker, QuotaUse { quota, slowed, refused, .. }| {
                let limits = Vec::from_iter(
                    quota.limits.iter().map(|(measure, limit)| format!("{}={limit}", measure.name())),
                );
                let QuotaSubject { kind, name } = quota.subject;
                print_line(&format!(
                    "{broker}\t{kind:?}:{name}\t{}\tslowed {slowed}, refused {refused}",
                    limits.join(" ")
                ))
            }),
        }
    }
}

fn parse_subject(text: &str) -> Result<QuotaSubject, &'static str> {
    let (kind, name) = text.split_once(':').unwrap_or_default();
    let mut kinds = [SubjectKind::User, SubjectKind::Topic, SubjectKind::Group].into_iter();
    let kind = kinds.find(|known| known.to_string().eq_ignore_ascii_case(kind));
    Ok(QuotaSubject { kind: kind.ok_or("write User:NAME, Topic:NAME or Group:NAME")?, name: name.into() })
}

fn parse_limit(text: &str) -> Result<(Measure, Option<u64>), String> {
    let (name, limit) = text.split_once('=').unwrap_or((text, ""));
    let measure = Measure::ALL.into_iter().find(|measure| measure.name().eq_ignore_ascii_case(name));
    let measure =
        measure.ok_or_else(|| format!("name one of {}", Measure::ALL.map(Measure::name).join(", ")))?;
    let limit = (!limit.eq_ignore_ascii_case("none")).then(|| limit.parse()).transpose();
    Ok((measure, limit.map_err(|_| "give a whole number, or none")?))
}
