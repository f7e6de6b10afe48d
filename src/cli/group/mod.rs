//! `rmq-shard group`.

mod lag;
mod reset;

use anyhow::{Result, ensure};
use clap::{Subcommand, value_parser};
use rmq_wire::body::SubscriptionGroupConfig;
use serde_json::{Value, json};

use super::masters::Masters;
use super::output::plain;
use super::parse_group;

#[derive(Subcommand)]
pub enum Group {
    /// Create a group on each broker of the cluster that lacks it
    Create {
        #[arg(value_parser = parse_group)]
        group: String,
        /// Retries before a message becomes a dead letter [default: 16]
        #[arg(long, value_name = "COUNT", value_parser = value_parser!(i32).range(0..))]
        retries: Option<i32>,
        /// Its gRPC consumers get each message group in order
        #[arg(long)]
        ordered: bool,
    },
    /// Print the groups, with their consumers and lag
    List {
        /// Include the groups of RocketMQ's own tools
        #[arg(short, long)]
        all: bool,
    },
    /// Print a group's consumers, and its lag in each queue
    Show {
        #[arg(value_parser = parse_group)]
        group: String,
        /// Exit with status 6 if it is more messages behind than this
        #[arg(long, value_name = "COUNT")]
        max_lag: Option<u64>,
    },
    /// Preview a move of a group's offsets, and make it with --execute
    Reset(reset::Reset),
    /// Delete a group and its offsets from each broker. Its retries and dead letters stay
    Delete {
        #[arg(value_parser = parse_group)]
        group: String,
        /// A group that is made again under this name goes on from them
        #[arg(long)]
        keep_offsets: bool,
        /// Even if it has consumers
        #[arg(long)]
        force: bool,
    },
}

impl Group {
    pub fn run(self, masters: Masters) -> Result<()> {
        match self {
            Self::Create { group, retries, ordered } => create(masters, &group, retries, ordered),
            Self::List { all } => lag::list(masters, all),
            Self::Show { group, max_lag } => lag::show(masters, &group, max_lag),
            Self::Reset(reset) => reset.run(masters),
            Self::Delete { group, keep_offsets, force } => delete(masters, &group, keep_offsets, force),
        }
    }
}

fn create(mut masters: Masters, group: &str, retries: Option<i32>, ordered: bool) -> Result<()> {
    let mut config =
        SubscriptionGroupConfig { consume_message_orderly: ordered, ..SubscriptionGroupConfig::new(group) };
    config.retry_max_times = retries.unwrap_or(config.retry_max_times);
    let rows = masters.each(|name, broker| {
        let existing = broker.groups()?.remove(group);
        match &existing {
            Some(found) => ensure!(
                retries.is_none_or(|asked| asked == found.retry_max_times)
                    && (found.consume_message_orderly || !ordered),
                "{group} already exists with other settings; change them with mqadmin updateSubGroup"
            ),
            None => broker.create_group(&config)?,
        }
        Ok([json!({ "group": group, "broker": name, "result": existing.map_or("created", |_| "exists") })])
    });
    report(&masters, rows)
}

fn delete(mut masters: Masters, group: &str, keep_offsets: bool, force: bool) -> Result<()> {
    if !force {
        let running = masters.each(|_, broker| Ok(broker.consumers(group)?));
        masters.all_answered()?;
        ensure!(
            running.is_empty(),
            "{group} has consumers, which would lose their place; stop them, or add --force"
        );
    }
    let rows = masters.each(|name, broker| {
        let result = if broker.groups()?.contains_key(group) { "deleted" } else { "absent" };
        broker.delete_group(group, !keep_offsets)?;
        Ok([json!({ "group": group, "broker": name, "result": result })])
    });
    report(&masters, rows)
}

fn report(masters: &Masters, rows: Vec<Value>) -> Result<()> {
    masters.output.lines(rows, |row| {
        let [group, broker, result] = ["group", "broker", "result"].map(|name| plain(&row[name]));
        match &*result {
            "exists" => format!("{group} already exists on {broker}"),
            "absent" => format!("{group} does not exist on {broker}"),
            _ => format!("{result} {group} on {broker}"),
        }
    })?;
    masters.all_answered()
}
