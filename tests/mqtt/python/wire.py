"""A connection packet by packet, for the steps and the mistakes that Paho does not offer."""

import socket
from contextlib import suppress
from dataclasses import dataclass

from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

from device import HOUR
from stage import HOST, PATIENCE, PORTS, Stage, properties, same

CONNECT, CONNACK, PUBLISH, PUBACK, PUBREC, PUBREL, PUBCOMP = 0x10, 0x20, 0x30, 0x40, 0x50, 0x62, 0x70
SUBSCRIBE, SUBACK, UNSUBSCRIBE, PINGREQ, PINGRESP, DISCONNECT = 0x82, 0x90, 0xA2, 0xC0, 0xD0, 0xE0
DUP = 8
CLEAN, HAS_WILL = 2, 4


def number(value: int) -> bytes:
    return value.to_bytes(2, "big")


def text(value: str | bytes) -> bytes:
    encoded = value.encode() if isinstance(value, str) else value
    return number(len(encoded)) + encoded


def packet(first_byte: int, body: bytes = b"") -> bytes:
    return bytes([first_byte]) + bytes(VariableByteIntegers.encode(len(body))) + body


@dataclass
class Delivery:
    payload: str
    id: int
    qos: int
    is_duplicate: bool


class Wire:
    def __init__(self, stage: Stage) -> None:
        self.stage, self.has_session, self.granted = stage, False, Properties(PacketTypes.CONNACK)
        self.socket = stage.endings.enter_context(socket.create_connection((HOST, PORTS["tcp"]), PATIENCE))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def packed(self, packet_type: int, **values: object) -> bytes:
        return bytes(properties(packet_type, values).pack()) if self.stage.is_5 else b""

    def greeting(self, name: str, flags: int = CLEAN, keep_alive: int = 600, will: str = "", **values: object) -> bytes:
        """`will` is its topic."""
        head = text("MQTT") + bytes([self.stage.version, flags | (HAS_WILL if will else 0)]) + number(keep_alive)
        tail = self.packed(PacketTypes.WILLMESSAGE) + text(will) + text("gone") if will else b""
        client_id = text(self.stage.client_id(name))
        return packet(CONNECT, head + self.packed(PacketTypes.CONNECT, **values) + client_id + tail)

    def connect(self, greeting: bytes | None = None) -> "Wire":
        self.send(greeting or self.greeting(""))
        body = self.expect(CONNACK)
        same(body[1], 0, "the CONNACK's reason")
        self.has_session = bool(body[0])
        if self.stage.is_5:
            self.granted.unpack(body[2:])
        return self

    def resume(self, name: str) -> "Wire":
        return self.connect(self.greeting(name, flags=0, SessionExpiryInterval=HOUR))

    def subscription(self, topic_filter: str, options: int = 1) -> bytes:
        return packet(SUBSCRIBE, number(1) + self.packed(PacketTypes.SUBSCRIBE) + text(topic_filter) + bytes([options]))

    def subscribe(self, topic_filter: str, qos: int) -> "Wire":
        same(self.send(self.subscription(topic_filter, qos)).expect(SUBACK)[-1], qos, "the granted QoS")
        return self

    def message(self, topic: str | bytes, payload: str, qos: int = 0, id: int = 1, **values: object) -> bytes:
        head = text(topic) + (number(id) if qos else b"") + self.packed(PacketTypes.PUBLISH, **values)
        return packet(PUBLISH | qos << 1, head + payload.encode())

    def send(self, data: bytes) -> "Wire":
        self.socket.sendall(data)
        return self

    def step(self, first_byte: int, id: int) -> "Wire":
        """Sends a PUBACK, PUBREC, PUBREL or PUBCOMP."""
        return self.send(packet(first_byte, number(id)))

    def expect_step(self, first_byte: int, id: int) -> None:
        body = self.expect(first_byte)
        assert body[:2] == number(id) and body[2:3] < b"\x80", f"{first_byte:#x} for {id} has {body!r}"

    def ping(self) -> None:
        """Shows that the server has read all that came before, and has sent nothing else meanwhile."""
        self.send(packet(PINGREQ)).expect(PINGRESP)

    def delivery(self) -> Delivery:
        first_byte, body = self.read()
        same(first_byte & 0xF0, PUBLISH, body)
        qos, rest, id = first_byte >> 1 & 3, body[2 + int.from_bytes(body[:2], "big") :], 0
        if qos:
            id, rest = int.from_bytes(rest[:2], "big"), rest[2:]
        if self.stage.is_5:
            rest = rest[sum(VariableByteIntegers.decode(rest)) :]
        return Delivery(rest.decode(), id, qos, bool(first_byte & DUP))

    def expect(self, first_byte: int) -> bytes:
        found, body = self.read()
        same(hex(found), hex(first_byte), body)
        return body

    def read(self) -> tuple[int, bytes]:
        first_byte, length = self.take(1)[0], self.take(1)
        while length[-1] & 0x80:
            length += self.take(1)
        return first_byte, self.take(VariableByteIntegers.decode(length)[0])

    def take(self, count: int) -> bytes:
        taken = b""
        while len(taken) < count:
            part = self.socket.recv(count - len(taken))
            if not part:
                raise ConnectionResetError("the server closed the connection")
            taken += part
        return taken

    def ending(self) -> int | None:
        """Waits for the server to close, and gives the reason of its DISCONNECT or refusing CONNACK, if it sent one."""
        reason = None
        with suppress(ConnectionResetError):
            first_byte, body = self.read()
            assert first_byte == CONNACK or (first_byte == DISCONNECT and self.stage.is_5), (first_byte, body)
            reason = body[first_byte == CONNACK]
            assert reason != 0, "the server agreed"
            raise AssertionError(f"the server went on with {self.read()}")
        return reason


def again(message: bytes) -> bytes:
    return bytes([message[0] | DUP]) + message[1:]
