use std::io::{Read, Write};

use super::*;
use crate::harness::workload::flat_out;
use crate::load::{self, SendPlan, Target};

const FILE_BYTES: u64 = 2 << 20;

fn start(folder: &Path) -> (Target, PathBuf) {
    let (listener, file) = (TcpListener::bind(loopback(0)).unwrap(), folder.join("log"));
    let started = (Target::new(listener.local_addr().unwrap(), "T", 4, None), file.clone());
    std::thread::spawn(move || Server::new(listener, &file, FILE_BYTES).and_then(Server::serve).unwrap());
    started
}

#[test]
fn what_was_acknowledged_is_in_the_file_with_its_checksum() {
    let folder = tempfile::tempdir().unwrap();
    let (target, file) = start(folder.path());
    assert_eq!(load::send(&target, &flat_out(1000, 300), "").unwrap().messages, 300);
    let stored = std::fs::read(file).unwrap();
    let is_record = |record: &&[u8]| {
        record[..4] == 1200u32.to_be_bytes()
            && record[4..8] == crc32fast::hash(&record[AROUND_BYTES..]).to_be_bytes()
    };
    let mut records = Vec::from_iter(stored.windows(1200).step_by(8).filter(is_record));
    records.sort_unstable();
    records.dedup();
    assert_eq!(records.len(), 300);
}

#[test]
fn more_than_the_batches_and_the_file_hold_is_all_answered_and_the_file_does_not_grow() {
    let folder = tempfile::tempdir().unwrap();
    let (target, file) = start(folder.path());
    let plan = SendPlan { connections: 20, in_flight: 4, ..flat_out(60_000, 120) };
    assert_eq!(load::send(&target, &plan, "").unwrap().messages, 120);
    assert_eq!(std::fs::metadata(file).unwrap().len(), FILE_BYTES);
}

#[test]
fn a_run_outlasts_its_time_until_it_has_its_fewest_messages() {
    let folder = tempfile::tempdir().unwrap();
    let plan = SendPlan { seconds: Some(0.0), count_min: 500, ..flat_out(100, 1000) };
    assert_eq!(load::send(&start(folder.path()).0, &plan, "").unwrap().messages, 500);
}

#[test]
fn a_malformed_frame_closes_only_its_connection() {
    let folder = tempfile::tempdir().unwrap();
    let (target, _) = start(folder.path());
    for frame in [&b"GET / HTTP/1.1"[..], b"\0\0\0\x01x", b"\0\0\0\x06\0\0\0\x02{}"] {
        let mut socket = TcpStream::connect(target.address).unwrap();
        socket.write_all(frame).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
    assert_eq!(load::send(&target, &flat_out(100, 10), "").unwrap().messages, 10);
}
