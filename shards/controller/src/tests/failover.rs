use std::time::Duration;

use openraft::raft::VoteRequest;
use openraft::{LogId, Vote};
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};

use super::stage::{HUNG_DISK, LIMIT, SLOW_DISK, Stage, member, until};
use crate::caller::Caller;
use crate::protocol::{Identity, PeerCall, Reply, Request};
use crate::{Decision, Server, ServerSettings, StartError};

/// Long enough for an election that must not happen.
const A_WHILE: Duration = Duration::from_secs(3);

#[tokio::test]
async fn a_master_and_the_active_controller_die_together() {
    let mut stage = Stage::start(3).await;
    let [one, two, three] = stage.group().await;
    let (active, began) = (stage.active().await, Instant::now());
    drop(one);
    stage.kill(active).await;
    assert_eq!(two.master_after(1).await, (2, 2));
    println!("the failover took {:?}", began.elapsed());
    assert_eq!(three.master_after(1).await, (2, 2));
    assert_eq!(two.assignment().unwrap().in_sync, [member(2), member(3)]);
    assert_eq!(two.propose(&[2]).await, Decision::Refused);
    assert_eq!(two.agent.propose(1, vec![member(1), member(2)]).await, Decision::Superseded);
}

#[tokio::test]
async fn a_master_and_the_active_controller_are_cut_off_and_return() {
    let stage = Stage::start(3).await;
    let [one, two, _three] = stage.group().await;
    one.reports.send_modify(|report| report.inactive_after = Duration::from_secs(2));
    sleep(Duration::from_millis(500)).await;
    let (old, began) = (stage.active().await, Instant::now());
    let cut =
        |is_cut_off| [&one.host, &stage.hosts[old]].map(|host| host.is_cut_off.send_replace(is_cut_off));
    cut(true);
    let (decision, _) = tokio::join!(one.propose(&[1, 3]), async {
        assert_eq!(two.master_after(1).await, (2, 2));
        println!("the failover took {:?}", began.elapsed());
        assert_eq!(one.assignment().unwrap().term, 1);
        cut(false);
    });
    assert_eq!(decision, Decision::Superseded);
    assert_eq!(two.propose(&[1, 2, 3]).await, Decision::Accepted);
    assert_eq!(one.master_after(1).await, (2, 2));
}

#[tokio::test]
async fn a_controller_that_heard_nobody_for_a_while_deposes_nobody() {
    let stage = Stage::start(1).await;
    let brokers = stage.group().await;
    brokers
        .iter()
        .for_each(|it| it.reports.send_modify(|report| report.inactive_after = Duration::from_secs(4)));
    sleep(Duration::from_millis(500)).await;
    stage.hosts[0].is_cut_off.send_replace(true);
    sleep(2 * A_WHILE).await;
    stage.hosts[0].is_cut_off.send_replace(false);
    sleep(A_WHILE).await;
    assert_eq!(brokers[0].propose(&[1, 2]).await, Decision::Accepted);
    assert_eq!(brokers[0].assignment().unwrap().term, 1);
}

#[tokio::test]
async fn a_standby_that_was_cut_off_has_not_campaigned() {
    let stage = Stage::start(3).await;
    let [one, _two, _three] = stage.group().await;
    let standby = (stage.active().await + 1) % 3;
    stage.hosts[standby].is_cut_off.send_replace(true);
    sleep(A_WHILE / 3).await;
    let log = || std::fs::read(stage.settings[standby].folder.join("raft.log")).unwrap();
    let before = log();
    sleep(A_WHILE).await;
    assert_eq!(log(), before);
    stage.hosts[standby].is_cut_off.send_replace(false);
    assert_eq!(one.propose(&[1, 2]).await, Decision::Accepted);
    until("it has caught up", || (log() != before).then_some(())).await;
}

#[tokio::test]
async fn the_set_and_the_term_outlast_a_restart_of_every_controller() {
    let mut stage = Stage::start(3).await;
    let [one, two, three] = stage.group().await;
    for round in 0..12 {
        assert_eq!(one.propose(&[1, 2 + round % 2]).await, Decision::Accepted);
    }
    for at in 0..3 {
        stage.kill(at).await;
    }
    let (decision, ()) = tokio::join!(one.propose(&[1]), async {
        for at in 0..3 {
            stage.restart(at).await;
        }
    });
    assert_eq!(decision, Decision::Refused);
    one.reports.send_modify(|report| report.may_lead = false);
    assert_eq!(two.master_after(1).await, (3, 2));
    drop(three);
}

#[tokio::test]
async fn each_controller_in_turn_is_wiped_and_catches_up_from_a_snapshot() {
    let mut stage = Stage::start(3).await;
    let [one, _two, three] = stage.group().await;
    for at in 0..3 {
        for round in 0..6 {
            assert_eq!(one.propose(&[1, 2 + round % 2]).await, Decision::Accepted);
        }
        stage.wipe(at).await;
        stage.restart(at).await;
        stage.joined(at).await;
    }
    one.agent.leave().await;
    assert_eq!(three.master_after(1).await, (3, 2));
}

#[tokio::test]
async fn a_wiped_controller_does_not_elect_one_that_missed_a_decision() {
    let mut stage = Stage::start(3).await;
    let [one, two, _three] = stage.group().await;
    stage.kill(0).await;
    assert_eq!(one.propose(&[1, 3]).await, Decision::Accepted);
    stage.kill(1).await;
    stage.wipe(2).await;
    stage.restart(0).await;
    stage.restart(2).await;
    sleep(A_WHILE).await;
    assert_eq!(stage.find_active(), None);
    stage.restart(1).await;
    stage.active().await;
    one.reports.send_modify(|report| report.may_lead = false);
    assert_eq!(two.master_after(1).await, (3, 2));
}

#[tokio::test]
async fn a_group_that_was_founded_anew_keeps_its_past_out_and_its_terms_rising() {
    let mut stage = Stage::start(3).await;
    let [one, _two, _three] = stage.group().await;
    stage.kill(0).await;
    for at in [1, 2] {
        stage.wipe(at).await;
    }
    for at in [1, 2] {
        stage.restart(at).await;
    }
    let (_, term) = one.master_after(1).await;
    let path = stage.settings[0].folder.join("raft.log");
    let before = std::fs::read(&path).unwrap();
    stage.restart(0).await;
    sleep(A_WHILE).await;
    assert_eq!(std::fs::read(&path).unwrap(), before);
    assert_ne!(stage.active().await, 0);
    assert_eq!(one.assignment().unwrap().term, term);
}

#[tokio::test]
async fn a_leader_that_meets_a_later_vote_for_itself_makes_way() {
    let mut stage = Stage::start(3).await;
    let [one, _two, _three] = stage.group().await;
    let active = stage.active().await;
    let (standby, other) = ((active + 1) % 3, (active + 2) % 3);
    stage.kill(other).await;
    stage.hosts[standby].is_cut_off.send_replace(true);
    let members = ["n0", "n1", "n2"].map(String::from).into();
    let identity = Identity { group: "group".into(), members, name: format!("n{standby}") };
    let mut caller =
        Caller::new(stage.address(standby).to_string(), Some(identity), Default::default(), LIMIT);
    let vote = Vote::new(1000, active as u64);
    let call = PeerCall::Vote(VoteRequest::new(vote, Some(LogId::new(vote.leader_id, 1000))));
    let request = Request::Peer { lineage: None, call };
    // It is granted once the lease has run out.
    while !matches!(caller.call(&request).await.unwrap(), Reply::Vote(response) if response.vote_granted) {
        sleep(Duration::from_millis(50)).await;
    }
    stage.hosts[standby].is_cut_off.send_replace(false);
    assert_eq!(one.propose(&[1, 2]).await, Decision::Accepted);
}

#[tokio::test]
async fn a_leader_is_elected_though_every_sync_outlasts_a_vote() {
    let mut stage = Stage::start(3).await;
    let [one, _two, _three] = stage.group().await;
    stage.settings.iter().for_each(|settings| std::fs::write(settings.folder.join(SLOW_DISK), "").unwrap());
    let active = stage.active().await;
    stage.kill(active).await;
    assert_eq!(one.propose(&[1, 2]).await, Decision::Accepted);
}

#[tokio::test]
async fn a_leader_whose_disk_hangs_stops_calling_itself_active() {
    let stage = Stage::start(3).await;
    let [one, _two, _three] = stage.group().await;
    let old = stage.active().await;
    std::fs::write(stage.settings[old].folder.join(HUNG_DISK), "").unwrap();
    assert_eq!(one.propose(&[1, 2]).await, Decision::Accepted);
    until("it is a standby", || (!stage.servers[old].as_ref().unwrap().is_active()).then_some(())).await;
    assert_ne!(stage.active().await, old);
}

#[tokio::test]
async fn five_controllers_outlive_two_leaders() {
    let mut stage = Stage::start(5).await;
    let [one, _two, _three] = stage.group().await;
    for follower in [2, 3] {
        let active = stage.active().await;
        stage.kill(active).await;
        assert_eq!(one.propose(&[1, follower]).await, Decision::Accepted);
    }
    assert_eq!(one.assignment().unwrap().term, 1);
}

#[tokio::test]
async fn a_folder_is_refused_to_another_member() {
    let mut stage = Stage::start(3).await;
    stage.kill(0).await;
    let settings = ServerSettings { me: "n1".into(), ..stage.settings[0].clone() };
    let started = Server::start(settings, TcpListener::bind("127.0.0.1:0").await.unwrap()).await;
    assert!(matches!(started, Err(StartError::OtherMember { .. })));
}

#[test]
fn peers_are_read_as_upstream_writes_them() {
    let peers = crate::parse_peers("n0-my-host.local:40911; n1-[::1]:40912;").unwrap();
    assert_eq!(peers, [("n0".into(), "my-host.local:40911".into()), ("n1".into(), "[::1]:40912".into())]);
    for bad in ["", "n0", "n0-host", "n0-host:0", "-host:1", "n0-a:1;n0-b:1", "n0-a:1;n1-a:1"] {
        assert!(crate::parse_peers(bad).is_err(), "{bad}");
    }
}
