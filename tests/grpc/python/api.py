"""The API call by call, through the stubs that ship in the official Python client."""

import hmac
import os
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc
from rocketmq.grpc_protocol import definition_pb2 as model
from rocketmq.grpc_protocol import service_pb2 as service
from rocketmq.grpc_protocol.service_pb2_grpc import MessagingServiceStub

HOUR = {"seconds": 3600}
# NAME:PASSWORD, if the servers are secured.
KEYS = os.environ.get("APPLICATION_KEYS", "")
ENDPOINTS = {"scheme": model.DOMAIN_NAME, "addresses": [{"host": "outside.example", "port": 30081}]}


class Client:
    """Each has a connection of its own. Fields are given as dictionaries."""

    def __init__(self, endpoint: str = "", keys: str = KEYS, certificate: Path | None = None) -> None:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]
        if KEYS:
            pair = [certificate.with_suffix(".key").read_bytes(), certificate.read_bytes()] if certificate else []
            self.channel = grpc.secure_channel(sys.argv[2], grpc.ssl_channel_credentials(None, *pair), options)
        else:
            self.channel = grpc.insecure_channel(endpoint or sys.argv[2], options)
        self.stub = MessagingServiceStub(self.channel)
        self.headers = [("x-mq-client-id", uuid.uuid4().hex)]
        if keys:
            self.sign(keys)

    def sign(self, keys: str) -> None:
        """Makes further calls as the user whose NAME:PASSWORD this is."""
        (user, password), now = keys.split(":"), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        signature = hmac.new(password.encode(), now.encode(), "sha1").hexdigest()
        proof = f"MQv2-HMAC-SHA1 Credential={user}, SignedHeaders=x-mq-date-time, Signature={signature}"
        self.headers[1:] = [("x-mq-date-time", now), ("authorization", proof)]

    def call(self, method: str, timeout: float = 50, **fields: Any) -> Any:
        request = getattr(service, f"{method}Request")(**fields)
        return getattr(self.stub, method)(request, metadata=self.headers, timeout=timeout)

    def code(self, method: str, **fields: Any) -> str:
        answer = self.call(method, **fields)
        return name((next(answer) if isinstance(answer, Iterator) else answer).status)

    def send(self, *messages: dict[str, Any]) -> Any:
        answer = self.call("SendMessage", messages=messages)
        assert name(answer.status) == "OK", answer
        return answer.entries

    def poll(self, topic: str, group: str = "Simple", queue_id: int = 0, wait: int = 20, **fields: Any) -> Any:
        usual: dict[str, Any] = {
            "batch_size": 32,
            "invisible_duration": HOUR,
            "long_polling_timeout": {"seconds": wait},
        }
        return self.call(
            "ReceiveMessage", group={"name": group}, message_queue=queue(topic, queue_id), **usual | fields
        )

    def receive(self, topic: str, group: str = "Simple", **fields: Any) -> list[Any]:
        return received(self.poll(topic, group, **fields))

    def ack(self, got: Any, group: str = "Simple") -> str:
        entries = [{"receipt_handle": got.system_properties.receipt_handle}]
        return self.code("AckMessage", group={"name": group}, topic=got.topic, entries=entries)

    def settle(self, method: str, got: Any, group: str = "Simple", **fields: Any) -> str:
        handle = got.system_properties.receipt_handle
        return self.code(method, group={"name": group}, topic=got.topic, receipt_handle=handle, **fields)

    def pull(self, topic: str, offset: int, **fields: Any) -> tuple[str, list[bytes], int]:
        """Gives the status, the bodies and the next offset."""
        usual: dict[str, Any] = {"group": {"name": "Puller"}, "message_queue": queue(topic), "batch_size": 32}
        first, *messages, last = self.call("PullMessage", offset=offset, **usual | fields)
        return name(first.status), [answer.message.body for answer in messages], last.next_offset

    def telemetry(self, **settings: Any) -> Any:
        def commands() -> Iterator[Any]:
            yield service.TelemetryCommand(settings=settings)
            time.sleep(60)

        return self.stub.Telemetry(commands(), metadata=self.headers, timeout=50)


def name(status: Any) -> str:
    return str(model.Code.Name(status.code))


def queue(topic: str, queue_id: int = 0) -> dict[str, Any]:
    return {"topic": {"name": topic}, "id": queue_id, "broker": {"name": "broker-a"}}


def message(topic: str, body: bytes = b"body", user: dict[str, str] | None = None, **system: Any) -> dict[str, Any]:
    system = {"message_id": uuid.uuid4().hex} | system
    return {"topic": {"name": topic}, "body": body, "user_properties": user, "system_properties": system}


def received(answers: Any) -> list[Any]:
    first, *rest = answers
    assert name(first.status) == ("OK" if rest else "MESSAGE_NOT_FOUND"), first
    assert not rest or rest[-1].delivery_timestamp.seconds > 0
    return [answer.message for answer in rest[:-1]]


def bodies(messages: list[Any]) -> list[bytes]:
    return [got.body for got in messages]


def failure(answers: Any) -> tuple[str, str]:
    """The gRPC status that a stream ends with."""
    try:
        list(answers)
    except grpc.RpcError as error:
        return error.code().name, error.details()
    raise AssertionError("the call did not fail")
