"""An Eclipse Paho client that runs only while it is waited for, so that a scenario decides what happens when."""

import os
import socket
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from paho.mqtt.client import Client, ConnectFlags, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from stage import HOST, PATIENCE, PORTS, Stage, properties, same

END = b"the end"
HOUR = 3600


class Closed(Exception):
    """The server ended the connection."""


@dataclass
class Will:
    topic: str
    payload: str = "gone"
    qos: int = 1
    retain: bool = False
    properties: dict[str, object] = field(default_factory=dict)


class Device:
    """With `resumes`, it takes up its session and leaves it behind. `values` are the properties of its CONNECT."""

    def __init__(
        self,
        stage: Stage,
        name: str = "",
        *,
        resumes: bool = False,
        will: Will | None = None,
        transport: str = "tcp",
        keep_alive: int = 600,
        acks_itself: bool = True,
        keys: tuple[str, str] | None = None,
        certificate: tuple[str, str] | None = None,
        may_be_refused: bool = False,
        **values: object,
    ) -> None:
        self.stage, self.inbox = stage, list[MQTTMessage]()
        self.answers: dict[int, list[int]] = {}
        self.greeting: tuple[ConnectFlags, ReasonCode, Properties | None] | None = None
        paho = self.paho = Client(
            CallbackAPIVersion.VERSION2,
            stage.client_id(name),
            clean_session=None if stage.is_5 else not resumes,
            protocol=MQTTProtocolVersion(stage.version),
            transport="websockets" if transport.startswith("ws") else "tcp",
            reconnect_on_failure=False,
            manual_ack=not acks_itself,
        )
        paho.on_connect = lambda _, __, *greeting: setattr(self, "greeting", greeting)
        paho.on_message = lambda _, __, message: self.inbox.append(message)
        paho.on_publish = lambda _, __, mid, reason, ___: self.note(mid, [reason])
        paho.on_subscribe = paho.on_unsubscribe = lambda _, __, mid, reasons, ___: self.note(mid, reasons)
        if transport in {"tls", "wss"}:
            paho.tls_set(os.environ["CA_FILE"], *certificate or (None, None))
        if keys:
            paho.username_pw_set(*keys)
        if will:
            packed = properties(PacketTypes.WILLMESSAGE, will.properties) if stage.is_5 else None
            paho.will_set(will.topic, will.payload, will.qos, will.retain, packed)
        if stage.is_5:
            packed = properties(PacketTypes.CONNECT, {"SessionExpiryInterval": HOUR if resumes else 0, **values})
            paho.connect(HOST, PORTS[transport], keep_alive, clean_start=not resumes, properties=packed)
        else:
            paho.connect(HOST, PORTS[transport], keep_alive)
        stage.endings.callback(self.vanish)
        if isinstance(link := paho.socket(), socket.socket):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.wait("a CONNACK", lambda: self.greeting is not None)
        assert self.greeting
        flags, reason, granted = self.greeting
        self.granted: Properties | None = granted
        self.has_session: bool = flags.session_present
        # Paho gives the refusals of 3.1.1 the numbers that they have in 5.
        self.reason: int = reason.value
        assert may_be_refused or self.reason == 0, reason

    def note(self, mid: int, reasons: Iterable[ReasonCode]) -> None:
        self.answers[mid] = [reason.value for reason in reasons]

    def wait(self, what: str, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE
        while not is_done():
            assert time.monotonic() < deadline, f"waited in vain for {what}, with {payloads(self.inbox)!r:.500}"
            if self.paho.loop(0.1) != MQTTErrorCode.MQTT_ERR_SUCCESS and not is_done():
                raise Closed(f"while waiting for {what}")

    def answer(self, mid: int | None) -> list[int]:
        assert mid
        self.wait("an acknowledgement", lambda: mid in self.answers)
        return self.answers.pop(mid)

    def try_subscribe(self, topic_filter: str, options: int | SubscribeOptions = 1, **values: object) -> int:
        packed = properties(PacketTypes.SUBSCRIBE, values) if values else None
        if isinstance(options, int):
            return self.answer(self.paho.subscribe(topic_filter, options, properties=packed)[1])[0]
        return self.answer(self.paho.subscribe(topic_filter, options=options, properties=packed)[1])[0]

    def subscribe(self, topic_filter: str, options: int | SubscribeOptions = 1, **values: object) -> "Device":
        qos = options if isinstance(options, int) else options.QoS
        same(self.try_subscribe(topic_filter, options, **values), qos, topic_filter)
        return self

    def unsubscribe(self, topic_filter: str) -> list[int]:
        return self.answer(self.paho.unsubscribe(topic_filter)[1])

    def try_publish(
        self, topic: str, payload: str | bytes, qos: int = 1, retain: bool = False, **values: object
    ) -> int:
        packed = properties(PacketTypes.PUBLISH, values) if values else None
        return self.answer(self.paho.publish(topic, payload, qos, retain, packed).mid)[0]

    def publish(self, topic: str, payload: str | bytes, qos: int = 1, retain: bool = False, **values: object) -> None:
        reason = self.try_publish(topic, payload, qos, retain, **values)
        assert reason < 0x80, f"{topic}: refused with {reason:#x}"

    def receive(self, count: int) -> list[MQTTMessage]:
        self.wait(f"{count} messages", lambda: len(self.inbox) >= count)
        taken, self.inbox = self.inbox[:count], self.inbox[count:]
        return taken

    def drain(self, publisher: "Device", topic: str) -> list[MQTTMessage]:
        """All that comes before a last message to `topic`. So a scenario learns with no clock that no more is due."""
        publisher.publish(topic, END)
        self.wait(f"the last message to {topic}", lambda: any(it.payload == END for it in self.inbox))
        return self.receive([it.payload for it in self.inbox].index(END) + 1)[:-1]

    def leave(self, reason: int = 0, **values: object) -> None:
        """With a DISCONNECT, once the server has read all that came before."""
        self.unsubscribe(self.stage / "nothing")
        code = ReasonCode(PacketTypes.DISCONNECT, identifier=reason)
        link = self.paho.socket()
        assert isinstance(link, socket.socket)
        with socket.fromfd(link.fileno(), link.family, link.type) as twin:
            self.paho.disconnect(code, properties(PacketTypes.DISCONNECT, values))
            await_end(twin)

    def vanish(self) -> None:
        """With no DISCONNECT."""
        if link := self.paho.socket():
            link.close()

    def await_closing(self) -> None:
        self.wait("the server to close", lambda: self.paho.socket() is None)


def await_end(link: socket.socket) -> None:
    link.shutdown(socket.SHUT_WR)
    link.settimeout(PATIENCE)
    while link.recv(1 << 16):
        pass


def payloads(messages: Iterable[MQTTMessage]) -> list[str]:
    return [message.payload.decode(errors="replace") for message in messages]


def value(message: MQTTMessage, name: str) -> object:
    return getattr(message.properties, name, None)
