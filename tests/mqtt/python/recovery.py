"""What outlives the server. Each scenario stops at its `yield` while the test replaces the server."""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

from device import Device, Will, payloads
from stage import IS_OURS, PORTS, V3, V5, Stage, same
from wire import PUBCOMP, PUBREC, PUBREL, Wire, again


def a_session_keeps_its_filters_and_its_messages(stage: Stage) -> Iterator[None]:
    filters = {"plain": stage / "plain", "wild/a": stage / "wild/+"}
    # mosquitto 2.0.11 does not save shared subscriptions.
    if IS_OURS:
        filters["share"] = f"$share/g/{stage / 'share'}"
    publisher = Device(stage)
    for topic, topic_filter in filters.items():
        Device(stage, topic, resumes=True).subscribe(topic_filter).leave()
        publisher.publish(stage / topic, "before")
    Device(stage, "cleaned", resumes=True).subscribe(stage / "plain").leave()
    Device(stage, "cleaned").leave()
    Device(stage, "passing").subscribe(stage / "plain")
    yield
    publisher = Device(stage)
    for topic in filters:
        publisher.publish(stage / topic, "after")
        keeper = Device(stage, topic, resumes=True)
        assert keeper.has_session
        same(payloads(keeper.drain(publisher, stage / topic)), ["before", "after"], topic)
    same([Device(stage, name, resumes=True).has_session for name in ["cleaned", "passing"]], [False, False])


def what_was_not_acknowledged_comes_again(stage: Stage) -> Iterator[None]:
    keeper = Device(stage, "keeper", resumes=True, acks_itself=False).subscribe(stage / "a")
    Device(stage).publish(stage / "a", "held")
    keeper.receive(1)
    yield
    same(payloads(Device(stage, "keeper", resumes=True).drain(Device(stage), stage / "a")), ["held"])


def retained_messages_stay_as_they_were(stage: Stage) -> Iterator[None]:
    publisher = Device(stage)
    for topic, payload in [("kept", "old"), ("kept", "new"), ("cleared", "old"), ("cleared", "")]:
        publisher.publish(stage / topic, payload, retain=True)
    yield
    same(payloads(Device(stage).subscribe(stage / "+").drain(Device(stage), stage / "kept")), ["new"])


def a_qos_2_message_that_is_sent_again_is_published_once(stage: Stage) -> Iterator[None]:
    Device(stage, "keeper", resumes=True).subscribe(stage / "a").leave()
    wire = Wire(stage).resume("sender")
    message = wire.message(stage / "a", "once", 2, id=7)
    wire.send(message).expect_step(PUBREC, 7)
    wire.send(wire.message(stage / "a", "done", 2, id=8)).expect_step(PUBREC, 8)
    wire.step(PUBREL, 8).expect_step(PUBCOMP, 8)
    yield
    wire = Wire(stage).resume("sender")
    for id, data in [(7, again(message)), (8, wire.message(stage / "a", "id used again", 2, id=8))]:
        wire.send(data).expect_step(PUBREC, id)
        wire.step(PUBREL, id).expect_step(PUBCOMP, id)
    got = Device(stage, "keeper", resumes=True).drain(Device(stage), stage / "a")
    same(sorted(payloads(got)), ["done", "id used again", "once"])


def a_qos_2_delivery_goes_on_from_where_it_stood(stage: Stage) -> Iterator[None]:
    publisher = Device(stage)
    wires = [Wire(stage).resume(name).subscribe(stage / "a", 2) for name in ["sent", "released"]]
    publisher.publish(stage / "a", "once", 2)
    sent, released = (wire.delivery() for wire in wires)
    wires[1].step(PUBREC, released.id).expect_step(PUBREL, released.id)
    yield
    got = Wire(stage).resume("sent").delivery()
    same((got.payload, got.id), ("once", sent.id))
    wire = Wire(stage).resume("released")
    wire.expect_step(PUBREL, released.id)
    wire.step(PUBCOMP, released.id)
    Device(stage).publish(stage / "a", "next", 2)
    same(wire.delivery().payload, "next")


def the_wills_of_those_who_were_connected_are_published(stage: Stage) -> Iterator[None]:
    Device(stage, "watcher", resumes=True).subscribe(stage / "will").leave()
    Device(stage, "polite", will=Will(stage / "will", "polite")).leave()
    Device(stage, "connected", will=Will(stage / "will")).publish(stage / "a", "")
    yield
    watcher = Device(stage, "watcher", resumes=True)
    # At least once: a master may be replaced between publishing a will and logging that it has.
    same(set(payloads(watcher.receive(1) + watcher.drain(Device(stage), stage / "will"))), {"gone"})


def await_next_server() -> None:
    """The test writes its port into a file."""
    print("ready", flush=True)
    while not Path("next-port").exists():
        time.sleep(0.02)
    PORTS["tcp"] = int(Path("next-port").read_text())


scenarios = [
    a_session_keeps_its_filters_and_its_messages,
    what_was_not_acknowledged_comes_again,
    retained_messages_stay_as_they_were,
    a_qos_2_message_that_is_sent_again_is_published_once,
    a_qos_2_delivery_goes_on_from_where_it_stood,
    *[the_wills_of_those_who_were_connected_are_published] * IS_OURS,
]
stages = [(scenario, Stage(f"t{n}v{version}", version)) for n, scenario in enumerate(scenarios) for version in [V3, V5]]
plays = [scenario(stage) for scenario, stage in stages]
for play in plays:
    next(play)
await_next_server()
for play, (scenario, stage) in zip(plays, stages, strict=True):
    print(scenario.__name__, "on", stage.root, file=sys.stderr)
    next(play, None)
