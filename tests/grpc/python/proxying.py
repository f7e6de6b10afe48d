"""What only a stand-alone proxy can get wrong. Usage: proxying.py SCENARIO ENDPOINT [ARGUMENT]"""

import sys
import time
from typing import Any

from api import ENDPOINTS, HOUR, Client, bodies, message, name, received

client = Client()


def send_one() -> None:
    status = client.call("SendMessage", messages=[message("Normal", sys.argv[3].encode())]).status
    print(f"{name(status)} {status.message}".strip(), end="")


def forward_one() -> None:
    [got] = client.receive("FromRemoting", "Retrying")
    print(client.settle("ForwardMessageToDeadLetterQueue", got, "Retrying"), end="")


def a_cancelled_receive_hides_nothing() -> None:
    poll = client.poll("Normal")
    time.sleep(0.5)
    poll.cancel()
    waiting = client.poll("Normal")
    client.send(message("Normal"))
    [got] = received(waiting)
    assert got.system_properties.delivery_attempt == 1


def what_another_proxy_acks_does_not_come_again() -> None:
    """A Java broker answers OK even to an ack that matches no lease, so only time tells."""
    other, short = Client(sys.argv[3]), {"seconds": 8}
    client.send(*[message("Mixed", body) for body in [b"acked", b"changed", b"retried"]])
    acked, changed, _ = client.receive("Mixed", invisible_duration=short)
    assert other.ack(acked) == "OK"
    place: dict[str, Any] = {"group": {"name": "Simple"}, "topic": changed.topic}
    handle = changed.system_properties.receipt_handle
    answer = other.call("ChangeInvisibleDuration", receipt_handle=handle, invisible_duration=short, **place)
    changed.system_properties.receipt_handle = answer.receipt_handle
    assert client.ack(changed) == "OK"
    while not (again := client.receive("Mixed", invisible_duration=short)):
        pass
    assert [(got.body, got.system_properties.delivery_attempt) for got in again] == [(b"retried", 2)]
    assert other.ack(again[0]) == "OK"
    assert client.receive("Mixed", wait=14) == []


def a_topic_is_written_and_read_on_both_its_brokers() -> None:
    """The argument is another proxy, which takes the acks."""
    sent = [b"%02d" % number for number in range(40)]
    for body in sent:
        client.send(message("Spread", body))
    queues = client.call("QueryRoute", topic={"name": "Spread"}, endpoints=ENDPOINTS).message_queues
    assert [queue.broker.name for queue in queues] == ["broker-a", "broker-b"]
    other = Client(sys.argv[3])
    got: list[Any] = []
    ask: dict[str, Any] = {"group": {"name": "Spreading"}, "batch_size": 32, "invisible_duration": HOUR}
    givers = set()
    while len(got) < len(sent):
        for queue in queues:
            for one in received(client.call("ReceiveMessage", message_queue=queue, long_polling_timeout={}, **ask)):
                assert other.ack(one, "Spreading") == "OK"
                givers.add(queue.broker.name)
                got.append(one)
    assert (sorted(bodies(got)), len(givers)) == (sent, 2)


globals()[sys.argv[1]]()
