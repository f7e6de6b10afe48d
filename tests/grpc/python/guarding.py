"""What the API refuses, and to whom. The arguments after the endpoint are the binary and the name server."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import grpc
from rocketmq.grpc_protocol import definition_pb2 as model
from rocketmq.grpc_protocol import service_pb2 as service

from api import HOUR, Client, bodies, message, name, queue

CA = Path(os.environ["SSL_CERT_FILE"])


def user(login: str) -> Client:
    return Client(keys=f"{login}:{login}-hunter2")


def operate(*arguments: str) -> str:
    keys = {"RMQ_ACCESS_KEY": "operator", "RMQ_SECRET_KEY": "operator-hunter2", "RMQ_TLS_CA": str(CA)}
    command = [sys.argv[3], "-n", sys.argv[4], *arguments]
    return subprocess.run(command, env=keys, check=True, stdout=subprocess.PIPE, text=True).stdout


def subscription(topic: str) -> dict[str, Any]:
    entry = {"topic": {"name": topic}, "expression": {"type": model.TAG, "expression": "*"}}
    return {
        "client_type": model.SIMPLE_CONSUMER,
        "subscription": {"group": {"name": "Simple"}, "subscriptions": [entry]},
    }


def ending(answers: Any) -> str:
    """The first status of a stream. Telemetry's refusals are gRPC's own, and get the API's names here."""
    try:
        return name(next(answers).status)
    except grpc.RpcError as error:
        code = str(error.code().name)
        return {"UNAUTHENTICATED": "UNAUTHORIZED", "PERMISSION_DENIED": "FORBIDDEN"}.get(code, code)


def codes(client: Client, topic: str) -> dict[str, str]:
    """Makes every call of the service, about this topic and the group Simple."""
    known = {
        "topic": {"name": topic},
        "group": {"name": "Simple"},
        "message_queue": queue(topic),
        "messages": [message(topic)],
        "invisible_duration": HOUR,
    }
    found = {"Telemetry": ending(client.telemetry(**subscription(topic)))}
    for method in service.DESCRIPTOR.services_by_name["MessagingService"].methods:
        if method.name not in found:
            fields = {key: value for key, value in known.items() if key in method.input_type.fields_by_name}
            found[method.name] = client.code(method.name, **fields)
    return found


def every_call_needs_a_user_and_a_permission() -> None:
    for keys in ["", "stranger:idle-hunter2", "tenant:wrong"]:
        found = codes(Client(keys=keys), "Normal")
        assert set(found.values()) == {"UNAUTHORIZED"} and len(found) >= 13, found
    found = codes(user("idle"), "Normal")
    assert set(found.values()) == {"FORBIDDEN"}, found
    assert user("operator").pull("Normal", 0)[1] == []


def a_user_reaches_only_its_own_topic() -> None:
    tenant = user("tenant")
    found = codes(tenant, "FromRemoting")
    served = {method for method, code in found.items() if code != "FORBIDDEN"}
    assert served == {"Heartbeat", "NotifyClientTermination"}, found
    assert tenant.code("SendMessage", messages=[message("Normal"), message("Mixed")]) != "OK"
    assert user("operator").pull("Mixed", 0)[1] == []
    tenant.send(message("Normal", b"mine"))
    assert ending(tenant.poll("Normal", "Retrying")) == "FORBIDDEN"
    assert bodies(tenant.receive("Normal")) == [b"mine"]

    # A half message is named by its position, whatever topic the call gives.
    (half,) = user("application").send(message("Transaction", message_type=model.TRANSACTION))
    ids = {"message_id": half.message_id, "transaction_id": half.transaction_id}
    assert tenant.code("EndTransaction", topic={"name": "Normal"}, resolution=model.COMMIT, **ids) != "OK"
    assert [user("operator").pull("Transaction", 0, message_queue=queue("Transaction", n))[1] for n in range(4)] == [
        []
    ] * 4

    wanted = {("send", "Topic:Normal"), ("consume", "Topic:Normal"), ("denial", "Topic:FromRemoting")}
    seen: set[tuple[str, str]] = set()
    while not wanted <= seen:
        records = map(json.loads, operate("audit", "--user", "tenant", "--json").splitlines())
        seen = {(record["kind"], record.get("resource", "")) for record in records}
        time.sleep(0.1)


def a_revocation_ends_polls_and_streams() -> None:
    tenant = user("tenant")
    stream = tenant.telemetry(**subscription("Normal"))
    assert ending(stream) == "OK"
    poll = tenant.poll("Normal")
    operate("acl", "revoke", "User:tenant", "Topic:Normal")
    user("application").send(message("Normal", b"too late"))
    assert ending(poll) not in {"OK", "DEADLINE_EXCEEDED"}
    try:
        list(stream)
    except grpc.RpcError as error:
        assert error.code() != grpc.StatusCode.DEADLINE_EXCEEDED


def a_certificate_is_an_identity_only_if_the_ca_stands_behind_it() -> None:
    def send(certificate: Path) -> str:
        try:
            return Client(keys="", certificate=certificate).code("SendMessage", messages=[message("Normal")])
        except grpc.RpcError as error:
            return str(error.code().name)

    assert send(CA.with_name("user-application.pem")) == "OK"
    assert send(CA.with_name("node.pem")) == "UNAUTHORIZED"
    for stranger in sys.argv[5:7]:
        assert send(Path(stranger)) in {"UNAVAILABLE", "UNAUTHORIZED"}


def a_quota_slows_its_tenant() -> None:
    operate("quota", "set", "User:tenant", "send-messages=1")
    tenant, other = user("tenant"), user("application")
    tenant.send(*(message("Normal") for _ in range(100)))
    refused = tenant.call("SendMessage", messages=[message("Normal")])
    assert name(refused.status) == "TOO_MANY_REQUESTS" and "quota" in refused.status.message, refused
    other.send(message("Normal"))


def lite_topics_count_under_their_parent_and_group() -> None:
    client, lite_topics = user("application"), list("abcd")
    for lite_topic in 3 * lite_topics:
        client.send(message("Lite", lite_topic=lite_topic))
    names = {"topic": {"name": "Lite"}, "group": {"name": "Shared"}}
    assert client.code("SyncLiteSubscription", action="PARTIAL_ADD", lite_topic_set=lite_topics, **names) == "OK"
    operate("quota", "set", "Group:Shared", "consume-messages=5")
    operate("quota", "set", "Topic:Lite", "consume-bytes=10")
    assert len(client.receive("Lite", "Shared", wait=0)) == 5
    refused = next(client.poll("Lite", "Shared", wait=0)).status
    assert name(refused) == "TOO_MANY_REQUESTS" and "consume-bytes=10" in refused.message, refused

    def recorded() -> int:
        lines = operate("audit", "--user", "application", "--kind", "consume", "--json").splitlines()
        records = [json.loads(line) for line in lines]
        return sum(it["count"] for it in records if (it["resource"], it["group"]) == ("Topic:Lite", "Shared"))

    while recorded() != 5:
        time.sleep(0.2)


def a_body_is_masked_or_refused() -> None:
    operate("topic", "create", "Cards", "--queues", "1", "--attribute", "mask.body.number=redact")
    client = user("application")
    assert client.code("SendMessage", messages=[message("Cards", b"4111")]) != "OK"
    client.send(message("Cards", b'{"number":4111,"sum":5}'))
    assert client.pull("Cards", 0)[1] == [b'{"number":"***","sum":5}']


def nothing_is_served() -> None:
    answer = user("application").call("SendMessage", messages=[message("Normal")])
    assert name(answer.status) == "INTERNAL_SERVER_ERROR" and sys.argv[3] in answer.status.message, answer


globals()[sys.argv[1]]()
