"""Shared subscriptions (4.8.2 of MQTT 5), which both servers also offer to 3.1.1."""

import time

from paho.mqtt.client import MQTTMessage

from device import Device, payloads, value
from stage import PATIENCE, Stage, in_5, in_both, ours_in_5, ours_in_both, play, same


def gather(members: list[Device], count: int) -> list[MQTTMessage]:
    deadline = time.monotonic() + PATIENCE
    while sum(len(member.inbox) for member in members) < count:
        assert time.monotonic() < deadline, [payloads(member.inbox) for member in members]
        for member in members:
            member.paho.loop(0.005)
    return [message for member in members for message in member.receive(len(member.inbox))]


@in_both
def each_group_gets_each_message_once(stage: Stage) -> None:
    publisher, plain = Device(stage), Device(stage).subscribe(stage / "+")
    shares = [f"$share/one/{stage / '+'}", f"$share/two/{stage / '+'}", f"$share/one/{stage / 'a'}"]
    groups = [[Device(stage).subscribe(share) for _ in range(2)] for share in shares]
    for round in range(2):
        sent = [f"{round}-{count:02}" for count in range(30)]
        for payload in sent:
            publisher.publish(stage / "a", payload)
        for members in [*groups, [plain]]:
            got = gather(members, len(sent))
            same((sorted(payloads(got)), {it.topic for it in got}), (sent, {stage / "a"}))


@in_5
def a_member_that_is_full_leaves_the_work_to_the_others(stage: Stage) -> None:
    share, publisher = f"$share/g/{stage / 'a'}", Device(stage)
    members = [Device(stage, acks_itself=False, ReceiveMaximum=1).subscribe(share) for _ in range(3)]
    for payload in "abc":
        publisher.publish(stage / "a", payload)
    same(sorted(payloads(member.receive(1)[0] for member in members)), list("abc"))


@in_both
def those_that_stay_get_all_after_the_others_have_left(stage: Stage) -> None:
    share, publisher = f"$share/g/{stage / '#'}", Device(stage)
    unsubscriber, leaver, stayer = (Device(stage).subscribe(share) for _ in range(3))
    unsubscriber.unsubscribe(share)
    leaver.leave()
    for payload in "abcdef":
        publisher.publish(stage / "a", payload)
    same(sorted(payloads(stayer.receive(6))), list("abcdef"))


@in_both
def a_group_begins_empty_and_ends_with_its_last_member(stage: Stage) -> None:
    share, publisher = f"$share/g/{stage / 'a'}", Device(stage)
    for _ in range(2):
        publisher.publish(stage / "a", "before")
        member = Device(stage).subscribe(share)
        same(payloads(member.drain(publisher, stage / "a")), [])
        member.unsubscribe(share)
        member.leave()


@in_both
def a_group_gathers_messages_for_a_member_that_is_away(stage: Stage) -> None:
    Device(stage, "keeper", resumes=True).subscribe(f"$share/g/{stage / 'a'}").leave()
    Device(stage).publish(stage / "a", "waiting")
    same(payloads(Device(stage, "keeper", resumes=True).receive(1)), ["waiting"])


@ours_in_both
def what_a_vanished_member_held_goes_to_another(stage: Stage) -> None:
    """The specification recommends it, and mosquitto drops the message."""
    share = f"$share/g/{stage / 'a'}"
    holder = Device(stage, acks_itself=False).subscribe(share)
    Device(stage).publish(stage / "a", "held")
    holder.receive(1)
    heir = Device(stage).subscribe(share)
    holder.vanish()
    same(payloads(heir.receive(1)), ["held"])


@ours_in_5
def a_member_gets_its_own_identifier_and_no_retained_message(stage: Stage) -> None:
    """mosquitto 2.0.11 sends the retained one."""
    publisher = Device(stage)
    publisher.publish(stage / "a", "kept", retain=True)
    member = Device(stage).subscribe(f"$share/g/{stage / 'a'}", SubscriptionIdentifier=9)
    publisher.publish(stage / "a", "live")
    same([(it.payload, value(it, "SubscriptionIdentifier")) for it in member.receive(1)], [(b"live", [9])])


play()
