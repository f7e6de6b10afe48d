//! A store in Apache RocketMQ's format, written by hand so that it can be in any state.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rmq_wire::message::Message;
use serde_json::json;
use tempfile::TempDir;

use crate::support::broker::Broker;

pub const FILE_BYTES: u64 = 1 << 20;
const FILLER_MAGIC: u32 = 0xCBD4_3194;

pub struct Forged {
    folder: TempDir,
    pub end: u64,
    next_offsets: BTreeMap<(String, i32), u64>,
    /// Whether a message gets its entry in a ConsumeQueue.
    pub lists: bool,
    pub now_ms: i64,
    pub sys_flag: i32,
}

impl Forged {
    /// Each topic has two queues.
    pub fn new(topics: &[&str]) -> Self {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let now_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - 600_000;
        let store = Self { folder, end: 0, next_offsets: BTreeMap::new(), lists: true, now_ms, sys_flag: 0 };
        let topics = topics.iter().map(|&name| (name, json!({"readQueueNums": 2, "writeQueueNums": 2})));
        store.write(
            "config/topics.json",
            json!({"topicConfigTable": BTreeMap::from_iter(topics)}).to_string(),
        );
        store.write("config/subscriptionGroup.json", r#"{"subscriptionGroupTable":{"g":{}}}"#);
        store.set_offsets("");
        store
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn set_offsets(&self, table: &str) {
        self.write("config/consumerOffset.json", format!(r#"{{"offsetTable":{{{table}}}}}"#));
    }

    pub fn start_queue_at(&mut self, topic: &str, queue_id: i32, offset: u64) {
        self.next_offsets.insert((topic.into(), queue_id), offset);
    }

    /// Gives its position.
    pub fn add(&mut self, topic: &str, queue_id: i32, body: &str) -> u64 {
        self.add_with(topic, queue_id, body, "")
    }

    /// `properties` are like `A=1 B=2`.
    pub fn add_with(&mut self, topic: &str, queue_id: i32, body: &str, properties: &str) -> u64 {
        let left = FILE_BYTES - self.end % FILE_BYTES;
        if left < (body.len() + properties.len() + 400) as u64 {
            self.patch(self.end, [left as u32, FILLER_MAGIC].map(u32::to_be_bytes).as_flattened());
            self.end += left;
        }
        let next = self.next_offsets.entry((topic.into(), queue_id)).or_default();
        let (queue_offset, position, host) = (*next, self.end, "10.0.0.1:10911".parse().unwrap());
        *next += 1;
        self.now_ms += 1;
        let message = Message {
            queue_id,
            flag: 0,
            queue_offset,
            position,
            sys_flag: self.sys_flag,
            born_at_ms: 1,
            born_host: host,
            stored_at_ms: self.now_ms,
            store_host: host,
            reconsume_times: 0,
            prepared_position: 0,
            body: body.as_bytes(),
            topic,
            properties: &properties.replace('=', "\u{1}").replace(' ', "\u{2}"),
        };
        let mut record = Vec::new();
        message.encode(&mut record);
        self.patch(position, &record);
        self.end += record.len() as u64;
        if self.lists {
            let entry = [&position.to_be_bytes()[..], &(record.len() as u32).to_be_bytes(), &[0; 8]].concat();
            let file = self.path(&format!("consumequeue/{topic}/{queue_id}/{:020}", 0));
            open(&file).write_all_at(&entry, 20 * queue_offset).unwrap();
        }
        position
    }

    pub fn log_file(&self, position: u64) -> PathBuf {
        self.path(&format!("commitlog/{:020}", position - position % FILE_BYTES))
    }

    pub fn patch(&self, position: u64, bytes: &[u8]) {
        let file = open(&self.log_file(position));
        file.set_len(FILE_BYTES).unwrap();
        file.write_all_at(bytes, position % FILE_BYTES).unwrap();
    }

    /// The command that imports it into the broker's store.
    pub fn import(&self, broker: &Broker) -> Command {
        let mut command = broker.command();
        command.arg("import").arg("--from").arg(self.folder.path());
        command
    }
}

fn open(path: &Path) -> File {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    File::options().write(true).create(true).truncate(false).open(path).unwrap()
}
