//! A controller's journal, as a line for each record, and then what its peers say to it.
//! The journal is also read as a broker's member file.

use std::sync::LazyLock;

use serde_json::{Value, json};

use super::controller::{Running, own, report};
use super::ports::Ports;
use super::talk::converse;
use crate::input::{cut, join, scratch, text, write_file};

static PORTS: LazyLock<Ports> = LazyLock::new(Ports::reserve);

pub fn play(input: &[u8]) -> bool {
    let ((records, calls), folder) = (cut(input), scratch());
    if records.starts_with(b"rmq-shard member") {
        let member = format!("{}\n{:08x}\n", text(records), crc32fast::hash(records));
        write_file(&folder.path().join("member"), member.as_bytes());
        return rmq_shard::fuzzing::rewrite_member_file(folder.path()).is_ok();
    }
    let mut journal = b"rmq-raft\x01\0\0\0".to_vec();
    for line in records.split(|&byte| byte == b'\n') {
        // What does not begin like JSON goes in as it is, as a tear would leave it.
        if matches!(line.first(), Some(b'{' | b'"')) {
            let checksum = crc32fast::hash(&[&(journal.len() as u64).to_le_bytes(), line].concat());
            journal.extend([line.len() as u32, checksum].map(u32::to_le_bytes).as_flattened());
        }
        journal.extend_from_slice(line);
    }
    write_file(&folder.path().join("raft.log"), &journal);
    let Some(running) = Running::start(&PORTS, 3, folder.path()) else { return false };
    let is_accepted = converse(PORTS.first(), calls);
    drop(running);
    assert!(Running::start(&PORTS, 3, folder.path()).is_some(), "it refuses the journal that it has left");
    is_accepted
}

pub fn seeds() -> Vec<Vec<u8>> {
    let identity = json!({ "group": "group", "members": ["n0", "n1", "n2"], "name": "n0" });
    let id = |term: u64, index: u64| json!({ "leader_id": { "term": term, "node_id": term.min(1) }, "index": index });
    let vote = |term: u64, committed: bool| json!({ "leader_id": { "term": term, "node_id": 1 }, "committed": committed });
    let entry = |term, index, payload: Value| json!({ "log_id": id(term, index), "payload": payload });
    let command = |command: Value| json!({ "Normal": { "Command": command } });
    let members = json!({ "configs": [[0, 1, 2]], "nodes": { "0": {}, "1": {}, "2": {} } });
    let (member, register) =
        (json!({ "id": 1, "copy": report(1).copy }), command(json!({ "Register": report(1) })));
    let entries =
        [entry(0, 0, json!({ "Membership": members })), entry(1, 1, json!("Blank")), entry(1, 2, register)];
    let membership = json!({ "log_id": id(0, 0), "membership": members });
    let groups = rmq_engine::election::Groups::default();
    let state =
        |index| json!({ "applied": id(1, index), "membership": membership, "lineage": 5, "groups": groups });
    let start = [
        json!({ "Identity": identity }),
        json!("Joined"),
        json!({ "Lineage": 5 }),
        json!({ "Vote": vote(1, true) }),
        json!({ "Entries": entries }),
    ];
    let later = [json!({ "Snapshot": state(1) }), json!({ "Purge": id(1, 1) }), json!({ "Truncate": 3 })];

    let propose = json!({ "Propose": { "group": "b", "term": 0, "version": 0, "in_sync": [member] } });
    let meta = json!({ "last_log_id": id(1, 9), "last_membership": membership, "snapshot_id": "T1-N1-9" });
    let calls = [
        json!("Standing"),
        json!({ "Append": { "vote": vote(2, true), "prev_log_id": id(1, 2), "entries": [entry(2, 3, command(propose))], "leader_commit": id(2, 3) } }),
        json!({ "Vote": { "vote": vote(3, false), "last_log_id": id(2, 3) } }),
        json!({ "Snapshot": { "vote": vote(1, true), "meta": meta, "offset": 0, "data": state(9).to_string().as_bytes(), "done": true } }),
    ]
    .map(|call| own(json!({ "Peer": { "lineage": 5, "call": call } })));
    let seed = |records: Vec<Value>, calls: &[Vec<u8>]| {
        let journal = Vec::from_iter(records.iter().map(Value::to_string)).join("\n");
        join([vec![journal.into(), own(json!({ "Hello": identity }))], calls.into()].concat())
    };
    let member_file =
        r#"{"copy":{"disk":1,"generation":0},"issued_id":1,"term":1,"unsynced_in":"x","original":[1,2]}"#;
    vec![
        seed(start.to_vec(), &calls[..3]),
        seed([&start[..], &later].concat(), &calls[3..]),
        format!("rmq-shard member 1\n{member_file}").into(),
    ]
}
