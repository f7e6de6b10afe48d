"""Users, permissions, the audit trail and quotas. The user `tenant` has only the topic Mine."""

import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from device import Closed, Device, Will, payloads
from stage import PATIENCE, Stage, in_5, in_both, play, same

CA = Path(os.environ["CA_FILE"])
BAD_KEYS, NOT_AUTHORIZED, QUOTA_EXCEEDED = 0x86, 0x87, 0x97


def user(stage: Stage, login: str, name: str = "", **options: Any) -> Device:
    return Device(stage, name, transport="tls", keys=(login, f"{login}-hunter2"), **options)


def operate(*arguments: str, typed: str = "") -> str:
    keys = {"RMQ_ACCESS_KEY": "operator", "RMQ_SECRET_KEY": "operator-hunter2", "RMQ_TLS_CA": str(CA)}
    command = [os.environ["RMQ_SHARD"], "-n", os.environ["NAME_SERVER"], *arguments]
    return subprocess.run(command, env=keys, check=True, input=typed, capture_output=True, text=True).stdout


def new_user(stage: Stage) -> str:
    """It has the stage's topic, and the same name."""
    operate("user", "create", stage.root, typed=f"{stage.root}-hunter2\n")
    operate("acl", "grant", f"User:{stage.root}", f"Topic:{stage.root}", "Pub,Sub")
    return stage.root


def await_trail(login: str, *wanted: tuple[str, str]) -> list[dict[str, Any]]:
    """Waits for records of these kinds and topics, and gives all of the user's."""
    deadline = time.monotonic() + PATIENCE
    while True:
        records = [json.loads(line) for line in operate("audit", "--user", login, "--json").splitlines()]
        if {(kind, f"Topic:{topic}") for kind, topic in wanted} <= {(it["kind"], it.get("resource")) for it in records}:
            return records
        assert time.monotonic() < deadline, records
        time.sleep(0.5)


def assert_refused(device: Device, topic: str, reason: int | None, retain: bool = False) -> None:
    """3.1.1 has no way to say so, and a PUBACK would claim that the message was stored."""
    try:
        found = device.try_publish(topic, "refused", retain=retain)
    except Closed:
        assert not device.stage.is_5
    else:
        assert found == reason or (reason is None and found >= 0x80), hex(found)


@in_both
def a_connection_needs_a_user_and_tls(stage: Stage) -> None:
    for keys in [None, ("stranger", "tenant-hunter2"), ("tenant", "wrong"), ("tenant", "")]:
        for transport in ["tls", "wss"]:
            refused = Device(stage, transport=transport, keys=keys, may_be_refused=True)
            assert refused.reason in {BAD_KEYS, NOT_AUTHORIZED}, (keys, refused.reason)
    for transport in ["tcp", "ws"]:
        with suppress(Closed, OSError):
            device = Device(stage, transport=transport, keys=("tenant", "tenant-hunter2"), may_be_refused=True)
            assert device.reason != 0, f"{transport} took cleartext"


@in_5
def a_certificate_is_an_identity(stage: Stage) -> None:
    def showing(name: str) -> Device:
        pair = str(CA.with_name(f"{name}.pem")), str(CA.with_name(f"{name}.key"))
        return Device(stage, transport="tls", certificate=pair, may_be_refused=True)

    showing("user-application").publish(stage / "a", "hello")
    assert showing("node").reason in {BAD_KEYS, NOT_AUTHORIZED}


@in_both
def a_user_publishes_only_to_its_own_topic(stage: Stage) -> None:
    application = user(stage, "application").subscribe(stage / "#")
    user(stage, "tenant").publish("Mine/a", "allowed")
    for retain in [False, True]:
        assert_refused(user(stage, "tenant"), stage / "a", NOT_AUTHORIZED, retain)
    with suppress(Closed):
        tenant = user(stage, "tenant")
        tenant.publish(stage / "a", "refused", qos=0)
        tenant.publish("Mine/a", "after it")
    user(stage, "tenant", will=Will(stage / "a"), may_be_refused=True).vanish()
    user(stage, "application", will=Will(stage / "a", "allowed")).vanish()
    same(payloads(application.receive(1)), ["allowed"])
    same(payloads(application.subscribe(stage / "#").drain(application, stage / "a")), [])


@in_both
def a_user_receives_only_from_its_own_topic(stage: Stage) -> None:
    application, mark = user(stage, "application"), stage.root
    application.publish(stage / mark, "secret", retain=True)
    for pattern in [stage / mark, stage / "#", f"$share/g/{stage / mark}"]:
        same(user(stage, "tenant").try_subscribe(pattern), NOT_AUTHORIZED if stage.is_5 else 0x80, pattern)
    wide = [user(stage, "tenant").subscribe(pattern) for pattern in ["#", f"+/{mark}"]]
    application.publish(stage / mark, "secret")
    application.publish(f"Mine/{mark}", "allowed")
    same([payloads(tenant.receive(1)) for tenant in wide], [["allowed"]] * 2)


@in_both
def a_wide_share_gives_a_user_nothing_that_is_anothers(stage: Stage) -> None:
    application, share = user(stage, "application"), f"$share/g/+/{stage.root}"
    tenant = user(stage, "tenant")
    if tenant.try_subscribe(share) < 0x80:
        application.publish(stage / stage.root, "secret")
        same(payloads(tenant.drain(application, f"Mine/{stage.root}")), [])


@in_both
def a_session_belongs_to_its_user(stage: Stage) -> None:
    owner = user(stage, "application", "device", resumes=True).subscribe(stage / "a")
    for resumes in [True, False]:
        same(user(stage, "tenant", "device", resumes=resumes, may_be_refused=True).reason, NOT_AUTHORIZED)
    wrong = Device(stage, "device", transport="tls", keys=("application", "wrong"), may_be_refused=True)
    assert wrong.reason != 0
    same(owner.drain(owner, stage / "a"), [])


@in_5
def a_revocation_ends_a_subscription_at_once_and_for_good(stage: Stage) -> None:
    login, application = new_user(stage), user(stage, "application")
    device = user(stage, login, "device", resumes=True).subscribe(stage / "a")
    operate("acl", "revoke", f"User:{login}", f"Topic:{stage.root}")
    application.publish(stage / "a", "too late")
    device.await_closing()
    operate("acl", "grant", f"User:{login}", "Topic:Mine", "Pub,Sub")
    returned = user(stage, login, "device", resumes=True).subscribe("Mine/a")
    same(payloads(device.inbox + returned.drain(application, "Mine/a")), [])
    operate("user", "disable", login)
    returned.await_closing()


@in_5
def the_trail_has_sends_deliveries_and_denials(stage: Stage) -> None:
    login = new_user(stage)
    device = user(stage, login).subscribe(stage / "a")
    device.drain(device, stage / "a")
    assert_refused(device, "Mine/a", NOT_AUTHORIZED)
    await_trail(login, ("send", stage.root), ("consume", stage.root), ("denial", "Mine"))


@in_5
def a_will_is_in_the_trail_and_counts_against_a_quota(stage: Stage) -> None:
    login = new_user(stage)
    operate("quota", "set", f"Topic:{stage.root}", "send-bytes=1")
    user(stage, login, will=Will(stage / "a", "x" * 10_000)).vanish()
    same([record["bytes"] for record in await_trail(login, ("send", stage.root))], [10_000])
    try:
        operate("send", stage.root, "over")
    except subprocess.CalledProcessError as refusal:
        assert "over its quota" in refusal.stderr, refusal.stderr
    else:
        raise AssertionError("the will has left the quota as it was")


@in_5
def a_will_needs_its_permission_when_it_is_due(stage: Stage) -> None:
    login, application = new_user(stage), user(stage, "application").subscribe(stage / "a")
    for command in [("acl", "revoke", f"User:{login}", f"Topic:{stage.root}"), ("user", "disable", login)]:
        device = user(stage, login, "device", will=Will(stage / "a"))
        operate(*command)
        device.vanish()
        # A client id is given again only after its will has been dealt with.
        user(stage, "operator", "device").leave()
        same(payloads(application.drain(application, stage / "a")), [], command)
        operate("acl", "grant", f"User:{login}", f"Topic:{stage.root}", "Pub,Sub")
    await_trail(login, ("denial", stage.root))


@in_5
def a_member_that_returns_without_its_permission_takes_nothing_from_its_share(stage: Stage) -> None:
    login, share, sent = new_user(stage), f"$share/g/{stage / 'a'}", list("abcdef")
    user(stage, login, "device", resumes=True).subscribe(share).leave()
    operate("acl", "revoke", f"User:{login}", f"Topic:{stage.root}")
    revoked, application = user(stage, login, "device", resumes=True), user(stage, "application").subscribe(share)
    for payload in sent:
        application.publish(stage / "a", payload)
    same(sorted(payloads(application.receive(len(sent)))), sent)
    application.leave()
    user(stage, "application").publish(stage / "a", "waiting")
    operate("acl", "grant", f"User:{login}", f"Topic:{stage.root}", "Sub")
    assert "waiting" in payloads(revoked.drain(user(stage, "application"), stage / "a"))


@in_5
def a_revocation_also_ends_a_connection_that_resumed_its_subscription(stage: Stage) -> None:
    login = new_user(stage)
    user(stage, login, "device", resumes=True).subscribe(stage / "a").leave()
    device = user(stage, login, "device", resumes=True)
    operate("acl", "revoke", f"User:{login}", f"Topic:{stage.root}")
    device.await_closing()


@in_5
def a_quota_slows_its_tenant_and_loses_nothing(stage: Stage) -> None:
    login, application = new_user(stage), user(stage, "application").subscribe(stage / "a")
    operate("quota", "set", f"User:{login}", "send-messages=5")
    device, started = user(stage, login), time.monotonic()
    mids = [device.paho.publish(stage / "a", str(count), 1).mid for count in range(20)]
    reasons = [device.answer(mid)[0] for mid in mids]
    stored = [str(count) for count, reason in enumerate(reasons) if reason < 0x80]
    assert set(reasons) <= {0, QUOTA_EXCEEDED}, reasons
    # A second's worth may come at once, and the pause follows the messages that go over.
    assert len(stored) <= 5 * (time.monotonic() - started + 1) + 3, "the quota was not kept"
    same(payloads(application.drain(application, stage / "a")), stored)


@in_5
def a_quota_slows_deliveries(stage: Stage) -> None:
    login, application = new_user(stage), user(stage, "application")
    operate("quota", "set", f"User:{login}", "consume-messages=5")
    device, started, sent = user(stage, login).subscribe(stage / "a"), time.monotonic(), list("abcdefghijklmnopqrst")
    for payload in sent:
        application.publish(stage / "a", payload)
    same(payloads(device.receive(len(sent))), sent)
    assert time.monotonic() - started >= 1, "the quota was not kept"


@in_5
def a_quota_bounds_a_users_connections(stage: Stage) -> None:
    login = new_user(stage)
    operate("quota", "set", f"User:{login}", "connections=1")
    user(stage, login).publish(stage / "a", "first")
    second = user(stage, login, may_be_refused=True)
    same(second.reason or second.try_publish(stage / "a", "second"), QUOTA_EXCEEDED)


@in_5
def a_device_cannot_reach_the_trail_or_a_masked_topic(stage: Stage) -> None:
    operate("topic", "create", "Cards", "--queues", "1", "--attribute", "mask.body.number=redact")
    assert_refused(user(stage, "application"), "Cards/a", None)
    user(stage, "application").try_publish("rmq_sys_audit", "forged")
    assert "forged" not in operate("audit", "--json")


play()
