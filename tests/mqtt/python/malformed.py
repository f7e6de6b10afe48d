"""Packets that no client should send. Each must end its own connection, and no other.

Clauses are those of MQTT 5. mosquitto 2.0.11 lets the cases under IS_OURS pass.
"""

from collections.abc import Callable
from contextlib import suppress

from device import Device, payloads
from stage import IS_OURS, Stage, in_5, in_both, ours_in_both, play, same
from wire import (
    CLEAN,
    CONNACK,
    CONNECT,
    DISCONNECT,
    PINGREQ,
    PUBACK,
    PUBLISH,
    PUBREL,
    SUBACK,
    SUBSCRIBE,
    UNSUBSCRIBE,
    Wire,
    again,
    number,
    packet,
    text,
)


def each_ends(stage: Stage, begin: Callable[[], Wire], cases: dict[str, bytes]) -> None:
    """A bystander with the widest filter must get none of it."""
    bystander, survived = Device(stage).subscribe("#"), []
    for name, data in cases.items():
        try:
            begin().send(data).ending()
        except (AssertionError, TimeoutError) as error:
            survived.append(f"{name}: {error}")
    same(survived, [])
    same(payloads(bystander.drain(Device(stage), stage / "a")), [])


@in_both
def a_bad_greeting_is_not_accepted(stage: Stage) -> None:
    wire = Wire(stage)
    good = wire.greeting("a")
    cases = {
        "no CONNECT first [MQTT-3.1.0-1]": wire.message(stage / "a", "early"),
        "another protocol's name [MQTT-3.1.2-1]": good.replace(b"MQTT", b"MQTX"),
        "the reserved flag [MQTT-3.1.2-3]": wire.greeting("a", CLEAN | 1),
        "a will's QoS of 3 [MQTT-3.1.2-12]": wire.greeting("a", CLEAN | 0x18, will=stage / "a"),
        "a will's topic with a wildcard [MQTT-4.7.0-1]": wire.greeting("a", will=stage / "#"),
        "a will that is missing [MQTT-3.1.2-9]": wire.greeting("a", CLEAN | 4),
        "a user name that is missing [MQTT-3.1.2-17]": wire.greeting("a", CLEAN | 0x80),
        "an id that is not UTF-8 [MQTT-1.5.4-1]": good[:-1] + b"\xff",
        "an id with U+0000 [MQTT-1.5.4-2]": good[:-1] + b"\0",
        "an id that is cut short": packet(CONNECT, good[2:-1]),
        "flags in the fixed header [MQTT-2.1.3-1]": b"\x11" + good[1:],
        "a will's QoS with no will [MQTT-3.1.2-11]": wire.greeting("a", CLEAN | 8),
        "a will's retain with no will [MQTT-3.1.2-13]": wire.greeting("a", CLEAN | 0x20),
        "five bytes of length (1.5.5)": b"\x10\xff\xff\xff\xff\x01",
    }
    if not stage.is_5:
        cases["a password with no user [MQTT-3.1.2-22] of 3.1.1"] = packet(
            CONNECT, wire.greeting("a", CLEAN | 0x40)[2:] + text("secret")
        )
    each_ends(stage, lambda: Wire(stage), cases)


@in_both
def a_refusal_of_a_greeting_says_why(stage: Stage) -> None:
    """[MQTT-3.1.2-2], and [MQTT-3.1.3-8] of 3.1.1."""
    wire = Wire(stage)
    assert wire.send(wire.greeting("a").replace(b"MQTT" + bytes([stage.version]), b"MQTT\x09")).ending() in {1, 0x84}
    if not stage.is_5:
        same(Wire(stage).send(wire.greeting("", flags=0)).ending(), 2)


@in_both
def a_bad_packet_ends_the_connection(stage: Stage) -> None:
    wire, topic, none = Wire(stage), stage / "a", b"\0" if stage.is_5 else b""
    cases = {
        "a second CONNECT [MQTT-3.1.0-2]": wire.greeting("a"),
        "the reserved type 0": packet(0),
        "a server's packet": packet(CONNACK, b"\0\0" + none),
        "QoS 3 [MQTT-3.3.1-4]": wire.message(topic, "bad", 3),
        "a packet id of 0 [MQTT-2.2.1-3]": wire.message(topic, "bad", 1, id=0),
        "a topic with + [MQTT-3.3.2-2]": wire.message(stage / "+", "bad"),
        "a topic with # [MQTT-3.3.2-2]": wire.message(stage / "#", "bad"),
        "an empty topic [MQTT-4.7.3-1]": wire.message("", "bad"),
        "a topic with U+0000 [MQTT-4.7.3-2]": wire.message(stage / "\0", "bad"),
        "a topic with a surrogate [MQTT-1.5.4-1]": wire.message(b"a/\xed\xa0\x80", "bad"),
        "a topic longer than its packet": packet(PUBLISH, number(500) + b"a"),
        "a PUBREL's flags [MQTT-3.6.1-1]": packet(PUBREL & 0xF0, number(1)),
        "a PUBACK with half an id": packet(PUBACK, b"\1"),
        "a SUBSCRIBE's flags [MQTT-3.8.1-1]": b"\x80" + wire.subscription(topic)[1:],
        "a SUBSCRIBE with no filter [MQTT-3.8.3-2]": packet(SUBSCRIBE, number(1) + none),
        "an UNSUBSCRIBE with no filter [MQTT-3.10.3-2]": packet(UNSUBSCRIBE, number(1) + none),
        "reserved options [MQTT-3.8.3-5]": wire.subscription(topic, 0xC1),
        "a subscription at QoS 3": wire.subscription(topic, 3),
        "an UNSUBSCRIBE's flags [MQTT-3.10.1-1]": packet(UNSUBSCRIBE & 0xF0, number(1) + none + text(topic)),
    }
    if IS_OURS:
        cases["DUP at QoS 0 [MQTT-3.3.1-2]"] = again(wire.message(topic, "bad"))
        cases["a PINGREQ's flags [MQTT-2.1.3-1]"] = packet(PINGREQ | 1)
    each_ends(stage, lambda: Wire(stage).connect(), cases)


@in_5
def a_bad_property_ends_the_connection(stage: Stage) -> None:
    def message(properties: bytes) -> bytes:
        return packet(PUBLISH, text(stage / "a") + bytes([len(properties)]) + properties)

    wire = Wire(stage)
    cases = {
        "an unknown one": message(b"\x7f\0"),
        "one of another packet": message(b"\x21\0\1"),
        "the same twice": message(b"\x03\0\1a" * 2),
        "an alias of 0 [MQTT-3.3.2-8]": message(b"\x23\0\0"),
        "more than the packet holds": packet(PUBLISH, text(stage / "a") + b"\x7f"),
        "a subscription identifier of 0": packet(SUBSCRIBE, b"\0\1\2\x0b\0" + text(stage / "a") + b"\1"),
        "a retain handling of 3": wire.subscription(stage / "a", 0x31),
    }
    if IS_OURS:
        cases["a subscription identifier from a client [MQTT-3.3.4-6]"] = message(b"\x0b\1")
        cases["a response topic with a wildcard [MQTT-3.3.2-14]"] = message(b"\x08" + text("a/#"))
        cases["no-local on a share [MQTT-3.8.3-4]"] = wire.subscription(f"$share/g/{stage / 'a'}", 5)
    each_ends(stage, lambda: Wire(stage).connect(), cases)
    assert Wire(stage).connect().send(packet(DISCONNECT, b"\0\5\x11\0\0\0\1")).ending() in {None, 0x82}


@in_both
def a_bad_filter_is_not_granted(stage: Stage) -> None:
    """[MQTT-4.7.1-1], [MQTT-4.7.1-2], [MQTT-4.7.3-1], [MQTT-4.8.2-1], [MQTT-4.8.2-2]"""
    shares = ["$share/g", "$share//a", "$share/+/a", "$share/g/"] if IS_OURS else []
    for topic_filter in ["a/#/b", "a#", "a/b+", "+a", "", *shares]:
        wire = Wire(stage).connect()
        with suppress(ConnectionResetError):
            first_byte, body = wire.send(wire.subscription(topic_filter)).read()
            assert first_byte == DISCONNECT or (first_byte == SUBACK and body[-1] >= 0x80), (topic_filter, body)


@in_both
def a_packet_over_the_limit_is_refused_before_its_body_comes(stage: Stage) -> None:
    """[MQTT-3.2.2-15]. It announces 256 MiB."""
    wire = Wire(stage).connect()
    assert not stage.is_5 or vars(wire.granted)["MaximumPacketSize"] < 1 << 27
    same(wire.send(b"\x30\xff\xff\xff\x7f").ending(), 0x95 if stage.is_5 else None)
    Wire(stage).send(b"\x10\xff\xff\xff\x7f").ending()


@ours_in_both
def a_topic_over_the_limit_is_never_acknowledged(stage: Stage) -> None:
    wire = Wire(stage).connect()
    with suppress(ConnectionResetError):
        first_byte, body = wire.send(wire.message(stage / ("x" * 60_000), "", 1)).read()
        assert stage.is_5 and (first_byte == DISCONNECT or body[2] >= 0x80), (first_byte, body)


@in_both
def packets_may_come_a_byte_at_a_time(stage: Stage) -> None:
    subscriber, wire, bystander = Device(stage).subscribe(stage / "a"), Wire(stage), Wire(stage).connect()
    for byte in wire.greeting("slow") + wire.message(stage / "a", "x" * 130, 1):
        wire.send(bytes([byte]))
        bystander.ping()
    wire.expect(CONNACK)
    wire.expect_step(PUBACK, 1)
    same(payloads(subscriber.receive(1)), ["x" * 130])


play()
