"""Lite topics, call by call. Usage: lite.py SCENARIO ENDPOINT [ARGUMENT]"""

import sys
import time
from typing import Any

from rocketmq.grpc_protocol import definition_pb2 as model

from api import Client, bodies, failure, message, name, received

PARENT = {"name": "Lite"}
producer = Client()


class Subscriber(Client):
    def __init__(self, group: str = "Shared", *lite_topics: str) -> None:
        super().__init__()
        self.group = group
        if lite_topics:
            self.add(*lite_topics)

    def sync(self, action: str, *lite_topics: str, **fields: Any) -> str:
        fields = {"topic": PARENT, "group": {"name": self.group}, "lite_topic_set": lite_topics} | fields
        return self.code("SyncLiteSubscription", action=action, **fields)

    def add(self, *lite_topics: str, **fields: Any) -> None:
        assert self.sync("PARTIAL_ADD", *lite_topics, **fields) == "OK"

    def settings(self, kind: str = "LITE_PUSH_CONSUMER", topic: str = "Lite") -> Any:
        subscription = {"group": {"name": self.group}, "subscriptions": [{"topic": {"name": topic}}]}
        return self.telemetry(client_type=kind, subscription=subscription)

    def take(self, **fields: Any) -> list[Any]:
        return self.receive("Lite", self.group, **{"wait": 0} | fields)

    def consume(self, **fields: Any) -> list[bytes]:
        got = self.take(**fields)
        assert all(self.ack(it, self.group) == "OK" for it in got)
        return bodies(got)

    def hide(self, got: Any, **fields: Any) -> None:
        assert self.settle("ChangeInvisibleDuration", got, self.group, invisible_duration={}, **fields) == "OK"


def send(lite_topic: str, *texts: str) -> None:
    for text in texts:
        producer.send(message("Lite", text.encode(), lite_topic=lite_topic))


def every_call() -> None:
    mistakes_get_rocketmqs_codes()
    a_client_gets_just_its_own_lite_topics()
    one_of_thousands_wakes_a_poll()
    a_lite_topic_keeps_its_order_and_holds_up_no_other()
    only_failures_lead_to_a_dead_letter()
    a_subscription_can_choose_its_offset()
    an_exclusive_lite_topic_is_taken_over()
    a_group_can_ask_to_start_again()
    a_wildcard_group_reads_every_lite_topic()


def mistakes_get_rocketmqs_codes() -> None:
    for code, sent in [
        ("ILLEGAL_LITE_TOPIC", message("Lite", lite_topic="a,%LMQ%b")),
        ("ILLEGAL_LITE_TOPIC", message("Lite", lite_topic="a" * 65)),
        ("ILLEGAL_LITE_TOPIC", message("Lite", message_type=model.LITE)),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Lite")),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Lite", lite_topic="a", message_group="g")),
        ("MESSAGE_PROPERTY_CONFLICT_WITH_TYPE", message("Lite", lite_topic="a", priority=1)),
        ("ILLEGAL_MESSAGE_PROPERTY_KEY", message("Lite", user={"__LITE_TOPIC": "b"}, lite_topic="a")),
    ]:
        assert producer.code("SendMessage", messages=[sent]) == code, (code, sent)
    client = Subscriber("Exclusive", "q1", "q2", "q3")
    assert client.sync("PARTIAL_ADD", "q4") == "LITE_SUBSCRIPTION_QUOTA_EXCEEDED"
    assert client.sync("COMPLETE_ADD", "q1", "a b") == "ILLEGAL_LITE_TOPIC"
    assert client.sync("PARTIAL_ADD", "q1", offset_option={"offset": -1}) == "ILLEGAL_OFFSET"
    assert client.sync("PARTIAL_ADD", "q1", topic={"name": "Normal"}) in ("ILLEGAL_TOPIC", "BAD_REQUEST")
    assert Subscriber("Ordered").sync("PARTIAL_ADD", "q1") in ("ILLEGAL_TOPIC", "BAD_REQUEST")

    subscription = next(client.settings()).settings.subscription
    assert (subscription.lite_subscription_quota, subscription.max_lite_topic_size) == (3, 64)
    assert "use a lite consumer" in failure(client.settings("PUSH_CONSUMER"))[1]
    assert "is bound to the topic Lite" in failure(client.settings(topic="Normal"))[1]
    assert "lite.bind.topic" in failure(Subscriber("Ordered").settings())[1]


def a_client_gets_just_its_own_lite_topics() -> None:
    one, other = Subscriber("Shared", "old", "mine"), Subscriber("Shared", "theirs")
    send("theirs", "t1")
    [got] = one.take()
    system = got.system_properties
    assert (got.body, system.lite_topic, system.message_type) == (b"remoting", "old", model.LITE), got
    assert not got.user_properties
    entries = [{"receipt_handle": system.receipt_handle}]
    elsewhere = one.code("AckMessage", group={"name": "Shared"}, topic={"name": "Normal"}, entries=entries)
    assert (elsewhere, one.ack(got, "Shared")) == ("INVALID_RECEIPT_HANDLE", "OK")
    assert other.consume() == [b"t1"]

    send("mine", "m1")
    send("theirs", "t2")
    assert one.sync("COMPLETE_ADD", "theirs") == "OK"
    assert (one.consume(), other.consume()) == ([b"t2"], [])
    send("theirs", "t3")
    assert (one.sync("PARTIAL_REMOVE", "theirs"), other.sync("COMPLETE_REMOVE")) == ("OK", "OK")
    assert (one.take(), other.take()) == ([], [])

    one.add("theirs")
    stream = one.settings()
    next(stream)
    assert one.code("NotifyClientTermination", group={"name": "Shared"}) == "OK"
    assert one.take() == []


def one_of_thousands_wakes_a_poll() -> None:
    client = Subscriber()
    assert client.sync("COMPLETE_ADD", *(f"idle-{number}" for number in range(2000))) == "OK"
    for number in (7, 1234, 1999):
        waiting = client.poll("Lite", "Shared")
        send(f"idle-{number}", "news")
        [got] = received(waiting)
        assert got.system_properties.lite_topic == f"idle-{number}"
    assert client.sync("COMPLETE_REMOVE") == "OK"


def a_lite_topic_keeps_its_order_and_holds_up_no_other() -> None:
    client = Subscriber("Shared", "slow", "quick")
    send("slow", "s1", "s2", "s3")
    held = client.take(batch_size=2, attempt_id="first")
    assert bodies(held) == [b"s1", b"s2"]
    # Its reply may have been lost.
    held = client.take(batch_size=2, attempt_id="first")
    assert [(got.body, got.system_properties.delivery_attempt) for got in held] == [(b"s1", 1), (b"s2", 1)]
    send("quick", "q1")
    assert (client.consume(), client.ack(held[1], "Shared"), client.take()) == ([b"q1"], "OK", [])
    waiting = client.poll("Lite", "Shared")
    assert client.ack(held[0], "Shared") == "OK"
    assert bodies(received(waiting)) == [b"s3"]


def only_failures_lead_to_a_dead_letter() -> None:
    client = Subscriber("Shared", "sick")
    send("sick", "poison", "forwarded", "last")
    attempts = []
    for suspend in (True, True, False, False):
        [got] = client.take(batch_size=1, wait=20)
        attempts.append((got.body, got.system_properties.delivery_attempt))
        client.hide(got, suspend=suspend)
    assert attempts == [(b"poison", attempt) for attempt in (1, 1, 1, 2)]
    [got] = client.take(batch_size=1, wait=20)
    assert client.settle("ForwardMessageToDeadLetterQueue", got, "Shared") == "OK"
    assert (client.consume(), client.take()) == ([b"last"], [])
    dead = producer.receive("%DLQ%Shared")
    assert [(got.body, got.system_properties.lite_topic) for got in dead] == [
        (b"poison", "sick"),
        (b"forwarded", "sick"),
    ]


def a_subscription_can_choose_its_offset() -> None:
    client = Subscriber("Shared", "log")
    for text in "0123":
        # So that each has a time of its own.
        time.sleep(0.003)
        send("log", text)
    all_four = client.take()
    third = all_four[2].system_properties
    assert all(client.ack(got, "Shared") == "OK" for got in all_four)
    options: list[tuple[dict[str, Any], bytes]] = [
        ({"policy": "LAST"}, b""),
        ({"policy": "MIN"}, b"0123"),
        ({"offset": third.queue_offset}, b"23"),
        ({"offset": 1 << 62}, b""),
        ({"tail_n": 3}, b"123"),
        ({"timestamp": third.store_timestamp.ToMilliseconds()}, b"23"),
    ]
    for option, expected in options:
        client.add("log", offset_option=option)
        assert b"".join(client.consume()) == expected, option
    send("log", "skipped")
    client.add("log", "empty", offset_option={"policy": "MAX"})
    send("empty", "first")
    assert client.consume() == [b"first"]


def an_exclusive_lite_topic_is_taken_over() -> None:
    first = Subscriber("Exclusive", "seat")
    stream = first.settings()
    next(stream)
    send("seat", "1")
    [held] = first.take()
    send("seat", "2")
    second = Subscriber("Exclusive", "seat")
    if sys.argv[3] == "broker":
        assert next(stream).notify_unsubscribe_lite_command.lite_topic == "seat"
    # One that has missed the notice is told, and does not get it back.
    assert first.sync("COMPLETE_ADD", "seat") == "OK"
    assert next(stream).notify_unsubscribe_lite_command.lite_topic == "seat"
    assert (second.take(), first.ack(held, "Exclusive"), first.take(), second.consume()) == ([], "OK", [], [b"2"])


def a_group_can_ask_to_start_again() -> None:
    send("tape", "1")
    assert Subscriber("Rewinding", "tape").consume() == [b"1"]
    second = Subscriber("Rewinding", "tape")
    assert (second.consume(), second.take(), second.sync("PARTIAL_REMOVE", "tape")) == ([b"1"], [], "OK")
    assert Subscriber("Rewinding", "tape").consume() == [b"1"]


def a_wildcard_group_reads_every_lite_topic() -> None:
    client, seen = Subscriber("Wildcard"), list[bytes]()
    assert (client.sync("PARTIAL_ADD", "slow"), client.sync("COMPLETE_ADD")) == ("BAD_REQUEST", "OK")
    while got := client.consume():
        seen += got
    assert [body for body in seen if body in (b"s1", b"s2", b"s3")] == [b"s1", b"s2", b"s3"]
    assert {b"remoting", b"m1", b"skipped"} <= set(seen)


def a_silent_subscriber_makes_room_for_another() -> None:
    silent, other = Subscriber("Shared", "a", "old"), Subscriber()
    assert other.sync("PARTIAL_ADD", "b", "c", "d") == "LITE_SUBSCRIPTION_QUOTA_EXCEEDED"
    while other.sync("PARTIAL_ADD", "b") != "OK":
        time.sleep(0.1)
    assert silent.take() == []


def begin_to_consume() -> None:
    client = Subscriber("Shared", "long")
    send("long", "acked", "held", "new")
    assert client.consume(batch_size=1) == [b"acked"]
    print(client.take(batch_size=1)[0].system_properties.receipt_handle, end="")


def go_on_consuming() -> None:
    client = Subscriber()
    assert (client.sync("COMPLETE_ADD", "long"), client.take()) == ("OK", [])
    answer = client.call(
        "AckMessage", group={"name": "Shared"}, topic=PARENT, entries=[{"receipt_handle": sys.argv[3]}]
    )
    assert (name(answer.status), client.consume()) == ("OK", [b"new"])
    waiting = client.poll("Lite", "Shared")
    send("long", "later")
    assert bodies(received(waiting)) == [b"later"]


globals()[sys.argv[1]]()
