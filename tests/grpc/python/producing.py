"""Routes, settings and sends. Usage: producing.py SCENARIO ENDPOINT"""

import gzip
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rocketmq.grpc_protocol import definition_pb2 as model

from api import ENDPOINTS, Client, bodies, failure, message, name

client = Client()


def a_route_echoes_the_endpoints_that_the_client_used() -> None:
    queues = client.call("QueryRoute", topic={"name": "Mixed"}, endpoints=ENDPOINTS).message_queues
    assert [(queue.id, queue.permission) for queue in queues] == [(number, model.READ_WRITE) for number in range(4)]
    assert all(queue.broker == model.Broker(name="broker-a", endpoints=ENDPOINTS) for queue in queues)
    assert queues[0].accept_message_types == [model.NORMAL, model.FIFO, model.DELAY, model.TRANSACTION]
    for group, ids in [("Retrying", [-1]), ("Ordered", [0, 1, 2, 3])]:
        answer = client.call("QueryAssignment", topic={"name": "Fifo"}, group={"name": group}, endpoints=ENDPOINTS)
        assert [assignment.message_queue.id for assignment in answer.assignments] == ids
    assert client.code("QueryRoute", topic={"name": "Missing"}, endpoints=ENDPOINTS) == "TOPIC_NOT_FOUND"
    assert client.code("QueryRoute", topic={"name": "Mixed"}) == "ILLEGAL_ACCESS_POINT"


def a_huge_route_is_refused() -> None:
    """The topic Wide has 16,384 queues."""
    assert len(client.call("QueryRoute", topic={"name": "Wide"}, endpoints=ENDPOINTS).message_queues) == 16_384
    endpoints = {"addresses": [{"host": "h" * 200}] * 9}
    assert client.code("QueryRoute", topic={"name": "Wide"}, endpoints=endpoints) == "ILLEGAL_ACCESS_POINT"


def settings_come_back_with_the_servers() -> None:
    settings = next(client.telemetry(publishing={"topics": [{"name": "Normal"}]})).settings
    assert (settings.publishing.max_body_size, settings.backoff_policy.max_attempts) == (4 << 20, 3)
    settings = next(client.telemetry(subscription={"group": {"name": "New"}})).settings
    steps = [step.seconds for step in settings.backoff_policy.customized_backoff.next]
    assert (settings.backoff_policy.max_attempts, steps[:3], settings.subscription.fifo) == (17, [1, 5, 10], False)
    assert next(client.telemetry(subscription={"group": {"name": "Ordered"}})).settings.subscription.fifo

    assert failure(client.telemetry())[0] == "INVALID_ARGUMENT"
    code, text = failure(client.telemetry(publishing={"topics": [{"name": "a b"}]}))
    assert (code, "\"a b\" contains ' '" in text) == ("INVALID_ARGUMENT", True), text
    assert Client().code("Heartbeat") == "UNRECOGNIZED_CLIENT_TYPE"
    assert client.code("Heartbeat", client_type=model.PRODUCER) == "OK"
    client.headers = []
    assert client.code("Heartbeat", client_type=model.PRODUCER) == "CLIENT_ID_REQUIRED"


def bad_sends_get_rocketmqs_codes() -> None:
    soon, never = ({"seconds": int(time.time()) + days * 86_400} for days in [1, 400])
    half: dict[str, Any] = {"message_type": model.TRANSACTION}
    for code, *messages in [
        ("MESSAGE_CORRUPTED",),
        ("MESSAGE_CORRUPTED", message("Normal"), message("Mixed")),
        ("MESSAGE_CORRUPTED", message("Mixed", message_group="a"), message("Mixed", message_group="b")),
        ("ILLEGAL_TOPIC", message("a b")),
        ("ILLEGAL_TOPIC", message("TBW102")),
        ("TOPIC_NOT_FOUND", message("Missing")),
        ("MESSAGE_BODY_EMPTY", message("Normal"), message("Normal", b"")),
        ("MESSAGE_BODY_TOO_LARGE", message("Normal", bytes((4 << 20) + 1))),
        ("MESSAGE_BODY_TOO_LARGE", message("Normal", bytes(40 << 20))),
        ("PAYLOAD_TOO_LARGE", *[message("Normal")] * 1025),
        ("ILLEGAL_MESSAGE_ID", message("Normal", message_id="")),
        ("ILLEGAL_MESSAGE_ID", message("Normal", message_id="a\2DELAY\0019")),
        ("BAD_REQUEST", message("Normal", trace_context="a\2DELAY\0019")),
        ("ILLEGAL_MESSAGE_TAG", message("Normal", tag="a|b")),
        ("ILLEGAL_MESSAGE_TAG", message("Normal", tag=" ")),
        ("ILLEGAL_MESSAGE_KEY", message("Normal", keys=["a\n"])),
        ("ILLEGAL_MESSAGE_GROUP", message("Fifo", message_group="g" * 64)),
        ("ILLEGAL_MESSAGE_PROPERTY_KEY", message("Normal", user={"DELAY": "1"})),
        ("ILLEGAL_MESSAGE_PROPERTY_KEY", message("Normal", user={"a": "\1"})),
        ("MESSAGE_PROPERTIES_TOO_LARGE", message("Normal", user={f"p{number}": "v" for number in range(129)})),
        ("MESSAGE_PROPERTIES_TOO_LARGE", message("Normal", user={"a": "v" * 16_384})),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Normal", message_group="a")),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Fifo")),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Mixed", delivery_timestamp=soon, **half)),
        ("ILLEGAL_DELIVERY_TIME", message("Mixed", delivery_timestamp=never)),
        ("BAD_REQUEST", message("Mixed", orphaned_transaction_recovery_duration={"seconds": 3601}, **half)),
        ("BAD_REQUEST", message("Mixed"), message("Mixed", delivery_timestamp=soon)),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Mixed", lite_topic="a")),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Mixed", priority=1)),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Priority")),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Priority", priority=1, message_group="g")),
        ("BAD_REQUEST", message("Priority", priority=-1)),
    ]:
        status = client.call("SendMessage", messages=messages).status
        assert name(status) == code, (code, status)
    assert [client.receive(topic, wait=0) for topic in ["Normal", "Fifo", "Mixed"]] == [[], [], []]


def a_batch_keeps_its_order_and_gets_a_result_for_each_message() -> None:
    batch = [message("Fifo", b"%d" % number, message_group="g") for number in range(10)]
    ids = [sent["system_properties"]["message_id"] for sent in batch]
    assert [(entry.offset, entry.message_id) for entry in client.send(*batch)] == list(enumerate(ids))
    assert [got.system_properties.message_id for got in client.receive("Fifo", "Ordered")] == ids


def large_sends_share_a_connection_and_a_small_budget() -> None:
    sent = [bytes([number]) * (4 << 20) for number in range(12)]
    with ThreadPoolExecutor(len(sent)) as pool:
        list(pool.map(lambda body: client.send(message("Normal", body)), sent))
    got: list[bytes] = []
    while len(got) < len(sent):
        got += bodies(client.receive("Normal"))
    assert sorted(got) == sent


def a_gzip_body_arrives_as_gzip() -> None:
    client.send(message("Normal", gzip.compress(b"squeeze " * 1000), body_encoding=model.GZIP))
    [got] = client.receive("Normal")
    assert (got.system_properties.body_encoding, gzip.decompress(got.body)) == (model.GZIP, b"squeeze " * 1000)


def the_first_verdict_wins_from_any_connection() -> None:
    def end(transaction_id: str, resolution: int, topic: str = "Transaction", message_id: str = "") -> str:
        fields = {"topic": {"name": topic}, "transaction_id": transaction_id, "resolution": resolution}
        return Client().code("EndTransaction", timeout=50, message_id=message_id, **fields)

    kept, dropped = (
        client.send(message("Transaction", body, message_type=model.TRANSACTION))[0].transaction_id
        for body in [b"kept", b"dropped"]
    )
    assert (end(kept, model.COMMIT, "Mixed"), end("", model.COMMIT)) == ("FORBIDDEN", "INVALID_TRANSACTION_ID")
    assert end(kept, model.ROLLBACK, message_id="another") == "INVALID_TRANSACTION_ID"
    assert (end(dropped, model.ROLLBACK), end(dropped, model.COMMIT)) == ("OK", "INVALID_TRANSACTION_ID")
    assert (end(kept, model.COMMIT), end(kept, model.COMMIT)) == ("OK", "INVALID_TRANSACTION_ID")
    [got] = client.receive("Transaction")
    assert (got.body, got.system_properties.message_type, got.user_properties) == (b"kept", model.TRANSACTION, {})


def a_producer_is_asked_about_a_topic_that_its_settings_left_out() -> None:
    commands = client.telemetry(publishing={})
    next(commands)
    [entry] = client.send(message("Transaction", user={"a": "b"}, message_type=model.TRANSACTION))
    check = next(commands).recover_orphaned_transaction_command
    assert (check.transaction_id, check.message.user_properties) == (entry.transaction_id, {"a": "b"}), (check, entry)


globals()[sys.argv[1]]()
