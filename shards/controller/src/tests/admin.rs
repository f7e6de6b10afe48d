use rmq_wire::frame::{Encoding, Frame, FrameWriter};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::stage::{LIMIT, Stage};
use crate::protocol::{CODE, VERSION_FIELD};
use crate::{Decision, Link};

async fn ask(stage: &Stage, at: usize, code: i32, fields: &[(&str, &str)], body: &str) -> Frame<'static> {
    let mut link =
        Link::dial(TcpStream::connect(stage.address(at)).await.unwrap(), &Default::default(), 1 << 20)
            .await
            .unwrap();
    let frame = FrameWriter::request(&mut link.output, Encoding::Json, code, 7);
    fields.iter().fold(frame, |frame, (name, value)| frame.field(name, value)).finish(body.as_bytes());
    link.flush().await.unwrap();
    timeout(LIMIT, link.read()).await.unwrap().unwrap()
}

async fn elect(stage: &Stage, name: &str, id: &str) -> Frame<'static> {
    ask(stage, 0, 1002, &[("clusterName", "cluster"), ("brokerName", name), ("brokerId", id)], "").await
}

#[tokio::test]
async fn an_operator_elects_only_members_of_the_set_unless_unclean_election_is_on() {
    let stage = Stage::start(1).await;
    let [one, two, three] = stage.group().await;
    assert_eq!(one.propose(&[1, 2]).await, Decision::Accepted);
    for (name, id, code) in
        [("broker-a", "1", 2011), ("broker-a", "3", 2012), ("broker-a", "9", 2012), ("b", "1", 2010)]
    {
        assert_eq!(elect(&stage, name, id).await.code, code, "{name} {id}");
    }
    let elected = elect(&stage, "broker-a", "2").await;
    assert_eq!(
        (elected.field("masterAddress"), elected.field("masterEpoch")),
        (Some("127.0.0.1:2"), Some("2"))
    );
    assert_eq!(two.master_after(1).await, (2, 2));

    assert_eq!(
        ask(&stage, 0, 1009, &[], "enableElectUncleanMaster=true\ncontrollerStorePath=/x").await.code,
        16
    );
    assert_eq!(ask(&stage, 0, 1009, &[], "enableElectUncleanMaster=perhaps").await.code, 2005);
    assert_eq!(elect(&stage, "broker-a", "3").await.code, 2012);
    assert_eq!(ask(&stage, 0, 1009, &[], "enableElectUncleanMaster=true\n").await.code, 0);
    let config = ask(&stage, 0, 1010, &[], "").await;
    assert!(String::from_utf8_lossy(&config.body).contains("enableElectUncleanMaster=true\n"));
    assert_eq!(elect(&stage, "broker-a", "3").await.code, 0);
    assert_eq!(three.master_after(2).await, (3, 3));
}

#[tokio::test]
async fn only_a_stopped_broker_is_cleaned() {
    let stage = Stage::start(1).await;
    let [one, two, _three] = stage.group().await;
    let clean = async |ids| {
        ask(&stage, 0, 1011, &[("brokerName", "broker-a"), ("brokerControllerIdsToClean", ids)], "").await
    };
    for ids in ["", "1", "x", "7"] {
        assert_eq!(clean(ids).await.code, 2009, "{ids}");
    }
    drop(one);
    two.master_after(1).await;
    let state = async || {
        let reply = ask(&stage, 0, 1006, &[], r#"["broker-a","other"]"#).await;
        serde_json::from_slice::<Value>(&reply.body).unwrap()["replicasInfoTable"]["broker-a"].clone()
    };
    let gone =
        json!([{ "brokerName": "broker-a", "brokerId": 1, "brokerAddress": "127.0.0.1:1", "alive": false }]);
    assert_eq!(state().await["notInSyncReplicas"], gone);
    assert_eq!(clean("1").await.code, 0);
    assert_eq!(state().await["notInSyncReplicas"], json!([]));
}

#[tokio::test]
async fn a_standby_names_the_active_controller() {
    let stage = Stage::start(3).await;
    let _brokers = stage.group().await;
    let active = stage.active().await;
    let standby = (active + 1) % 3;
    let metadata = ask(&stage, standby, 1005, &[], "").await;
    assert_eq!(metadata.field("controllerLeaderId"), Some(format!("n{active}").as_str()));
    assert_eq!(metadata.boolean("isLeader"), Some(false));
    for code in [1002, 1006, 1011] {
        assert_eq!(ask(&stage, standby, code, &[("brokerName", "broker-a")], "").await.code, 2007);
    }
}

#[tokio::test]
async fn strangers_are_refused_with_the_remedy() {
    let stage = Stage::start(1).await;
    let other_group = r#"{"Hello":{"group":"other","members":["n0"],"name":"n0"}}"#;
    for (code, version, body, remedy) in [
        (1012, "1", "", "keep it on a Java controller"),
        (51_001, "1", "", "run rmq-shard on every member"),
        (CODE, "2", "", "upgrade the older"),
        (CODE, "1", "{", "malformed"),
        (CODE, "1", other_group, "the same group and the same peers"),
        (CODE, "1", r#"{"Peer":{"lineage":null,"call":"Standing"}}"#, "out of turn"),
    ] {
        let reply = ask(&stage, 0, code, &[(VERSION_FIELD, version)], body).await;
        assert!(reply.code != 0 && reply.remark.as_ref().unwrap().contains(remedy), "{reply:?}");
    }
    let mut stream = TcpStream::connect(stage.address(0)).await.unwrap();
    stream.write_all(&(1u32 << 20).to_be_bytes()).await.unwrap();
    assert_eq!(timeout(LIMIT, stream.read(&mut [0])).await.unwrap().unwrap_or(0), 0);
}

#[tokio::test]
async fn a_raft_request_that_no_member_would_send_is_refused() {
    let mut stage = Stage::start(3).await;
    stage.joined(0).await;
    let mut link =
        Link::dial(TcpStream::connect(stage.address(0)).await.unwrap(), &Default::default(), 1 << 20)
            .await
            .unwrap();
    let mut call = async |request: Value| {
        let frame = FrameWriter::request(&mut link.output, Encoding::Json, CODE, 1).number(VERSION_FIELD, 1);
        frame.finish(request.to_string().as_bytes());
        link.flush().await.unwrap();
        timeout(LIMIT, link.read()).await.unwrap().unwrap().remark
    };
    let hello = json!({ "Hello": { "group": "group", "members": ["n0", "n1", "n2"], "name": "n0" } });
    assert_eq!(call(hello).await, None);
    let leader = |term: u64, id: u64| json!({ "term": term, "node_id": id });
    let entry = |term, index: u64| json!({ "log_id": { "leader_id": leader(term, 1), "index": index }, "payload": "Blank" });
    for (leader_id, entries) in [
        (leader(9, 0), vec![]),
        (leader(9, 7), vec![]),
        (leader(u64::MAX, 1), vec![]),
        (leader(9, 1), vec![entry(9, 5)]),
        (leader(9, 1), vec![entry(10, 0)]),
        (leader(9, 1), vec![entry(9, 0), entry(8, 1)]),
    ] {
        let append = json!({ "vote": { "leader_id": leader_id, "committed": true }, "entries": entries });
        let remark = call(json!({ "Peer": { "call": { "Append": append } } })).await;
        assert!(
            remark.as_ref().is_some_and(|it| it.contains("malformed Raft request")),
            "{append}: {remark:?}"
        );
    }
    stage.kill(0).await;
}
