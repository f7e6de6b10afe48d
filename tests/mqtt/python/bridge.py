"""Devices on one side, and RocketMQ's official Python client on the other."""

import json
import os
import time

from rocketmq import ClientConfiguration, Credentials, FilterExpression, Message, Producer, SimpleConsumer

from device import Device, payloads, value
from stage import Stage, in_5, in_both, play, same

CONFIGURATION = ClientConfiguration(os.environ["GRPC_ENDPOINT"], Credentials())


def send(topic: str, body: str, queues: str, delivery_timestamp: int | None = None, **properties: str) -> None:
    message = Message()
    message.topic, message.body = topic, body.encode()
    if delivery_timestamp:
        message.delivery_timestamp = delivery_timestamp
    for name, text in {"INNER_MULTI_DISPATCH": queues, **properties}.items():
        message.add_property(name, text)
    PRODUCER.send(message)


@in_5
def a_devices_message_is_an_ordinary_one_on_its_first_level(stage: Stage) -> None:
    device = Device(stage, "sensor")
    device.publish("Readings/room/1", b"\0\xff21", qos=2, UserProperty=[("unit", "°C")])
    device.publish("Readings", "plain", qos=0)
    consumer = SimpleConsumer(CONFIGURATION, "Readers", {"Readings": FilterExpression("MQTT_COMMON")})
    consumer.startup()
    got: dict[bytes, dict[str, str]] = {}
    while len(got) < 2:
        got |= {message.body: message.properties for message in consumer.receive(8, 30)}
    facts = {body: [found[it] for it in ["originMqttTopic", "qosLevel", "clientId"]] for body, found in got.items()}
    client_id = stage.client_id("sensor")
    same(facts, {b"\0\xff21": ["Readings/room/1", "2", client_id], b"plain": ["Readings", "0", client_id]})
    same(json.loads(got[b"\0\xff21"]["extData"]), {"unit": "°C"})


@in_both
def a_producer_reaches_the_devices_whose_filters_match(stage: Stage) -> None:
    room = stage.root
    patterns = [f"Orders/{room}/b", "Orders/+/b", "Orders/#", f"+/{room}/b", "$share/g/Orders/+/b"]
    devices, other = [Device(stage).subscribe(it) for it in patterns], Device(stage).subscribe("Orders/+/c")
    Device(stage, "away", resumes=True).subscribe("Orders/+/b").leave()
    send("Orders", "hello", f"%LMQ%Orders%{room}%b%")
    for device in [*devices, Device(stage, "away", resumes=True)]:
        same([(it.topic, it.payload, it.qos) for it in device.receive(1)], [(f"Orders/{room}/b", b"hello", 1)])
    same(other.drain(other, f"Orders/{room}/c"), [])


@in_5
def one_send_reaches_many_topics_with_its_properties(stage: Stage) -> None:
    devices = {topic: Device(stage).subscribe(topic, 2) for topic in [f"Orders/{stage.root}/{n}" for n in range(5)]}
    queues = ",".join(f"%LMQ%{topic.replace('/', '%')}%" for topic in devices)
    send("Orders", "to all", queues, qosLevel="1", extData='{"colour":"grün"}')
    for topic, device in devices.items():
        [got] = device.receive(1)
        same((got.topic, got.qos, value(got, "UserProperty")), (topic, 1, [("colour", "grün")]))


@in_5
def a_delayed_message_reaches_a_device_when_it_is_due(stage: Stage) -> None:
    device, due = Device(stage).subscribe("Later/+"), int(time.time()) + 2
    send("Later", "due", "%LMQ%Later%a%", due)
    same(payloads(device.receive(1)), ["due"])
    assert time.time() >= due


@in_5
def a_producer_cannot_speak_for_another_topic(stage: Stage) -> None:
    device = Device(stage).subscribe("Readings/a")
    send("Orders", "forged", "%LMQ%Readings%a%")
    same(payloads(device.drain(device, "Readings/a")), [])


PRODUCER = Producer(CONFIGURATION, ["Orders", "Later"])
PRODUCER.startup()
play()
