"""Wills and keep-alive. Clauses are those of MQTT 5."""

import time

from device import HOUR, Device, Will, payloads, value
from stage import Stage, in_5, in_both, ours_in_5, play, same
from wire import Wire, packet


def watch(stage: Stage) -> Device:
    return Device(stage).subscribe(stage / "will", 2)


def assert_no_more(watcher: Device) -> None:
    """A will that was due would come before that of a later client."""
    Device(watcher.stage, will=Will(watcher.stage / "will", "later")).vanish()
    same(payloads(watcher.receive(1)), ["later"])


@in_both
def a_client_that_vanishes_leaves_its_will_once(stage: Stage) -> None:
    """[MQTT-3.1.2-8], [MQTT-3.1.2-14]"""
    watcher = watch(stage)
    for qos, transport in enumerate(["tcp", "tls", "ws"]):
        Device(stage, will=Will(stage / "will", qos=qos), transport=transport).vanish()
        same([(it.payload, it.qos) for it in watcher.receive(1)], [(b"gone", qos)])
    assert_no_more(watcher)
    same(payloads(watch(stage).drain(watcher, stage / "will")), [])


@in_both
def a_client_that_says_goodbye_leaves_none(stage: Stage) -> None:
    """[MQTT-3.14.4-3]"""
    watcher = watch(stage)
    Device(stage, will=Will(stage / "will")).leave()
    assert_no_more(watcher)


@in_both
def a_will_may_be_retained(stage: Stage) -> None:
    """[MQTT-3.1.2-15]"""
    watcher = watch(stage)
    Device(stage, will=Will(stage / "will", retain=True)).vanish()
    watcher.receive(1)
    same([(it.payload, it.retain) for it in watch(stage).receive(1)], [(b"gone", True)])


@in_both
def a_breach_of_the_protocol_brings_the_will(stage: Stage) -> None:
    watcher, wire = watch(stage), Wire(stage)
    wire.connect(wire.greeting("", will=stage / "will")).send(packet(0)).ending()
    same(payloads(watcher.receive(1)), ["gone"])


@in_both
def a_client_that_is_taken_over_leaves_its_will(stage: Stage) -> None:
    """[MQTT-3.1.4-3]"""
    watcher, first = watch(stage), Device(stage, "twin", will=Will(stage / "will"))
    Device(stage, "twin")
    first.await_closing()
    same(payloads(watcher.receive(1)), ["gone"])


@in_both
def silence_ends_a_connection_but_not_early(stage: Stage) -> None:
    """[MQTT-3.1.2-22]. A keep-alive of 0 turns that off."""
    watcher, silent, exempt = watch(stage), Wire(stage), Wire(stage)
    exempt.connect(exempt.greeting("", keep_alive=0))
    started = time.monotonic()
    assert silent.connect(silent.greeting("", keep_alive=2, will=stage / "will")).ending() in {None, 0x8D}
    assert time.monotonic() - started >= 2
    same(payloads(watcher.receive(1)), ["gone"])
    exempt.ping()


@in_5
def any_packet_keeps_a_connection_alive(stage: Stage) -> None:
    pinger, publisher = Wire(stage), Wire(stage)
    for wire in [pinger, publisher]:
        wire.connect(wire.greeting("", keep_alive=4))
    for _ in range(15):
        time.sleep(0.5)
        pinger.ping()
        publisher.send(publisher.message(stage / "a", ""))
    publisher.ping()


@in_5
def a_goodbye_may_ask_for_the_will_which_has_its_properties(stage: Stage) -> None:
    """3.14.2.1, 3.1.3.2"""
    values = {
        "ContentType": "text/plain",
        "ResponseTopic": "reply/here",
        "CorrelationData": b"\0\xff",
        "PayloadFormatIndicator": 1,
        "UserProperty": [("b", "1"), ("a", "2")],
    }
    watcher = watch(stage)
    Device(stage, will=Will(stage / "will", properties=values)).leave(0x04)
    [got] = watcher.receive(1)
    same({name: value(got, name) for name in values}, values)


def delayed(stage: Stage, seconds: int, expiry: int = HOUR) -> Device:
    will = Will(stage / "will", properties={"WillDelayInterval": seconds})
    return Device(stage, "late", resumes=True, will=will, SessionExpiryInterval=expiry)


@in_5
def a_will_waits_for_its_delay(stage: Stage) -> None:
    """[MQTT-3.1.2-8]. mosquitto counts in whole seconds."""
    watcher, device, started = watch(stage), delayed(stage, 2), time.monotonic()
    device.vanish()
    same(payloads(watcher.receive(1)), ["gone"])
    assert time.monotonic() - started >= 1


@in_5
def a_client_that_is_back_in_time_leaves_no_will(stage: Stage) -> None:
    """[MQTT-3.1.3-9]"""
    watcher = watch(stage)
    delayed(stage, 4).leave(0x04)
    assert Device(stage, "late", resumes=True).has_session
    time.sleep(5)
    assert_no_more(watcher)


@ours_in_5
def the_end_of_the_session_cuts_the_delay_short(stage: Stage) -> None:
    """3.1.3.2.2. mosquitto 2.0.11 does not publish it then."""
    watcher = watch(stage)
    for expiry in [0, 1]:
        delayed(stage, HOUR, expiry).vanish()
        same(payloads(watcher.receive(1)), ["gone"])


@ours_in_5
def a_clean_start_cuts_the_delay_short(stage: Stage) -> None:
    """3.1.3.2.2. Nor then."""
    watcher = watch(stage)
    delayed(stage, HOUR).leave(0x04)
    Device(stage, "late")
    same(payloads(watcher.receive(1)), ["gone"])


play()
