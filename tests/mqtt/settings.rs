//! What an operator's changes do to sessions.

use std::process::Command;

use rmq_wire::body::{PERM_READ, PERM_WRITE, TopicConfig};

use crate::server::{await_output, broker};
use crate::support::broker::Broker;
use crate::support::mosquitto::tool;
use crate::support::process::{Process, run};
use crate::support::security::{self, APPLICATION, create_user};

#[track_caller]
fn printed(command: &mut Command) -> String {
    let finished = run(command);
    assert!(finished.status.success(), "{finished:?}");
    finished.stdout
}

fn set_perm(broker: &Broker, topic: &str, perm: u32) {
    broker.connect().create_topic(&TopicConfig { perm, ..TopicConfig::new(topic, 1) }).unwrap();
}

#[test]
fn a_topic_that_is_not_readable_keeps_its_messages_until_it_is() {
    let broker = broker().started();
    let publish = |arguments: &str| printed(&mut tool(&broker, "pub", &format!("-q 1 {arguments}")));
    set_perm(&broker, "dark", PERM_WRITE);
    publish("-t dark/a -m kept -r");
    publish("-t lit/a -m ready -r");
    let mut subscribers = ["-t dark/# -t lit/# -C 4", "-t $share/g/dark/# -t lit/# -C 3", "-t +/a -C 3"]
        .map(|arguments| Process::spawn(&mut tool(&broker, "sub", &format!("-q 1 {arguments}"))));
    subscribers.iter_mut().for_each(|it| await_output(it, "ready"));
    publish("-t dark/a -m held");
    publish("-t lit/a -m seen");
    subscribers.iter_mut().for_each(|it| await_output(it, "seen"));

    set_perm(&broker, "dark", PERM_READ | PERM_WRITE);
    let [mut plain, mut member, mut wide] = subscribers;
    assert_eq!(plain.wait().stdout, "ready\nseen\nkept\nheld\n");
    assert_eq!(member.wait().stdout, "ready\nseen\nheld\n");
    publish("-t dark/a -m later");
    assert_eq!(wide.wait().stdout, "ready\nseen\nlater\n");
}

#[test]
fn a_session_from_before_there_were_users_becomes_that_of_its_first() {
    const SWITCHES: [&str; 2] = ["authenticationEnabled", "authorizationEnabled"];
    const RESUME: &str = "-c -i old -q 1 -t mine/a -E";
    security::turn_on_but_allow_cleartext();
    let mut broker = SWITCHES.iter().fold(broker(), |broker, key| broker.set(key, false)).started();
    printed(&mut tool(&broker, "sub", RESUME));
    broker.kill();
    SWITCHES.iter().for_each(|key| broker.configure(key, true));
    broker.start();
    create_user(&mut broker.connect(), "tenant", &[("Topic:mine", "Pub,Sub")]);

    let resume = |user| tool(&broker, "sub", &format!("{RESUME} -u {user} -P {}", security::password(user)));
    printed(&mut resume("tenant"));
    let refused = run(&mut resume(APPLICATION));
    assert!(refused.stderr.contains("not authorised"), "{refused:?}");
}
