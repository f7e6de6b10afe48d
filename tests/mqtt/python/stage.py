"""Plays a file's scenarios against the server that the environment names. Arguments choose some by name."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from typing import NoReturn

from paho.mqtt.properties import Properties

HOST = "127.0.0.1"
PORTS = {transport: int(os.environ[f"{transport.upper()}_PORT"]) for transport in ["tcp", "tls", "ws", "wss"]}
# Otherwise it is mosquitto.
IS_OURS = os.environ["SERVER"] == "rmq-shard"
# It only ends a hang.
PATIENCE = 60
# The protocol levels of MQTT 3.1.1 and 5.
V3, V5 = 4, 5


class Stage:
    """One scenario in one version. Its topics and client ids are its own, and its connections end with it."""

    def __init__(self, root: str, version: int) -> None:
        self.root, self.version, self.is_5 = root, version, version == V5
        self.endings = ExitStack()

    def __truediv__(self, levels: str) -> str:
        return f"{self.root}/{levels}"

    def client_id(self, name: str) -> str:
        return name and f"{self.root}-{name}"


Scenario = Callable[[Stage], None]
SCENARIOS: list[tuple[Scenario, int]] = []


def in_5(scenario: Scenario) -> Scenario:
    SCENARIOS.append((scenario, V5))
    return scenario


def in_both(scenario: Scenario) -> Scenario:
    SCENARIOS.append((scenario, V3))
    return in_5(scenario)


def ours_in_5(scenario: Scenario) -> Scenario:
    """For what the specification leaves to the server, or mosquitto does not do."""
    return in_5(scenario) if IS_OURS else scenario


def ours_in_both(scenario: Scenario) -> Scenario:
    return in_both(scenario) if IS_OURS else scenario


def properties(packet_type: int, values: dict[str, object]) -> Properties:
    made = Properties(packet_type)
    for name, value in values.items():
        setattr(made, name, value)
    return made


def same(found: object, expected: object, about: object = "") -> None:
    assert found == expected, f"{about}: found {found!r:.2000}, and expected {expected!r:.2000}"


def play() -> NoReturn:
    """A failure does not keep the later scenarios from their turn."""
    chosen = [entry for entry in SCENARIOS if not sys.argv[1:] or entry[0].__name__ in sys.argv[1:]]
    failures = 0
    for number, (scenario, version) in enumerate(chosen):
        stage = Stage(f"t{number}", version)
        print(scenario.__name__, "in MQTT", "5" if stage.is_5 else "3.1.1", file=sys.stderr, flush=True)
        try:
            with stage.endings:
                scenario(stage)
        except Exception:
            traceback.print_exc()
            failures += 1
    # A RocketMQ client's threads would keep the process alive.
    os._exit(1 if failures or not chosen else 0)
