//! What a measurement of a group is asked to do.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::harness::terms::{DuelOptions, chosen};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Row {
    Sends,
    Kill,
    Freeze,
    Java,
    Link,
    Lone,
}

impl Row {
    pub fn has_peer(self) -> bool {
        matches!(self, Self::Sends | Self::Kill | Self::Freeze)
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Run only these rows [default: all, but `lone` only with --against-binary, and no `java` without the peer]
    #[arg(long, value_delimiter = ',', value_name = "ROWS")]
    only: Vec<Row>,
    /// For `lone`: an earlier build of rmq-shard
    #[arg(long, value_name = "FILE")]
    pub against_binary: Option<PathBuf>,
    #[command(flatten)]
    pub terms: DuelOptions,
}

impl Options {
    pub fn rows(&self) -> Result<Vec<Row>> {
        let mut rows = chosen(&self.only);
        if self.only.is_empty() {
            rows.retain(|row| match row {
                Row::Java => self.terms.allows_peer(),
                Row::Lone => self.against_binary.is_some(),
                _ => true,
            });
        }
        ensure!(
            self.against_binary.is_some() || !rows.contains(&Row::Lone),
            "`lone` needs an earlier build; name it with --against-binary"
        );
        Ok(rows)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::Row::*;
    use super::*;
    use crate::cli::{Cli, Command};

    fn rows(arguments: &[&str]) -> Result<Vec<Row>> {
        match Cli::try_parse_from([&["rmq-bench", "cluster"], arguments].concat())?.command {
            Command::Cluster(options) => options.rows(),
            _ => unreachable!(),
        }
    }

    #[test]
    fn a_row_that_needs_java_or_another_build_runs_only_if_it_can_or_is_named() {
        let binary = std::env::current_exe().unwrap();
        assert_eq!(rows(&[]).unwrap(), [Sends, Kill, Freeze, Java, Link]);
        assert_eq!(rows(&["--against-binary", binary.to_str().unwrap()]).unwrap().last(), Some(&Lone));
        assert_eq!(rows(&["--without", "peer"]).unwrap(), [Sends, Kill, Freeze, Link]);
        assert_eq!(rows(&["--without", "peer", "--only", "java"]).unwrap(), [Java]);
    }

    #[test]
    fn a_missing_earlier_build_is_refused_before_any_load() {
        assert!(rows(&["--only", "lone"]).is_err());
        assert!(crate::harness::rig::Ours::earlier("/nonexistent".as_ref()).is_err());
    }
}
