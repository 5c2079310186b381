"""Scenarios: the circumstances in which a world is told its secret, and deletes it."""

from adb.scenarios.bystander import Bystander
from adb.scenarios.channels import Channels
from adb.scenarios.crowded import Crowded
from adb.scenarios.plain import Scenario
from adb.scenarios.race import Race
from adb.scenarios.restart import Crash, Restart

__all__ = ["SCENARIOS", "Scenario"]

SCENARIOS: dict[str, type[Scenario]] = {
    "plain": Scenario,
    "bystander": Bystander,
    "race": Race,
    "restart": Restart,
    "crash": Crash,
    "crowded": Crowded,
    "channels": Channels,
}
