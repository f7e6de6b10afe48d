//! Each official client plays the same scenarios, against a broker of its own.

use rmq_wire::message::property;

use crate::programs::{Program, python};
use crate::stage::{Stage, broker};
use crate::support::process::run;

/// The module `$module`, with a test for each scenario that is named.
macro_rules! scenarios {
    ($module:ident: $program:expr, $stage:expr; every) => {
        scenarios!($module: $program, $stage;
            messages_arrive_intact,
            a_compressed_remoting_message_arrives_intact,
            fifo_messages_arrive_in_order,
            a_delayed_message_waits_unless_recalled,
            transactions_follow_their_verdicts,
            a_message_comes_again_when_its_invisible_time_ends,
            a_push_consumer_retries_and_then_gives_up,
            an_ordered_push_consumer_retries_in_place
        );
    };
    ($module:ident: $program:expr, $stage:expr; $($scenario:ident),+) => {
        mod $module {
            use super::*;
            $(#[test] fn $scenario() { crate::clients::play($program, stringify!($scenario), &$stage) })+
        }
    };
}

scenarios!(python: Program::Python("scenarios.py"), Stage::new(broker()); every);
scenarios!(java_5_2: Program::Java("5.2.2"), Stage::new(broker()); every);
scenarios!(java_5_0: Program::Java("5.0.8"), Stage::new(broker()); every);
scenarios!(go: Program::Go, Stage::new(broker()); every);
scenarios!(node: Program::Node, Stage::new(broker()); every);
scenarios!(rust: Program::Rust, Stage::new(broker());
    messages_arrive_intact,
    fifo_messages_arrive_in_order,
    a_delayed_message_waits,
    transactions_follow_their_verdicts,
    a_message_comes_again_when_its_invisible_time_ends
);

/// The program checks what it receives, and this what Remoting consumers do.
pub fn play(program: Program, scenario: &str, stage: &Stage) {
    let printed = program.play(scenario, stage.endpoint(), &[]);
    let bodies = |topic| stage.read(topic, |message| String::from_utf8_lossy(message.body).into_owned());
    match scenario {
        "messages_arrive_intact" => {
            let seen = stage.read("Normal", |message| {
                let [id, tag, keys, colour] = [property::UNIQ_KEY, property::TAGS, property::KEYS, "colour"]
                    .map(|name| message.property(name).unwrap_or_default());
                let mut keys = Vec::from_iter(keys.split(' '));
                keys.sort_unstable();
                let is_intact = message.body == "0123456789".repeat(100_000).as_bytes();
                (tag, keys, colour, is_intact) == ("wanted", vec!["k1", "k2"], "grün", true)
                    && printed.contains(&format!("sent {id}\n"))
            });
            assert_eq!((seen.len(), seen.contains(&true)), (2, true), "{printed}");
        }
        "a_push_consumer_retries_and_then_gives_up" => assert_eq!(bodies("%DLQ%Retrying"), ["poison"]),
        "an_ordered_push_consumer_retries_in_place" => assert_eq!(bodies("%DLQ%Ordered"), ["poison"]),
        _ => {}
    }
}

#[test]
fn the_manuals_example_runs() {
    let manual = include_str!("../../docs/grpc.md");
    let example = manual.split_once("```python\n").unwrap().1.split_once("```").unwrap().0;
    let stage = Stage::new(broker());
    let example =
        example.replace("127.0.0.1:8081", &stage.endpoint().to_string()).replace("orders", "Normal");
    let finished = run(python().args(["-c", &example]).env("HOME", stage.broker.folder()));
    assert_eq!(finished.stdout, "b'hello'\n", "{}", finished.stderr);
}
