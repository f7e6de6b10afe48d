use std::net::SocketAddr;

use rmq_wire::body::access::{AclInfo, PolicyEntry, PolicyInfo, UserInfo};
use rmq_wire::frame::{Encoding, Frame, FrameWriter};

use super::Action::*;
use super::Resource::*;
use super::edit::{Edit, EditError};
use super::*;

const HERE: &str = "10.1.2.3:4";

fn here() -> SocketAddr {
    HERE.parse().unwrap()
}

fn apply(subjects: &mut Subjects, edit: Edit) -> Result<(), EditError> {
    match edit.decide(subjects, true)? {
        (name, Some(subject)) => subjects.insert(name.into(), subject.into()),
        (name, None) => subjects.remove(&*name),
    };
    Ok(())
}

/// Each entry is `POLICY DECISION ACTIONS RESOURCE`, and perhaps a source.
fn grant(subject: &str, entries: &[&str]) -> Edit {
    let policy = |kind: &str| {
        let words =
            entries.iter().map(|text| Vec::from_iter(text.split(' '))).filter(|words| words[0] == kind);
        let entry = |words: Vec<&str>| PolicyEntry {
            decision: words[1].into(),
            actions: words[2].split(',').map(String::from).collect(),
            resource: words[3].into(),
            source_ips: words[4..].iter().map(|&source| source.into()).collect(),
        };
        PolicyInfo { policy_type: kind.into(), entries: words.map(entry).collect() }
    };
    Edit::Grant(AclInfo { subject: subject.into(), policies: vec![policy("Custom"), policy("Default")] })
}

fn user(password: &str) -> UserInfo {
    UserInfo { username: "app".into(), password: Secret::new(password), ..UserInfo::default() }
}

fn with_user(entries: &[&str]) -> Subjects {
    let mut subjects = Subjects::new();
    apply(&mut subjects, Edit::CreateUser(user("secret"))).unwrap();
    apply(&mut subjects, grant("User:app", entries)).unwrap();
    subjects
}

fn authority(subjects: &Subjects) -> Authority {
    Authority::new(&Settings { cluster: "main".into(), ..Settings::default() }, subjects.clone())
}

fn allows(subjects: &Subjects, need: Need) -> bool {
    let authority = authority(subjects);
    authority.allow(&authority.caller_named("app", here()).unwrap(), need).is_ok()
}

fn request(fields: &[(&str, &str)], body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let frame = FrameWriter::request(&mut bytes, Encoding::Binary, 11, 1);
    fields.iter().fold(frame, |frame, (name, value)| frame.field(name, value)).finish(body);
    bytes
}

#[test]
fn the_most_specific_entry_decides_and_a_tie_denies() {
    let subjects = with_user(&[
        "Default Allow All *",
        "Custom Deny Pub Topic:pay*",
        "Custom Allow Pub Topic:payments-eu*",
        "Custom Deny All Topic:payments-eu-cards",
        "Custom Allow Sub Group:tied",
        "Custom Deny Sub Group:tied",
        "Custom Deny Delete Topic:far 192.168.0.0/16",
        "Custom Deny Delete Topic:near 10.0.0.0/8",
    ]);
    for (need, expected) in [
        (Pub.on(Topic("orders")), true),
        (Pub.on(Topic("payments")), false),
        (Sub.on(Topic("payments")), true),
        (Pub.on(Topic("payments-eu-1")), true),
        (Pub.on(Topic("payments-eu-cards")), false),
        (Sub.on(Group("tied")), false),
        (Pub.on(Topic("%RETRY%tied")), false),
        (Sub.on(Group("tied")).or(Get), false),
        (Delete.on(Topic("far")), true),
        (Delete.on(Topic("near")), false),
        (Sub.on(Topic("rmq_sys_audit")), false),
    ] {
        assert_eq!(allows(&subjects, need), expected, "{need}");
        assert_eq!(Need::parse(&need.to_string()), Some(need));
    }
}

#[test]
fn a_role_gives_its_rules_to_its_holders_even_in_a_circle() {
    let mut subjects = with_user(&["Custom Deny Pub Topic:b"]);
    assert!(apply(&mut subjects, grant("User:app", &["Custom Allow All Role:one"])).is_err());
    apply(&mut subjects, grant("Role:one", &["Custom Allow Pub Topic:a"])).unwrap();
    apply(&mut subjects, grant("Role:two", &["Custom Allow Pub Topic:b", "Custom Allow All Role:one"]))
        .unwrap();
    apply(&mut subjects, grant("Role:one", &["Custom Allow All Role:two"])).unwrap();
    assert!(!allows(&subjects, Pub.on(Topic("a"))));
    apply(&mut subjects, grant("User:app", &["Custom Allow All Role:two"])).unwrap();
    assert_eq!(["a", "b", "c"].map(|topic| allows(&subjects, Pub.on(Topic(topic)))), [true, false, false]);
}

#[test]
fn what_is_not_understood_is_refused_and_only_a_super_user_makes_another() {
    let mut subjects = with_user(&["Custom Allow Pub Topic:a"]);
    for entry in
        ["Deny Publish Topic:a", "Deny Pub Queue:a", "Deny Pub Topic:a*b", "No Pub *", "Deny Pub * 10.0.0"]
    {
        assert!(apply(&mut subjects, grant("User:app", &[&format!("Custom {entry}")])).is_err(), "{entry}");
    }
    let promotion = Edit::UpdateUser(UserInfo { user_type: "super".into(), ..user("") });
    assert_eq!(promotion.decide(&subjects, false), Err(EditError::NotSuper));
}

#[test]
fn a_signature_covers_every_value_and_the_body() {
    let (authority, gate) = (authority(&with_user(&["Custom Allow Pub Topic:a"])), Gate::new(here()));
    let cause = |bytes: &[u8]| {
        authority.identify_frame(&gate, &Frame::decode(bytes).unwrap()).err().map(|it| it.cause)
    };
    let plain = request(&[("topic", "orders")], b"body");
    let signed = |name, secret| Credentials::new(name, secret).sign_frame(&plain).unwrap();
    assert_eq!(cause(&signed("app", "secret")), None);
    assert_eq!(cause(&plain), Some(Cause::NoKey));
    assert_eq!(cause(&signed("other", "secret")), Some(Cause::UnknownKey));
    assert_eq!(cause(&signed("app", "guess")), Some(Cause::WrongSignature));
    for part in [&b"orders"[..], b"body"] {
        let mut altered = signed("app", "secret");
        let at = memchr::memmem::find(&altered, part).unwrap();
        altered[at] ^= 1;
        assert_eq!(cause(&altered), Some(Cause::WrongSignature));
    }
    gate.certify(Some("app"));
    assert_eq!(cause(&plain), None);
    assert_eq!(cause(&request(&[("topic", "a"), ("topic", "b")], b"")), Some(Cause::WrongSignature));
}

#[test]
fn a_caller_does_not_outlast_its_password_or_its_user() {
    let mut subjects = with_user(&["Custom Allow Pub Topic:a"]);
    let caller = authority(&subjects).caller_named("app", here()).unwrap();
    for (edit, cause) in [
        (grant("User:app", &["Custom Allow Pub Topic:b"]), None),
        (Edit::UpdateUser(user("new")), Some(Cause::WrongSignature)),
        (Edit::UpdateUser(UserInfo { user_status: "disable".into(), ..user("") }), Some(Cause::Disabled)),
        (Edit::DeleteUser("app".into()), Some(Cause::UnknownKey)),
    ] {
        apply(&mut subjects, edit).unwrap();
        assert_eq!(authority(&subjects).renew(&caller).err().map(|denial| denial.cause), cause);
    }
}

const ACCOUNTS: &str = "\u{feff}globalWhiteRemoteAddresses:\r\n- 10.9.*.*\r\naccounts:\r\n- accessKey: app \r\n  \
    secretKey: 012345678\r\n  Admin: FALSE\r\n  defaultTopicPerm: sub\r\n  topicPerms:\r\n  - a=PUB\r\n  - b = DENY\r\n";

#[test]
fn acl_1_files_give_the_same_answers_and_a_whitelist_administers_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("plain_acl.yml");
    std::fs::write(&path, ACCOUNTS).unwrap();
    let settings = Settings { files: Some(AccountFiles::open(&path).unwrap()), ..Settings::default() };
    let authority = Authority::new(&settings, Subjects::new());
    let app = authority.identify_password(&Gate::new(here()), "app", "012345678").unwrap();
    let needs = [Pub.on(Topic("a")), Sub.on(Topic("a")), Sub.on(Topic("b")).or(Get), Sub.on(Topic("c"))];
    assert_eq!(needs.map(|need| authority.allow(&app, need).is_ok()), [true, false, false, true]);

    let listed = authority.identify_password(&Gate::new("10.9.0.1:1".parse().unwrap()), "", "").unwrap();
    let needs = [Pub.on(Topic("b")), Delete.on(Topic("b")), Get.on(Cluster), Sub.on(Topic("rmq_sys_audit"))];
    assert_eq!(needs.map(|need| authority.allow(&listed, need).is_ok()), [true, false, false, false]);

    std::fs::write(&path, ACCOUNTS.replace("topicPerms", "topicPerm")).unwrap();
    let fault = AccountFiles::open(&path).unwrap_err();
    assert!(fault.contains("line 8") && !fault.contains("012345678"), "{fault}");
}
