"""What the bench asks, tick by tick, of whatever holds the module: a host build, bench firmware or an autopilot."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from alula.field.curves import Curve
from alula.firmware_bridge.status import Phase, Reason
from alula.schema import Schema

if TYPE_CHECKING:
    from alula.hil.plant import BenchPlant
    from alula.hil.scenario import Scenario

Point = tuple[float, float, float]
Request = Literal["arm", "arm_flying", "policy", "fallback", "land", "kill"]


@dataclass(frozen=True)
class Cue:
    """One tick of a scenario, less what acts on the vehicle itself."""

    time_us: int
    estimate: NDArray[np.float32]  # pos_w, vel_w, quat_wxyz, omega_b, with the scenario's sensor faults in it
    requests: tuple[Request, ...] = ()  # in order, before this tick's setpoint and state
    goal_w: Point | None = None  # only on the ticks on which the setpoint stream delivers one; the heading is 0
    resets: int = 0  # how many of its jumps the estimator has announced
    battery_percent: int = 100
    action_bias: tuple[float, ...] = ()  # empty for none
    packet: Literal["sound", "lost", "corrupt", "duplicated"] = "sound"  # the fate of this tick's setpoint and state
    vel_w: Point = (0.0, 0.0, 0.0)  # of the goal
    accel_w: Point = (0.0, 0.0, 0.0)
    curve: Curve | None = None  # to be started on board. This tick's goal is its end, and is never lost.


@dataclass(frozen=True)
class Answer:
    """If the state did not arrive, this repeats the last answer."""

    motors: NDArray[np.float32]  # for the vehicle, in the order of its rotors
    phase: Phase
    reason: Reason
    # What the target and the host build made of one and the same input. None where there is no such pair.
    compared: tuple[NDArray[np.float32], NDArray[np.float32]] | None = None
    estimate_error_m: float = 0.0  # of an autopilot's own position estimate
    steered_w: Point = (0.0, 0.0, 0.0)  # a tracking module's own goal, by the host build
    refusal: str = ""  # why the module did not start this tick's curve or race
    rates: tuple[float, Sequence[float]] | None = (
        None  # offboard: the host build's thrust and body rates, while it flies
    )


class Timing(Schema):
    """Of a flight in real time."""

    latency_mean_s: float  # from sending a state to having its motor commands
    latency_worst_s: float
    jitter_s: float  # the standard deviation of the latency
    missed_deadlines: int  # answers that came after the next tick was due, or never
    ticks: int


class Pilot(ABC):
    """It flies one scenario after another."""

    compares: str | None = "motors"  # what `Answer.compared` holds
    report_delay_s = 0.0  # by how much an answer's phase may trail the module's

    def cannot_fly(self, scenario: "Scenario") -> str | None:
        """Why this scenario has to be skipped, if it has."""
        return None

    @abstractmethod
    def begin(self, plant: "BenchPlant", fence_w: tuple[Point, Point] | None) -> None:
        """Be as after power-on: disarmed, with the policy chosen. The fence is a box's low and high corner."""

    @abstractmethod
    def step(self, cue: Cue) -> Answer: ...

    @abstractmethod
    def end(self) -> None:
        """Stop the motors."""

    def timing(self) -> Timing | None:
        """Of the flight that has just ended, if it was in real time."""
        return None

    def step_cycles(self) -> int | None:
        """The worst step of that flight, if the board has a cycle counter."""
        return None
