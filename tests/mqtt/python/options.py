"""The properties and options that MQTT 5 adds."""

from paho.mqtt.subscribeoptions import SubscribeOptions

from device import Device, payloads, value
from stage import IS_OURS, Stage, in_5, ours_in_5, play, same
from wire import PUBACK, PUBCOMP, PUBREC, PUBREL, Wire, number, packet


@in_5
def a_messages_properties_arrive_unaltered(stage: Stage) -> None:
    """[MQTT-3.3.2-4], [MQTT-3.3.2-15] to [MQTT-3.3.2-20]"""
    values = {
        "PayloadFormatIndicator": 1,
        "ContentType": "text/plain; charset=ü",
        "ResponseTopic": stage / "reply",
        "CorrelationData": bytes(range(256)),
        "UserProperty": [("z", "1"), ("a", '"\\,'), ("z", "温度"), ("empty", ""), ("", "nameless"), ("TAGS", "x")],
    }
    publisher, subscriber = Device(stage), Device(stage).subscribe(stage / "a")
    publisher.publish(stage / "a", "full", 1, False, **values)
    publisher.publish(stage / "a", "bare")
    full, bare = subscriber.receive(2)
    same({name: value(full, name) for name in values}, values)
    same([value(bare, name) for name in [*values, "MessageExpiryInterval"]], [None] * 6)


@in_5
def no_local_keeps_a_clients_own_messages_from_it(stage: Stage) -> None:
    """[MQTT-3.8.3-3]"""
    talker, other = Device(stage, "talker"), Device(stage, "other").subscribe(stage / "a")
    talker.subscribe(stage / "+", SubscribeOptions(1, noLocal=True)).publish(stage / "a", "mine")
    other.publish(stage / "a", "theirs")
    same(payloads(talker.receive(1)), ["theirs"])
    same(payloads(other.receive(2)), ["mine", "theirs"])


@in_5
def overlapping_subscriptions_each_give_their_identifier(stage: Stage) -> None:
    """[MQTT-3.3.4-2] to [MQTT-3.3.4-5]: one copy or one for each, with the highest QoS among them."""
    subscriber = Device(stage).subscribe(stage / "+", 0, SubscriptionIdentifier=1)
    subscriber.subscribe(stage / "#", 2, SubscriptionIdentifier=268_435_455)
    Device(stage).publish(stage / "a", "hello", 2)
    qos, identifiers = 0, list[int]()
    while len(identifiers) < 2:
        [got] = subscriber.receive(1)
        qos, identifiers = max(qos, got.qos), identifiers + vars(got.properties)["SubscriptionIdentifier"]
    same((qos, sorted(identifiers)), (2, [1, 268_435_455]))


@in_5
def a_topic_alias_stands_for_its_last_topic(stage: Stage) -> None:
    """3.3.2.3.4"""
    subscriber, wire = Device(stage).subscribe(stage / "+"), Wire(stage).connect()
    for id, topic in enumerate([stage / "a", "", stage / "b", ""], 1):
        wire.send(wire.message(topic, "", 1, id, TopicAlias=2)).expect_step(PUBACK, id)
    same([(it.topic, value(it, "TopicAlias")) for it in subscriber.receive(4)], [(stage / it, None) for it in "aabb"])


@in_5
def a_wrong_topic_alias_ends_the_connection(stage: Stage) -> None:
    """[MQTT-3.3.2-7], [MQTT-3.3.2-9]"""
    wire = Wire(stage).connect()
    beyond = vars(wire.granted)["TopicAliasMaximum"] + 1
    assert wire.send(wire.message(stage / "a", "", TopicAlias=beyond)).ending() in {0x94, 0x82}
    wire = Wire(stage).connect()
    assert wire.send(wire.message("", "", TopicAlias=1)).ending() in {0x94, 0x82}


@ours_in_5
def the_server_keeps_to_the_clients_receive_maximum(stage: Stage) -> None:
    """[MQTT-3.3.4-9], over all its subscriptions. mosquitto 2.0.11 exceeds it after the first acknowledgement."""
    publisher, wire = Device(stage), Wire(stage)
    wire.connect(wire.greeting("", ReceiveMaximum=2)).subscribe(stage / "a", 1).subscribe(stage / "b", 1)
    for count in range(6):
        publisher.publish(stage / "ab"[count % 2], str(count))
    got = [wire.delivery(), wire.delivery()]
    for answered in range(4):
        wire.ping()
        got.append(wire.step(PUBACK, got[answered].id).delivery())
    same(sorted(it.payload for it in got), list("012345"))


@ours_in_5
def a_refusing_pubrec_ends_a_delivery(stage: Stage) -> None:
    """[MQTT-4.4.0-2], 4.9. mosquitto 2.0.11 sends nothing more."""
    publisher, wire = Device(stage), Wire(stage)
    wire.connect(wire.greeting("", ReceiveMaximum=1)).subscribe(stage / "a", 2)
    publisher.publish(stage / "a", "refused", 2)
    wire.send(packet(PUBREC, number(wire.delivery().id) + b"\x80")).ping()
    publisher.publish(stage / "a", "next", 2)
    same(wire.delivery().payload, "next")


@in_5
def a_message_over_the_clients_packet_size_is_passed_over(stage: Stage) -> None:
    """[MQTT-3.1.2-24], [MQTT-3.1.2-25]. mosquitto 2.0.11 does not count the fixed header."""
    publisher, subscriber = Device(stage), Device(stage, MaximumPacketSize=100).subscribe(stage / "a")
    # Two bytes of header, the topic, the id and an empty list of properties.
    room = 100 - 2 - (2 + len(stage / "a")) - 2 - 1
    for size in [room + (1 if IS_OURS else 3), room]:
        publisher.publish(stage / "a", "x" * size)
    same([len(it.payload) for it in subscriber.drain(publisher, stage / "a")], [room])


@in_5
def unsubscribing_says_whether_there_was_a_subscription(stage: Stage) -> None:
    """3.11.3"""
    device = Device(stage).subscribe(stage / "+")
    same([device.unsubscribe(stage / it) for it in "a++"], [[0x11], [0], [0x11]])


@ours_in_5
def releasing_an_unknown_id_says_so(stage: Stage) -> None:
    """3.7.2.1"""
    same(Wire(stage).connect().step(PUBREL, 9).expect(PUBCOMP)[:3], number(9) + b"\x92")


@in_5
def an_unknown_authentication_method_is_refused(stage: Stage) -> None:
    """[MQTT-4.12.0-1]"""
    wire = Wire(stage)
    assert wire.send(wire.greeting("", AuthenticationMethod="SCRAM-SHA-1")).ending() in {0x8C, 0x87}


play()
