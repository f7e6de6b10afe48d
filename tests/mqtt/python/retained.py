"""Retained messages. Clauses are those of MQTT 5."""

import time

from paho.mqtt.subscribeoptions import SubscribeOptions

from device import Device, payloads, value
from stage import Stage, in_5, in_both, ours_in_both, play, same
from wire import PUBCOMP, PUBREL, Wire


@in_both
def a_new_subscriber_gets_the_last_one(stage: Stage) -> None:
    """[MQTT-3.3.1-5], [MQTT-3.3.1-8], [MQTT-3.3.1-9], [MQTT-3.3.1-12]"""
    publisher, present = Device(stage), Device(stage).subscribe(stage / "a")
    for payload, retain in [("old", True), ("new", True), ("passing", False)]:
        publisher.publish(stage / "a", payload, retain=retain)
    same([it.retain for it in present.receive(3)], [False] * 3)
    publisher.leave()
    got = Device(stage).subscribe(stage / "a", 2).drain(Device(stage), stage / "a")
    same([(it.payload, it.retain, it.qos) for it in got], [(b"new", True, 1)])


@in_both
def it_has_the_lower_of_the_two_qos(stage: Stage) -> None:
    publisher, witness = Device(stage), Device(stage).subscribe(stage / "+")
    for sent in range(3):
        publisher.publish(stage / f"{sent}", "kept", sent, retain=True)
        witness.receive(1)
        # This waits for the acknowledgement that QoS 0 does not have.
        publisher.publish(stage / f"{sent}", "passing")
        witness.receive(1)
        got = [Device(stage).subscribe(stage / f"{sent}", wanted).receive(1)[0] for wanted in range(3)]
        same([(it.payload, it.qos) for it in got], [(b"kept", min(sent, wanted)) for wanted in range(3)])


@in_both
def an_empty_one_is_delivered_and_clears_the_topic(stage: Stage) -> None:
    """[MQTT-3.3.1-6], [MQTT-3.3.1-7]"""
    publisher, present = Device(stage), Device(stage).subscribe(stage / "a")
    publisher.publish(stage / "a", "kept", retain=True)
    publisher.publish(stage / "a", "", retain=True)
    same(payloads(present.receive(2)), ["kept", ""])
    same(payloads(Device(stage).subscribe(stage / "#").drain(publisher, stage / "a")), [])


@in_both
def a_filter_gets_those_of_all_its_topics(stage: Stage) -> None:
    publisher, mark = Device(stage), f"mark{stage.root}"
    rooms = [stage / f"room/{number}/{mark}" for number in range(60)]
    others = [stage / "room", stage / mark, f"{stage.root}x/{mark}", f"/{mark}", f"${stage.root}/{mark}"]
    for topic in rooms + others:
        publisher.publish(topic, topic, retain=True)
    for pattern, last, expected in [
        (stage / f"room/+/{mark}", rooms[0], rooms),
        (stage / "room/#", rooms[0], [*rooms, others[0]]),
        (f"+/{mark}", others[1], others[1:4]),
        (f"${stage.root}/#", others[4], others[4:]),
    ]:
        got = Device(stage).subscribe(pattern).drain(publisher, last)
        same(
            sorted((it.topic, it.payload.decode(), it.retain) for it in got), sorted((it, it, True) for it in expected)
        )


@in_both
def subscribing_again_brings_it_again_and_resuming_does_not(stage: Stage) -> None:
    """[MQTT-3.8.4-4]"""
    publisher, subscriber = Device(stage), Device(stage, "keeper", resumes=True)
    publisher.publish(stage / "a", "kept", retain=True)
    for _ in range(2):
        same(payloads(subscriber.subscribe(stage / "a").drain(publisher, stage / "a")), ["kept"])
    subscriber.leave()
    same(payloads(Device(stage, "keeper", resumes=True).drain(publisher, stage / "a")), [])


@in_both
def one_that_was_not_acknowledged_comes_again(stage: Stage) -> None:
    """[MQTT-4.4.0-1]"""
    publisher, subscriber = Device(stage), Device(stage, "keeper", resumes=True, acks_itself=False)
    publisher.publish(stage / "a", "kept", retain=True)
    [first] = subscriber.subscribe(stage / "a").receive(1)
    subscriber.leave()
    got = Device(stage, "keeper", resumes=True).drain(publisher, stage / "a")
    same([(it.payload, it.mid, it.dup) for it in got], [(b"kept", first.mid, True)])


@ours_in_both
def its_successor_does_not_come_under_its_packet_id(stage: Stage) -> None:
    """A client that holds the id would take the new one for a repeat, and one that does not would get it twice."""
    publisher, subscriber = Device(stage), Wire(stage).resume("keeper")
    publisher.publish(stage / "a", "old", qos=2, retain=True)
    first = subscriber.subscribe(stage / "a", 2).delivery()
    subscriber.socket.close()
    publisher.publish(stage / "a", "new", qos=2, retain=True)
    subscriber = Wire(stage).resume("keeper")
    subscriber.expect_step(PUBREL, first.id)
    second = subscriber.delivery()
    same([first.payload, second.payload, second.id == first.id], ["old", "new", False])
    subscriber.step(PUBCOMP, first.id).ping()


@in_5
def retain_handling_chooses_when_it_is_sent(stage: Stage) -> None:
    """[MQTT-3.3.1-9] to [MQTT-3.3.1-11]"""
    publisher = Device(stage)
    publisher.publish(stage / "a", "kept", retain=True)
    for handling, expected in enumerate([[1, 1], [1, 0], [0, 0]]):
        subscriber, options = Device(stage), SubscribeOptions(1, retainHandling=handling)
        counts = [len(subscriber.subscribe(stage / "a", options).drain(publisher, stage / "a")) for _ in range(2)]
        same(counts, expected, handling)


@in_5
def retain_as_published_keeps_the_flag(stage: Stage) -> None:
    """[MQTT-3.3.1-13]"""
    publisher, subscriber = Device(stage), Device(stage).subscribe(stage / "a", SubscribeOptions(1, False, True))
    for retain in [True, False]:
        publisher.publish(stage / "a", "hello", retain=retain)
        same(subscriber.receive(1)[0].retain, retain)


@in_5
def it_keeps_its_properties_until_it_expires(stage: Stage) -> None:
    """3.3.1.3, [MQTT-3.3.2-5]"""
    publisher = Device(stage)
    publisher.publish(stage / "brief", "brief", retain=True, MessageExpiryInterval=1)
    publisher.publish(stage / "long", "long", retain=True, MessageExpiryInterval=1000, UserProperty=[("a", "b")])
    time.sleep(2.2)
    got = Device(stage).subscribe(stage / "+", SubscriptionIdentifier=7).drain(publisher, stage / "long")
    same(payloads(got), ["long"])
    same([value(got[0], "UserProperty"), value(got[0], "SubscriptionIdentifier")], [[("a", "b")], [7]])
    assert value(got[0], "MessageExpiryInterval") in range(900, 999)


play()
