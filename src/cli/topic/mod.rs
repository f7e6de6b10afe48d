//! `rmq-shard topic`.

mod change;
mod read;

use anyhow::Result;
use clap::Subcommand;

use super::cluster::Cluster;
use super::masters::Masters;
use super::output::Output;
use super::parse_topic;

#[derive(Subcommand)]
pub enum Topic {
    /// Create a topic on each broker of the cluster that lacks it
    Create(change::Create),
    /// Print the topics' names
    List {
        /// Include system, retry and dead-letter topics
        #[arg(short, long)]
        all: bool,
        /// Print a table, with each broker's queues and attributes
        #[arg(short, long)]
        long: bool,
    },
    /// Print a topic's settings, queues and groups
    Show {
        #[arg(value_parser = parse_topic)]
        topic: String,
    },
    /// Change a topic on each broker that has it. What is not named stays
    Update(change::Update),
    /// Delete a topic and all its messages from each broker of the cluster
    Delete {
        #[arg(value_parser = parse_topic)]
        topic: String,
    },
}

impl Topic {
    pub fn run(self, mut cluster: Cluster, wanted: Option<&str>, output: Output) -> Result<()> {
        let masters = |cluster| Masters::find(cluster, wanted, output);
        match self {
            Self::Create(create) => create.run(masters(cluster)?),
            Self::List { all, long: false } if !output.json && wanted.is_none() => {
                read::names(&mut cluster, all)
            }
            Self::List { all, long } => read::list(masters(cluster)?, all, long),
            Self::Show { topic } => read::show(masters(cluster)?, &topic),
            Self::Update(update) => update.run(masters(cluster)?),
            Self::Delete { topic } => change::delete(masters(cluster)?, &topic),
        }
    }
}
