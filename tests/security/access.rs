//! What a user may ask of a broker.

use std::collections::{BTreeMap, BTreeSet};

use futures_lite::future::block_on;
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use rmq_client::{NewMessage, Pull, Request};
use rmq_wire::code::request::*;
use rmq_wire::code::response::{NO_PERMISSION, REQUEST_CODE_NOT_SUPPORTED};
use rmq_wire::frame::{Encoding, Frame, FrameWriter};
use rmq_wire::message::{property, sys_flag};
use serde_json::json;

use crate::stage::*;
use crate::support::proxy::Proxy;
use crate::support::security::{self, APPLICATION, connect, create_user, grant};
use crate::support::wait_until;

/// Every code that RocketMQ or we have, and many that nobody has.
fn codes() -> impl Iterator<Item = i32> {
    (-2..8000).chain(200_000..200_100)
}

/// It has what any handler looks for.
fn about_mine(code: i32) -> Request {
    let ack =
        json!({ "c": GROUP, "t": MINE, "r": "0", "so": 0, "q": 0, "rq": 0, "pt": 1, "it": 1, "b": "AQ==" });
    let body = json!({
        "acks": [ack], "topic": MINE, "consumerGroup": GROUP, "groupName": GROUP, "clientId": "a", "clientID": "a",
        "consumerDataSet": [{ "groupName": GROUP }], "topicConfigList": [{ "topicName": MINE }],
        "groupConfigList": [{ "groupName": GROUP }], "mqSet": [], "mode": "POP",
    });
    let names = ["topic", "b"].map(|field| (field, MINE));
    let groups = ["consumerGroup", "group", "groupName", "producerGroup", "a"].map(|field| (field, GROUP));
    let numbers =
        ["queueId", "offset", "commitLogOffset", "sysFlag", "bornTimestamp", "flag", "e", "f", "g", "h"];
    let fields = names.into_iter().chain(groups).chain(numbers.map(|field| (field, "0")));
    fields.fold(Request::new(code), |request, (name, value)| request.field(name, value)).json(&body)
}

#[test]
fn no_code_is_served_without_a_user() {
    let broker = furnished(secured());
    let mut nobody = connect(broker.address(), &security::anonymous());
    for code in codes() {
        assert_eq!(nobody.call(&about_mine(code)).unwrap().code, NO_PERMISSION, "{code}");
    }
}

#[test]
fn a_user_without_rules_may_only_speak_of_itself() {
    let broker = furnished(secured());
    create_user(&mut broker.connect(), "idle", &[]);
    let mut idle = login(&broker, "idle");
    let mut passed = BTreeSet::from_iter(codes().filter(|&code| {
        ![NO_PERMISSION, REQUEST_CODE_NOT_SUPPORTED].contains(&idle.call(&about_mine(code)).unwrap().code)
    }));
    // These find no message to check.
    for code in [VIEW_MESSAGE_BY_ID, END_TRANSACTION, RESUME_CHECK_HALF_MESSAGE] {
        assert!(idle.call_ok(&about_mine(code)).is_err());
        passed.remove(&code);
    }
    assert_eq!(passed, [UNREGISTER_CLIENT, CHECK_CLIENT_CONFIG].into());
}

#[test]
fn a_message_that_is_named_by_position_is_checked_by_its_own_topic() {
    let broker = furnished(secured());
    let (mut owner, proxy) =
        (login(&broker, APPLICATION), Proxy::new(broker.name_server_address(), 1).started());
    let [mine, theirs] = [MINE, THEIRS].map(|topic| position(&send(&mut owner, topic, topic).unwrap()));
    let half = NewMessage { sys_flag: sys_flag::TRANSACTION_PREPARED, ..NewMessage::new(THEIRS, 0, b"half") };
    let half = half.property(property::TRAN_MSG, "true").property(property::PGROUP, "writers");
    let half = position(&owner.send(&half).unwrap());
    let commit =
        Request::new(END_TRANSACTION).field("producerGroup", "writers").field("commitLogOffset", half);
    let commit = commit.field("commitOrRollback", sys_flag::TRANSACTION_COMMIT).field("topic", MINE);
    let view = |offset| Request::new(VIEW_MESSAGE_BY_ID).field("topic", MINE).field("offset", offset);
    let routed = |request: Request| request.field("bname", "broker-a").field("originTopic", MINE);

    for address in [broker.address(), proxy.remoting_address()] {
        let mut tenant = connect(address, &security::user(TENANT));
        assert_denied(tenant.call_ok(&routed(send_back(theirs))), "Topic:theirs");
        assert_denied(tenant.call_ok(&routed(commit.clone())), "Topic:theirs");
        tenant.call_ok(&routed(send_back(mine))).unwrap();
    }
    assert_denied(login(&broker, TENANT).call_ok(&view(theirs)), "Topic:theirs");
    login(&broker, TENANT).call_ok(&view(mine)).unwrap();
    assert_eq!(read(&mut owner, THEIRS).unwrap(), [THEIRS]);
    owner.call_ok(&commit).unwrap();
    wait_until("the commit", || read(&mut owner, THEIRS).unwrap() == [THEIRS, "half"]);
}

#[test]
fn a_groups_retries_are_its_own() {
    let broker = furnished(secured());
    let mut tenant = login(&broker, TENANT);
    for topic in ["%RETRY%others", "%DLQ%others", "%RETRY%others_mine", "RMQ_SYS_TRANS_HALF_TOPIC"] {
        assert_denied(read(&mut tenant, topic), "has no permission");
        assert!(send(&mut tenant, topic, "forged").is_err());
    }
}

#[test]
fn a_revocation_ends_a_held_pull_before_it_gets_anything() {
    let broker = furnished(secured());
    let proxy = Proxy::new(broker.name_server_address(), 1).started();
    let changes = [
        "acl revoke User:tenant Topic:mine",
        "acl grant User:tenant Group:readers Sub --deny",
        "user disable tenant",
    ];
    for change in changes.into_iter().chain(["user delete tenant"]) {
        let end = broker.connect().max_offset(MINE, 0).unwrap();
        let pull = Pull { wait: crate::support::PATIENCE, ..Pull::new(GROUP, MINE, 0, end) };
        let held = [broker.address(), proxy.remoting_address()].map(|address| {
            let mut tenant = connect(address, &security::user(TENANT));
            let ticket = tenant.submit(&pull.request().field("bname", "broker-a")).unwrap();
            tenant.call_ok(&about_mine(GET_MAX_OFFSET).field("bname", "broker-a")).unwrap();
            (tenant, ticket)
        });
        operate(&broker, change);
        send(&mut broker.connect(), MINE, "too late").unwrap();
        for (mut tenant, ticket) in held {
            assert!(tenant.receive(ticket).map_or(true, |reply| reply.body.is_empty()), "{change}");
        }
        assert_eq!(read(&mut login(&broker, TENANT), MINE).unwrap_err().code(), Some(NO_PERMISSION));
        if !change.contains("delete") {
            operate(&broker, "user enable tenant");
            operate(&broker, "acl grant User:tenant Topic:mine Sub");
            operate(&broker, "acl grant User:tenant Group:readers Sub");
        }
    }
}

#[test]
fn a_new_password_closes_the_old_ones_connections() {
    let broker = furnished(secured());
    let mut tenant = login(&broker, TENANT);
    send(&mut tenant, MINE, "before").unwrap();
    operate_with_input(&broker, "user password tenant", "\u{feff} changed\r\n");
    wait_until("the close", || tenant.is_closed());
    send(&mut connect(broker.address(), &security::signing(TENANT, "changed")), MINE, "after").unwrap();
}

#[test]
fn users_share_a_role_and_keep_it_across_a_crash() {
    let mut broker = furnished(secured());
    operate(&broker, "acl grant Role:writers Topic:th* Pub");
    for name in ["ann", "bob"] {
        operate_with_input(&broker, &format!("user create {name}"), &security::password(name));
        assert_denied(send(&mut login(&broker, name), THEIRS, "early"), "has no permission to Pub");
        operate(&broker, &format!("acl grant User:{name} Role:writers"));
    }
    operate(&broker, "acl grant User:bob Topic:theirs Pub --deny --source 127.0.0.0/8");
    broker.kill();
    broker.start();
    send(&mut login(&broker, "ann"), THEIRS, "ann").unwrap();
    assert_denied(send(&mut login(&broker, "bob"), THEIRS, "bob"), "User:bob");
    assert!(operate(&broker, "acl list").contains("Role:writers\tCustom\tAllow\tPub\tTopic:th*\n"));
    operate(&broker, "acl revoke Role:writers");
    assert_denied(send(&mut login(&broker, "ann"), THEIRS, "late"), "User:ann");
    assert_eq!(read(&mut broker.connect(), THEIRS).unwrap(), ["ann"]);
}

#[test]
fn only_a_super_user_makes_or_changes_one() {
    let broker = furnished(secured());
    grant(&mut broker.connect(), "User:tenant", "Cluster:*", "All");
    let mut tenant = login(&broker, TENANT);
    create_user(&mut tenant, "plain", &[]);
    for (code, name, kind) in [
        (AUTH_CREATE_USER, "new", "Super"),
        (AUTH_UPDATE_USER, TENANT, "Super"),
        (AUTH_UPDATE_USER, "operator", ""),
        (AUTH_DELETE_USER, "operator", ""),
    ] {
        let user = json!({ "username": name, "password": "taken", "userType": kind });
        assert_denied(tenant.call_ok(&Request::new(code).field("username", name).json(&user)), "Super");
    }
}

#[test]
fn no_request_sets_a_path_while_the_broker_runs() {
    const UPDATE_BROKER_CONFIG: i32 = 25;
    const UPDATE_NAMESRV_CONFIG: i32 = 318;
    let broker = secured().started();
    let target = broker.folder().join("planted");
    let settings = ["configStorePath", "brokerConfigPath", "kvConfigPath", "rocketmqHome"];
    for (address, code) in
        [(broker.address(), UPDATE_BROKER_CONFIG), (broker.name_server_address(), UPDATE_NAMESRV_CONFIG)]
    {
        for key in settings {
            let request = Request::new(code).body(format!("{key}={}", target.display()));
            assert!(connect(address, &security::operator()).call_ok(&request).is_err(), "{key}");
        }
    }
    assert!(!target.exists());
}

#[test]
fn among_sends_that_come_together_each_is_judged_by_its_own_signature() {
    let broker = furnished(secured());
    create_user(&mut broker.connect(), "gone", &[("Topic:*", "Pub")]);
    operate(&broker, "user disable gone");
    let (mut random, mut bytes, mut expected) = (fastrand::Rng::with_seed(8), Vec::new(), BTreeMap::new());
    for opaque in 0..500 {
        let (user, topic) = (
            random.choice([TENANT, APPLICATION, "gone", "stranger"]).unwrap(),
            random.choice([MINE, THEIRS]).unwrap(),
        );
        let (body, is_altered) = (vec![b'a'; random.usize(900..1200)], random.u8(..8) == 0);
        let request =
            NewMessage::new(topic, 0, &body).request().signed(&security::user(user).credentials.unwrap());
        let request = if is_altered { request.body(&body[1..]) } else { request };
        request.write(FrameWriter::request(&mut bytes, Encoding::Json, SEND_MESSAGE_V2, opaque));
        let is_allowed = !is_altered && (user == APPLICATION || (user, topic) == (TENANT, MINE));
        expected.insert(opaque, if is_allowed { 0 } else { NO_PERMISSION });
    }
    let codes = block_on(async {
        let (mut stream, mut codes) =
            (dial(broker.address(), &security::anonymous()).await.unwrap(), BTreeMap::new());
        stream.write_all(&bytes).await.unwrap();
        stream.flush().await.unwrap();
        while codes.len() < expected.len() {
            let mut reply = vec![0; 4];
            stream.read_exact(&mut reply).await.unwrap();
            reply.resize(4 + u32::from_be_bytes(reply[..].try_into().unwrap()) as usize, 0);
            stream.read_exact(&mut reply[4..]).await.unwrap();
            let reply = Frame::decode(&reply).unwrap();
            codes.insert(reply.opaque, reply.code);
        }
        codes
    });
    assert_eq!(codes, expected);
}
