//! Java's producer and consumer on one side, and mosquitto's clients on the other.

use crate::java::{V4, V5};
use crate::support::broker::Broker;
use crate::support::mosquitto::tool;
use crate::support::process::run;

#[test]
fn java_and_mqtt_devices_reach_each_other() {
    for java in [&V5, &V4] {
        let broker = Broker::new(2).with_mqtt().started();
        let device = |name, arguments: &str| {
            let finished = run(&mut tool(&broker, name, arguments));
            assert!(finished.status.success(), "{finished:?}");
            finished.stdout
        };
        let lamp = "-c -i lamp -q 1 -t lasting-topic/+/lamp -v";
        device("sub", &format!("{lamp} -E"));
        device("pub", "-i sensor -q 2 -t lasting-topic/hall/heat -m 21.5");
        device("pub", "-i sensor -q 1 -t lasting-topic/hall/door -n");
        java.play(
            "a_consumer_hears_devices_and_a_producer_answers",
            broker.name_server_address(),
            broker.address(),
        );

        // The producer has compressed the three in the middle, and each is more than one read of the broker's.
        let long = "0123456789".repeat(30_000);
        let expected =
            ["on", &long, &long, &long, "off"].map(|body| format!("lasting-topic/hall/lamp {body}\n"));
        let got = device("sub", &format!("{lamp} -C 5"));
        assert!(got == expected.concat(), "{got:.200}");
    }
}
