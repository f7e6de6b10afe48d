"""The official Python client. Usage: scenarios.py SCENARIO ENDPOINT"""

import os
import queue
import sys
import time
import traceback

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    LitePushConsumer,
    LiteSimpleConsumer,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionChecker,
    TransactionResolution,
)
from rocketmq.v5.exception import LiteSubscriptionQuotaExceededException

NAME, _, PASSWORD = os.environ.get("APPLICATION_KEYS", "").partition(":")
CONFIGURATION = ClientConfiguration(sys.argv[2], Credentials(NAME, PASSWORD))


def messages_arrive_intact() -> None:
    sender, receiver = producer("Normal"), consumer("Normal", tags="wanted")
    sender.send(message("Normal", "filtered out", tag="other"))
    sent = message("Normal", "0123456789" * 100_000, tag="wanted")
    sent.keys.update(["k1", "k2"])
    sent.add_property("colour", "grün")
    receipt = sender.send(sent)
    print("sent", receipt.message_id)
    [got] = receive(receiver, 1)
    assert (got.message_id, got.body, got.tag, got.corrupted) == (receipt.message_id, sent.body, "wanted", False)
    assert (got.keys, got.properties, got.delivery_attempt) == ({"k1", "k2"}, {"colour": "grün"}, 1)
    sender.shutdown()
    receiver.shutdown()


def a_compressed_remoting_message_arrives_intact() -> None:
    [got] = receive(consumer("FromRemoting"), 1)
    assert (got.message_id, got.body, got.tag, got.corrupted) == ("0A0B0C0D", b"squeeze " * 1000, "old", False)
    assert (got.keys, got.properties) == ({"k1", "k2"}, {"colour": "grün"})


def fifo_messages_arrive_in_order() -> None:
    sender, sent = producer("Fifo"), [str(number) for number in range(20)]
    for body in sent:
        sender.send(message("Fifo", body, message_group="order-1"))
    got = receive(consumer("Fifo", group="Ordered"), 20)
    assert (bodies(got), got[0].message_group) == (sent, "order-1")


def a_delayed_message_waits_unless_recalled() -> None:
    sender, receiver, due = producer("Delay"), consumer("Delay"), int(time.time()) + 4
    receipt = sender.send(message("Delay", "recalled", delivery_timestamp=due))
    assert sender.recall_message("Delay", receipt.recall_handle) == receipt.message_id
    sender.send(message("Delay", "kept", delivery_timestamp=due + 1))
    assert bodies(receive(receiver, 1)) == ["kept"]
    assert time.time() >= due + 1


def transactions_follow_their_verdicts() -> None:
    class Checker(TransactionChecker):
        def check(self, half: Message) -> object:
            unknown = TransactionResolution.TRANSACTION_RESOLUTION_UNSPECIFIED
            return TransactionResolution.COMMIT if half.body == b"orphan" else unknown

    sender = producer("Transaction", Checker())
    for body in ["rollback", "commit", "orphan"]:
        transaction = sender.begin_transaction()
        sender.send(message("Transaction", body), transaction)
        if body != "orphan":
            getattr(transaction, body)()
    assert sorted(bodies(receive(consumer("Transaction"), 2))) == ["commit", "orphan"]


def a_message_comes_again_when_its_invisible_time_ends() -> None:
    producer("Normal").send(message("Normal", "again"))
    receiver = consumer("Normal")
    [first] = receiver.receive(1, 3600)
    receiver.change_invisible_duration(first, 1)
    [second] = receive(receiver, 1)
    assert (second.message_id, second.delivery_attempt) == (first.message_id, 2)


def a_push_consumer_retries_and_then_gives_up() -> None:
    assert sorted(push("Normal", "Retrying")) == ["first", "last", "poison", "poison"]


def an_ordered_push_consumer_retries_in_place() -> None:
    assert push("Fifo", "Ordered", message_group="order-1") == ["first", "poison", "poison", "last"]


def lite_topics_and_priority() -> None:
    sender, heard = producer("Priority"), queue.Queue[tuple[str, bytes]]()
    for priority in [1, 0, 9, 2]:
        sender.send(message("Priority", str(priority), priority=priority))
    assert [got.priority for got in receive(consumer("Priority"), 4)][:3] == [9, 2, 1]

    class Listener(MessageListener):
        def consume(self, got: Message) -> ConsumeResult:
            heard.put((got.lite_topic, got.body))
            return ConsumeResult.SUCCESS

    pushed = LitePushConsumer(CONFIGURATION, "Shared", "Lite", Listener(), tls_enable=bool(NAME))
    simple = LiteSimpleConsumer("Lite", CONFIGURATION, "Exclusive", tls_enable=bool(NAME))
    for subscriber in [pushed, simple]:
        subscriber.startup()
        # The simple one starts before it has been told its quota.
        while True:
            try:
                subscriber.subscribe_lite("room")
                break
            except LiteSubscriptionQuotaExceededException:
                time.sleep(0.01)
    for lite_topic, body in [("elsewhere", "unwanted"), ("room", "first"), ("room", "last")]:
        sender.send(message("Lite", body, lite_topic=lite_topic))
    assert [heard.get(), heard.get()] == [("room", b"first"), ("room", b"last")]
    assert bodies(receive(simple, 2)) == ["first", "last"]


def push(topic: str, group: str, **fields: object) -> list[str]:
    """Gives what a listener that fails on "poison" has seen, once that is a dead letter."""
    seen: list[str] = []

    class Listener(MessageListener):
        def consume(self, got: Message) -> ConsumeResult:
            seen.append(got.body.decode())
            return ConsumeResult.FAILURE if got.body == b"poison" else ConsumeResult.SUCCESS

    PushConsumer(CONFIGURATION, group, Listener(), {topic: FilterExpression()}, tls_enable=bool(NAME)).startup()
    sender = producer(topic)
    for body in ["first", "poison", "last"]:
        sender.send(message(topic, body, **fields))
    assert bodies(receive(consumer(f"%DLQ%{group}"), 1)) == ["poison"]
    while "last" not in seen:
        time.sleep(0.01)
    return seen


def producer(topic: str, checker: TransactionChecker | None = None) -> Producer:
    started = Producer(CONFIGURATION, [topic], checker, tls_enable=bool(NAME))
    started.startup()
    return started


def consumer(topic: str, group: str = "Simple", tags: str = "*") -> SimpleConsumer:
    started = SimpleConsumer(CONFIGURATION, group, {topic: FilterExpression(tags)}, tls_enable=bool(NAME))
    started.startup()
    return started


def message(topic: str, body: str, **fields: object) -> Message:
    made = Message()
    for name, value in {"topic": topic, "body": body.encode(), **fields}.items():
        setattr(made, name, value)
    return made


def receive(receiver: SimpleConsumer, count: int) -> list[Message]:
    received: list[Message] = []
    while len(received) < count:
        for got in receiver.receive(8, 30):
            receiver.ack(got)
            received.append(got)
    return received


def bodies(messages: list[Message]) -> list[str]:
    return [got.body.decode() for got in messages]


# The clients' threads would keep the process alive.
try:
    globals()[sys.argv[1]]()
    sys.stdout.flush()
    os._exit(0)
except Exception:
    traceback.print_exc()
    os._exit(1)
