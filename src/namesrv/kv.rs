//! The name server's keys and values, in one JSON file that Apache RocketMQ can read and write too.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, watch};

use crate::durable;

const FORMAT_VERSION: u32 = 1;
/// So that any namespace fits a reply.
const FILE_BYTES_MAX: usize = 8 << 20;

pub type Namespace = BTreeMap<String, String>;
type Namespaces = BTreeMap<String, Namespace>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Contents {
    /// 0 in a file of upstream's.
    #[serde(default)]
    format_version: u32,
    config_table: Namespaces,
}

pub struct Store {
    path: Arc<Path>,
    /// What the file holds. Reads do not wait for a write.
    namespaces: watch::Sender<Namespaces>,
    writing: Mutex<()>,
}

impl Store {
    /// Nothing is created before the first change.
    pub fn open(path: &Path) -> Result<Self> {
        let path: Arc<Path> = std::path::absolute(path)?.into();
        Ok(Self { namespaces: watch::Sender::new(read(&path)?), path, writing: Mutex::default() })
    }

    pub fn get(&self, namespace: &str, key: &str) -> Option<String> {
        self.namespaces.borrow().get(namespace)?.get(key).cloned()
    }

    pub fn list(&self, namespace: &str) -> Option<Namespace> {
        self.namespaces.borrow().get(namespace).cloned()
    }

    /// `None` deletes. It returns once the change would survive a power cut.
    pub async fn set(&self, namespace: &str, key: &str, value: Option<&str>) -> Result<()> {
        let _turn = self.writing.lock().await;
        let (path, namespace, key) = (self.path.clone(), namespace.to_owned(), key.to_owned());
        let value = value.map(str::to_owned);
        let change = move |namespaces: &mut Namespaces| match value {
            Some(value) => drop(namespaces.entry(namespace).or_default().insert(key, value)),
            None => drop(namespaces.get_mut(&namespace).map(|keys| keys.remove(&key))),
        };
        let rewritten = tokio::task::spawn_blocking(move || rewrite(&path, change)).await?;
        self.namespaces
            .send_replace(rewritten.with_context(|| format!("cannot write {}", self.path.display()))?);
        Ok(())
    }
}

fn read(path: &Path) -> Result<Namespaces> {
    let shown = path.display();
    let bytes = match durable::read(path, FILE_BYTES_MAX) {
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
            bail!("{shown} is larger than 8 MiB; check kvConfigPath")
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Namespaces::new()),
        read => read.with_context(|| format!("cannot read {shown} (kvConfigPath)"))?,
    };
    let remedy = "Check that kvConfigPath names a name server's kvConfig.json. Copy it from another name server, or \
                  move it away to start without keys";
    let contents = durable::parse_versioned::<Contents>((path, &bytes), FORMAT_VERSION, remedy);
    Ok(contents.map_err(anyhow::Error::msg)?.config_table)
}

/// Name servers on one machine share the default path, so each change starts from the file, under a lock.
fn rewrite(path: &Path, change: impl FnOnce(&mut Namespaces)) -> Result<Namespaces> {
    let folder = path.parent().context("it names no file")?;
    durable::create_folder(folder)?;
    let folder = File::open(folder)?;
    folder.lock()?;
    let mut contents = Contents { format_version: FORMAT_VERSION, config_table: read(path)? };
    change(&mut contents.config_table);
    let bytes = serde_json::to_vec_pretty(&contents)?;
    ensure!(bytes.len() <= FILE_BYTES_MAX, "it would pass its limit of 8 MiB; delete some keys");
    durable::replace(path, &bytes)?;
    Ok(contents.config_table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn two_name_servers_on_one_file_lose_no_change() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/folder/kvConfig.json");
        let (one, other) = (Store::open(&path).unwrap(), Store::open(&path).unwrap());
        let (first, second) = tokio::join!(one.set("n", "a", Some("1")), other.set("n", "b", Some("2")));
        first.and(second).unwrap();
        assert_eq!(Store::open(&path).unwrap().list("n").unwrap().len(), 2);
    }

    #[tokio::test]
    async fn a_change_past_the_limit_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kvConfig.json");
        let store = Store::open(&path).unwrap();
        store.set("n", "a", Some("1")).await.unwrap();
        let error = store.set("n", "a", Some(&"x".repeat(FILE_BYTES_MAX))).await.unwrap_err();
        assert!(format!("{error:#}").contains("8 MiB"));
        for store in [store, Store::open(&path).unwrap()] {
            assert_eq!(store.get("n", "a").unwrap(), "1");
        }
    }
}
