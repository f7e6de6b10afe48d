//! Names the parts of a store that are not read.

use std::path::PathBuf;

use super::config::{Tables, read_json};
use super::{Source, entries};
use crate::{Findings, Result};

const CONFIG_DATABASES: [&str; 5] =
    ["config/topics", "config/subscriptionGroups", "config/consumerOffsets", "config/metadata", "config/rdb"];

/// Files and folders that hold what RocketMQ would deliver.
const LOSSES: [(&str, &str); 2] = [
    (
        "kvStore",
        "POP's state in RocksDB is not read, so messages that were out and not acknowledged do not come again",
    ),
    (
        "config/tieredStoreMetadata.json",
        "tiered storage is not read; only what the CommitLog still has is carried",
    ),
];

const NOTES: [(&str, &str); 2] = [
    ("config/users", "users are not carried; make them again with `rmq-shard user`"),
    ("config/acls", "access rules are not carried; make them again with `rmq-shard acl`"),
];

pub(super) fn config_in_rocksdb(source: &Source) -> Option<PathBuf> {
    CONFIG_DATABASES.iter().map(|name| source.root.join(name)).find(|path| path.is_dir())
}

pub(super) fn name_all(source: &Source, findings: &mut Findings) -> Result<()> {
    let describe = |(name, what): (&str, &str)| {
        let path = source.root.join(name);
        let is_used = path.is_file() || !entries(&path)?.is_empty();
        Result::Ok(is_used.then(|| format!("{}: {what}", path.display())))
    };
    for part in LOSSES {
        describe(part)?.into_iter().for_each(|text| findings.loss(text));
    }
    for part in NOTES {
        describe(part)?.into_iter().for_each(|text| findings.note(text));
    }
    if let Some(path) = config_in_rocksdb(source) {
        findings.loss(format!(
            "{}: topics, groups and offsets in RocksDB are not read. The JSON files beside it are used, and are out of \
             date unless you have just exported them",
            path.display()
        ));
    }

    let orders: Tables =
        read_json(&source.root.join("config/consumerOrderInfo.json"), findings)?.unwrap_or_default();
    for key in orders.table.keys() {
        findings.note(format!(
            "{key} pops in order: it resumes at once from its first unacknowledged message, whose retries count afresh"
        ));
    }
    Ok(())
}
