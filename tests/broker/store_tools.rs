//! `rmq-shard store verify`, `dump` and `repair`, and what their tests share.

mod reading;
mod repair;

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::numbered::*;
use crate::remoting::requests::*;
use crate::remoting::{GROUP, TOPIC, connect};
use crate::support::broker::Broker;
use crate::support::files::{files_ending, files_under};
use crate::support::process::{Finished, rmq_shard, run};
use crate::support::wait_until;

/// A stopped broker with offsets 0 to 39 in both queues of [`TOPIC`], over several segments, and a committed offset.
pub fn filled(shards: usize) -> Broker {
    let mut broker = small_broker(shards).started();
    let mut connection = connect(&broker);
    connection.ok(&create_group(GROUP));
    connection.ok(&create_topic(TOPIC, QUEUES));
    connection.ok(&commit(0, 2));
    connection.send_numbered(&[TOPIC], 0..40);
    wait_until("the last index", || files_ending(&broker.store(), ".index").len() == 4);
    broker.terminate();
    broker
}

/// Runs `rmq-shard store`, which must end with this status.
#[track_caller]
fn tool(args: &[&str], path: &Path, status: i32) -> Finished {
    let finished = run(rmq_shard().arg("store").args(args).arg(path));
    assert_eq!(
        finished.status.code(),
        Some(status),
        "{args:?}:\n{:.4000}\n{}",
        finished.stdout,
        finished.stderr
    );
    finished
}

#[track_caller]
pub fn assert_sound(path: &Path) {
    tool(&["verify"], path, 0);
}

#[track_caller]
pub fn dump(path: &Path, filters: &[&str]) -> Vec<Value> {
    parse(&tool(&[&["dump"], filters].concat(), path, 0).stdout)
}

fn parse(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    files_under(folder).into_iter().map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// The segment under `folder` that holds `text`, and where.
pub fn locate(folder: &Path, text: &str) -> (PathBuf, usize) {
    let find = |path: PathBuf| {
        let bytes = fs::read(&path).unwrap();
        let is_here =
            |&at: &usize| bytes[at] == text.as_bytes()[0] && bytes[at..].starts_with(text.as_bytes());
        Some((path, (0..bytes.len()).find(is_here)?))
    };
    files_ending(folder, ".log").into_iter().find_map(find).expect("the text is in a segment")
}

pub fn zero(path: &Path, range: Range<usize>) {
    let mut bytes = fs::read(path).unwrap();
    let end = range.end.min(bytes.len());
    bytes[range.start..end].fill(0);
    fs::write(path, bytes).unwrap();
}

/// Harms a byte of the numbered message's body, and gives its file.
fn harm(folder: &Path, queue: u32, offset: u64) -> PathBuf {
    let (path, at) = locate(folder, &label(TOPIC, queue, offset));
    zero(&path, at + 100..at + 101);
    path
}

#[track_caller]
fn assert_says(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}
