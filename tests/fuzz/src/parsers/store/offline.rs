//! The same files, for `store verify` and `store repair`. What has been repaired must be sound, and must start.

use std::{fs, io};

use rmq_store::LogId;
use rmq_store::offline::{Finding, Log, Observer, Site};

pub use super::files::seeds;
use super::files::{changed_files, read_all};
use super::{Files, Notes, Store, options, running, simulate};
use crate::input::{scratch, write_file};

struct Nobody;

impl Observer for Nobody {
    fn finding(&mut self, _: Finding) -> io::Result<()> {
        Ok(())
    }
}

pub fn play(input: &[u8]) -> bool {
    let (Some(files), root) = (changed_files(input), scratch()) else { return false };
    let folder = &root.path().join("shard-000");
    files.iter().for_each(|(name, bytes)| write_file(&folder.join(name), bytes));
    let Ok(site) = &Site::open(root.path(), &[]) else { return false };
    let audit = || {
        let mut log = Log::survey(site, LogId(0), Notes::default(), &|_| Some("t".into()))?;
        log.audit(&[], &mut Nobody).map(|is_damaged| is_damaged.then_some(log))
    };
    let mut damaged = match audit() {
        Ok(Some(damaged)) => damaged,
        outcome => return outcome.is_ok(),
    };
    if damaged.repair().is_err() {
        return false;
    }
    assert!(audit().unwrap().is_none(), "the repair has left damage");
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
    let files =
        entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap()));
    let id = site.id;
    simulate(&Files::from_iter(files), async move |disk| {
        let options = rmq_store::Options { store: id, ..options(false) };
        let store = Store::open(disk, Notes::default(), options).await.unwrap();
        running(&store, read_all(&store)).await.unwrap();
    })
    .expect("no wait for ever");
    false
}
