"""Receives, pulls and offsets. Usage: consuming.py SCENARIO ENDPOINT [ARGUMENT]"""

import sys
import time
from typing import Any

from rocketmq.grpc_protocol import definition_pb2 as model

from api import Client, bodies, message, name, queue, received

client = Client()
SIMPLE = {"name": "Simple"}


def an_idle_receive_wakes_for_any_queue() -> None:
    queue_ids = set()
    for number in range(16):
        poll = client.poll("Fifo", "Ordered")
        client.send(message("Fifo", message_group=f"group-{number}"))
        [got] = received(poll)
        queue_ids.add(got.system_properties.queue_id)
        assert client.ack(got, "Ordered") == "OK"
    assert queue_ids == {0, 1, 2, 3}


def a_poll_ends_before_its_deadline() -> None:
    assert client.receive("Normal", wait=40, timeout=4) == []


def bad_receives_and_receipts_get_rocketmqs_codes() -> None:
    cases: list[tuple[str, dict[str, Any]]] = [
        ("ILLEGAL_CONSUMER_GROUP", {"group": "a b"}),
        ("ILLEGAL_CONSUMER_GROUP", {"group": "CID_RMQ_SYS_a"}),
        ("ILLEGAL_INVISIBLE_TIME", {"invisible_duration": {"seconds": 9}}),
        ("ILLEGAL_INVISIBLE_TIME", {"invisible_duration": {"seconds": 43_201}}),
        ("ILLEGAL_POLLING_TIME", {"wait": -1}),
        ("ILLEGAL_FILTER_EXPRESSION", {"filter_expression": {"type": model.SQL, "expression": "a >"}}),
        ("PAYLOAD_TOO_LARGE", {"filter_expression": {"expression": "a" * 300_000}}),
        ("BAD_REQUEST", {"batch_size": 0}),
        ("TOPIC_NOT_FOUND", {"topic": "Missing"}),
    ]
    for code, fields in cases:
        status = next(client.poll(fields.pop("topic", "Normal"), **fields)).status
        assert name(status) == code, (code, status)

    client.send(message("Normal"))
    [got] = client.receive("Normal")
    assert client.settle("ChangeInvisibleDuration", got, invisible_duration={"seconds": -1}) == "ILLEGAL_INVISIBLE_TIME"
    entries = [{"receipt_handle": handle} for handle in ["junk", got.system_properties.receipt_handle]]
    answer = client.call("AckMessage", group=SIMPLE, topic=got.topic, entries=entries)
    codes = [name(part.status) for part in [answer, *answer.entries]]
    assert codes == ["MULTIPLE_RESULTS", "INVALID_RECEIPT_HANDLE", "OK"], codes
    assert client.settle("ChangeInvisibleDuration", got) == "INVALID_RECEIPT_HANDLE"


def filters_select_what_is_received_and_pulled() -> None:
    # The two tags have one hash.
    sizes = {"Aa": "1", "BB": "2"}
    client.send(*[message("FromRemoting", tag.encode(), user={"size": size}, tag=tag) for tag, size in sizes.items()])
    for group, kind, expression, wanted in [("ByTag", model.TAG, "Aa", b"Aa"), ("BySql", model.SQL, "size > 1", b"BB")]:
        fields: dict[str, Any] = {"filter_expression": {"type": kind, "expression": expression}}
        assert bodies(client.receive("FromRemoting", group, **fields)) == [wanted]
        assert client.pull("FromRemoting", 0, **fields) == ("OK", [wanted], 3)


def a_message_is_a_dead_letter_once_its_attempts_are_used_up() -> None:
    [sent] = client.send(message("Normal"))
    for attempt, excused in [(1, True), (1, False), (2, False)]:
        [got] = client.receive("Normal", "Retrying")
        assert got.system_properties.delivery_attempt == attempt
        assert client.settle("ChangeInvisibleDuration", got, "Retrying", suspend=excused) == "OK"
    assert client.receive("Normal", "Retrying", wait=1) == []
    [dead] = client.receive("%DLQ%Retrying")
    assert dead.system_properties.dead_letter_queue == model.DeadLetterQueue(topic="Normal", message_id=sent.message_id)


def a_repeated_forward_makes_one_dead_letter() -> None:
    client.send(message("Fifo", message_group="g"))
    [got] = client.receive("Fifo", "Ordered")
    assert [client.settle("ForwardMessageToDeadLetterQueue", got, "Ordered") for _ in range(2)] == ["OK", "OK"]
    assert len(client.receive("%DLQ%Ordered")) == 1


def a_stalled_queue_holds_up_no_other() -> None:
    for number in range(16):
        client.send(message("Fifo", message_group=f"group-{number}"))
    for queue_id in range(4):
        ask: dict[str, Any] = {"queue_id": queue_id, "auto_renew": True, "wait": 0}
        first = client.receive("Fifo", "Ordered", attempt_id="first", **ask)
        assert {got.system_properties.queue_id for got in first} == {queue_id}
        assert client.receive("Fifo", "Ordered", attempt_id="other", **ask) == []
        assert len(client.receive("Fifo", "Ordered", attempt_id="first", **ask)) == len(first)


def a_push_consumers_message_is_renewed_and_its_handle_stays_valid() -> None:
    """The renewal is 3 s."""
    client.send(message("Normal"))
    [got] = client.receive("Normal", auto_renew=True)
    assert Client().receive("Normal", wait=7) == []
    assert client.ack(got) == "OK"
    assert Client().receive("Normal", wait=4) == []


def a_retry_asked_through_another_connection_is_not_renewed_away() -> None:
    """The renewal is 3 s."""
    client.send(message("Normal"))
    [got] = client.receive("Normal", auto_renew=True)
    assert Client().settle("ChangeInvisibleDuration", got, invisible_duration={"seconds": 4}) == "OK"
    assert len(Client().receive("Normal")) == 1


def a_push_consumer_that_leaves_or_breaks_gives_its_messages_back() -> None:
    """The renewal is an hour."""
    leaving, breaking = Client(), Client()
    for consumer in [leaving, breaking]:
        client.send(message("Normal"))
        assert len(consumer.receive("Normal", auto_renew=True)) == 1
    assert leaving.code("NotifyClientTermination") == "OK"
    assert len(client.receive("Normal")) == 1
    breaking.channel.close()
    assert len(client.receive("Normal")) == 1


def a_push_consumer_that_reconnects_keeps_its_messages() -> None:
    """The renewal is 3 s."""
    client.send(message("Normal"))
    first, second = Client(), Client()
    second.headers = first.headers
    [got] = first.receive("Normal", auto_renew=True)
    first.channel.close()
    for _ in range(10):
        assert second.code("Heartbeat", client_type=model.PUSH_CONSUMER) == "OK"
        assert client.receive("Normal", wait=1) == []
    assert second.settle("ChangeInvisibleDuration", got) == "OK"
    assert len(client.receive("Normal")) == 1


def an_ordered_consumer_that_breaks_keeps_its_messages_until_it_counts_as_silent() -> None:
    """The renewal is 3 s, and silence counts after 9 s."""
    client.send(message("Fifo", message_group="g"))
    breaking, start = Client(), time.monotonic()
    assert len(breaking.receive("Fifo", "Ordered", queue_id=-1, auto_renew=True)) == 1
    breaking.channel.close()
    assert len(client.receive("Fifo", "Ordered")) == 1
    assert time.monotonic() - start >= 9


def a_silent_push_consumer_loses_its_messages() -> None:
    """The renewal is an hour, and silence counts after 2 s."""
    client.send(message("Normal"))
    assert len(client.receive("Normal", auto_renew=True)) == 1
    assert len(Client().receive("Normal")) == 1


def a_pull_reads_from_any_offset_and_waits_at_the_end() -> None:
    client.send(*[message("FromRemoting", b"%d" % number) for number in range(1, 6)])
    assert client.pull("FromRemoting", 2, batch_size=2) == ("OK", [b"2", b"3"], 4)
    assert client.pull("FromRemoting", 6) == ("MESSAGE_NOT_FOUND", [], 6)
    assert client.pull("FromRemoting", 60) == ("ILLEGAL_OFFSET", [], 6)
    fields = {"group": SIMPLE, "batch_size": 1, "long_polling_timeout": {"seconds": 20}}
    waiting = client.call("PullMessage", timeout=50, message_queue=queue("FromRemoting"), offset=6, **fields)
    time.sleep(0.2)
    client.send(message("FromRemoting", b"new"))
    assert [answer.message.body for answer in waiting] == [b"", b"new", b""]
    assert client.code("PullMessage", message_queue=queue("Normal"), offset=-1, **fields) == "ILLEGAL_OFFSET"
    assert client.code("PullMessage", message_queue=queue("Normal", 4), **fields) == "BAD_REQUEST"


def offsets_are_stored_and_found() -> None:
    place: dict[str, Any] = {"message_queue": queue("FromRemoting")}
    time.sleep(0.01)
    between = {"seconds": int(now := time.time()), "nanos": int(now % 1 * 1e9)}
    client.send(message("FromRemoting"), message("FromRemoting"))
    for policy, offset in [(model.BEGINNING, 0), (model.TIMESTAMP, 1), (model.END, 3)]:
        answer = client.call("QueryOffset", query_offset_policy=policy, timestamp=between, **place)
        assert (name(answer.status), answer.offset) == ("OK", offset), answer
    assert client.code("QueryOffset", query_offset_policy=model.TIMESTAMP, **place) == "BAD_REQUEST"

    assert client.code("GetOffset", group=SIMPLE, **place) == "OFFSET_NOT_FOUND"
    assert client.code("UpdateOffset", group=SIMPLE, offset=-1, **place) == "ILLEGAL_OFFSET"
    assert client.code("UpdateOffset", group=SIMPLE, offset=2, **place) == "OK"
    assert client.call("GetOffset", group=SIMPLE, **place).offset == 2


def take_one() -> None:
    print(client.receive("FromRemoting")[0].system_properties.receipt_handle, end="")


def ack_one() -> None:
    entries = [{"receipt_handle": sys.argv[3]}]
    assert client.code("AckMessage", group=SIMPLE, topic={"name": "FromRemoting"}, entries=entries) == "OK"


globals()[sys.argv[1]]()
