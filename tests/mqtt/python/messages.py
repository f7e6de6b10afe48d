"""Topics, filters, QoS and transports. Clauses are those of MQTT 5."""

from itertools import product

from device import Device, payloads
from stage import Stage, in_both, ours_in_both, play, same
from wire import CONNACK, DISCONNECT, PUBACK, Wire, packet


@in_both
def a_message_arrives_at_the_lower_of_the_two_qos(stage: Stage) -> None:
    """[MQTT-3.8.4-8]"""
    publisher = Device(stage)
    for wanted, sent in product(range(3), repeat=2):
        topic = stage / f"{wanted}/{sent}"
        subscriber = Device(stage).subscribe(topic, wanted)
        publisher.publish(topic, "hello", sent)
        [got] = subscriber.receive(1)
        same((got.topic, got.payload, got.qos, got.dup, got.retain), (topic, b"hello", min(wanted, sent), False, False))


@in_both
def every_transport_carries_any_payload_to_every_other(stage: Stage) -> None:
    transports = ["tcp", "tls", "ws", "wss"]
    devices = [Device(stage, transport=transport).subscribe(stage / "all") for transport in transports]
    for publisher, payload in product(devices, [b"", bytes(range(256)), bytes(range(251)) * 300]):
        publisher.publish(stage / "all", payload)
        same([device.receive(1)[0].payload == payload for device in devices], [True] * 4, len(payload))


@in_both
def a_megabyte_arrives_intact(stage: Stage) -> None:
    subscriber, payload = Device(stage).subscribe(stage / "large", 2), bytes(range(251)) * 4200
    Device(stage).publish(stage / "large", payload, 2)
    assert subscriber.receive(1)[0].payload == payload


@in_both
def the_other_version_gets_it_too(stage: Stage) -> None:
    other = Stage(stage.root, 9 - stage.version)
    stage.endings.push(other.endings)
    subscriber = Device(other).subscribe(stage / "+")
    Device(stage).publish(stage / "a", "hello")
    same(payloads(subscriber.receive(1)), ["hello"])


@in_both
def no_two_topics_are_taken_for_one(stage: Stage) -> None:
    """[MQTT-4.7.3-4]: nothing is normalised."""
    root = stage.root
    tails = ["", "/", "//", "/a", "/A", "/a/", "/a/b", "/a//b", "/a%b", "/a%b%", "%a", "%a%", "/a,b", "/a\\2Cb"]
    tails += ["/ ", "/a b", " ", "/$a", "/\u00e9", "/e\u0301", "/温度/🌡", "/..", '/"<b>', "/x" * 100, "/" + "y" * 900]
    topics = [root + tail for tail in tails] + [f"/{root}", f"${root}/a", f"家{root}/a", f"%RETRY%{root}", "/"]
    topics += [f"%LMQ%{root}/a", f"{root}.b:c/d", root + "z" * 200, f"rmq_sys_audit/{root}", f"TBW102/{root}"]
    subscriber, publisher = Device(stage), Device(stage)
    for topic in topics:
        subscriber.subscribe(topic)
    for topic in topics:
        publisher.publish(topic, topic)
    got = [(it.topic, it.payload.decode()) for topic in topics for it in subscriber.drain(publisher, topic)]
    same(sorted(got), sorted(zip(topics, topics, strict=True)))


@in_both
def filters_match_as_the_specification_says(stage: Stage) -> None:
    """4.7.1, and [MQTT-4.7.2-1] for topics that begin with a dollar. T stands for the stage's first level."""
    topics = ["T", "T/", "T/a", "T/b", "T/a/", "T/a/b", "T//b", "T/a/b/c", "T/$a", "Tx/a", "Tx/a/b", "/T", "$T/a"]
    expected = {
        "T/#": ["T", "T/", "T/a", "T/b", "T/a/", "T/a/b", "T//b", "T/a/b/c", "T/$a"],
        "T/a/#": ["T/a", "T/a/", "T/a/b", "T/a/b/c"],
        "T/+": ["T/", "T/a", "T/b", "T/$a"],
        "T/+/b": ["T/a/b", "T//b"],
        "T/+/+": ["T/a/", "T/a/b", "T//b"],
        "T/+/b/#": ["T/a/b", "T//b", "T/a/b/c"],
        "+": ["T"],
        "+/a": ["T/a", "Tx/a"],
        "+/+": ["T/", "T/a", "T/b", "T/$a", "Tx/a", "/T"],
        "/+": ["/T"],
        "+/a/#": ["T/a", "T/a/", "T/a/b", "T/a/b/c", "Tx/a", "Tx/a/b"],
        "#": topics[:-1],
        "$T/#": ["$T/a"],
        "$T/+": ["$T/a"],
    }
    publisher = Device(stage)
    subscribers = {pattern: Device(stage).subscribe(pattern.replace("T", stage.root)) for pattern in expected}
    for topic in topics:
        publisher.publish(topic.replace("T", stage.root), topic)
    for topic in topics:
        publisher.publish(topic.replace("T", stage.root), "second round")
    for pattern, matches in expected.items():
        got = subscribers[pattern].receive(len(matches) + 1)
        same(payloads(got), [*matches, "second round"], pattern)
        same([it.topic for it in got[:-1]], [topic.replace("T", stage.root) for topic in matches], pattern)


@in_both
def pipelined_messages_keep_their_order(stage: Stage) -> None:
    """[MQTT-4.6.0-5]"""
    sent = [str(count) for count in range(150)]
    for qos in range(3):
        publisher, topic = Device(stage), stage / f"{qos}/a"
        subscribers = [Device(stage).subscribe(pattern, qos) for pattern in [topic, stage / f"{qos}/+"]]
        for mid in [publisher.paho.publish(topic, payload, qos).mid for payload in sent]:
            publisher.answer(mid)
        for subscriber in subscribers:
            same(payloads(subscriber.receive(len(sent))), sent, qos)


@in_both
def acknowledgements_keep_the_order_of_the_messages(stage: Stage) -> None:
    """[MQTT-4.6.0-2]. The CONNECT is not waited for, which 3.1.4 allows."""
    wire, ids = Wire(stage), range(1, 17)
    wire.send(wire.greeting("") + b"".join(wire.message(f"{stage.root}x{id % 3}/{id}", "", 1, id) for id in ids))
    wire.expect(CONNACK)
    for id in ids:
        wire.expect_step(PUBACK, id)


@in_both
def what_comes_just_before_a_goodbye_is_still_published(stage: Stage) -> None:
    """As a sensor does it that wakes, writes, and closes its socket without waiting for anything."""
    subscriber, wire = Device(stage).subscribe("+/hasty", 0), Wire(stage)
    topics = [f"{stage.root}x{count % 4}/hasty" for count in range(50)]
    wire.connect(wire.greeting("", will=topics[0]))
    wire.send(b"".join(wire.message(topic, "hello") for topic in topics) + packet(DISCONNECT)).socket.close()
    same(sorted((it.topic, it.payload) for it in subscriber.receive(50)), sorted((it, b"hello") for it in topics))
    same(subscriber.drain(Device(stage), topics[0]), [])


@ours_in_both
def a_subscriber_that_does_not_read_holds_up_nobody_and_loses_nothing(stage: Stage) -> None:
    """It falls behind by more than the sockets and its window hold. mosquitto would drop messages."""
    sleeper, publisher, ids = Wire(stage).connect().subscribe(stage / "+", 1), Wire(stage).connect(), range(1, 1501)
    publisher.send(b"".join(publisher.message(stage / "a", f"{id:8000}", 1, id) for id in ids))
    for id in ids:
        publisher.expect_step(PUBACK, id)
    for id in ids:
        got = sleeper.delivery()
        same(int(got.payload), id)
        sleeper.step(PUBACK, got.id)


@in_both
def a_subscription_gets_only_what_is_published_while_it_lasts(stage: Stage) -> None:
    """[MQTT-3.10.4-2]"""
    publisher, topic = Device(stage), stage / "a"
    for pattern in [topic, stage / "+"]:
        # Another subscriber keeps the filter in use throughout.
        Device(stage).subscribe(pattern)
        publisher.publish(topic, "before")
        subscriber = Device(stage).subscribe(pattern)
        publisher.publish(topic, "during")
        same(payloads(subscriber.drain(publisher, topic)), ["during"], pattern)
        subscriber.unsubscribe(pattern)
        publisher.publish(topic, "after")
        same(payloads(subscriber.subscribe(pattern).drain(publisher, topic)), [], pattern)


@in_both
def one_subscriber_leaving_does_not_end_anothers_filter(stage: Stage) -> None:
    leaver, unsubscriber, stayer = (Device(stage).subscribe(stage / "+/b") for _ in range(3))
    leaver.leave()
    unsubscriber.unsubscribe(stage / "+/b")
    Device(stage).publish(stage / "a/b", "hello")
    same(payloads(stayer.receive(1)), ["hello"])


@in_both
def subscribing_again_replaces_the_subscription_and_loses_nothing(stage: Stage) -> None:
    """[MQTT-3.8.4-3], [MQTT-3.8.4-4]"""
    publisher, subscriber = Device(stage), Device(stage).subscribe(stage / "a", 1)
    publisher.publish(stage / "a", "first", 1)
    subscriber.subscribe(stage / "a", 2)
    same(payloads(subscriber.receive(1)), ["first"])
    publisher.publish(stage / "a", "second", 2)
    same([(it.payload, it.qos) for it in subscriber.receive(1)], [(b"second", 2)])
    same(payloads(subscriber.drain(publisher, stage / "a")), [])


@in_both
def one_subscribe_takes_many_filters(stage: Stage) -> None:
    """[MQTT-3.8.4-6]"""
    subscriber, publisher = Device(stage), Device(stage)
    same(subscriber.answer(subscriber.paho.subscribe([(stage / f"{qos}", qos) for qos in [2, 0, 1]])[1]), [2, 0, 1])
    for qos in range(3):
        publisher.publish(stage / f"{qos}", "hello", 2)
        same(subscriber.receive(1)[0].qos, qos)


play()
