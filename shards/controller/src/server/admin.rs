//! mqadmin's requests to a controller, with upstream's fields and codes.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::atomic::Ordering;

use rmq_engine::election::{Command, ElectError, Group, Outcome};
use rmq_engine::member::Member;
use rmq_wire::body;
use rmq_wire::code::response::{NO_PERMISSION, REQUEST_CODE_NOT_SUPPORTED, SUCCESS, SYSTEM_ERROR};
use rmq_wire::frame::{Frame, FrameWriter};
use serde_json::{Value, json};

use super::{Shared, warn_of_unclean_election};
use crate::{lock, printable};

const ELECT_MASTER: i32 = 1002;
const GET_METADATA_INFO: i32 = 1005;
const GET_SYNC_STATE_DATA: i32 = 1006;
const UPDATE_CONTROLLER_CONFIG: i32 = 1009;
const GET_CONTROLLER_CONFIG: i32 = 1010;
const CLEAN_BROKER_DATA: i32 = 1011;

const INVALID_REQUEST: i32 = 2005;
const NOT_LEADER: i32 = 2007;
const INVALID_CLEAN_BROKER_METADATA: i32 = 2009;
const BROKER_NEED_TO_BE_REGISTERED: i32 = 2010;
const MASTER_STILL_EXIST: i32 = 2011;
const ELECT_MASTER_FAILED: i32 = 2012;

const UNCLEAN_KEY: &str = "enableElectUncleanMaster";
const NOTIFY_KEY: &str = "notifyBrokerRoleChanged";

#[derive(Default)]
struct Answer {
    fields: Vec<(&'static str, String)>,
    body: Vec<u8>,
}

/// A response code and its remark.
struct Failure(i32, String);

fn invalid(error: impl Display) -> Failure {
    Failure(INVALID_REQUEST, error.to_string())
}

/// For the requests that only Apache RocketMQ's servers send.
pub fn refusal_of_java(code: i32) -> Option<&'static str> {
    match code {
        904 | 1001 | 1003 | 1004 | 1012 | 1013 => Some(
            "a Java broker cannot use an rmq-shard controller; keep it on a Java controller until its whole \
             group moves to rmq-shard",
        ),
        50_000..52_000 => Some(
            "a Java DLedger member cannot share a Raft group with rmq-shard; run rmq-shard on every member, \
             as a new group",
        ),
        _ => None,
    }
}

pub async fn answer(shared: &Shared, request: &Frame<'_>, from: SocketAddr, out: &mut Vec<u8>) {
    let perimeter = &shared.settings.perimeter;
    let answer = match request.code {
        _ if let Err(remedy) = perimeter.admit(request) => Err(Failure(NO_PERMISSION, remedy.into())),
        // It can allow unclean elections.
        UPDATE_CONTROLLER_CONFIG if perimeter.node.is_none() && !from.ip().to_canonical().is_loopback() => {
            let remedy =
                "without innerClientAuthenticationCredentials, ask this from the controller's own machine";
            Err(Failure(NO_PERMISSION, remedy.into()))
        }
        ELECT_MASTER => elect(shared, request).await,
        GET_METADATA_INFO => Ok(metadata(shared)),
        GET_SYNC_STATE_DATA => sync_state(shared, request),
        UPDATE_CONTROLLER_CONFIG => update_config(shared, request).await,
        GET_CONTROLLER_CONFIG => Ok(config(shared)),
        CLEAN_BROKER_DATA => clean(shared, request).await,
        code => {
            let unknown = || format!("request code {code} is not supported by a controller");
            Err(Failure(
                REQUEST_CODE_NOT_SUPPORTED,
                refusal_of_java(code).map_or_else(unknown, str::to_owned),
            ))
        }
    };
    let Frame { encoding, opaque, .. } = *request;
    match answer {
        _ if request.is_one_way() => {}
        Ok(Answer { fields, body }) => {
            let frame = FrameWriter::response(out, encoding, SUCCESS, opaque, None);
            fields.iter().fold(frame, |frame, (name, value)| frame.field(name, value)).finish(&body);
        }
        Err(Failure(code, remark)) => {
            FrameWriter::response(out, encoding, code, opaque, Some(&printable(&remark))).finish(&[]);
        }
    }
}

fn require_active(shared: &Shared) -> Result<(), Failure> {
    if *shared.is_active.borrow() {
        return Ok(());
    }
    let remedy = match leader(shared) {
        Some((name, address)) => format!("ask {name} at {address}"),
        None => "none is, until a majority of the controllers is up".to_owned(),
    };
    Err(Failure(NOT_LEADER, format!("this is not the active controller; {remedy}")))
}

fn leader(shared: &Shared) -> Option<&(String, String)> {
    let leader = shared.node.leader()?;
    shared.settings.peers.iter().find(|(name, _)| name == leader)
}

/// The group that the request names, if it is in the cluster that the request names.
fn named_group<'a>(shared: &Shared, request: &'a Frame, code: i32) -> Result<(&'a str, Group), Failure> {
    let name = request.required("brokerName").map_err(invalid)?;
    let cluster = request.field("clusterName").filter(|cluster| !cluster.is_empty());
    let group = shared.node.state.borrow().groups.get(name).cloned();
    let group = group.filter(|group| cluster.is_none_or(|cluster| cluster == group.cluster));
    let unknown =
        || Failure(code, format!("no broker {name} has registered; check the brokerName and the cluster"));
    Ok((name, group.ok_or_else(unknown)?))
}

async fn commit(shared: &Shared, command: Command) -> Result<Outcome, Failure> {
    let unknown =
        "a majority of the controllers did not confirm it in time, but may yet; check with getSyncStateSet";
    shared.commit(command).await.ok_or_else(|| Failure(SYSTEM_ERROR, unknown.to_owned()))
}

fn is_live(shared: &Shared, name: &str, member: Member) -> bool {
    lock(&shared.watch).is_live(&shared.node.state.borrow().groups, name, member, shared.now())
}

fn members(group: &Group) -> impl Iterator<Item = Member> {
    group.members.iter().map(|(id, known)| Member { id: *id, copy: known.copy })
}

/// Java reads it as an `Integer`.
fn epoch(number: u64) -> u64 {
    number % (1 << 31)
}

fn metadata(shared: &Shared) -> Answer {
    let peers = shared.settings.peers.iter().map(|(name, address)| format!("{name}:{address};")).collect();
    let is_leader = shared.node.leader() == Some(&shared.settings.me);
    let mut fields =
        vec![("group", shared.settings.group.clone()), ("isLeader", is_leader.to_string()), ("peers", peers)];
    if let Some((name, address)) = leader(shared) {
        fields.extend([("controllerLeaderId", name.clone()), ("controllerLeaderAddress", address.clone())]);
    }
    Answer { fields, body: Vec::new() }
}

async fn elect(shared: &Shared, request: &Frame<'_>) -> Result<Answer, Failure> {
    require_active(shared)?;
    let (name, group) = named_group(shared, request, BROKER_NEED_TO_BE_REGISTERED)?;
    if request.boolean("designateElect") == Some(false) && group.master.is_some() {
        return Err(Failure(
            MASTER_STILL_EXIST,
            format!("{name} has a master; set designateElect to replace it"),
        ));
    }
    let id = u64::try_from(request.number_or("brokerId", -1i64).map_err(invalid)?).ok();
    let chosen = lock(&shared.watch).elect(&shared.node.state.borrow().groups, name, id, shared.now());
    let election = chosen.map_err(|error| match error {
        ElectError::AlreadyMaster { .. } => Failure(MASTER_STILL_EXIST, error.to_string()),
        _ => Failure(ELECT_MASTER_FAILED, error.to_string()),
    })?;
    let (Outcome::Done, Some(master)) =
        (commit(shared, Command::Elect(election.clone())).await?, election.master)
    else {
        return Err(Failure(ELECT_MASTER_FAILED, format!("{name} changed during the election; ask again")));
    };
    let fields = vec![
        ("masterBrokerId", master.member.id.to_string()),
        ("masterAddress", master.address),
        ("masterEpoch", epoch(group.term + 1).to_string()),
        ("syncStateSetEpoch", epoch(election.version + 1).to_string()),
    ];
    let addresses: BTreeMap<_, _> = group.members.iter().map(|(id, known)| (id, &known.address)).collect();
    // Upstream's server nests the members, and its admin library reads them from the top level.
    let mut body = json!({ "cluster": group.cluster, "brokerName": name, "brokerAddrs": addresses });
    body["brokerMemberGroup"] = body.clone();
    body["syncStateSet"] = election.in_sync.iter().map(|member| member.id).collect();
    Ok(Answer { fields, body: body::encode(&body) })
}

fn sync_state(shared: &Shared, request: &Frame) -> Result<Answer, Failure> {
    require_active(shared)?;
    let names: Vec<String> =
        if request.body.is_empty() { Vec::new() } else { body::decode(&request.body).map_err(invalid)? };
    let mut table = BTreeMap::new();
    for name in &names {
        let Some(group) = shared.node.state.borrow().groups.get(name).cloned() else { continue };
        let replicas = |is_in_sync: bool| -> Value {
            let describe = |member: Member| {
                json!({
                    "brokerName": name,
                    "brokerId": member.id,
                    "brokerAddress": group.members[&member.id].address,
                    "alive": is_live(shared, name, member),
                })
            };
            members(&group)
                .filter(|member| group.in_sync.contains(member) == is_in_sync)
                .map(describe)
                .collect()
        };
        let state = json!({
            "masterBrokerId": group.master.as_ref().map(|seat| seat.member.id),
            "masterAddress": group.master.as_ref().map(|seat| &seat.address),
            "masterEpoch": epoch(group.term),
            "syncStateSetEpoch": epoch(group.version),
            "inSyncReplicas": replicas(true),
            "notInSyncReplicas": replicas(false),
        });
        table.insert(name, state);
    }
    Ok(Answer { body: body::encode(&json!({ "replicasInfoTable": table })), ..Answer::default() })
}

async fn clean(shared: &Shared, request: &Frame<'_>) -> Result<Answer, Failure> {
    require_active(shared)?;
    let (name, group) = named_group(shared, request, INVALID_CLEAN_BROKER_METADATA)?;
    let refuse = |remark: String| Failure(INVALID_CLEAN_BROKER_METADATA, remark);
    let listed = request.field("brokerControllerIdsToClean").unwrap_or_default().split(';');
    let listed = listed.map(str::trim).filter(|id| !id.is_empty()).map(str::parse);
    let listed: Vec<u64> =
        listed.collect::<Result<_, _>>().map_err(|_| refuse("list the ids as 1;2;3".to_owned()))?;
    if let Some(id) = listed.iter().find(|id| !group.members.contains_key(id)) {
        return Err(refuse(format!("{name} has no broker {id}; getSyncStateSet lists its members")));
    }
    let chosen: Vec<_> =
        members(&group).filter(|member| listed.is_empty() || listed.contains(&member.id)).collect();
    if request.boolean("isCleanLivingBroker") != Some(true)
        && let Some(live) = chosen.iter().find(|member| is_live(shared, name, **member))
    {
        return Err(refuse(format!("broker {} of {name} is still alive; stop it first", live.id)));
    }
    let ids: Vec<_> = chosen.iter().map(|member| member.id).collect();
    commit(shared, Command::Clean { group: name.to_owned(), ids: ids.clone() }).await?;
    tracing::info!("{name}: an operator removed brokers {ids:?}");
    Ok(Answer::default())
}

fn config(shared: &Shared) -> Answer {
    let settings = &shared.settings;
    let peers: Vec<_> = settings.peers.iter().map(|(name, address)| format!("{name}-{address}")).collect();
    let properties = [
        ("controllerDLegerGroup", settings.group.clone()),
        ("controllerDLegerPeers", peers.join(";")),
        ("controllerDLegerSelfId", settings.me.clone()),
        (
            "controllerStorePath",
            printable(&settings.folder.parent().unwrap_or(&settings.folder).to_string_lossy()),
        ),
        (UNCLEAN_KEY, lock(&shared.watch).rules.unclean_election.to_string()),
        (NOTIFY_KEY, shared.notifies_brokers.load(Ordering::Relaxed).to_string()),
    ];
    let lines = properties.map(|(key, value)| format!("{key}={}\n", value.replace('\\', "\\\\")));
    Answer { body: lines.concat().into_bytes(), ..Answer::default() }
}

/// Changes all of the keys or none, on this member, until it restarts.
async fn update_config(shared: &Shared, request: &Frame<'_>) -> Result<Answer, Failure> {
    let text = std::str::from_utf8(&request.body).map_err(invalid)?;
    let mut changes = BTreeMap::new();
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (key, value) = line.split_once('=').map_or((line, ""), |(key, value)| (key.trim(), value.trim()));
        if ![UNCLEAN_KEY, NOTIFY_KEY].contains(&key) {
            let remark = format!(
                "only {UNCLEAN_KEY} and {NOTIFY_KEY} change at run time; edit the file and restart for {key}"
            );
            return Err(Failure(NO_PERMISSION, remark));
        }
        let value = value.to_ascii_lowercase().parse::<bool>();
        changes.insert(key, value.map_err(|_| invalid(format!("{key} must be true or false")))?);
    }
    if let Some(keep) = shared.settings.keeper.0.clone() {
        let text = request.body.to_vec();
        tokio::task::spawn_blocking(move || keep(&text)).await.map_err(invalid)?.map_err(invalid)?;
    }
    for (key, value) in changes {
        tracing::info!("an operator set {key}={value}");
        if key == NOTIFY_KEY {
            shared.notifies_brokers.store(value, Ordering::Relaxed);
        } else {
            lock(&shared.watch).rules.unclean_election = value;
            value.then(warn_of_unclean_election);
        }
    }
    Ok(Answer::default())
}
