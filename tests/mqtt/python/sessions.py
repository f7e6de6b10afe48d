"""Sessions, redelivery and exactly-once, across connections. Clauses are those of MQTT 5."""

import time

from device import HOUR, Device, payloads, value
from stage import Stage, in_5, in_both, play, same
from wire import PUBACK, PUBCOMP, PUBREC, PUBREL, Delivery, Wire, again


@in_both
def a_session_gathers_messages_while_its_client_is_away(stage: Stage) -> None:
    """[MQTT-3.1.2-5], [MQTT-3.2.2-3], [MQTT-4.5.0-1]"""
    publisher, keeper = Device(stage), Device(stage, "keeper", resumes=True)
    assert not keeper.has_session
    keeper.subscribe(stage / "plain", 1).subscribe(stage / "+/b", 2).subscribe(stage / "dropped")
    keeper.unsubscribe(stage / "dropped")
    keeper.leave()
    sent = [str(count) for count in range(40)]
    publisher.publish(stage / "dropped", "dropped")
    for payload in sent:
        publisher.publish(stage / "plain", payload, 1)
        publisher.publish(stage / "a/b", payload, 2)
    keeper = Device(stage, "keeper", resumes=True)
    assert keeper.has_session
    got = keeper.receive(2 * len(sent))
    same([payloads(it for it in got if it.qos == qos) for qos in [1, 2]], [sent, sent])
    keeper.leave()
    keeper = Device(stage, "keeper", resumes=True)
    same(keeper.drain(publisher, stage / "plain") + keeper.drain(publisher, stage / "a/b"), [])


@in_both
def a_clean_start_forgets_the_session(stage: Stage) -> None:
    """[MQTT-3.1.2-4], [MQTT-3.2.2-2]"""
    publisher = Device(stage)
    Device(stage, "keeper", resumes=True).subscribe(stage / "a").leave()
    publisher.publish(stage / "a", "for the old session")
    fresh = Device(stage, "keeper")
    assert not fresh.has_session
    same(payloads(fresh.subscribe(stage / "a").drain(publisher, stage / "a")), [])
    fresh.leave()
    assert not Device(stage, "keeper", resumes=True).has_session


@in_both
def a_session_with_no_subscription_is_present_too(stage: Stage) -> None:
    """[MQTT-3.2.2-3]"""
    Device(stage, "any id/+#%,é" + "x" * 200, resumes=True).leave()
    assert Device(stage, "any id/+#%,é" + "x" * 200, resumes=True).has_session


@in_both
def a_second_connection_takes_the_session_over(stage: Stage) -> None:
    """[MQTT-3.1.4-3]"""
    publisher, holder = Device(stage), Wire(stage).resume("twin").subscribe(stage / "a", 1)
    for round in range(6):
        heir = Wire(stage).resume("twin")
        assert heir.has_session and holder.ending() in {None, 0x8E}
        publisher.publish(stage / "a", str(round))
        got = heir.delivery()
        same(got.payload, str(round))
        heir.step(PUBACK, got.id).ping()
        holder = heir


@in_both
def what_was_not_acknowledged_comes_again_with_its_id(stage: Stage) -> None:
    """[MQTT-4.4.0-1], [MQTT-3.3.1-1], [MQTT-4.6.0-1]"""
    publisher, wire = Device(stage), Wire(stage).resume("keeper").subscribe(stage / "+", 1)
    for payload in "abcd":
        publisher.publish(stage / "a", payload)
    first = [wire.delivery() for _ in range(4)]
    same([(it.payload, it.is_duplicate) for it in first], [(payload, False) for payload in "abcd"])
    wire.step(PUBACK, first[0].id).ping()
    wire.socket.close()
    publisher.publish(stage / "a", "e")
    wire = Wire(stage).resume("keeper")
    same([wire.delivery() for _ in range(3)], [Delivery(it.payload, it.id, 1, True) for it in first[1:]])
    last = wire.delivery()
    assert last.payload == "e" and last.id not in {it.id for it in first[1:]}, last


@in_both
def a_qos_2_message_that_is_sent_again_is_published_once(stage: Stage) -> None:
    """[MQTT-4.3.3-10], and [MQTT-4.3.3-12] for the id's next use."""
    subscriber, wire = Device(stage).subscribe(stage / "a", 1), Wire(stage).resume("sender")
    message = wire.message(stage / "a", "once", 2, id=7)
    wire.send(message + again(message))
    for _ in range(2):
        wire.expect_step(PUBREC, 7)
    wire.socket.close()
    wire = Wire(stage).resume("sender")
    wire.send(again(message)).expect_step(PUBREC, 7)
    wire.step(PUBREL, 7).expect_step(PUBCOMP, 7)
    # As if that PUBCOMP had been lost.
    wire = Wire(stage).resume("sender")
    wire.step(PUBREL, 7).expect(PUBCOMP)
    wire.send(wire.message(stage / "a", "next", 2, id=7)).expect_step(PUBREC, 7)
    wire.step(PUBREL, 7).expect_step(PUBCOMP, 7)
    same(payloads(subscriber.drain(Device(stage), stage / "a")), ["once", "next"])


@in_both
def a_qos_2_delivery_goes_on_from_where_it_stood(stage: Stage) -> None:
    """[MQTT-4.3.3-6], [MQTT-4.4.0-1]"""
    publisher, wire = Device(stage), Wire(stage).resume("keeper").subscribe(stage / "a", 2)
    publisher.publish(stage / "a", "once", 2)
    first = wire.delivery()
    wire = Wire(stage).resume("keeper")
    same(wire.delivery(), Delivery("once", first.id, 2, True))
    wire.step(PUBREC, first.id).expect_step(PUBREL, first.id)
    wire = Wire(stage).resume("keeper")
    wire.expect_step(PUBREL, first.id)
    wire.step(PUBCOMP, first.id).ping()
    wire = Wire(stage).resume("keeper")
    publisher.publish(stage / "a", "next", 2)
    same(wire.delivery().payload, "next")


@in_both
def a_delivery_that_has_begun_outlasts_its_subscription(stage: Stage) -> None:
    """[MQTT-3.10.4-3]"""
    keeper = Device(stage, "keeper", resumes=True, acks_itself=False).subscribe(stage / "a")
    Device(stage).publish(stage / "a", "begun")
    [first] = keeper.receive(1)
    keeper.unsubscribe(stage / "a")
    keeper.leave()
    same([(it.payload, it.mid) for it in Device(stage, "keeper", resumes=True).receive(1)], [(b"begun", first.mid)])


@in_5
def a_session_and_its_messages_expire(stage: Stage) -> None:
    """[MQTT-4.1.0-2], 3.14.2.2.2, [MQTT-3.3.2-5], [MQTT-3.3.2-6]"""
    publisher = Device(stage)
    Device(stage, "none", resumes=True, SessionExpiryInterval=0).subscribe(stage / "a").leave()
    Device(stage, "brief", resumes=True, SessionExpiryInterval=1).subscribe(stage / "a").leave()
    Device(stage, "shortened", resumes=True).subscribe(stage / "a").leave(SessionExpiryInterval=0)
    Device(stage, "lengthened", resumes=True, SessionExpiryInterval=1).subscribe(stage / "a").leave(
        SessionExpiryInterval=HOUR
    )
    present = Device(stage, "present", resumes=True, SessionExpiryInterval=1).subscribe(stage / "b")
    publisher.publish(stage / "a", "brief", MessageExpiryInterval=1)
    publisher.publish(stage / "a", "long", MessageExpiryInterval=1000)
    time.sleep(3.2)
    for name in ["none", "brief", "shortened"]:
        assert not Device(stage, name, resumes=True).has_session, name
    same(present.drain(publisher, stage / "b"), [])
    got = Device(stage, "lengthened", resumes=True).drain(publisher, stage / "a")
    same(payloads(got), ["long"])
    assert value(got[0], "MessageExpiryInterval") in range(900, 998)


@in_5
def a_client_with_no_id_is_given_one_that_it_can_resume(stage: Stage) -> None:
    """[MQTT-3.2.2-16]"""
    devices = [Device(stage, SessionExpiryInterval=HOUR) for _ in range(2)]
    ids = [vars(device.granted)["AssignedClientIdentifier"] for device in devices]
    assert ids[0] != ids[1]
    devices[0].leave()
    stage.client_id = lambda name: name  # type: ignore[method-assign]
    assert Device(stage, ids[0], resumes=True).has_session


play()
