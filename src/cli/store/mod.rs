//! `store verify`, `store dump` and `store repair`, which work on the files of a stopped broker.

mod dump;
mod report;

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};
use rmq_broker::offline::{Audience, Inspection, OfflineError, inspect_files};

use super::{BrokerFlags, parse_assignment};
use crate::config;
use dump::Dump;
use report::Report;

#[derive(Subcommand)]
pub enum Store {
    /// Check every file of a store or an archive, and change nothing
    Verify(Place),
    /// Print the messages of a store, an archive or one .log file, as JSON lines
    Dump(Dump),
    /// Make a damaged store start again, and say what that gives up
    Repair {
        #[command(flatten)]
        place: Place,
        /// Carry the plan out; without this it is only shown
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Args)]
pub struct Place {
    /// The store's folder [default: the one that the broker would use]
    #[arg(conflicts_with_all = ["config", "set"])]
    path: Option<PathBuf>,
    /// The broker's broker.conf
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one key of the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
}

enum Inspected {
    Store(Box<Inspection>),
    Files { count: usize },
}

impl Place {
    /// `flags` are those before the command, so that the broker's own command line can be used as it is.
    fn folders(&self, mut flags: BrokerFlags) -> Result<(PathBuf, Vec<PathBuf>)> {
        if flags.print {
            bail!("-p is for running a broker; leave it out");
        }
        if let Some(path) = &self.path {
            if flags.config.is_some() || !flags.set.is_empty() {
                bail!("name the store either by its folder, or with -c and --set");
            }
            return Ok((path.clone(), Vec::new()));
        }
        if flags.config.is_some() && self.config.is_some() {
            bail!("-c is given twice; keep one");
        }
        flags.config = flags.config.or(self.config.clone());
        flags.set.extend(self.set.clone());
        let config = config::load(&flags.into_sources(None))?.config;
        Ok((config.store_root, config.commit_log_roots))
    }

    /// A path that is no store may be an archive, or a file.
    fn inspect(&self, flags: BrokerFlags, audience: &mut dyn Audience) -> Result<Inspected> {
        let (root, shard_parents) = self.folders(flags)?;
        let inspected = match Inspection::of(&root, &shard_parents, audience) {
            Err(OfflineError::NoStore(_)) if self.path.is_some() => {
                inspect_files(&root, audience).map(|count| Inspected::Files { count })
            }
            store => store.map(|store| Inspected::Store(store.into())),
        };
        inspected.map_err(|error| match error {
            OfflineError::Output(cause) => super::terminal::output_error(cause),
            other => other.into(),
        })
    }
}

impl Store {
    pub fn run(self, flags: BrokerFlags) -> Result<()> {
        match self {
            Self::Verify(place) => verify(&place, flags),
            Self::Dump(dump) => dump.run(flags),
            Self::Repair { place, yes } => repair(&place, flags, yes),
        }
    }
}

fn verify(place: &Place, flags: BrokerFlags) -> Result<()> {
    let mut report = Report::default();
    let inspected = place.inspect(flags, &mut report)?;
    report.summarise()?;
    match inspected {
        Inspected::Store(store) if store.is_sound() => Ok(report.say("The store is sound.")?),
        Inspected::Store(_) => {
            bail!(
                "the store is damaged; restore it from a backup, or see what `rmq-shard store repair` would do"
            )
        }
        Inspected::Files { count } if report.is_clean() => {
            Ok(report.say(&format!("No damage in the segment files ({count}), each checked on its own."))?)
        }
        Inspected::Files { .. } => bail!("there is damage; `rmq-shard store dump` reads all that is whole"),
    }
}

fn repair(place: &Place, flags: BrokerFlags, is_confirmed: bool) -> Result<()> {
    let (root, shard_parents) = place.folders(flags)?;
    let mut report = Report::default();
    let store = Inspection::of(&root, &shard_parents, &mut report)?;
    store.plan(&mut report)?;
    report.summarise()?;
    if store.is_sound() {
        return Ok(report.say("The store is sound; nothing was changed.")?);
    }
    if !is_confirmed {
        bail!("the store is damaged, and nothing was changed; add --yes to carry out the plan");
    }
    crate::node::distrust(&root)?;
    let originals = match store.repair() {
        Ok(originals) => originals,
        Err(error) => bail!("{error}\nthe repair is not finished; remove the cause, and run it again"),
    };
    for folder in originals {
        report.say(&format!("The original files are in {}, and are yours to delete.", folder.display()))?;
    }
    Ok(report.say("The store is repaired.")?)
}
